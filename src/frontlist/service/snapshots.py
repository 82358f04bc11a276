"""A `State` as a file in the store."""

from collections.abc import Callable

import msgspec

from frontlist.recommender.shared import SharedRecommender
from frontlist.service.model_registry import load_version, plan_of, settings_of
from frontlist.service.state import Served, State
from frontlist.service.tally import Tally
from frontlist.store.base import Store
from frontlist.store.blobs import new_name
from frontlist.store.manifest import Manifest, Snapshot
from frontlist.store.snapshot import code_version, dump, restore

Pause = Callable[[], None]
_NOT_SAVED = ("settings", "models", "tally")


class _Saved(msgspec.Struct):
    shared: bytes
    models: dict[str, bytes]


def save(store: Store, state: State, now: float) -> Snapshot:
    shared = {name: value for name, value in vars(state).items() if name not in _NOT_SAVED}
    shared["tally"] = msgspec.structs.asdict(state.tally)
    models = {}
    for name, served in state.models.items():
        recommender = served.recommender
        outside = [recommender.model, recommender.clock]
        models[name] = dump(recommender.__getstate__(), outside)
    content = msgspec.msgpack.encode(_Saved(dump(shared, []), models))
    del models
    store.files.put(file := new_name("snapshot", "state"), content)
    return Snapshot(file, state.number, now, code_version(), state.plan)


def load(store: Store, manifest: Manifest, snapshot: Snapshot, pause: Pause) -> State:
    saved = msgspec.msgpack.decode(store.files.get(snapshot.file), type=_Saved)
    state = State(settings_of(manifest), snapshot.number)
    shared = restore(saved.shared, [], pause)
    vars(state).update(shared, tally=Tally(**shared["tally"]))
    for name, key in plan_of(manifest, state.settings).items():
        if snapshot.plan.get(name) == key:
            version = manifest.models[name].version
            model = load_version(store, version)
            recommender = SharedRecommender.__new__(SharedRecommender)
            recommender.__setstate__(restore(saved.models.pop(name), [model, state.clock], pause))
            state.models[name] = Served(version, key, recommender)
    return state
