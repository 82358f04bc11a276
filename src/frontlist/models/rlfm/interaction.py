"""How users and items meet in the score. Models that share RLFM's fit differ in this."""

from collections.abc import Callable

import numpy as np

from frontlist.models.latent.design import SideDesign
from frontlist.sampler.factors import FactorTerm, Side

MakeSide = Callable[[int], Side]
"""Gives a side whose blocks have so many numbers."""


class Interaction:
    """Through `rank` factors."""

    largest_default_rank = 128
    """For a positive-only log."""

    def term(
        self, users: MakeSide, items: MakeSide, rank: int, of: SideDesign, rng: np.random.Generator
    ) -> FactorTerm:
        """The term to sample. `of` describes the items."""
        return FactorTerm(users(rank + 1), items(rank + 1))

    def served(self, term: FactorTerm, items: SideDesign) -> tuple[FactorTerm, SideDesign]:
        """The settled term as plain factors, with the features that their prior regresses on."""
        return term, items
