"""The one small document that says which settings, models, archives and snapshot are current.

Files never change once written, so replacing the manifest is what makes a change happen, whole.
"""

import math
from typing import Any, Literal

import msgspec

from frontlist.data.dataset import Layout
from frontlist.feedback.experiment import Experiment
from frontlist.models.facets import Facet
from frontlist.recommender.overrides import Override

FORMAT_VERSION = 1


class Comparison(msgspec.Struct):
    """Mean predict-then-learn losses, and a 95% interval for the new one less the old."""

    events: int
    old_loss: float
    new_loss: float
    low: float
    high: float


class Version(msgspec.Struct):
    name: str
    created: float
    file: str | None = None
    """`None` is the unfitted most-popular model."""
    events: int = 0
    cutoff: float | None = None
    """It was fitted on events before this time, and learns the rest online."""
    position: int = 0
    settled: int = 0
    """The last record, and the last decision to have ended its wait, that the fit could see."""
    retrained: bool = False
    """A model that came as a file may have been fitted on imported events of any time."""
    comparison: Comparison | None = None
    rewritten: bool = False
    """Whether a deleted user was taken out of its file."""


class Attempt(msgspec.Struct):
    time: float
    result: Literal["switched", "kept", "failed"]
    reason: str
    responses: int
    """How many clicks or ratings the service held by then."""
    comparison: Comparison | None = None


class Rollback(msgspec.Struct):
    time: float
    left: str
    version: str


class Lineage(msgspec.Struct):
    """One of the service's models, through its versions."""

    source: str
    """The name of the version that it was started from."""
    versions: list[Version]
    active: str
    asked: Literal["retrain", "force"] | None = None
    attempt: Attempt | None = None
    earlier_sources: list[str] = []
    rollbacks: list[Rollback] = []

    @property
    def version(self) -> Version:
        return next(each for each in self.versions if each.name == self.active)


class Part(msgspec.Struct):
    """Parquet tables that hold a stretch of the log, or one import."""

    files: dict[str, str]
    events: int
    responses: int
    """How many outcomes, and complete events with a response above 0, it holds."""
    imported: bool = False
    layout: Layout = Layout()
    facets: list[Facet] = []
    """How an import was read, which later fits follow."""
    digest: str | None = None
    """Of an import, which is refused the second time."""
    until: float | None = None
    """The time of its last event."""
    retention: Literal["whole", "anonymous", "expired"] = "whole"


class Snapshot(msgspec.Struct):
    file: str
    number: int
    time: float
    code: str
    plan: dict[str, str]


class SettingsChange(msgspec.Struct):
    time: float
    settings: dict[str, Any]


class RecordedOverride(msgspec.Struct, omit_defaults=True):
    id: str
    created: float
    override: Override
    lifted: float | None = None

    @property
    def until(self) -> float:
        """One that was lifted is over by any replica's clock."""
        return self.override.span[1] if self.lifted is None else -math.inf


class Manifest(msgspec.Struct):
    format_version: int
    created: float
    settings: list[SettingsChange] = []
    models: dict[str, Lineage] = {}
    parts: list[Part] = []
    archived: int = 0
    """The last record that the parts hold."""
    erased: int = 0
    """Users deleted up to this record are gone from the files and the snapshot."""
    scrubbed: int = 0
    """And up to this one, from the log too."""
    snapshot: Snapshot | None = None
    swept: list[str] = []
    """Files that the last sweep gave up on, and that nobody may now publish."""
    fault: str | None = None
    """What went wrong in the leader's last job."""
    is_restoring: bool = False
    overrides: list[RecordedOverride] = []
    experiment: Experiment | None = None
    """As of the snapshot. Unlike that, it outlasts an upgrade."""
    feed_faults: dict[str, str] = {}

    def files(self) -> set[str]:
        models = {each.file for line in self.models.values() for each in line.versions}
        tables = {file for part in self.parts for file in part.files.values()}
        return set(filter(None, [*models, *tables, self.snapshot.file if self.snapshot else None]))
