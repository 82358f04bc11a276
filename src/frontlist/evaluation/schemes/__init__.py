"""The simulator that ranks explore-exploit schemes (Agarwal and Chen 2016, 4.3 and 6.5)."""

from frontlist.evaluation.schemes.compare import SchemeResult, compare
from frontlist.evaluation.schemes.truth import world_from_log
from frontlist.evaluation.schemes.world import Scenario, World

__all__ = ["Scenario", "SchemeResult", "World", "compare", "world_from_log"]
