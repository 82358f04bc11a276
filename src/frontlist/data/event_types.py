"""Logs whose rows are not yet one event each: a column of event types, or lists in a cell."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from frontlist.data.cells import as_ids, as_text, as_users
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table, plain
from frontlist.data.times import as_seconds
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints

RESPONSE, COUNT, ANY_OTHER = "(response)", "(count)", "*"
LABELLED = r"^\S+-[01]( \S+-[01])+$"  # as in MIND's `N1-0 N2-1`
IGNORE, IMPRESSION, CLICK, VIEW, LIKE, CART, PURCHASE = range(7)
_USUAL_TYPES = {
    "ignore": "session_start first_visit first_open user_engagement scroll page_ping identify "
    "remove_from_cart product_removed view_cart cart_viewed refund order_refunded search "
    "view_search_results products_searched login sign_up add_payment_info add_shipping_info",
    "impression": "impressions impressed shown show display displayed exposure served skip skipped "
    "view_item_list view_promotion product_list_viewed promotion_viewed product_impression",
    "click": "clicks clicked tap select_item select_content select_promotion product_clicked "
    "promotion_clicked link_click item_click",
    "view": "views viewed page page_view page_viewed pv screen screen_view view_item item_view "
    "product_view product_viewed article_view article_viewed detail detail_page_view visit open "
    "read watch watched play played listen",
    "like": "liked share shared fav favorite favourite bookmark save follow comment "
    "comment_created add_to_wishlist product_added_to_wishlist product_shared",
    "cart": "add_to_cart added_to_cart add_to_basket product_added begin_checkout checkout "
    "checkout_started",
    "purchase": "purchased buy bought order order_completed transaction transaction_item "
    "conversion",
}
MEANINGS = tuple(_USUAL_TYPES)
_MEANING_OF = {
    plain(name): code
    for code, (meaning, names) in enumerate(_USUAL_TYPES.items())
    for name in (meaning, *names.split())
}
# Confidence is log2(1 + count), so a cart is worth two views and a purchase three.
_COUNTS = np.array([0, 0, 1, 1, 3, 3, 7.0])


class EventRows(NamedTuple):
    """A row for each event. Beside impressions, a row whose `RESPONSE` is empty is a page view."""

    table: Table
    roles: Mapping[str, str]


def checked_meanings(meanings: Mapping[str, str]) -> dict[str, str]:
    for name, meaning in meanings.items():
        if meaning not in MEANINGS:
            listing = ", ".join(MEANINGS)
            raise InputError(f"the event {name!r} must mean one of {listing}, not {meaning!r}")
    return {plain(str(name)): meaning for name, meaning in meanings.items()}


def one_row_each(table: Table, roles: Mapping[str, str], meanings: Mapping[str, str]) -> EventRows:
    if "shown" in roles:
        return _of_shown_lists(table, roles, meanings)
    if "item" not in roles:
        return EventRows(table, roles)
    cells = table.frame[roles["item"]]
    if is_labelled(cells):
        table = _exploded(table, cells.str.extract_all(r"\S+"))
        cells = table.frame[cells.name]
        table.refuse(~cells.str.contains("-[01]$"), cells.name, "does not end in -0 or -1")
        table = _with(table, cells.str.head(-2), cells.str.tail(1).alias(RESPONSE))
        return EventRows(table, {**roles, "response": RESPONSE})
    if isinstance(cells.dtype, pl.List | pl.Array):
        table = _exploded(table, _lists(table, cells.name))
    return _of_types(table, roles, meanings) if "event" in roles else EventRows(table, roles)


def is_labelled(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and any(
        " " in cell and cell[-2:] in ("-0", "-1") for cell in cells.head(20) if cell
    ) and bool(cells.head(20).str.contains(LABELLED).any())  # fmt: skip


def _with(table: Table, *columns: pl.Series) -> Table:
    kept = [each for each in table.frame if each.name not in {new.name for new in columns}]
    return replace(table, frame=pl.DataFrame([*kept, *columns]))


def _lists(table: Table, column: str) -> pl.Series:
    """Written out, a list is `a|b`, `a b` or `["a", "b"]`."""
    kind = table.frame[column].dtype
    if not isinstance(kind, pl.List | pl.Array):
        text = as_text(table.select([column]).tidied(), column)
        is_marked = text.str.contains("[|,]").any()
        member = (
            r"""[^|,\[\]"'\s]([^|,\[\]"]*[^|,\[\]"'\s])?""" if is_marked else r"""[^\[\]"'\s]+"""
        )
        return text.str.extract_all(member)
    if kind.inner.is_nested():
        table.fail(0, column, "is a list within a list")
    return table.frame[column].cast(pl.List(kind.inner))


def _exploded(table: Table, lists: pl.Series) -> Table:
    """A row for each member. Lists as long, such as the clicks beside the items, go along."""
    lengths = lists.list.len().fill_null(0)
    along = [
        each
        for each in table.frame
        if isinstance(each.dtype, pl.List)
        and each.name != lists.name
        and (each.list.len().fill_null(0) == lengths).all()
    ]
    rows = np.repeat(np.arange(len(table)), lengths.to_numpy())
    members = [each.filter(lengths > 0).explode() for each in (lists, *along)]
    single = table.select(name for name in table.frame.columns if name != lists.name)
    return _with(single.take(rows), *members)


