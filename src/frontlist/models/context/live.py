"""A fitted model's blocks as live beliefs, with the one kernel that reads and updates them all."""

from collections.abc import Callable, Mapping
from itertools import repeat
from typing import NamedTuple

import numpy as np

from frontlist.models.context.parameters import (
    LOW_BITS,
    BlockValues,
    FittedContext,
    Pairs,
    pair_codes,
)
from frontlist.models.context.terms import ITEM, bias
from frontlist.models.entities import EntityState
from frontlist.models.latent.offsets import CLICK_LEVEL_VARIANCE, RATING_LEVEL_SHARE
from frontlist.models.latent.population import LivePopulation
from frontlist.models.rlfm.collecting import ITEM_FORGETTING, USER_FORGETTING
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.online.beliefs import (
    GUEST,
    INACTIVE,
    UNLEARNED,
    Forgetting,
    check_in,
    check_out,
    start_beliefs,
    with_reset,
    with_room,
    with_starts,
)
from frontlist.online.gaussian import SITE_HALF_LIFE, SLOT_HALF_LIFE
from frontlist.online.products import (
    KNOWN,
    OF_ITEM,
    OF_SITE,
    OF_VISIT,
    OnlineBlocks,
    follow_products,
)
from frontlist.sampler.formula import Formula, Key, joined

SITE, SLOT = ("site",), ("slot",)
AT_ONCE = 4096  # events; few enough that their records stay in the processor's cache
_IN_ORDER = np.arange(AT_ONCE, dtype=np.int32)


class LivePairs:
    """The fitted pairs, then those met since. Rows past them are guests, rewritten by each call."""

    def __init__(self, fitted: Pairs, forgetting: Forgetting) -> None:
        self._fitted, self._since = fitted, dict[int, int]()
        self._codes = np.append(fitted.codes, np.iinfo(np.int64).max)
        self.codes, self.count = fitted.codes, len(fitted.codes)
        """Each row's pair, and how many rows there are."""
        self.beliefs = start_beliefs(
            fitted.means,
            np.ones(len(fitted.codes)),
            fitted.covariances,
            fitted.prior_covariance,
            forgetting,
            0,
        )

    @classmethod
    def unfitted(cls, variances: Floats, half_life: float) -> "LivePairs":
        """One number for each of a few things, starting at 0."""
        nothing, codes = np.zeros((0, 1)), np.zeros(0, np.int64)
        pairs = Pairs(codes, nothing, nothing, np.zeros(1), np.ones(1), variances)
        return cls(pairs, Forgetting(half_life))

    def rows(self, codes: Ints, keep: bool) -> Ints:
        """Each pair's row. New ones are added if `keep`, unless their code is negative."""
        rows = self._codes.searchsorted(codes).astype(np.int32)
        others = (self._codes[rows] != codes).nonzero()[0]
        if not len(others):
            return rows
        since, codes = self._since, codes[others]
        listed, fitted = codes.tolist(), len(self._fitted.codes)
        if keep and (new := [c for c in dict.fromkeys(listed) if c >= 0 and c not in since]):
            first = fitted + len(since)
            since.update(zip(new, range(first, first + len(new)), strict=True))
            self._start(first, np.array(new), UNLEARNED)
            self.count = first + len(new)
            self.codes = grown(self.codes, self.count)
            self.codes[first : self.count] = new
        found = np.fromiter(map(since.get, listed, repeat(-1)), np.int32, len(listed))
        if len(guests := (found < 0).nonzero()[0]):
            first = fitted + len(since)
            self._start(first, codes[guests], GUEST)
            found[guests] = np.arange(first, first + len(guests))
        rows[others] = found
        return rows

    def reset(self, column: int, entities: Ints) -> None:
        """Return to the prior every pair that has one of these in its first or second column."""
        codes = self.codes[: self.count]
        rows = np.flatnonzero(np.isin(codes & LOW_BITS if column else codes >> 32, entities))
        prior = self._fitted.prior_mean, self._spreads(codes[rows])
        self.beliefs = with_reset(self.beliefs, rows, *prior)

    def _spreads(self, codes: Ints) -> Floats:
        spreads = self._fitted.spreads
        return spreads[np.minimum(codes & LOW_BITS, len(spreads) - 1)]

    def _start(self, first: int, codes: Ints, place: int) -> None:
        prior = self._fitted.prior_mean, self._spreads(codes)
        self.beliefs = with_starts(self.beliefs, slice(first, first + len(codes)), *prior, place)


class Interactions(NamedTuple):
    """Pairs of a visit and an item. An event is a visit with one item."""

    keys: Mapping[str, Ints]
    """Each column's value for every visit, or `NOBODY` for one that is not kept."""
    rows: Callable[[str, LivePopulation], Ints]
    """A population's row for every visit; or, if it is of items, for every pair."""
    distances: Floats | None
    visits: Ints
    items: Ints
    """For each pair."""


class LiveBlock(NamedTuple):
    key: Key
    context: int | None
    state: LivePopulation | LivePairs | Floats | None
    """Gaussian state, or values that are known, or `None` for those that come with each event."""


