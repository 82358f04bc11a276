"""Related items, by each measure and each way of combining."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics.pairwise import cosine_similarity
from typer.testing import CliRunner

import frontlist as fl
from frontlist.cli import app
from frontlist.data.table import Table
from frontlist.features.encoder import TableEncoder
from frontlist.recommender.related.content import Content
from frontlist.recommender.rules import Rules

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
SUBJECTS, EACH = 3, 12


def article(subject, rng):
    return " ".join(f"{'abc'[subject]}word{n}" for n in rng.choice(24, 12, replace=False))


@pytest.fixture(scope="module")
def site():
    """Item `n` is on subject `n % 3`, and higher numbers are clicked more. 36 is a copy of 0."""
    rng, count = np.random.default_rng(0), SUBJECTS * EACH
    texts = [article(n % SUBJECTS, rng) for n in range(count)]
    items = pl.DataFrame({"item": range(count + 1), "text": [*texts, texts[0]]})
    log = pl.DataFrame({"item": range(count + 1), "views": 100_000})
    log = log.with_columns(clicks=1000 + 500 * pl.col("item"))
    return fl.RLFM(sweeps=40).fit(fl.read(log, items=items))


def related(model, item=0, k=3, **settings):
    recommender = fl.Recommender(
        model, fl.explore.Greedy(), rules=Rules(related=fl.Related(**settings))
    )
    return [int(each.item) for each in recommender.recommend(k=k, related_to=item).items]


def test_by_default_the_best_of_the_related_items_less_duplicates(site):
    everything = related(site, k=50)
    assert everything == list(range(33, 0, -3))
    assert set(related(site)) < set(everything)
    assert related(site, threshold=0.01) == [33, 30, 27]
    assert related(site, threshold=0.01, duplicates=1.5) == [36, 33, 30]
    assert related(site, threshold=0.99) == []
    assert related(site, item="unknown") == []


def test_cosines_are_those_of_the_encoded_text(site):
    table = Table(site.fitted.vocabulary.item_frame().select("text"), "items")
    cosines = cosine_similarity(TableEncoder.fit(table).encode(table, 37).matrix[:, 1:])[0, :36]
    order = [item for item in np.argsort(-cosines).tolist() if item]
    assert related(site, k=5, rank_by="relatedness", threshold=0) == order[:5]
    assert related(site, k=5, rank_by="blend", weight=1) == order[:5]
    assert related(site, rank_by="blend", weight=0) == [33, 30, 27]
    popular = [item for item in order if item > 19]
    assert related(site, rank_by="relatedness", threshold=0.105) == popular[:3]


def test_one_candidate_has_the_cosine_that_it_has_among_all(site):
    content = Content(site.fitted.vocabulary)
    content.refresh(1)
    alone = [content.cosines(0, np.array([item]))[0, 0] for item in range(40)]
    np.testing.assert_allclose(alone, content.cosines(0, np.arange(40))[0], atol=1e-6)
    assert alone[36] == pytest.approx(1)


def test_topics_relate_items_on_one_subject(site):
    assert related(site, 1, by="topics", topics=SUBJECTS) == [34, 31, 28]


def test_new_items_are_related_at_once_and_removed_ones_never(site):
    recommender, rng = fl.Recommender(site, fl.explore.Greedy()), np.random.default_rng(1)

    def shown(item):
        return {each.item for each in recommender.recommend(k=50, related_to=item).items}

    assert 34 in shown(1)
    recommender.add_items([{"item": "new", "text": article(1, rng)}])
    recommender.remove_items([34])
    assert shown("new") == set(range(1, 34, 3))
    recommender.add_items([{"item": "new", "text": article(2, rng)}])
    assert "new" in shown(2) - shown(1)


def test_items_that_only_share_labels_are_not_duplicates():
    recommender = fl.Recommender(seed=0)
    recommender.add_items([{"item": n, "section": "ab"[n % 2]} for n in range(8)])
    recommender.add_items([{"item": 9, "section": "b", "size": float("inf"), "odd": [[1], [2]]}])
    assert {each.item for each in recommender.recommend(related_to=0).items} == {2, 4, 6}


def test_without_features_histories_relate_items():
    rules = Rules(related=fl.Related(rank_by="relatedness", threshold=0))
    recommender = fl.Recommender(policy=fl.explore.Greedy(), rules=rules)
    baskets = ["ab"] * 6 + ["ac"] * 2 + ["cd"] * 9
    recommender.learn(
        [{"user": n, "item": x, "click": 1} for n, b in enumerate(baskets) for x in b]
    )
    assert [each.item for each in recommender.recommend(related_to="a").items] == ["b", "c"]
    recommender.rules = Rules(related=fl.Related(by="cosine"))
    with pytest.raises(fl.InputError, match="needs items with"):
        recommender.recommend(related_to="a")


def test_examples_teach_a_relation_that_is_not_likeness(site, tmp_path):
    """Each subject leads to the next one."""
    pairs = [(a, b) for a in range(3, 36) for b in range(0, 36, 2) if (b - a) % SUBJECTS == 1]
    pl.DataFrame(pairs, ["related_to", "item"], orient="row").write_csv(tmp_path / "examples.csv")
    found = related(site, 0, k=6, examples=str(tmp_path / "examples.csv"))
    assert [item % SUBJECTS for item in found] == [1] * 6


def test_the_viewed_item_is_the_context_of_a_model_that_takes_one():
    rng = np.random.default_rng(2)
    j, k = rng.integers(6, size=(2, 4000))
    log = pl.DataFrame(
        {"item": j, "context": k, "click": rng.random(4000) < 0.1 + 0.6 * (j == 5 - k)}
    )
    items = pl.DataFrame({"item": range(7), "section": [*"aaaaaa", "b"]})
    model = fl.BST(rank=2, sweeps=40, context_is_item=True).fit(fl.read(log, items=items))
    assert [related(model, item, k=1) for item in range(6)] == [[5 - item] for item in range(6)]


def test_the_command_needs_only_the_model_file(site, tmp_path):
    site.save(path := tmp_path / "a.model")

    def run(*options):
        return CliRunner().invoke(app, ["recommend", str(path), "--json", "-k", "2", *options])

    printed = json.loads(run("--related-to", "0", "--set", "threshold=0.01").stdout)
    assert [each["item"] for each in printed["results"]] == ["33", "30"]
    for options in (
        ("--related-to", "nope"),
        ("--related-to", "0", "--set", "by=magic"),
        ("--all", "--context", "x"),
    ):
        assert run(*options).exit_code != 0
