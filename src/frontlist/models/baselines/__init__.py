"""The classical methods (Agarwal and Chen 2016, chapter 2), to compare with and to serve."""

from frontlist.models.baselines.averages import Constant, ItemMean
from frontlist.models.baselines.bilinear import Bilinear
from frontlist.models.baselines.factorisation import ALS, SGD
from frontlist.models.baselines.hybrids import Blend, FactorOnly, FeatureOnly, FilterBot, Stack
from frontlist.models.baselines.matching import BM25, Cosine, Jaccard, LanguageModel
from frontlist.models.baselines.neighbours import ItemNeighbours, UserNeighbours

__all__ = [
    "ALS",
    "BM25",
    "SGD",
    "Bilinear",
    "Blend",
    "Constant",
    "Cosine",
    "FactorOnly",
    "FeatureOnly",
    "FilterBot",
    "ItemMean",
    "ItemNeighbours",
    "Jaccard",
    "LanguageModel",
    "Stack",
    "UserNeighbours",
]
