import numpy as np
import pytest

from frontlist import InputError
from frontlist.explore import TrafficForecast

HOURS = np.arange(5 * 168)
TRUTH = 1000 * (1.5 + np.sin(HOURS * 2 * np.pi / 24)) * np.where(HOURS // 24 % 7 < 5, 1, 0.5)


def test_it_learns_the_day_and_the_weekend_in_any_order():
    rng, forecast = np.random.default_rng(0), TrafficForecast()
    order = rng.permutation(4 * 168)
    for part in np.array_split(order, 3):
        forecast.learn(3600 * part + 5, rng.poisson(TRUTH[part]))
    errors = forecast.predict(3600 * 4 * 168, 3600, 168) / TRUTH[-168:] - 1
    # Shrinking toward the hour of the day raises the weekend by about 8%. One mean misses by 90%.
    assert np.abs(errors).mean() < 0.07


def test_it_follows_growth_and_ignores_a_gap_in_the_log():
    forecast = TrafficForecast()
    forecast.learn(3600 * HOURS[:500], 100)
    forecast.learn(3600 * HOURS[700:], 300)
    assert forecast.predict(3600 * 840, 3600, 168).mean() == pytest.approx(300, rel=0.1)


def test_part_of_an_hour_changes_nothing():
    forecast = TrafficForecast(default=120)
    forecast.learn([3599, 3601, 3602])
    np.testing.assert_allclose(forecast.predict(1e9, 60, 3), 2)
    with pytest.raises(InputError, match="visits, row 2"):
        forecast.learn([1, 2], [5, -5])
