"""Each model's score, as products of factors."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import product as combinations

from frontlist.sampler.formula import Factor, Key, Product

USER, ITEM, CONTEXT = ("user",), ("item",), ("context",)
USER_DAY, USER_SPELL, ITEM_BIN = ("user", "day"), ("user", "spell"), ("item", "bin")
DRIFT, CORE = ("drift",), ("core",)
"""The known distance of an event from its user's middle day; and one row for all events."""

BIAS_RANK = 3
SMALL = 0.001  # where the variance of a refinement starts


@dataclass(frozen=True)
class Terms:
    products: list[Product]
    effects: list[Key] = field(default_factory=list)
    """Each has one number for every pair that has events."""
    local: list[Product] = field(default_factory=list)
    """Products that each context has its own copy of, priors and all."""

    def without(self, column: str) -> "Terms":
        def kept(products: list[Product]) -> list[Product]:
            return [each for each in products if all(column not in f.key for f in each)]

        effects = [key for key in self.effects if column not in key]
        return Terms(kept(self.products), effects, kept(self.local))


@dataclass(frozen=True)
class Shape:
    """What a log offers to build terms on."""

    levels: dict[str, int]
    """How many values each kind of context has."""
    parts: list[str]
    """The columns that were combined into the context, if several were."""

    def context_of(self, side: Key) -> str | None:
        return next(
            (each for each in (f"{side[0]}_context", "context") if each in self.levels), None
        )


def bias(key: Key) -> Factor:
    return Factor(key, "bias")


def inner(space: str, rank: int, *keys: Key) -> list[Product]:
    return [tuple(Factor(key, space, rank) for key in keys)] if rank else []


def weighted(rank: int) -> list[Product]:
    """`⟨u, v, w⟩`, where `w` starts at 1 so that a new context is the plain model."""
    return [(*each, Factor(CONTEXT, "uvw", rank, 1.0)) for each in inner("uvw", rank, USER, ITEM)]


def collapsed(rank: int) -> Terms:
    return Terms([(bias(USER),), (bias(ITEM),), *inner("uv", rank, USER, ITEM)])


def separate(rank: int) -> Terms:
    return Terms([(bias(CONTEXT),)], local=collapsed(rank).products)


def bias_smoothed(rank: int, shape: Shape) -> Terms:
    """A side's bias in context `k` is `q_k·α + a'g_k + ε_k`, where `α` and `a` follow features."""
    products: list[Product] = [(bias((name,)),) for name in shape.levels]
    effects: list[Key] = []
    for side in USER, ITEM:
        if (context := shape.context_of(side)) is None:
            products.append((bias(side),))
            continue
        products.append((bias(side), Factor((context,), f"{side[0]} weight", 1, 1.0)))
        products += inner(side[0], min(BIAS_RANK, shape.levels[context] - 1), side, (context,))
        columns = shape.parts if context == "context" and shape.parts else [context]
        effects += [(*side, column) for column in columns]
    products += weighted(rank) if "context" in shape.levels else inner("uv", rank, USER, ITEM)
    return Terms(products, effects)


def locally_augmented(rank: int, local_rank: int, shape: Shape) -> Terms:
    return replace(bias_smoothed(rank, shape), local=collapsed(local_rank).products)


def tensor(rank: int, ways: Collection[frozenset[str]], shared: bool, core: int) -> Terms:
    """`ways` has a set of two or three of user, item and context for each term."""
    products: list[Product] = [(bias(key),) for key in (USER, ITEM, CONTEXT)]
    for keys in (USER, ITEM), (USER, CONTEXT), (ITEM, CONTEXT), (USER, ITEM, CONTEXT):
        names = [key[0] for key in keys]
        if frozenset(names) not in ways:
            continue
        if len(keys) == 3 and core:
            products += _tucker(core, "shared" if shared else "tucker", rank if shared else core)
        elif shared:
            products += inner("shared", rank, *keys)
        else:
            products += weighted(rank) if len(keys) == 3 else inner("*".join(names), rank, *keys)
    return Terms(products)


def _tucker(size: int, space: str, length: int) -> list[Product]:
    """`Σ T_abc·u_a·v_b·w_c` over the first `size` numbers of each factor."""
    u, v, w = (Factor(key, space, length) for key in (USER, ITEM, CONTEXT))
    core = Factor(CORE, "core", size**3, variance=1 / size)
    return [
        (u.part(a), v.part(b), w.part(0, size), core.part((a * size + b) * size, size))
        for a, b in combinations(range(size), repeat=2)
    ]


def over_time(rank: int, spells: bool) -> Terms:
    drift = Factor(DRIFT, "distance")
    products = [
        *collapsed(rank).products,
        (Factor(USER_DAY, "bias", variance=0.03),),
        (Factor(USER, "bias", variance=SMALL, label="drift"), drift),
    ]
    if rank:
        v = Factor(ITEM, "uv", rank)
        products.append((Factor(USER, "uv", rank, variance=SMALL, label="drift"), v, drift))
        products.append((Factor(USER_DAY, "uv", rank, variance=SMALL), v))
    return Terms(products, [ITEM_BIN, USER_SPELL] if spells else [ITEM_BIN])
