"""How a log recorded each of several outcomes, so that later events are read the same way."""

from collections.abc import Iterable

import msgspec
import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.events import FACET
from frontlist.data.table import plain
from frontlist.numerics.arrays import Bools, Floats

FEWEST_ZEROS = 0.1  # of the cells that are 0 or empty; fewer are strays


class Facet(msgspec.Struct, frozen=True):
    name: str
    is_binary: bool
    silence_is_zero: tuple[bool, bool]
    """Without a response and with one: whether the log wrote 0 for an outcome that did not come.

    A like that can only follow a click has `(False, True)`, and a rating `(False, False)`."""

    @property
    def key(self) -> str:
        """The same however the name is spelled."""
        return plain(self.name)

    def observed(self, reported: Floats, responses: Floats, is_shown: Bools) -> Floats:
        """The outcome as the log would have had it. NaN is not reported, or not observed.

        Only for an item that a decision showed does silence say anything, or do reports add up.
        """
        silent = np.where(np.where(responses == 0, *self.silence_is_zero), 0.0, np.nan)
        of_shown = np.where(
            np.isnan(reported), silent, reported > 0 if self.is_binary else reported
        )
        return np.where(is_shown, of_shown, reported)


def facets_of(data: Dataset) -> list[Facet]:
    """Every outcome, the response first, if there are several."""
    numbers, facets = data.events.numbers, []
    outcomes = {key.removeprefix(FACET): numbers[key] for key in numbers if key.startswith(FACET)}
    if not outcomes:
        return []
    responses = numbers["response"]
    for name, values in (data.layout.columns["response"] or "", responses), *outcomes.items():
        empty, zero = np.isnan(values), values == 0
        is_binary = "views" in numbers or data.team.all((empty | zero | (values == 1)).all())
        counts = [np.bincount(responses[cells] != 0, minlength=2) for cells in (zero, empty)]
        zeros, empties = data.team.sum(np.array(counts))
        has_zeros = zeros > FEWEST_ZEROS * (zeros + empties)
        without, with_one = (has_zeros | (is_binary & (empties == 0))).tolist()
        facets.append(Facet(name, is_binary, (without, with_one)))
    return facets


def further_facets(lists: Iterable[list[Facet]]) -> list[Facet]:
    """All but the responses, each as the first list that names it has it."""
    found: dict[str, Facet] = {}
    for facet in (facet for each in lists for facet in each[1:]):
        found.setdefault(facet.key, facet)
    return list(found.values())
