"""Whether an experiment was set up as intended, and how large it needs to be."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri

from frontlist.data.ids import IdColumn
from frontlist.errors import InputError
from frontlist.evaluation.experiments.trial import Trial
from frontlist.metrics.estimate import Estimate, ratio
from frontlist.numerics.arrays import Floats

WARN, FAIL = 0.01, 0.001
AA_SPLITS, AA_UNITS = 200, 20_000
# A true rate of 5% passes this in 200 splits once in a thousand times.
AA_HIGHEST_RATE = 0.105
SPARSEST_CELL = 5


def sample_size(
    mean: float, sd: float, lift: float, *, power: float = 0.8, level: float = 0.05
) -> int:
    """Users in each of two buckets, to detect a relative `lift` in a mean whose sd by user is `sd`.

    >>> sample_size(mean=0.2, sd=0.4, lift=0.05)
    25117
    """
    if not (mean * lift and math.isfinite(mean * lift) and 0 < level < power < 1 and sd >= 0):
        raise InputError(
            "a sample size needs a mean and a lift other than 0, and level < power < 1"
        )
    return math.ceil(2 * ((ndtri(1 - level / 2) + ndtri(power)) * sd / (mean * lift)) ** 2)


def sizing(control: Estimate, smallest: int, lift: float) -> dict[str, Any]:
    """What `lift` needs, and what a bucket of the smallest size now can detect."""
    sd = math.sqrt(control.variance * control.units)
    if not (sd and control.value):
        return {"lift": lift, "needed": None, "have": smallest, "detectable_lift": None}
    needed = sample_size(control.value, sd, lift)
    detectable = abs(lift) * math.sqrt(needed / smallest)
    return {"lift": lift, "needed": needed, "have": smallest, "detectable_lift": detectable}


def sample_ratio(trial: Trial, shares: Mapping[str, float] | None) -> dict[str, Any]:
    """Totals go by their views, and are allowed as much variation as they show among rows."""
    names, counts = trial.buckets.names, trial.sizes
    shares = {name: share for name, share in (shares or {}).items() if share != 0}
    shares = shares or dict.fromkeys(names, 1.0)
    if set(shares) != set(names) or not all(0 < each < math.inf for each in shares.values()):
        raise InputError(
            f"give a share for each bucket, or 0 to leave it out: {', '.join(map(repr, names))}"
        )
    if not counts.any():
        raise InputError(f"the views of {trial.table.name} are 0 in every row")
    expected = np.array([shares[name] for name in names]) * counts.sum() / sum(shares.values())
    p = _chi_square(counts, expected, len(names) - 1)
    if not trial.totals:
        by_request = trial.is_by_request and len(trial.assignments) > trial.requests.max()
        return _check("sample ratio", "requests" if by_request else f"{trial.unit}s", p)
    spread, freedom = trial.totals.dispersion(trial.totals.views)
    if spread > 1:
        statistic = ((counts - expected) ** 2 / expected).sum() / (len(names) - 1) / spread
        p = float(fdtrc(len(names) - 1, freedom, statistic))
    return _check("sample ratio", "views", p)


def balance(trial: Trial, name: str, groups: IdColumn) -> dict[str, Any]:
    """Whether an attribute is spread alike in every bucket, counting each assignment once."""
    rows, width = trial.assignments, len(trial.buckets.names)
    cells = groups.codes[rows].astype(np.int64) * width + trial.buckets.codes[rows]
    counts = np.bincount(cells, minlength=len(groups.names) * width).reshape(-1, width)
    counts = counts[:, counts.any(axis=0)]
    is_rare = counts.sum(axis=1) * counts.sum(axis=0).min() < SPARSEST_CELL * len(rows)
    counts = np.vstack([counts[~is_rare], counts[is_rare].sum(axis=0)])
    counts = counts[counts.any(axis=1)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(rows)
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return _check("balance", name, _chi_square(counts, expected, freedom) if freedom else 1.0)


def a_a(name: str, tops: Floats, bottoms: Floats, seed: int) -> dict[str, Any]:
    """How often random halves of the control differ at the 5% level. It should be about 5%."""
    rng, p_values = np.random.default_rng(seed), []
    kept = rng.permutation(np.flatnonzero(bottoms))[:AA_UNITS]
    tops, bottoms = tops[kept], bottoms[kept]
    for _ in range(AA_SPLITS):
        half = rng.random(len(kept)) < 0.5
        if half.any() and not half.all():
            one, other = (ratio(tops * side, bottoms * side) for side in (half, ~half))
            p_values.append((one - other).p_value())
    tested = [p < 0.05 for p in p_values if p is not None]
    rate = sum(tested) / len(tested) if tested else None
    status = "warning" if rate is None or rate > AA_HIGHEST_RATE else "ok"
    return {
        "check": "A/A",
        "subject": name,
        "p_value": None,
        "false_alarms": rate,
        "status": status,
    }


def _chi_square(counts: Any, expected: Floats, freedom: int) -> float:
    return float(chdtrc(freedom, ((counts - expected) ** 2 / expected).sum()))


def _check(check: str, subject: str, p: float) -> dict[str, Any]:
    status = "failed" if p < FAIL else "warning" if p < WARN else "ok"
    return {
        "check": check,
        "subject": subject,
        "p_value": p,
        "false_alarms": None,
        "status": status,
    }
