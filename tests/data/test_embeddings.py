import shutil
import sys

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.data import embedder
from frontlist.data.embedder import load_embedder, pinned

MODEL = "Xenova/all-MiniLM-L6-v2"
ENCODE = {"title": f"embedding,model={MODEL}"}
SPORT = ["Striker scores twice", "Tennis champion retires", "Marathon record falls"]
SPORT += ["Goalkeeper saves penalty", "Basketball playoffs begin", "Rugby captain injured"]
FOOD = ["Baking sourdough bread", "Quick pasta sauces", "Roasting vegetables well"]
FOOD += ["Chocolate cake recipe", "Spicy lentil soup", "Homemade pizza dough"]
ITEMS = pl.DataFrame({"item": [f"i{n}" for n in range(13)], "title": [*SPORT, *FOOD, None]})
LOG = ITEMS.select("item", clicks=pl.Series([90] * 6 + [20] * 6 + [50]), views=1000)
NEW = {"item": ["sport", "food"], "title": ["Football team wins league", "How to cook risotto"]}


@pytest.fixture(scope="module")
def data():
    return fl.read(LOG, items=ITEMS, encode=ENCODE)


@pytest.fixture
def without_extra(monkeypatch, data):
    load_embedder.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


def test_vectors_are_the_published_ones_whatever_the_batch():
    """The three similarities are those in the sentence-transformers quickstart."""
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    embed = load_embedder(*pinned(MODEL)).embed
    vectors = embed([*texts, "word " * 100_000])
    assert (vectors @ vectors.T)[[0, 0, 1], [1, 2, 2]] == pytest.approx(
        [0.6660, 0.1046, 0.1411], abs=1e-3
    )
    assert embed(texts[:1])[0] == pytest.approx(vectors[0], abs=1e-6)


@pytest.mark.parametrize("model", [fl.Popular(), fl.RLFM(rank=1)], ids=["popular", "rlfm"])
def test_a_new_item_is_judged_by_meaning_where_it_shares_no_word(model):
    """Twelve items are too few for a factor model to keep any column, so each comes four times."""
    log, items = (
        pl.concat(table.with_columns(pl.col("item") + copy) for copy in "abcd")
        for table in (LOG, ITEMS)
    )
    data = fl.read(log, items=items, encode=ENCODE)
    sport, food = model.fit(data).predict({"item": NEW["item"]}, items=NEW)["mean"]
    assert sport > 1.3 * food


def test_related_lists_and_page_views_use_the_vectors(data):
    recommender = fl.Recommender(fl.Popular().fit(data), fl.explore.Greedy())
    recommender.add_items(NEW)
    for item, alike in ("sport", SPORT), ("food", FOOD):
        [shown] = recommender.recommend(related_to=item, k=1).items
        assert ITEMS["title"][int(shown.item[1:])] in alike
    recommender.learn(user="u", item="i0")
    text = recommender.pipeline.view_ranking.views._traits.text
    sport, food = text[recommender.register(NEW["item"])] @ (text[:6] - text[6:12]).mean(axis=0)
    assert sport > 0 > food


def test_a_model_file_serves_known_items_without_the_extra(data, tmp_path, without_extra):
    model = fl.Popular().fit(data)
    model.save(tmp_path / "model")
    loaded, pairs = fl.load(tmp_path / "model"), ITEMS.select("item")
    assert loaded.fitted.vocabulary.layout.encodings["title"].model == MODEL
    assert loaded.predict(pairs, items=ITEMS).equals(model.predict(pairs))
    recommender = fl.Recommender(loaded)
    assert recommender.recommend(related_to="i0").items
    with pytest.raises(fl.InputError, match=r"all-MiniLM-L6-v2.*\[text\]"):
        recommender.add_items(NEW)


def test_a_folder_is_pinned_by_its_contents(data, tmp_path):
    source, graph = embedder._fetch(*pinned(MODEL))
    (tmp_path / "model.onnx").symlink_to(graph)
    encode = {"title": f"embedding,model={tmp_path}"}
    with pytest.raises(fl.InputError, match=r"must have the files tokenizer\.json"):
        fl.read(LOG, items=ITEMS, encode=encode)
    shutil.copy(source / "tokenizer.json", tmp_path)
    own = fl.read(LOG, items=ITEMS, encode=encode)
    ours, theirs = (each.items.features.frame[0, -1].to_numpy() for each in (own, data))
    assert np.array_equal(ours, theirs)

    load_embedder.cache_clear()
    with (tmp_path / "tokenizer.json").open("a") as tokenizer:
        tokenizer.write("\n")
    with pytest.raises(fl.InputError, match="has changed since the fit"):
        fl.Popular().fit(own).predict({"item": NEW["item"]}, items=NEW)
    with pytest.raises(fl.InputError, match="is not a folder"):
        fl.read(LOG, items=ITEMS, encode={"title": f"embedding,model={tmp_path}/absent"})