class LiveTerms:
    """Every block of a model's terms, with the site's level and the slots' effects."""

    def __init__(self, fitted: FittedContext, entities: Mapping[str, EntityState]) -> None:
        self.noise, self._default = fitted.noise_variance, fitted.default_context
        self._local = [term.context for term in fitted.terms if term.context is not None]
        self.blocks: list[LiveBlock] = []
        plans, sizes = [], list[int]()
        for term in fitted.terms:
            formula = Formula(term.products)
            plans.append(formula.plan(len(self.blocks)))
            sizes += formula.sizes.values()
            for key, held in zip(formula.keys, term.blocks, strict=True):
                self.blocks.append(
                    LiveBlock(key, term.context, _bring_to_life(key, held, entities))
                )

        level = RATING_LEVEL_SHARE * self.noise or CLICK_LEVEL_VARIANCE
        plans.append(Formula([(bias(SITE),), (bias(SLOT),)]).plan(len(self.blocks)))
        self.blocks += [
            LiveBlock(SITE, None, LivePairs.unfitted(np.array([level]), SITE_HALF_LIFE)),
            LiveBlock(
                SLOT, None, LivePairs.unfitted(fitted.offsets.slot_variances, SLOT_HALF_LIFE)
            ),
        ]
        for block, count in zip(
            self.blocks[-2:], (1, len(fitted.offsets.slot_variances)), strict=True
        ):
            assert isinstance(block.state, LivePairs)
            block.state.rows(np.arange(count), keep=True)
        half_lives = [_half_life(block) for block in self.blocks]
        kinds = np.array([_kind(block) for block in self.blocks])
        self._populations: dict[str, list[LivePopulation]] = {}
        for block in self.blocks:
            if isinstance(block.state, LivePopulation):
                self._populations.setdefault(block.key[0], []).append(block.state)
        self.plan = joined(plans)
        self.shapes = OnlineBlocks(np.cumsum([0, *sizes, 1, 1]), kinds, np.array(half_lives))

    def populations(self, name: str) -> list[LivePopulation]:
        return self._populations.get(name, [])

    def process(self, met: Interactions, columns: Floats, now: float, learn: bool) -> Floats:
        """The rows of `follow_products`, for `columns` as it takes them."""
        active, scores = self.active(met, learn), np.empty((4, len(met.items)))
        for first in range(0, len(met.items), AT_ONCE):
            span = slice(first, first + AT_ONCE)
            flat, places, taken = self.lay_out(active, met, span, now, learn)
            values = np.ascontiguousarray(columns[:, span])
            scores[:, span] = follow_products(
                self.plan, self.shapes, flat, places, values, self.noise, learn
            )
            for state, owners, start, shape in taken if learn else ():
                state.beliefs = with_room(state.beliefs, len(owners))
                learned = flat[start : start + shape[0] * shape[1]].reshape(shape)
                check_in(state.beliefs, learned, owners)
        return scores

    def active(self, met: Interactions, learn: bool) -> dict[int, Ints]:
        """The blocks that have a part in these scores, each with its rows. It may add rows."""
        keys, active, used = met.keys, {}, set[int]()
        if self._local:
            local = keys["context"]
            if self._default is not None:
                local = np.where(np.isin(local, self._local), local, self._default)
            used.update(local.tolist())
        for number, (key, context, state) in enumerate(self.blocks):
            if type(state) is LivePopulation:
                if context is None:
                    active[number] = met.rows(key[0], state)
                elif context in used:
                    rows = met.rows(key[0], state)
                    if len(used) > 1 or context not in used:
                        own = local[met.visits] if key == ITEM else local
                        rows = np.where(own == context, rows, np.int32(INACTIVE))
                    active[number] = rows
            elif key == SLOT:
                if (slots := keys.get("slot")) is not None:  # The first slot has no effect.
                    active[number] = np.where(slots, slots, INACTIVE).astype(np.int32)
            elif type(state) is not LivePairs or key == SITE:
                active[number] = np.zeros(len(keys["user"]), np.int32)
            elif "item" in key:
                values = (met.items if name == "item" else keys[name][met.visits] for name in key)
                active[number] = state.rows(pair_codes(*values), learn)
            else:
                active[number] = state.rows(pair_codes(keys[key[0]], keys[key[1]]), learn)
        return active

    def lay_out(
        self, active: Mapping[int, Ints], met: Interactions, span: slice, now: float, learn: bool
    ) -> tuple[Floats, Ints, list[tuple[LivePopulation | LivePairs, Ints, int, tuple[int, ...]]]]:
        """Some pairs' records end to end, where each begins, and which blocks they came from."""
        visits = met.visits[span]
        places = np.full((len(visits), len(self.blocks)), INACTIVE, np.int64)
        pieces, taken, used, in_order = [], [], 0, _IN_ORDER[: len(visits)]
        for number, rows in active.items():
            key, _, state = self.blocks[number]
            if state is None:
                assert met.distances is not None
                records = met.distances[visits]
                places[:, number] = used + in_order
            elif isinstance(state, np.ndarray):
                records, places[:, number] = state, used
            else:
                own, source = (rows[span], in_order) if "item" in key else (rows, visits)
                records, owners = check_out(
                    state.beliefs, own, source, now, learn, used, places, number
                )
                taken.append((state, owners, used, records.shape))
            pieces.append(records)
            used += records.size
        return np.concatenate(pieces, axis=None), places, taken


def _bring_to_life(
    key: Key, held: BlockValues, entities: Mapping[str, EntityState]
) -> LivePopulation | LivePairs | Floats | None:
    if held.population is not None:
        return LivePopulation(held.population, entities[key[0]], 0)
    if held.pairs is not None:
        return LivePairs(held.pairs, USER_FORGETTING if "user" in key else ITEM_FORGETTING)
    return None if held.known is None else held.known.astype(float)


def _half_life(block: LiveBlock) -> float:
    state = block.state
    return state.beliefs.half_life if isinstance(state, LivePopulation | LivePairs) else np.inf


def _kind(block: LiveBlock) -> int:
    if not isinstance(block.state, LivePopulation | LivePairs):
        return KNOWN
    return OF_ITEM if "item" in block.key else OF_SITE if block.key in (SITE, SLOT) else OF_VISIT
