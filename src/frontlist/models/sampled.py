"""What the models that run the sampler share: checkpoints, warm starts and teams."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.files import Source
from frontlist.data.ids import NOBODY
from frontlist.errors import ConvergenceWarning, InputError
from frontlist.models.base import Fitted, Model, Progress, dataset_of, no_progress
from frontlist.models.checkpoints import SECONDS_BETWEEN, CheckpointFolder, Checkpoints
from frontlist.models.weighting import weighed
from frontlist.numerics.arrays import Floats, Ints
from frontlist.sampler.chain import LIMIT, Chain
from frontlist.sampler.factors import Side
from frontlist.sampler.priors import HELD_DRAWS


@dataclass(frozen=True)
class Run:
    """How one fit is carried out. None of this changes the posterior."""

    progress: Progress = no_progress
    checkpoints: Checkpoints | None = None
    earlier: Any = None
    """What an earlier fit of the same model kept."""

    def sample(
        self, chain: Chain, sweeps: int, on_sweep: Callable[[int], None] = lambda done: None
    ) -> float:
        def advance(done: int) -> None:
            self.progress(done, sweeps)
            on_sweep(done)

        return chain.run(sweeps, advance, self.checkpoints)


@dataclass
class SampledModel(Model[Fitted]):
    def fit(
        self,
        data: Dataset | Source,
        progress: Progress | None = None,
        *,
        checkpoints: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float = SECONDS_BETWEEN,
        start_from: Model[Any] | None = None,
    ) -> Self:
        """Fit on what `frontlist.read` returned, or on a log that needs no options.

        Args:
            checkpoints: A folder for the chain's state. If the same fit was interrupted, it goes
                on from there. The state is removed at the end.
            checkpoint_seconds: The least time between two checkpoints.
            start_from: An earlier model of the same kind, whose factors the chain starts at.
        """
        data, folder = (
            dataset_of(data),
            None if checkpoints is None else CheckpointFolder(Path(checkpoints)),
        )
        checkpointer = (
            Checkpoints(folder, data, self.settings(), checkpoint_seconds) if folder else None
        )
        self.carry_out(data, Run(progress or no_progress, checkpointer, self.earlier(start_from)))
        if folder is not None:
            folder.clear()
        return self

    def earlier(self, model: Model[Any] | None) -> Fitted | None:
        """What a fit can start from."""
        if model is not None and model.name != self.name:
            raise InputError(f"a {self.name} model cannot start from a {model.name} model")
        return None if model is None else model.fitted

    def carry_out(self, data: Dataset, run: Run) -> None:
        """Every member of `data.team` calls this. The leader's model is then the whole one."""
        self.fitted = self._sample(weighed(data), run)

    def _fit(self, data: Dataset, progress: Progress) -> Fitted:
        return self._sample(data, Run(progress))

    @abstractmethod
    def _sample(self, data: Dataset, run: Run) -> Fitted: ...


def has_converged(r_hat: float | None) -> bool:
    return r_hat is not None and r_hat <= LIMIT


def warn_if_unsettled(r_hat: float | None, sweeps: int) -> None:
    if not has_converged(r_hat):
        evidence = f"R-hat is {r_hat:.2f}" if r_hat else "too few to check"
        message = f"the fit has not settled after {sweeps} sweeps ({evidence}). Use more"
        warnings.warn(message, ConvergenceWarning, stacklevel=5)


def require_alike(what: str, now: object, earlier: object) -> None:
    if now != earlier:
        raise InputError(f"the model to start from has the {what} {earlier}, and this fit {now}")


def start_side(side: Side, rows: Ints, means: Floats, covariances: Floats | None = None) -> None:
    """Start entity `n` near an earlier fit's row `rows[n]`, and let the prior learn from that."""
    block = side.block
    require_alike("rank", block.size - 1, means.shape[1] - 1)
    had_events = (rows != NOBODY) & (rows < len(means if covariances is None else covariances))
    own, rows = np.flatnonzero(had_events), rows[had_events]
    diagonal = np.arange(1, block.size + 1).cumsum() - 1
    sds = 0.0 if covariances is None else np.sqrt(covariances[rows][:, diagonal])
    block.start_at(own, means[rows], sds)
    for _ in range(HELD_DRAWS):
        side.draw_priors()
