"""Context models and related items over HTTP."""

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.store.snapshot import dump, restore

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    i, j, k = rng.integers(8, size=(3, 2000))
    log = pl.DataFrame({"user": i, "item": j, "context": k, "click": rng.random(2000) < 0.3})
    items = pl.DataFrame({"item": range(8), "section": [*"abababab"]})
    return fl.BST(rank=2, sweeps=20, context_is_item=True).fit(fl.read(log, items=items))


def test_related_lists_are_served_and_learned_in_their_context(start, model):
    with start(model=model, config='[rules.related]\nrank_by = "blend"') as site:
        site.put("items", [{"item": "new", "section": "a"}])
        assert set(site.items(related_to="new")) == {"0", "2", "4", "6"}

        def lead():
            return site.score("0", context="new") - site.score("0", context="2")

        before = lead()
        for _ in range(10):
            answer = site.post("recommend", {"related_to": "new", "candidates": ["0"]})
            site.post("feedback", [{"decision": answer["decision"], "item": "0"}])
        site.wait(100)
        learned = lead()
        assert learned > before + 0.02
    with start(model=model, config=None) as site:
        assert lead() == pytest.approx(learned)


def test_a_snapshot_holds_the_learner_and_the_measures(model):
    recommender = fl.Recommender(model, fl.explore.Greedy())
    recommender.add_items([{"item": "new", "section": "a"}])
    recommender.learn(user="u", item="new", context="0", response=1)
    expected = recommender.recommend("1", related_to="0")
    state = {name: value for name, value in recommender.__getstate__().items() if name != "clock"}
    twin = fl.Recommender(model)
    twin.__setstate__(restore(dump(state, [model]), [model]))
    assert twin.recommend("1", related_to="0") == expected
