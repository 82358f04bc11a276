import io
import warnings
import zipfile
from collections import deque

import msgspec
import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.errors import InputError
from frontlist.models.registry import MODELS, create
from frontlist.store.snapshot import SnapshotError, dump, restore


@pytest.fixture(scope="module", params=MODELS)
def saved(request, simulator, tmp_path_factory):
    """A small model of each kind, with the world that it was fitted on."""
    for clicks in True, False:
        world = simulator(clicks, users=60, items=20, events=1500)
        row = pl.int_range(pl.len())
        log = world.log.with_columns(context=row % 3, time=600 * row)
        items = world.items.with_columns(words=pl.concat_list("group", (row % 4).cast(str)))
        model = create(request.param, {}, sweeps=8, rank=2, threads=1)
        try:
            with warnings.catch_warnings(action="ignore", category=fl.ConvergenceWarning):
                model.fit(fl.read(log, world.users, items))
        except InputError:
            if not clicks:
                raise
        else:
            break
    model.save(path := tmp_path_factory.mktemp("model") / "model")
    return path, world


def test_a_restored_recommender_goes_on_exactly_as_the_first(saved):
    path, world = saved
    first, model = fl.Recommender(fl.load(path), seed=0, clock=float), fl.load(path)
    first.add_items([{"item": "new", "group": "a"}])
    first.learn(world.pairs(200, new_users=True))
    second = fl.Recommender.__new__(fl.Recommender)
    second.__setstate__(restore(dump(first.__getstate__(), [first.model, float]), [model, float]))
    assert second.model is model
    later = world.pairs(200, new_items=True)
    for each in first, second:
        each.learn(later)
        each.learn(user="stranger", item="newer", response=1)
    users = ["u1", "u55", "stranger", None]
    assert first.recommend_many(users, 30).equals(second.recommend_many(users, 30))


def test_plain_values_keep_their_types_and_sharing():
    shared = np.arange(3.0)
    state = {(1, 2): deque([shared], 5), "b": shared, 3: [2**70, -np.inf, {"x"}, np.float32(2)]}
    state["long"] = dict.fromkeys(map(str, range(2500)), 1.5)
    back = restore(dump(state, []), [])
    assert back[1, 2][0] is back["b"]
    assert (back[1, 2].maxlen, back[3], back["long"]) == (5, state[3], state["long"])


@pytest.mark.parametrize(
    "name", ["subprocess:Popen", "frontlist.data.files:Path", "frontlist.data.files:write_table"]
)
@pytest.mark.parametrize("tag", ["object", "struct", "tuple"])
def test_a_snapshot_can_name_only_classes_of_state(name, tag):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("tree", msgspec.msgpack.encode([tag, 1, name, {}]))
    with pytest.raises(SnapshotError):
        restore(buffer.getvalue(), [])
