"""Which column plays which role."""

from collections.abc import Collection, Mapping

import polars as pl

from frontlist.data.cells import try_numbers
from frontlist.data.ids import SHORT
from frontlist.data.spellings import FURTHER_SPELLINGS, LOOKALIKES, role_of
from frontlist.data.spellings import SPELLINGS as SPELLINGS
from frontlist.data.table import Table, plain
from frontlist.data.times import holds_dates
from frontlist.errors import InputError

Columns = Mapping[str, str | None]
"""A column name for each role that is given outright. `None` or `""` unsets the role."""

MOST_RESPONSE_LEVELS = 21
# A log that has a response of its own has no use for these.
_FOR_NO_RESPONSE = ("count", "event", "shown")


def assign_roles(
    table: Table,
    given: Columns,
    features: Collection[str] = (),
    roles: Collection[str] = tuple(SPELLINGS),
) -> dict[str, str]:
    """The column of each of `roles` that has one. Columns named in `features` get no role."""
    for role in given:
        if role not in SPELLINGS:
            raise InputError(f"{role!r} is not a role. The roles are: {', '.join(SPELLINGS)}")
    assigned = {role: table.require(name) for role, name in given.items() if name}
    response = assigned.get("response", "")
    if "event" in roles and role_of(response) == "event" and _suits(table, "event", response):
        assigned["event"] = assigned.pop("response")
    taken = {*assigned.values(), *features}
    free = {name: plain(name) for name in table.frame.columns if name not in taken}
    wanted = [role for role in SPELLINGS if role in roles and role not in given]
    if not assigned.keys().isdisjoint(_FOR_NO_RESPONSE):
        wanted = [role for role in wanted if role != "response"]
    for role in wanted:
        found = [name for name, spelled in free.items() if spelled in SPELLINGS[role]]
        if len(found) > 1:
            raise InputError(
                f"{table.name}: {' and '.join(map(repr, found))} could each be the {role}. "
                f"Choose with --column {role}={found[0]}"
            )
        if found and not (role == "views" and _holds_lists(table, found[0])):
            assigned[role] = found[0]
    if others := [name for name in free if name not in assigned.values()]:
        for role in wanted:
            is_open = role == "user" or role not in assigned
            if is_open and not (role in _FOR_NO_RESPONSE and "response" in assigned):
                assigned |= _by_further_names(table, role, others, assigned.get(role))
    return _with_counts(table, assigned) if "count" in roles and "count" not in given else assigned


def _by_further_names(table: Table, role: str, names: list[str], own: str | None) -> dict[str, str]:
    order = FURTHER_SPELLINGS.get(role, [])
    if role in ("user", "item"):  # These two are often a nested field, as `properties.product_id`.
        order = [*sorted(SPELLINGS[role] - {role}), *order]
        spelled = {name: plain(name.rpartition(".")[2]) for name in names}
        spelled |= {name: plain(name) for name in names if plain(name) in order}
    else:
        spelled = {name: plain(name) for name in names}
    found = sorted((n for n in names if spelled[n] in order), key=lambda n: order.index(spelled[n]))
    if role == "user" and found:
        # Analytics tools leave the login empty for most rows, and fill in a cookie beside it.
        return {role: min([own, *found] if own else found, key=lambda name: _gaps(table, name))}
    fitting = (name for name in found if _suits(table, role, name))
    return {role: name} if (name := next(fitting, None)) else {}


def _gaps(table: Table, name: str) -> int:
    return table.select([name]).tidied().frame[name].null_count()


def _suits(table: Table, role: str, name: str) -> bool:
    if role == "time":
        return holds_dates(table, name)
    if role == "shown":
        return _holds_lists(table, name)
    cells = table.frame[name]
    if role == "event":
        return not cells.dtype.is_nested() and _first_numbers(table, name) is None
    if isinstance(cells.dtype, pl.List):
        return bool(cells.explode().count())
    return bool(cells.count())


def _first_numbers(table: Table, name: str) -> pl.Series | None:
    """Of a column that holds numbers, some from all along it."""
    cells = table.frame[name]
    if cells.dtype.is_nested():
        return None
    sample = Table(cells.gather_every(len(cells) // SHORT + 1).to_frame(), table.name, None, ";")
    numbers, unreadable = try_numbers(sample, name)
    return None if unreadable.any() else numbers.drop_nulls()


def _holds_lists(table: Table, name: str) -> bool:
    cells = table.frame[name].drop_nulls().head(SHORT)
    if cells.dtype != pl.String:
        return cells.dtype.is_nested()
    return bool(cells.str.contains(r"\||^\[|^\S+-[01] \S+-[01]").any())


def _with_counts(table: Table, assigned: dict[str, str]) -> dict[str, str]:
    """Plays, page views and totals of clicks say how sure a positive is. They are no ratings."""
    response, views = assigned.get("response"), assigned.get("views")
    if views and not response and plain(views) == "views" and "event" not in assigned:
        assigned["count"] = assigned.pop("views")
    elif response and not views:
        is_count = plain(response) in FURTHER_SPELLINGS["count"]
        if plain(response) == "clicks" and (numbers := _first_numbers(table, response)) is not None:
            is_count = bool((numbers >= 1).all() and (numbers > 1).any())
        if is_count:
            assigned["count"] = assigned.pop("response")
    return assigned


def refuse_lookalikes(
    table: Table, settled: Collection[str], unused: Collection[str], roles: Collection[str]
) -> None:
    """Stop if one of `roles` has no column, and an `unused` one plainly looks like it.

    A role is `settled` if it was found or unset.
    """
    if not set(settled).isdisjoint(_FOR_NO_RESPONSE):
        settled = {*settled, "response"}
    for role, pattern in LOOKALIKES.items():
        for name in unused if role in roles and role not in settled else ():
            if pattern.search(plain(name)) and _looks_like(table, role, name):
                raise InputError(
                    f"{table.name} has no {role} column, but {name!r} looks like one. "
                    f"Give --column {role}={name} to use it, or --column {role}= to go without"
                )


def _looks_like(table: Table, role: str, name: str) -> bool:
    cells = table.frame[name]
    if cells.dtype.is_nested() or not cells.count():
        return False
    if role == "time":
        return holds_dates(table, name)
    if role == "response":
        numbers = _first_numbers(table, name)
        return numbers is not None and 2 <= numbers.n_unique() <= MOST_RESPONSE_LEVELS
    return True


def missing_role(table: Table, role: str, names: str = "--names") -> InputError:
    return InputError(
        f"{table.name} has no {role} column among {table.listing()}. "
        f"Name it with --column {role}=NAME, or give {names} if the file has no header"
    )
