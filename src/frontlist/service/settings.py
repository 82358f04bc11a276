"""The service's settings, as a TOML file gives them. Times are in seconds."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace
from urllib3.util import Url, parse_url

from frontlist import explore
from frontlist.errors import InputError
from frontlist.explore.policies import Policy
from frontlist.explore.registry import policy
from frontlist.feedback.events import CLICK, RATING
from frontlist.models.registry import create
from frontlist.objectives.goal import CLICKS, VIEWS, Floor, Goal
from frontlist.objectives.policy import NO_QUOTAS
from frontlist.objectives.reading import GROUP
from frontlist.objectives.values import HALF_LIFE
from frontlist.recommender.buckets import Buckets
from frontlist.recommender.eviction import MemoryLimits
from frontlist.recommender.post_click import Tracked
from frontlist.recommender.rules import Rules
from frontlist.service.messages import Fields, Name

Count = Annotated[int, Meta(ge=1, le=100_000)]
DEFAULT, POPULAR, RANDOM = "default", "popular", "random"
SHORTLIST = 300
_PORTS = {"http": 80, "https": 443}
Seconds = Annotated[float, Meta(ge=0, lt=1e10)]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    pass


class ObjectiveSettings(Section, frozen=True, kw_only=True):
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


class GoalSettings(Section, frozen=True, kw_only=True):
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


class Retraining(Section, frozen=True, kw_only=True):
    every: Seconds = 6 * 3600.0
    """0 retrains only on request."""
    first_after: Annotated[int, Meta(ge=1)] = 500
    """Clicks or ratings. It also retrains each time that their number has doubled."""
    window_events: Annotated[int, Meta(ge=100)] = 5_000_000
    threads: Annotated[int, Meta(ge=1, le=1024)] = 1
    versions: Annotated[int, Meta(ge=2)] = 5


class Retention(Section, frozen=True, kw_only=True):
    """How long archives last. 0 is for good."""

    user_ids: Seconds = 0.0
    events: Seconds = 0.0

    @property
    def of_user_ids(self) -> float:
        return min(filter(None, (self.user_ids, self.events)), default=0.0)


class FeedSettings(Section, frozen=True, kw_only=True):
    urls: list[Annotated[str, Meta(pattern=r"^https?://[^\s/\[\]]|^https?://\[[\da-f:]+\]")]] = []
    every: Annotated[float, Meta(ge=0.1, lt=1e10)] = 60.0
    keep: Seconds = 7 * 24 * 3600.0
    """How long a story stays live after it has left the feed."""


class BrowserSettings(Section, frozen=True, kw_only=True):
    origins: list[str] = []
    fields: Fields = msgspec.field(default_factory=lambda: ["title", "url", "image", "section"])
    requests_per_minute: Annotated[int, Meta(ge=1)] = 600
    address_header: Name = "X-Forwarded-For"

    def __post_init__(self) -> None:
        self.allowed  # noqa: B018

    @cached_property
    def allowed(self) -> set[bytes]:
        """The origins as browsers write them."""
        return set(map(_origin, self.origins))


def _origin(text: str) -> bytes:
    try:
        url = parse_url(text)
    except ValueError:
        url = Url()
    if url.scheme not in _PORTS or not url.host or "*" in url.host or url.request_uri != "/":
        raise InputError(f"an origin is like https://www.example.org, and {text!r} is not")
    port = None if url.port == _PORTS[url.scheme] else url.port
    return Url(url.scheme, host=url.host, port=port).url.encode()


class ModelSettings(Section, frozen=True, kw_only=True):
    file: str | None = None
    retrain: bool = True
    kind: str | None = None
    """What to fit. The default is the kind of the model in use, or RLFM if it is unfitted."""
    settings: dict[str, Any] = {}
    learns_from: list[str] | None = None
    """Buckets. The default is all of them. Complete events reach every model."""

    def __post_init__(self) -> None:
        if self.kind is not None:
            create(self.kind, self.settings)


class Bucket(Section, frozen=True, kw_only=True):
    name: Name
    share: Annotated[float, Meta(ge=0, lt=1e10)] = 1.0
    model: str = DEFAULT
    policy: str | None = None
    """The default is the model's own."""
    settings: dict[str, Any] = {}
    goal: GoalSettings | None = None
    rules: dict[str, Any] = {}
    """They replace those of the same names, in every module."""

    def __post_init__(self) -> None:
        self.chosen_policy  # noqa: B018
        if self.goal and self.policy:
            raise InputError(f"the bucket {self.name!r} has a goal, which takes a policy's place")

    @cached_property
    def chosen_policy(self) -> explore.Policy | None:
        if self.policy in (None, RANDOM):
            if self.settings:
                raise InputError(f"the bucket {self.name!r} has settings, but no policy for them")
            return explore.EpsilonGreedy(epsilon=1.0) if self.policy else None
        return policy(self.policy, self.settings)


