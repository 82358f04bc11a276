import numpy as np
import pytest

from benchmarks.peeking import first_winners
from frontlist.feedback.experiment import CLICKS, LISTS, Experiment, cell_of
from frontlist.metrics.sequential import lift


def test_hourly_looks_at_equal_buckets_rarely_name_a_winner_where_a_fixed_test_often_does():
    valid, fixed = first_winners(runs=150, readers=3000, visits=100, seed=0)
    assert np.isfinite(valid).mean() <= 0.05
    assert np.isfinite(fixed).mean() > 0.3


def test_the_interval_is_the_mixtures_closed_form():
    arm, control = (np.tile([100.0, clicks], (100, 1)) for clicks in (12, 10))
    found, variance = lift(arm, control), 1 / 1200 + 1 / 1000
    assert found.value == pytest.approx(0.2)
    gap, mixed = np.log(1.2 / (1 + found.low)), variance + 0.1**2
    ratio = np.sqrt(variance / mixed) * np.exp(gap**2 / 2 * (1 / variance - 1 / mixed))
    assert ratio == pytest.approx(1 / 0.05)


def test_one_busy_reader_wins_nothing_and_many_do():
    experiment, numbers = Experiment(), iter(range(1, 100))

    def note(column, bucket, units):
        cells = [(bucket, cell_of("run", str(unit))) for unit in units]
        experiment.note(column, cells, next(numbers), 0.0)

    for bucket in "ab":
        note(LISTS, bucket, range(5000))
        note(CLICKS, bucket, range(500))
    note(CLICKS, "b", ["robot"] * 400)
    assert experiment.result("run", "ab").winner is None
    note(CLICKS, "b", range(500, 5000))
    assert experiment.result("run", "ab").winner == "b"
    assert experiment.result("run", "abc").winner is None
