"""Reading and encoding ten million CSV rows, against Polars alone."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.common import header, race, row, seconds

ROWS = 10_000_000


def logs():
    rng = np.random.default_rng(0)
    user, item = ((count * rng.random(ROWS) ** 2).astype(int) for count in (200_000, 10_000))
    log = pl.DataFrame({"user": user, "item": item, "click": 1 * (rng.random(ROWS) < 0.05)})
    log = log.with_columns(time=1_780_000_000 + pl.int_range(ROWS))
    named = log.with_columns(pl.format("reader-{}", "user"), pl.format("story-{}", "item"))
    yield "Text ids, times as seconds", named, False
    yield "Whole-number ids, times as seconds", log, False
    dated = named.with_columns(pl.from_epoch("time"))
    yield "Text ids, ISO times, which Polars leaves as text", dated, False
    yield "The same, with Polars reading them as times", dated, True


def main():
    header("Log", "Polars", "frontlist", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name, log, dates in logs():
            log.write_csv(path := Path(folder, "log.csv"), datetime_format="%Y-%m-%dT%H:%M:%SZ")
            polars = partial(pl.read_csv, path, try_parse_dates=dates)
            times = race(
                5, polars=partial(seconds, polars), own=partial(seconds, partial(fl.read, path))
            )
            ratio = times["own"] / times["polars"]
            row(name, f"{times['polars']:.2f} s", f"{times['own']:.2f} s", f"{ratio:.1f}")


if __name__ == "__main__":
    main()
