"""The simulator that ranks explore-exploit schemes (Agarwal and Chen 2016, 4.3 and 6.5)."""

from frontlist.evaluate.schemes.compare import Result, compare
from frontlist.evaluate.schemes.truth import world_from_log
from frontlist.evaluate.schemes.world import Scenario, World

__all__ = ["Result", "Scenario", "World", "compare", "world_from_log"]
