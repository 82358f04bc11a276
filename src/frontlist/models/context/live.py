"""A fitted model's blocks as live beliefs, with the one kernel that reads and updates them all."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from frontlist.data.ids import NOBODY, Index
from frontlist.models.context.pairs import LivePairs
from frontlist.models.context.parameters import FittedContext, Held, pair_codes
from frontlist.models.context.terms import bias
from frontlist.models.rlfm.fitting import ITEM_FORGETTING, USER_FORGETTING
from frontlist.models.rlfm.learner import CLICK_LEVEL_VARIANCE, RATING_LEVEL_SHARE, LivePopulation
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.beliefs import with_room
from frontlist.online.gaussian import SITE_HALF_LIFE, SLOT_HALF_LIFE
from frontlist.online.products import KNOWN, OF_ITEM, OF_SITE, OF_VISIT, Blocks, follow_products
from frontlist.online.records import INACTIVE, check_in, check_out
from frontlist.sampler.formula import Formula, Key, joined

SITE, SLOT = ("site",), ("slot",)
AT_ONCE = 20_000  # events; their records are scratch memory


class LiveBlock(NamedTuple):
    key: Key
    context: int | None
    state: LivePopulation | LivePairs | Floats | None
    """Beliefs, or values that are known, or `None` for those that come with each event."""


class LiveTerms:
    """Blocks of the same entities each have an index, and the learner keeps those alike."""

    def __init__(self, fitted: FittedContext, indices: Mapping[str, Index]) -> None:
        self._noise, self._default = fitted.noise_variance, fitted.default_context
        self._local = [term.context for term in fitted.terms if term.context is not None]
        self.blocks: list[LiveBlock] = []
        plans, sizes = [], list[int]()
        for term in fitted.terms:
            formula = Formula(term.products)
            plans.append(formula.plan(len(self.blocks)))
            sizes += formula.sizes.values()
            for key, held in zip(formula.keys, term.blocks, strict=True):
                self.blocks.append(LiveBlock(key, term.context, _bring_to_life(key, held, indices)))

        level = RATING_LEVEL_SHARE * self._noise or CLICK_LEVEL_VARIANCE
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
        self._plan = joined(plans)
        self._shapes = Blocks(np.cumsum([0, *sizes, 1, 1]), kinds, np.array(half_lives))

    def populations(self, name: str) -> list[LivePopulation]:
        states = (block.state for block in self.blocks if block.key == (name,))
        return [state for state in states if isinstance(state, LivePopulation)]

    def follow(
        self,
        rows: Mapping[LivePopulation, Ints],
        keys: Mapping[str, Ints],
        distances: Floats | None,
        columns: Floats,
        now: float,
        learn: bool,
    ) -> Floats:
        """`keys` has each column's value for every event, or `NOBODY` for one that is not kept."""
        scores = np.empty((4, columns.shape[1]))
        for first in range(0, columns.shape[1], AT_ONCE):
            span = slice(first, first + AT_ONCE)
            part = {name: each[span] for name, each in keys.items()}
            if self._default is not None:
                part["local"] = np.where(
                    np.isin(part["context"], self._local), part["context"], self._default
                )
            places = np.empty((len(columns[0, span]), len(self.blocks)), np.int64)
            pieces, taken, used = [], [], 0
            for place, block in zip(places.T, self.blocks, strict=True):
                own: Ints
                if (state := block.state) is None:
                    assert distances is not None
                    records, own = distances[span], np.arange(len(place))
                elif isinstance(state, np.ndarray):
                    records, own = state, np.zeros(len(place), np.int64)
                else:
                    chosen = rows[state][span] if isinstance(state, LivePopulation) else None
                    chosen = _rows_of(block, chosen, part, learn)
                    records, owners, own = check_out(state.beliefs, chosen, now, learn)
                    taken.append((state, owners, used, records.shape))
                place[:] = np.where(own == INACTIVE, INACTIVE, own + used)
                pieces.append(records.ravel())
                used += records.size
            flat, values = np.concatenate(pieces), np.ascontiguousarray(columns[:, span])
            scores[:, span] = follow_products(
                self._plan, self._shapes, flat, places, values, self._noise, learn
            )
            for state, owners, start, shape in taken if learn else ():
                state.beliefs = with_room(state.beliefs, len(owners))
                learned = flat[start : start + shape[0] * shape[1]].reshape(shape)
                check_in(state.beliefs, learned, owners)
        return scores


def _rows_of(block: LiveBlock, rows: Ints | None, keys: Mapping[str, Ints], keep: bool) -> Ints:
    if block.key == SITE:
        return np.zeros(len(keys["item"]), np.int32)
    if block.key == SLOT:  # The first slot has no effect.
        return np.where(keys["slot"], keys["slot"], INACTIVE).astype(np.int32)
    if isinstance(block.state, LivePairs):
        return block.state.rows(pair_codes(*(keys[name] for name in block.key)), keep)
    assert rows is not None
    if block.context is None:
        return rows
    return np.where(keys.get("local", keys["context"]) == block.context, rows, np.int32(NOBODY))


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
