"""Every case, and what a case's process does."""

import warnings

from benchmarks.paths import fitting, judging, serving  # noqa: F401
from benchmarks.paths.cases import CASES, measure


def run(name, sites):
    warnings.simplefilter("ignore")
    return [measure(CASES[name](site)) for site in sites]
