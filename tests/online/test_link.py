import numpy as np
import pytest
from scipy.special import expit, log_expit

from frontlist.online.link import click_moments, counts_update, single_view_update

GRID = np.linspace(-25, 25, 500_001)


def posterior(mean, variance, clicks, views):
    logs = clicks * log_expit(GRID) + (views - clicks) * log_expit(-GRID)
    logs -= (GRID - mean) ** 2 / (2 * variance)
    weights = np.exp(logs - logs.max())
    centre = np.average(GRID, weights=weights)
    return centre, np.average((GRID - centre) ** 2, weights=weights)


@pytest.mark.parametrize("mean", [-7.0, -3.0, 0.4, 5.0])
@pytest.mark.parametrize("variance", [0.01, 1.0, 4.0])
def test_against_numerical_integration(mean, variance):
    density = np.exp(-((GRID - mean) ** 2) / (2 * variance))
    moments = click_moments(mean, variance)
    assert moments[0] == pytest.approx(np.average(expit(GRID), weights=density), rel=1e-3)
    for clicks, views in (0, 1), (1, 1), (0, 10), (40, 100), (0.5, 0.5), (3e4, 1e6):
        if views == 1:
            slope, curvature = single_view_update(clicks == 1, *moments)
        else:
            slope, curvature = counts_update(mean, variance, float(clicks), float(views))
        centre, spread = posterior(mean, variance, clicks, views)
        assert mean + variance * slope == pytest.approx(centre, abs=0.01 * spread**0.5)
        assert variance - variance**2 * curvature == pytest.approx(spread, rel=0.02)
