"""Time and peak memory of `frontlist fit` as the log grows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.common import header, row

SWEEPS = 20


def write_log(path, events):
    """One user for each 50 events and one item for each 1,000, both skewed."""
    rng, users, items = np.random.default_rng(0), events // 50, events // 1000
    user, item = ((count * rng.random(events) ** 2).astype(int) for count in (users, items))
    chance = expit(-3 + rng.normal(0, 0.6, users)[user] + rng.normal(0, 0.5, items)[item])
    log = {"user": user, "item": item, "click": rng.random(events) < chance}
    pl.DataFrame(log).with_columns(
        pl.format("reader-{}", "user"), pl.format("story-{}", "item"), time=pl.int_range(events)
    ).write_parquet(path)


def run(*arguments):
    """The seconds and peak gigabytes of one command."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "frontlist", *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main():
    header("Events", f"Seconds for {SWEEPS} sweeps", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        log, model = Path(folder, "log.parquet"), Path(folder, "log.model")
        for events in 2_500_000, 5_000_000, 10_000_000:
            # A child starts with its parent's peak, so the log is made in a process of its own.
            subprocess.run([sys.executable, "-m", "benchmarks.scale", log, str(events)], check=True)
            seconds, peak = run("fit", log, "-o", model, "--sweeps", SWEEPS)
            row(f"{events:,}", f"{seconds:.1f}", f"{peak:.2f} GB")


if __name__ == "__main__":
    write_log(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
