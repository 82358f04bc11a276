"""The settings of objectives, and of a bucket's goal."""

from collections.abc import Iterable, Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from frontlist.errors import InputError
from frontlist.explore.policies import Policy
from frontlist.objectives.goal import CLICKS, VIEWS, Floor, Goal
from frontlist.objectives.reading import GROUP
from frontlist.objectives.values import HALF_LIFE
from frontlist.recommender.earnings import Tracked

Count = Annotated[int, Meta(ge=1, le=100_000)]


class _Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class ObjectiveSettings(_Section, frozen=True, kw_only=True):
    """An objective with no section is learned from the outcomes whose type is its name."""

    group: str = GROUP
    """The item feature that floors' groups are values of."""
    segment: str | None = None
    """The feature of a visit or user for whose values those after a click are learned."""
    half_life: Annotated[float, Meta(gt=0, lt=1e10)] = HALF_LIFE
    from_features: dict[str, str] = {}
    """For an objective that is known in advance, the item feature with its value per click."""

    def tracked(self, goals: Iterable["GoalSettings"]) -> Tracked | None:
        named = [name for each in goals for name in each.goal.objectives]
        if not named:
            return None
        names = sorted(set(named) - {CLICKS, VIEWS})
        features = {name: self.from_features[name] for name in names if name in self.from_features}
        half_lives = {name: self.half_life for name in names if name not in features}
        return Tracked(half_lives, features, self.group, self.segment)


class GoalSettings(_Section, frozen=True, kw_only=True):
    maximize: str | Mapping[str, float]
    floors: list[Floor] = []
    slots: list[float] = msgspec.field(default_factory=lambda: [1.0])
    smoothing: float = 0.05
    """More than for a table, since click rates move while a plan is in force."""
    epoch: Annotated[float, Meta(gt=0, lt=1e10)] = 60.0
    window: Count = 10
    fewest_visits: Count = 100
    sample: Count = 5000
    optimism: Annotated[float, Meta(ge=0, le=100)] = 1.0
    epsilon: Annotated[float, Meta(ge=0, le=1)] = Policy.epsilon

    def __post_init__(self) -> None:
        if "click" in self.goal.objectives:
            raise InputError("the objective that counts clicks is named clicks")

    @property
    def goal(self) -> Goal:
        """Groups are matched as rules match them, without letter case."""
        floors = [
            msgspec.structs.replace(floor, group=floor.group and floor.group.strip().casefold())
            for floor in self.floors
        ]
        return Goal(self.maximize, floors, CLICKS, self.slots, self.smoothing)
