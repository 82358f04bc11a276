"""Which column plays which role."""

from collections.abc import Collection, Mapping

from frontlist.data.table import Table, plain
from frontlist.errors import InputError

Columns = Mapping[str, str | None]
"""A column name for each role that is given outright. `None` or `""` unsets the role."""


def _with_ids(*nouns: str) -> set[str]:
    return {noun + ending for noun in nouns for ending in ("", "id")}


SPELLINGS: dict[str, set[str]] = {
    "user": _with_ids("user", "customer", "visitor", "member", "reader") | {"uid"},
    "session": _with_ids("session"),
    "item": _with_ids("item", "movie", "product", "article", "story", "video") | {"iid", "sku"},
    "response": {"response", "rating", "click", "clicks", "clicked", "isclick", "label", "reward"},
    "views": {"views", "impressions"},
    "time": {"time", "timestamp", "datetime", "date", "ts", "eventtime"},
    "position": {"position", "slot"},
    "probability": {"probability", "propensity", "propensityscore"},
    "weight": {"weight", "sampleweight"},
    "context": _with_ids("context"),
    "user_context": {"usercontext"},
    "item_context": {"itemcontext"},
    "bucket": {"bucket"},
}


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
    taken = {*assigned.values(), *features}
    for role in roles:
        if role not in given:
            names = [name for name in table.frame.columns if name not in taken]
            found = [name for name in names if plain(name) in SPELLINGS[role]]
            if len(found) > 1:
                raise InputError(
                    f"{table.name}: {' and '.join(map(repr, found))} could each be the {role}. "
                    f"Choose with --column {role}={found[0]}, "
                    f"or columns={{{role!r}: {found[0]!r}}} in Python"
                )
            if found:
                assigned[role] = found[0]
    return assigned


def missing_role(table: Table, role: str) -> InputError:
    return InputError(
        f"{table.name} has no {role} column among {table.listing()}. "
        f"Name it with --column {role}=NAME, or give --names if the file has no header"
    )
