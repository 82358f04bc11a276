"""Where `frontlist fit` runs: in this process or on a cluster, afresh or from earlier work."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from frontlist.cli.commands import OptionGroup
from frontlist.errors import InputError

if TYPE_CHECKING:
    from frontlist.data.dataset import Dataset
    from frontlist.models.base import Model, Progress


@dataclass(frozen=True)
class Running:
    cluster: Annotated[
        str | None, Option(metavar="local|HOST:PORT", help="Fit on Ray, from Parquet files.")
    ] = None
    partitions: Annotated[int | None, Option(min=1, help="How many parts to fit the log in.")] = (
        None
    )
    partition_by: Annotated[
        str | None, Option(help="user or item; with the book's methods also event.")
    ] = None
    checkpoints: Annotated[
        Path | None, Option(metavar="DIR", help="Save the chain here, and resume it from here.")
    ] = None
    checkpoint_seconds: Annotated[float, Option(min=0, help="The time between them.")] = 30
    start_from: Annotated[
        Path | None, Option(metavar="MODEL", help="An earlier model to start the chain at.")
    ] = None

    def __post_init__(self) -> None:
        if self.partition_by and not self.is_on_cluster:
            raise InputError("--partition-by needs --partitions or --cluster")

    @property
    def is_on_cluster(self) -> bool:
        return bool(self.cluster or self.partitions)

    def check(self, model: "Model[Any]") -> None:
        from frontlist.models.sampled import SampledModel

        if (self.checkpoints or self.start_from) and not isinstance(model, SampledModel):
            raise InputError(f"the {model.name} model takes no --checkpoints and no --start-from")

    def fit_here(self, model: "Model[Any]", data: "Dataset", progress: "Progress") -> None:
        from frontlist.models.registry import load
        from frontlist.models.sampled import SampledModel

        if isinstance(model, SampledModel):
            model.fit(
                data, progress, checkpoints=self.checkpoints,
                checkpoint_seconds=self.checkpoint_seconds,
                start_from=None if self.start_from is None else load(self.start_from),
            )  # fmt: skip
        else:
            model.fit(data, progress)

    def fit_on_cluster(
        self, model: "Model[Any]", log: Path, output: Path, progress: "Progress", **reading: Any
    ) -> dict[str, Any]:
        from frontlist.cluster.connection import LOCAL
        from frontlist.cluster.fitting import fit_on_cluster

        how: dict[str, Any] = vars(self) | {"cluster": self.cluster or LOCAL}
        return fit_on_cluster(model, log, output, progress=progress, **how, **reading)


RunningOptions = Annotated[Running, OptionGroup(Running)]
