"""A site with awkward data: long ids, skewed counts, users seen once, and wide features."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

SIZES = {"small": 20_000, "usual": 200_000, "large": 2_000_000}
NUMBERS, WORDS, SLOTS = 100, 5000, 3


@dataclass(frozen=True)
class Site:
    """Its folder has `log`, `users` and `items`, each as CSV and as Parquet."""

    folder: Path
    events: int

    def __truediv__(self, name):
        return self.folder / name

    def read(self, **options):
        import frontlist as fl

        return fl.read(*(self / f"{name}.parquet" for name in ("log", "users", "items")), **options)

    def model(self, name="rlfm"):
        """The file of a quickly fitted model, which is made on first use."""
        from frontlist.models.registry import create

        if not (path := self / f"{name}.model").exists():
            create(name, {}, sweeps=8).fit(self.read()).save(path)
        return path


def long_ids(kind, numbers):
    return f"https://example.org/{kind}/0f8fad5b-d9cb-469f-a165-" + pl.Series(numbers).cast(str)


def write(site):
    """Half the events are of users who never return. There is one item for each 100 events."""
    rng, events, count = np.random.default_rng(0), site.events, site.events // 100
    regulars, item = ((count * rng.random(events) ** 3).astype(int) for _ in range(2))
    user = np.where(rng.random(events) < 0.5, regulars, count + np.arange(events))
    numbers = rng.standard_normal((count, NUMBERS)).round(3)
    words = (WORDS * rng.random((count, 12)) ** 3).astype(int)
    items = pl.DataFrame(numbers, [f"x{n}" for n in range(NUMBERS)]).with_columns(
        item=long_ids("story", np.arange(count)),
        section=pl.format("section {}", pl.Series(rng.integers(40, size=count))),
        title=pl.Series([" ".join(f"word{n}" for n in row) for row in words]),
    )
    users = pl.DataFrame(
        {
            "user": long_ids("reader", np.arange(count)),
            "age": rng.integers(18, 80, count),
            "town": "town " + pl.Series(rng.integers(count // 4, size=count)).cast(str),
        }
    )
    score = -2.5 + 0.5 * numbers[item, 0] + rng.normal(0, 0.5, count + events)[user]
    click = rng.random(events) < expit(score)
    log = pl.DataFrame(
        {
            "user": long_ids("reader", user),
            "item": long_ids("story", item),
            "click": click.astype(int),
            "time": 1_780_000_000 + np.sort(rng.integers(30 * 86_400, size=events)),
            "position": 1 + rng.integers(SLOTS, size=events),
            "probability": np.diff((np.arange(count + 1) / count) ** (1 / 3))[item],
            "context": pl.Series(["web", "app", "mail"]).gather(rng.integers(3, size=events)),
            "bucket": pl.Series(["old", "new"]).gather(user % 2),
            "seconds": (click * rng.exponential(40, events)).round(1),
        }
    )
    for name, table in ("log", log), ("users", users), ("items", items):
        table.write_csv(site / f"{name}.csv")
        table.write_parquet(site / f"{name}.parquet")
