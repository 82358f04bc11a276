"""A running service holds just what its log says, and its two forms of training data agree."""

import asyncio
import itertools
from contextlib import suppress

import msgspec
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from frontlist.errors import InputError
from frontlist.service import messages
from frontlist.service.building import training_rows
from frontlist.service.core import Service
from frontlist.service.history import History
from frontlist.service.settings import Settings
from frontlist.service.state import State
from frontlist.store.base import open_store
from frontlist.store.records import Settled

ITEMS, USERS = st.sampled_from(list("abcdefg")), st.sampled_from([None, "ann", "bo", "cy"])
VISITS = st.fixed_dictionaries(
    {"user": USERS, "dry_run": st.booleans(), "k": st.just(2)},
    optional={"candidates": st.lists(ITEMS, min_size=1, max_size=3), "explain": st.lists(ITEMS)},
)
EVENTS = st.fixed_dictionaries(
    {"user": USERS, "item": ITEMS, "response": st.sampled_from([0, 1, 1, 7])}
)
STEPS = st.one_of(
    st.tuples(st.just("visit"), VISITS),
    st.tuples(st.just("visit"), VISITS),
    st.tuples(st.just("event"), EVENTS),
    st.tuples(st.sampled_from(["click", "seen"]), st.integers(0, 9)),
    st.tuples(st.sampled_from(["put", "remove", "refused put"]), ITEMS),
    st.tuples(st.just("settle"), st.none()),
)
folders = itertools.count()


async def run(service, steps, clock):
    shown = []
    for kind, given_ in [*steps, ("settle", None)]:
        clock.now += 1
        with suppress(InputError):
            if kind == "visit":
                answer = await service.recommend(msgspec.convert(given_, messages.RecommendRequest))
                shown += [(answer.decision, each.item) for each in answer.items if answer.decision]
            elif kind == "event":
                await service.report([messages.Feedback(**given_)])
            elif kind in ("click", "seen") and shown:
                decision, item = shown[given_ % len(shown)]
                await service.report([messages.Feedback(decision=decision, item=item, type=kind)])
            elif kind == "remove":
                with suppress(messages.NotFound):
                    await service.remove_item(given_)
            elif kind.endswith("put"):
                await service.put(
                    "item", [{"item": given_, "ends": None if kind == "put" else "?"}]
                )
            elif kind == "settle":
                await service.journal.commit(Settled(clock.now, service.state.number))
                shown = []


def holdings(service):
    [recommender], state = service.state.recommenders(), service.state
    state.now, names = service.clock(), recommender.learner.items.names
    return (
        names,
        recommender.live_items(),
        recommender.catalogue.births[: len(names)].tolist(),
        recommender.scores_of(names).mean.tolist(),
        recommender.learner.users.names,
        list(state.rewards.waiting),
    )


def test_the_running_state_is_the_replayed_state(tmp_path, clock, monkeypatch):
    learned, config = [], Settings(user_cap=3)
    monkeypatch.setattr(
        "frontlist.service.state.runs_of",
        lambda examples: learned.extend(examples) or [examples],
    )

    @settings(max_examples=60)
    @given(st.lists(STEPS, min_size=5, max_size=40))
    def check(steps):
        learned.clear()
        with open_store(tmp_path / str(next(folders))) as store:
            running = Service(store, config, seed=0, clock=lambda: clock.now)
            asyncio.run(run(running, steps, clock))
            online = [(e.event.visit.user or "", e.event.item, e.event.response) for e in learned]

            state: State = running.state
            history = History(store, store.manifest(), config, state.number)
            rows = training_rows(history, state, "default").cast({pl.Categorical: pl.String})
            stored = rows.select(pl.col("user").fill_null(""), "item", "response").rows()
            # The cap counts events as they are learned, and a table counts them as they happened.
            assert sorted(user for user, *_ in online) == sorted(user for user, *_ in stored)
            under_cap = {
                user for user, *_ in online if not user or [u for u, *_ in online].count(user) < 3
            }
            assert sorted(e for e in online if e[0] in under_cap) == sorted(
                e for e in stored if e[0] in under_cap
            )

            restarted = Service(store, config, seed=0, clock=lambda: clock.now)
            assert holdings(restarted) == holdings(running)

    check()