class Settings(Section, frozen=True, kw_only=True):
    learn_after: Seconds = 60.0
    attribution_window: Seconds = 24 * 3600.0
    outcome: Name | None = None
    """The type of feedback that models predict: by default `click`, or `rating`."""
    require_seen: bool = False
    user_cap: Annotated[int, Meta(ge=0)] = 1000
    limit_influence: bool = True
    experiment: str = "frontlist"
    bucket_by: Literal["user", "request"] = "user"
    snapshot_every: Seconds = 600.0
    lease: Annotated[float, Meta(ge=0.5, le=3600)] = 5.0
    archive: str | None = None
    retraining: Retraining = Retraining()
    memory: MemoryLimits = MemoryLimits()
    retention: Retention = Retention()
    feed: FeedSettings = FeedSettings()
    browser: BrowserSettings = BrowserSettings()
    rules: Rules = Rules(shortlist=SHORTLIST)
    modules: dict[Name, Rules] = {}
    models: dict[Name, ModelSettings] = {}
    objectives: ObjectiveSettings = ObjectiveSettings()
    buckets: list[Bucket] = msgspec.field(default_factory=lambda: [Bucket(name=DEFAULT)])

    def __post_init__(self) -> None:
        if self.learn_after > self.attribution_window:
            raise InputError("learn_after cannot be longer than attribution_window")
        if len(self.bucket_named) < len(self.buckets):
            raise InputError("two buckets have the same name")
        self.assignment  # noqa: B018
        for (bucket, _), rules in self._rules.items():
            if rules.per_category is not None and bucket and self.bucket_named[bucket].goal:
                raise InputError(NO_QUOTAS)
        for name, model in self.served.items():
            if unknown := set(model.learns_from or ()) - self.bucket_named.keys():
                raise InputError(f"the model {name!r} learns from {min(unknown)!r}, not a bucket")

    @cached_property
    def bucket_named(self) -> dict[str, Bucket]:
        return {bucket.name: bucket for bucket in self.buckets}

    @cached_property
    def assignment(self) -> Buckets:
        shares = {bucket.name: bucket.share for bucket in self.buckets}
        return Buckets(self.experiment, shares, self.bucket_by)

    @cached_property
    def served(self) -> dict[str, ModelSettings]:
        """The models that buckets use. The first one checks requests and names the outcome."""
        known = {DEFAULT: ModelSettings(), POPULAR: ModelSettings(retrain=False)} | self.models
        names = dict.fromkeys(bucket.model for bucket in self.buckets)
        if unknown := names.keys() - known.keys():
            raise InputError(f"a bucket uses the model {min(unknown)!r}. Add it under [models]")
        return {name: known[name] for name in sorted(names, key=DEFAULT.__ne__)}

    @cached_property
    def counts_impressions(self) -> bool:
        return any(rules.counts_impressions for rules in self.every_rules)

    @cached_property
    def run(self) -> str:
        """A change to the buckets restarts the experiment, as sums across it would mislead."""
        design = msgspec.json.encode(
            (self.experiment, self.bucket_by, self.buckets), order="sorted"
        )
        return blake2b(design, digest_size=4).hexdigest()

    @cached_property
    def shows_given(self) -> bool:
        return any(isinstance(each.chosen_policy, explore.AsGiven) for each in self.buckets)

    @cached_property
    def every_rules(self) -> list[Rules]:
        return list({id(rules): rules for rules in self._rules.values()}.values())

    @cached_property
    def _rules(self) -> dict[tuple[str | None, str | None], Rules]:
        """For each bucket and module."""
        found: dict[tuple[str | None, str | None], Rules] = {}
        for module, rules in [(None, self.rules), *self.modules.items()]:
            found[None, module] = rules
            for bucket in self.buckets:
                try:
                    own = msgspec.convert(msgspec.to_builtins(rules) | bucket.rules, Rules)
                except msgspec.ValidationError as error:
                    raise InputError(f"the rules of the bucket {bucket.name!r}: {error}") from error
                found[bucket.name, module] = own if bucket.rules else rules
        return found

    def outcome_of(self, clicks: bool) -> str:
        return self.outcome or (CLICK if clicks else RATING)

    def tracked_by(self, model: str) -> Tracked | None:
        """What the goals of this model's buckets need it to follow."""
        goals = (each.goal for each in self.buckets if each.goal and each.model == model)
        return self.objectives.tracked(goals)

    def rules_of(self, module: str | None, bucket: str | None = None) -> Rules:
        if module is None or not self.modules:
            return self._rules[bucket, None]
        if module not in self.modules:
            raise InputError(f"the module must be one of {', '.join(self.modules)}, not {module!r}")
        return self._rules[bucket, module]


def read_settings(path: Path) -> Settings:
    """A module starts from `[rules]`, and paths start from the file's own folder."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
        rules = document["rules"] = {"shortlist": SHORTLIST} | document.get("rules", {})
        document["modules"] = {k: rules | own for k, own in document.get("modules", {}).items()}
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path}: rules, and each module, must be a table") from error
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    try:
        settings = msgspec.convert(document, Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from error

    def beside(name: str | None) -> str | None:
        return name and str((path.parent / name).absolute())

    def placed(rules: Rules) -> Rules:
        return replace(
            rules, related=replace(rules.related, examples=beside(rules.related.examples))
        )

    models = {name: replace(each, file=beside(each.file)) for name, each in settings.models.items()}
    modules = {name: placed(rules) for name, rules in settings.modules.items()}
    archive, rules = beside(settings.archive), placed(settings.rules)
    return replace(settings, models=models, archive=archive, rules=rules, modules=modules)


def with_changes(settings: Settings, **changes: Any) -> Settings:
    try:
        return msgspec.convert(msgspec.to_builtins(settings) | changes, Settings)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
