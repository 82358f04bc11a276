"""A fitted model's blocks as live beliefs, with the one kernel that reads and updates them all."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from frontlist.data.ids import Index
from frontlist.models.context.pairs import LivePairs
from frontlist.models.context.parameters import FittedContext, Held, pair_codes
from frontlist.models.context.terms import ITEM, bias
from frontlist.models.rlfm.collecting import ITEM_FORGETTING, USER_FORGETTING
from frontlist.models.rlfm.learner import CLICK_LEVEL_VARIANCE, RATING_LEVEL_SHARE, LivePopulation
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.beliefs import with_room
from frontlist.online.gaussian import SITE_HALF_LIFE, SLOT_HALF_LIFE
from frontlist.online.products import KNOWN, OF_ITEM, OF_SITE, OF_VISIT, Blocks, follow_products
from frontlist.online.records import INACTIVE, check_in, check_out
from frontlist.sampler.formula import Formula, Key, joined

SITE, SLOT = ("site",), ("slot",)
AT_ONCE = 4096  # events; few enough that their records stay in the processor's cache
_IN_ORDER = np.arange(AT_ONCE, dtype=np.int32)


class Meetings(NamedTuple):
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
    """Beliefs, or values that are known, or `None` for those that come with each event."""


class LiveTerms:
    """Blocks of the same entities each have an index, and the learner keeps those alike."""

    def __init__(self, fitted: FittedContext, indices: Mapping[str, Index]) -> None:
        self.noise, self._default = fitted.noise_variance, fitted.default_context
        self._local = [term.context for term in fitted.terms if term.context is not None]
        self.blocks: list[LiveBlock] = []
        plans, sizes = [], list[int]()
        for term in fitted.terms:
            formula = Formula(term.products)
            plans.append(formula.plan(len(self.blocks)))
            sizes += formula.sizes.values()
            for key, held in zip(formula.keys, term.blocks, strict=True):
                self.blocks.append(LiveBlock(key, term.context, _bring_to_life(key, held, indices)))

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
        self.shapes = Blocks(np.cumsum([0, *sizes, 1, 1]), kinds, np.array(half_lives))

    def populations(self, name: str) -> list[LivePopulation]:
        return self._populations.get(name, [])

    def follow(self, met: Meetings, columns: Floats, now: float, learn: bool) -> Floats:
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

    def active(self, met: Meetings, learn: bool) -> dict[int, Ints]:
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
                elif context in used or learn:  # Learning keeps every population's ids alike.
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
        self, active: Mapping[int, Ints], met: Meetings, span: slice, now: float, learn: bool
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
    key: Key, held: Held, indices: Mapping[str, Index]
) -> LivePopulation | LivePairs | Floats | None:
    if held.population is not None:
        return LivePopulation(held.population, indices[key[0]].copy(), 0)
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