def _of_shown_lists(
    table: Table, roles: Mapping[str, str], meanings: Mapping[str, str]
) -> EventRows:
    """Each row lists what was shown, and its item is what was chosen, as Personalize has it."""
    item, shown = roles.get("item"), roles["shown"]
    if item is None:
        if is_labelled(table.frame[shown]):
            return one_row_each(table, {**_without(roles, "shown"), "item": shown}, meanings)
        return EventRows(table, roles)
    lists = _lists(table, shown).cast(pl.List(pl.String)).fill_null([])
    if table.frame[item].dtype.is_nested():
        chosen = _lists(table, item).cast(pl.List(pl.String)).fill_null([])
    else:
        ids = as_ids(table, item).texts()
        chosen = pl.select(pl.concat_list(ids).list.drop_nulls()).to_series()
    frame = pl.DataFrame({"shown": lists, "chosen": chosen})
    if "event" in roles:
        is_chosen = pl.Series(_meanings(table, roles["event"], meanings) > IMPRESSION)
        frame = frame.with_columns(chosen=pl.when(is_chosen).then("chosen").otherwise([]))
    every = frame.select(pl.col("shown").list.set_union("chosen").alias(item)).to_series()
    rows = np.repeat(np.arange(len(table)), every.list.len().to_numpy())
    table = _exploded(table, every)
    response = pl.when(pl.col("shown").list.len() > 0).then(
        pl.col("chosen").list.contains(pl.lit(table.frame[item])).cast(pl.Int8)
    )
    table = _with(table, frame[rows].select(response.alias(RESPONSE)).to_series())
    return EventRows(table, {**roles, "response": RESPONSE})


def _without(roles: Mapping[str, str], role: str) -> dict[str, str]:
    return {each: name for each, name in roles.items() if each != role}


def _meanings(table: Table, column: str, given: Mapping[str, str]) -> Ints:
    types = as_ids(table, column)
    table.refuse(types.codes == NOBODY, column, "is not a type of event")
    known = _MEANING_OF | {name: MEANINGS.index(meaning) for name, meaning in given.items()}
    # Whatever a log's only type is called, it is what the log is about.
    other = known.get(ANY_OTHER, VIEW if len(types.names) == 1 else NOBODY)
    codes = [known.get(plain(name), other) for name in types.names]
    if unknown := [name for name, code in zip(types.names, codes, strict=True) if code == NOBODY]:
        example = "_".join(unknown[0].split())
        raise InputError(
            f"{table.name}, column {column!r}: what do the events {unknown[:10]} mean? Give each "
            f"one of {', '.join(MEANINGS)}, as in --event {example}=view. For all that are left, "
            f"give --event {ANY_OTHER}=ignore"
        )
    return types.spread(np.array(codes, np.int32))


def _of_types(table: Table, roles: Mapping[str, str], given: Mapping[str, str]) -> EventRows:
    # Events about no item, such as the start of a session, need no meaning.
    items = as_ids(table, roles["item"])
    rows = np.flatnonzero(items.codes != NOBODY)
    meanings = _meanings(table.select([roles["event"]]).take(rows), roles["event"], given)
    rows, meanings = rows[meanings != IGNORE], meanings[meanings != IGNORE]
    table = table if len(rows) == len(table) else table.take(rows)
    if not (meanings == IMPRESSION).any():
        counted = _with(table, pl.Series(COUNT, _COUNTS[meanings]))
        return EventRows(counted, {"count": COUNT, **roles})
    users = as_users(table, roles["user"]) if "user" in roles else IdColumn.anonymous(len(table))
    times = as_seconds(table, roles["time"]) if "time" in roles else None
    responses, kept = _responses(meanings, users.codes, items.codes[rows], times)
    table = _with(table, pl.Series(RESPONSE, responses, nan_to_null=True)).take(kept)
    return EventRows(table, {**roles, "response": RESPONSE})


def _responses(
    meanings: Ints, users: Ints, items: Ints, times: Floats | None
) -> tuple[Floats, Ints]:
    """Each row's response, or NaN for a page view; and the rows that remain events.

    What a user does with an item straight after its impression makes that impression a click.
    The page view, cart and purchase that follow are the same read, and no further trials.
    """
    rows = np.arange(len(meanings))
    order = np.lexsort((rows,) if times is None else (meanings, times))
    order = order[np.lexsort((items[order], users[order]))]
    kinds, is_named = meanings[order], users[order] != NOBODY
    same_pair = np.r_[False, (np.diff(users[order]) == 0) & (np.diff(items[order]) == 0)]
    is_shown, before = kinds == IMPRESSION, np.r_[IGNORE, kinds[:-1]]
    answers = same_pair & ~is_shown & (before == IMPRESSION)
    if (kinds == CLICK).any():  # Without a user, a view need not be that of who saw the list.
        answers &= is_named | (kinds == CLICK)
    follows = same_pair & is_named & (before != IMPRESSION) & (kinds > before)
    responses = np.where(is_shown, np.r_[answers[1:], False], np.where(kinds == CLICK, 1, np.nan))
    if not (responses == 1).any():  # Then each row is one showing, and its type is the outcome.
        responses[~is_shown] = 1
    in_rows = np.empty(len(rows))
    in_rows[order] = responses
    return in_rows, np.sort(order[~answers & ~follows])
