"""How much any one source may teach, and when silence is not taken for non-clicks.

Online learning and retraining put their events through the same `InfluenceLimit`, in time order.
Page views and imports do not come this way.
"""

import math
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import polars as pl

from frontlist.data.ids import NOBODY, IdColumn
from frontlist.feedback.events import TrainingEvent
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.online.gaussian import DAY, HOUR

KEPT, CAPPED, SILENT = range(3)
HEAVIEST, MOST_VIEWS, TIMES_TYPICAL = 20.0, 1e6, 100.0
REPEATS = 3  # of one user's responses to one item, in an hour of the clock
FREE_CLICKS, TIMES_USUAL, LEAST_ODDS = 4.0, 10.0, 0.5
LASTING_MISSES = 3.0  # whose credit does not fade, for a quiet site with high click rates
SHORTEST_SILENCE = 100.0  # in shown items
COMPLETE, SHOWN = range(2)
# Complete events' non-clicks may be sent long after their clicks. A list's come together.
CREDIT_HALF_LIVES = HOUR, 60.0
CLICKS, MISSES, SILENCE = range(3)


class Responses(NamedTuple):
    """What is being learned."""

    are_clicks: bool
    """Whether they are clicks that need non-clicks beside them."""
    lowest: float
    highest: float


class InfluenceLimit:
    """Each item has a credit of clicks, which only its non-clicks can add to."""

    def __init__(self) -> None:
        self._credits: dict[str, list[float]] = {}
        """An item's credit above `FREE_CLICKS`, and its time: for named and for anonymous visitors,
        and in each for complete events and for lists.
        """
        self._sources = np.array([[1.0, 1.0, 0.0], [1.0, 1.0, np.inf]])
        """Recent clicks and non-clicks, and the items shown since a click, if there was one."""
        self._sizes = np.zeros(2)
        """A count of events, and the recent mean of the log of their views."""
        self._repeats: dict[int, dict[int, int]] = {}
        self._hour = 0

    def allowed(
        self, examples: list[TrainingEvent], kind: Responses
    ) -> tuple[list[TrainingEvent], int]:
        """The events to learn, with their weights lowered; and how many fell in a silence."""
        if not (own := [each for each in examples if not each.event.is_bare]):
            return examples, 0
        events = [each.event for each in own]
        columns = np.array([
            [each.time for each in own], [each.response for each in events],
            [1.0 if each.views is None else each.views for each in events],
            [each.weight for each in events], [each.bucket is not None for each in own],
        ], float)  # fmt: skip
        users = IdColumn.of_names([each.visit.user for each in events])
        verdicts = self._judge(users, IdColumn.of_names([e.item for e in events]), columns, kind)
        for event, weight in zip(events, columns[3].tolist(), strict=True):
            if event.views is not None:  # A model may read a weight as a rate of sampling.
                event.response, event.views, weight = (
                    event.response * weight,
                    event.views * weight,
                    1.0,
                )
            event.weight = weight
        dropped = {id(own[place]) for place in verdicts.nonzero()[0].tolist()}
        kept = [each for each in examples if id(each) not in dropped] if dropped else examples
        return kept, int((verdicts == SILENT).sum())

    def allowed_rows(self, rows: pl.DataFrame, kind: Responses) -> pl.DataFrame:
        """`allowed`, for rows of `join_rewards`."""
        places = (~rows["is_bare"] & (rows["number"] > 0)).arg_true()
        if not len(own := rows[places]):
            return rows
        ones = (pl.col(name).fill_null(1) for name in ("views", "weight"))
        numbers = own.select("time", "response", *ones, pl.col("token").is_not_null())
        columns = np.array(numbers.cast(pl.Float64).to_numpy().T, order="C")
        verdicts = self._judge(IdColumn.of(own["user"]), IdColumn.of(own["item"]), columns, kind)
        if len(lowered := np.flatnonzero(columns[3] != numbers["weight"].to_numpy())):
            weights = rows["weight"].clone().scatter(places[lowered], columns[3, lowered])
            rows = rows.with_columns(weights)
        if own["views"].count():
            is_counted = pl.col("views").is_not_null() & (pl.col("number") > 0)
            share = pl.when(is_counted).then("weight").fill_null(1.0)
            weight = pl.when(~is_counted).then("weight").otherwise(1.0)
            rows = rows.with_columns(pl.col("response", "views") * share, weight=weight)
        is_kept = np.ones(len(rows), bool)
        is_kept[places.to_numpy()] = verdicts == KEPT
        return rows.filter(is_kept)

    def _judge(self, users: IdColumn, items: IdColumn, columns: Floats, kind: Responses) -> Ints:
        """`columns` has rows of times, responses, views, weights and sources. Weights may fall."""
        times, responses = columns[:2]
        is_outlier = (responses < kind.lowest) | (responses > kind.highest)
        verdicts = np.where(is_outlier, CAPPED, KEPT)
        counted = np.flatnonzero(
            (users.codes != NOBODY) & ((responses > 0) | (not kind.are_clicks))
        )
        hours = (times[counted] // HOUR).astype(np.int64)
        pairs = (
            each.tolist() for each in (counted, hours, users.codes[counted], items.codes[counted])
        )
        for place, hour, user, item in zip(*pairs, strict=True):
            if self._repeated(hour, users.names[user], items.names[item]) > REPEATS:
                verdicts[place] = CAPPED
        _limit_sizes(columns[2], columns[3], self._sizes)
        if kind.are_clicks:
            if (hour := int(times[-1] // HOUR)) != self._hour:
                recent = (each for each in self._credits.items() if max(each[1]) > times[-1] - DAY)
                self._credits, self._hour = dict(recent), hour
            credits = np.array([self._credits.get(name, [0.0] * 8) for name in items.names])
            accounts = 2 * items.codes + (users.codes == NOBODY)
            _spend(columns, accounts, credits.reshape(-1, 2, 2), self._sources, verdicts)
            self._credits.update(zip(items.names, credits.tolist(), strict=True))
        return verdicts

    def _repeated(self, hour: int, user: str, item: str) -> int:
        if (counts := self._repeats.get(hour)) is None:
            self._repeats = {at: each for at, each in self._repeats.items() if abs(at - hour) <= 1}
            counts = self._repeats[hour] = {}
        key = hash_of(f"{user}\0{item}")
        counts[key] = count = counts.get(key, 0) + 1
        return count


def hash_of(text: str) -> int:
    """63 bits: among a billion, a new one is mistaken for another once in ten billion times."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1


@kernel
def _limit_sizes(views: Floats, weights: Floats, sizes: Floats) -> None:
    for n in range(len(views)):
        most = MOST_VIEWS if sizes[0] < 100 else min(TIMES_TYPICAL * math.exp(sizes[1]), MOST_VIEWS)
        weights[n] = min(weights[n], HEAVIEST, most / max(views[n], 1.0))
        sizes[0] = min(sizes[0] + 1, 1000)
        sizes[1] += (math.log(max(min(views[n], most), 1.0)) - sizes[1]) / sizes[0]


@kernel
def _spend(
    columns: Floats, accounts: Ints, credits: Floats, sources: Floats, verdicts: Ints
) -> None:
    """Events of one moment count together, so the order within a request does not matter."""
    times, clicks, views, weights = columns[0], columns[1], columns[2], columns[3]
    end = 0
    while end < len(times):
        first, shown, is_clicked = end, 0.0, False
        while end < len(times) and (end == first or times[end] == times[first]):
            shown += columns[4, end]
            is_clicked |= columns[4, end] == SHOWN and clicks[end] > 0
            end += 1
        lists = sources[SHOWN]
        longest = max(TIMES_USUAL * (1 + lists[MISSES] / lists[CLICKS]), SHORTEST_SILENCE)
        is_silent = not is_clicked and lists[SILENCE] + shown > longest
        lists[SILENCE] = 0 if is_clicked else lists[SILENCE] + shown
        of_complete = TIMES_USUAL * sources[COMPLETE, CLICKS] / sources[COMPLETE, MISSES]
        odds = of_complete, TIMES_USUAL * lists[CLICKS] / lists[MISSES]
        for n in range(first, end):
            source = int(columns[4, n])
            if is_silent and source == SHOWN:
                verdicts[n] = SILENT
            elif verdicts[n] == KEPT:
                credit = credits[accounts[n], source]
                worth = max(odds[source], LEAST_ODDS)
                lasting = min(max(credit[0], 0.0), LASTING_MISSES * worth)
                half_life = CREDIT_HALF_LIVES[source] if credit[0] > 0 else HOUR
                kept = 0.5 ** (max(times[n] - credit[1], 0.0) / half_life)
                credit[0] = lasting + kept * (credit[0] - lasting)
                credit[0] += worth * max(views[n] - clicks[n], 0) * weights[n]
                credit[1] = times[n]
        for n in range(first, end):
            if verdicts[n] == KEPT:
                source = int(columns[4, n])
                cost = max(clicks[n], 0.0) * weights[n]
                credit, site = credits[accounts[n], source], sources[source]
                left = FREE_CLICKS + credit[0]
                if cost > left:
                    if left < 1:
                        verdicts[n] = CAPPED
                        continue
                    weights[n] *= left / cost
                    cost = left
                credit[0] -= cost
                site[CLICKS] = site[CLICKS] * 0.995**cost + cost
                site[MISSES] *= 0.995**cost
                site[MISSES] = max(site[MISSES] + max(views[n] - clicks[n], 0) * weights[n], 1e-3)
