"""What a fit of a context model keeps. Scores are log-odds, or standardised responses."""

import msgspec
import numpy as np
from msgspec.structs import replace

from frontlist.models.context.situations import Calendar, Situations
from frontlist.models.latent.parameters import Offsets, Population
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Array, Bools, Ints, kept_rows, renumbering
from frontlist.sampler.formula import Formula, Product

LOW_BITS = 2**32 - 1


def pair_codes(entities: Ints, values: Ints) -> Ints:
    """One number for each pair. They sort by entity."""
    return entities.astype(np.int64) << 32 | values.astype(np.int64) & LOW_BITS


class Pairs(msgspec.Struct, frozen=True):
    """A block for the pairs that had events, such as users in contexts. Others get the prior."""

    codes: Array
    """Sorted."""
    means: Array
    covariances: Array
    prior_mean: Array
    prior_covariance: Array
    spreads: Array
    """A factor on the prior's covariance for each value of the second column, and last for any
    other value."""


class BlockValues(msgspec.Struct, frozen=True):
    """One block's values, in one of three forms. With none, they come with each event."""

    population: Population | None = None
    pairs: Pairs | None = None
    known: Array | None = None

    def keeping(self, kept: Bools) -> "BlockValues":
        """Some of the entities of a population, or of the pairs' first column."""
        if (pairs := self.pairs) is None:
            return replace(self, population=self.population and self.population.keeping(kept))
        # An anonymous visit's pairs, at -1, find the extra entry.
        entities = pairs.codes >> 32
        stays, numbers = np.append(kept, True)[entities], np.append(renumbering(kept), -1)
        codes = pair_codes(numbers[entities], pairs.codes)[stays]
        means, covariances = pairs.means[stays], pairs.covariances[stays]
        return BlockValues(pairs=replace(pairs, codes=codes, means=means, covariances=covariances))

    def fits(self, size: int) -> bool:
        if (pairs := self.pairs) is not None:
            count, entries = len(pairs.codes), size * (size + 1) // 2
            arrays = pairs.means, pairs.covariances, pairs.prior_mean, pairs.prior_covariance
            shapes = [(count, size), (count, entries), (size,), (entries,)]
            return [each.shape for each in arrays] == shapes
        if self.population is not None:
            return self.population.means.shape[1] == size
        return size == (1 if self.known is None else len(self.known))


class FittedTerm(msgspec.Struct, frozen=True):
    products: list[Product]
    blocks: list[BlockValues]
    """In the order of the formula's keys."""
    context: int | None = None
    """The only context that the term holds in."""

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a file must not get to disagree with itself.
        sizes = Formula(self.products).sizes.values()
        if not all(held.fits(size) for held, size in zip(self.blocks, sizes, strict=True)):
            raise ValueError("the blocks of a term do not match its formula")

    def keeping_users(self, kept: Bools) -> "FittedTerm":
        blocks = zip(Formula(self.products).keys, self.blocks, strict=True)
        return replace(
            self, blocks=[held.keeping(kept) if key[0] == "user" else held for key, held in blocks]
        )


class FittedContext(msgspec.Struct, frozen=True):
    vocabulary: Vocabulary = msgspec.field(name="roster")
    situations: Situations
    names: dict[str, list[str]]
    """The values of each kind of context."""
    calendar: Calendar | None
    terms: list[FittedTerm]
    default_context: int | None
    """Whose local terms a new context borrows, in a model that has no others."""
    context_is_item: bool
    offsets: Offsets
    family: str
    centres: Array
    scales: Array
    """For each facet, or for the one response."""
    noise_variance: float
    r_hat: float | None

    def __post_init__(self) -> None:
        names = self.names | {"user": self.vocabulary.users, "item": self.vocabulary.items}
        for term in self.terms:
            for key, held in zip(Formula(term.products).keys, term.blocks, strict=True):
                if held.population and len(held.population.means) != len(names[key[0]]):
                    raise ValueError("a population does not match its ids")

    def keeping_users(self, kept: Bools) -> "FittedContext":
        calendar = self.calendar
        return replace(
            self,
            vocabulary=self.vocabulary.keeping_users(kept),
            calendar=calendar and replace(calendar, habits=kept_rows(calendar.habits, kept)),
            terms=[term.keeping_users(kept) for term in self.terms],
        )
