"""After erasure, nothing in a model's file holds the user."""

import zipfile

import msgspec
import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.models.registry import MODELS, create

USER = "u7"
VARIANTS = {
    "rlfm positive-only": ("rlfm", {"family": "implicit"}),
    "fobfm ranks": ("fobfm", {"select_rank": True}),
    "fobfm per user": ("fobfm", {"per": "user"}),
}
KINDS = {name: (name, {}) for name in MODELS} | VARIANTS


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from arrays_in(msgspec.structs.astuple(value))
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(each)


@pytest.fixture(scope="module")
def tables(simulator):
    """There are 97 users, and no other size in any model is near that."""
    world = simulator(clicks=True, users=122, items=40, events=5000)
    steps = pl.int_range(pl.len())
    words = pl.format("news of topic{} and place{}", steps % 5, steps % 7)
    log = world.log.drop("truth").with_columns(time=1e9 + 600 * steps, context=steps % 3)
    return log, world.users[:97], world.items.with_columns(title=words)


@pytest.mark.parametrize("kind", KINDS)
def test_an_erased_user_is_in_no_array_and_no_text(kind, tables, tmp_path):
    (name, settings), (log, users, items) = KINDS[kind], tables
    log = log.filter(pl.col("response") == 1).drop("response") if "family" in settings else log
    model = create(name, settings).fit(fl.read(log, users, items, encode={"title": "text"}))
    assert len(model.fitted.vocabulary.users) == 97
    model.without_users([USER]).save(tmp_path / "model")
    erased, archive = fl.load(tmp_path / "model"), zipfile.ZipFile(tmp_path / "model")

    assert not any(f'"{USER}"'.encode() in archive.read(each) for each in archive.namelist())
    history = log.filter(user=USER)
    of_everyone = {
        len(log),
        len(log.unique(["user", "item"])),
        len(model.fitted.vocabulary.seen_items),
    }
    for before, after in zip(arrays_in(model.fitted), arrays_in(erased.fitted), strict=True):
        # An array may have one more row, for a stranger or for the end of the last user's run.
        assert (
            after.size < before.size
            or not ({97, 98} | of_everyone) & set(before.shape)
            or not before.size
        )
    gone, stranger = (history.with_columns(user=pl.lit(who)) for who in (USER, "stranger"))
    assert erased.predict(gone)["mean"].equals(erased.predict(stranger)["mean"])
    if not any(word in name for word in ("knn", "uu", "plsi")):  # Those consult other users.
        others = log.filter(pl.col("user") != USER)[:500]
        np.testing.assert_allclose(
            erased.predict(others)["mean"], model.predict(others)["mean"], 1e-6
        )
