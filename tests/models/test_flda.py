"""fLDA on logs simulated from it."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import linear_sum_assignment
from scipy.special import expit
from typer.testing import CliRunner

import frontlist as fl
from frontlist.cli import app
from frontlist.metrics import auc
from frontlist.models.flda import UnsupervisedLDA
from frontlist.recommender.batch import explain, top_lists

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")

STEMS = ["space", "любовь", "πόλεμος", "crime"]
USERS, ITEMS, KNOWN, OWN_WORDS = 150, 200, 160, 12


def text_on(topic, words=30):
    return " ".join(f"{STEMS[topic]}{n % OWN_WORDS}" for n in range(words))


def simulate(family, seed=0):
    """Each topic has words of its own. Items from `KNOWN` on have no events."""
    rng = np.random.default_rng(seed)
    topics = np.array([rng.choice(4, 30, p=each) for each in rng.dirichlet([0.3] * 4, ITEMS)])
    shares, affinities = np.eye(4)[topics].mean(axis=1), rng.normal(0, 1.5, (USERS, 4))
    affinities -= affinities.mean(axis=0)
    texts = [" ".join(f"{STEMS[k]}{rng.integers(OWN_WORDS)}" for k in row) for row in topics]
    scores = affinities @ shares.T
    who, what = np.indices(scores.shape).reshape(2, -1)
    chosen = rng.random(len(who)) < expit(2 * scores.ravel() - 3 * (family == "implicit"))
    response = 3 + scores.ravel() + rng.normal(0, 0.5, len(who))
    pairs = pl.DataFrame(
        {
            "user": [f"u{n}" for n in who],
            "item": [f"i{n}" for n in what],
            "response": response if family == "gaussian" else chosen.astype(float),
            "truth": scores.ravel(),
        }
    )
    log = pairs.filter((what < KNOWN) & (rng.random(len(who)) < 0.6)).drop("truth")
    if family == "implicit":
        log = log.filter(response=1).drop("response")
    items = pl.DataFrame({"item": [f"i{n}" for n in range(ITEMS)], "text": texts})
    return SimpleNamespace(
        log=log,
        items=items,
        data=fl.read(log, items=items[:KNOWN]),
        new_pairs=pairs.filter(what >= KNOWN),
        shares=shares,
        affinities=affinities,
        family=family,
    )


@pytest.fixture(scope="module")
def worlds():
    found = {family: simulate(family) for family in ("gaussian", "logistic", "implicit")}
    for world in found.values():
        world.model = fl.FLDA(topics=4, rank=2, sweeps=80, threads=1).fit(world.data)
    return found


@pytest.fixture(params=["gaussian", "logistic", "implicit"])
def world(request, worlds):
    return worlds[request.param]


def wide(frame, role, measure):
    return frame.pivot("topic", index=role, values=measure).select("1", "2", "3", "4").to_numpy()


def matched(model, world):
    """The fitted topic for each true one."""
    found = wide(model.item_topics([f"i{n}" for n in range(KNOWN)]), "item", "share")
    return found, linear_sum_assignment(-world.shares[:KNOWN].T @ found)[1]


def test_topics_and_affinities_are_recovered():
    world = simulate("gaussian")
    model = fl.FLDA(topics=4, rank=0, slack=0, sweeps=120, threads=1).fit(world.data)
    shares, order = matched(model, world)
    # A word names its topic, so the shares are right to well under one word in thirty.
    assert np.abs(shares[:, order] - world.shares[:KNOWN]).mean() < 0.005
    for stem, words in zip(STEMS, model.topic_words()["words"].gather(order), strict=True):
        assert all(word.startswith(stem[:1]) for word in words)
    found = wide(model.user_topics([f"u{n}" for n in range(USERS)]), "user", "affinity")[:, order]
    truth = world.affinities - world.affinities @ world.shares[:KNOWN].mean(axis=0)[:, None]
    # Each user has 96 ratings with a noise of 0.5, and a share has an sd of 0.3.
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.5 / 0.3 / 96**0.5
    assert model.summary()["topic_prior"] == pytest.approx(0.3, rel=0.3)


def test_profiles_include_the_taste_that_ordinary_factors_took_up(worlds):
    world = worlds["gaussian"]
    found = wide(world.model.user_topics([f"u{n}" for n in range(USERS)]), "user", "affinity")
    truth = world.affinities - world.affinities @ world.shares[:KNOWN].mean(axis=0)[:, None]
    errors = found[:, matched(world.model, world)[1]] - truth
    assert np.sqrt(np.mean(errors**2)) < 0.5 / 0.3 / 96**0.5


def test_responses_separate_topics_that_words_alone_cannot():
    """Each item has one tag, so none occur together. Users split on odd and even tags."""
    rng = np.random.default_rng(0)
    genres, tastes = rng.integers(8, size=240), rng.choice([-1.0, 1.0], 60)
    tags = [[f"genre{genre}"] for genre in genres]
    who, what = np.indices((60, 240)).reshape(2, -1)
    truth = tastes[who] * np.where(genres[what] % 2, 1, -1)
    pairs = pl.DataFrame(
        {"user": who, "item": what, "rating": truth + rng.normal(0, 0.5, len(who))}
    )
    data = fl.read(pairs.filter(what < 200), items=pl.DataFrame({"item": range(240), "tags": tags}))
    errors = []
    for model in fl.FLDA(topics=2, rank=0, slack=0, sweeps=200), UnsupervisedLDA(topics=2):
        predicted = model.fit(data).predict(pairs.filter(what >= 200))["mean"].to_numpy()
        errors.append(np.std(predicted - truth[what >= 200]))
    assert errors[0] < 0.3 < 0.6 < errors[1]


def test_new_items_are_scored_from_their_text(world):
    pairs = world.new_pairs
    means = world.model.predict(pairs, items=world.items)["mean"].to_numpy()
    assert auc((pairs["truth"] > 0).to_numpy(), means) > (
        0.8 if world.family == "implicit" else 0.9
    )
    alone = world.model.predict(pairs[7:8], items=world.items.filter(item=pairs["item"][7]))
    assert alone["mean"][0] == pytest.approx(means[7], rel=1e-5)


def test_an_added_item_starts_from_its_text_and_then_learns(world):
    recommender = fl.Recommender(world.model, fl.explore.Greedy(), seed=0)
    recommender.add_items([{"item": "new", "text": text_on(0)}])
    leaning = np.argsort(world.affinities[:, 0] - world.affinities.mean(axis=1))
    haters, fans = ([f"u{n}" for n in part] for part in (leaning[:25], leaning[-25:]))

    def gap(served):
        scores = served.recommend_many(fans + haters, 1, candidates=["new"])["score"]
        return scores[:25].mean() - scores[25:].mean()

    before, copy = gap(recommender), pickle.loads(pickle.dumps(recommender))
    assert before > 0
    high, low = (6, 0) if world.family == "gaussian" else (1, 0)
    events = [{"user": user, "item": "new", "response": high} for user in haters]
    events += [{"user": user, "item": "new", "response": low} for user in fans]
    for each in recommender, copy:
        each.learn(events)
    assert gap(recommender) == gap(copy) < 0.8 * before


def test_any_text_gives_finite_scores(world):
    texts = ["", None, "zzz qqq", text_on(1, 1_000_000), "東京の映画 فيلم फ़िल्म", text_on(1)]
    items = [{"item": f"new{n}", "text": text} for n, text in enumerate(texts)]
    pairs = [{"user": "u0", "item": each["item"]} for each in items]
    predicted = world.model.predict(pairs, items=items)
    assert np.isfinite(predicted["mean", "sd"].to_numpy()).all()
    assert predicted["mean"][:3].n_unique() == 1
    assert predicted["mean"][3] == pytest.approx(predicted["mean"][5], abs=0.15)


def test_odd_texts_may_be_in_the_fit(worlds):
    world = worlds["gaussian"]
    odd = ["", None, "unique", text_on(0, 1_000_000), "東京の映画", "映画の東京"]
    items = world.items.with_columns(world.items["text"].clone().scatter(range(6), odd))
    model = fl.FLDA(topics=4, rank=0, sweeps=8).fit(fl.read(world.log, items=items))
    assert np.isfinite(model.predict(world.log)["mean", "sd"].to_numpy()).all()
    assert model.item_topics(["i3"])["words"][0].startswith("space")


def test_a_saved_model_is_the_same_model(world, tmp_path):
    world.model.save(tmp_path / "a.model")
    loaded = fl.load(tmp_path / "a.model")
    assert loaded.summary() == world.model.summary()
    options = {"items": world.items, "online": True}
    pairs = world.new_pairs[:50]
    assert_frame_equal(loaded.predict(pairs, **options), world.model.predict(pairs, **options))


def test_threads_do_not_change_the_model(worlds, monkeypatch):
    monkeypatch.setattr("frontlist.sampler.topics.GRAM_ENTRIES", 1000)
    world = worlds["logistic"]
    one, four = (fl.FLDA(topics=4, sweeps=12, threads=n).fit(world.data) for n in (1, 4))
    assert_frame_equal(one.predict(world.log), four.predict(world.log), check_exact=True)


def test_the_baseline_ignores_responses_and_survives_saving(worlds, tmp_path):
    world = worlds["gaussian"]
    reversed_log = world.log.with_columns(pl.col("response").reverse())
    first, second = (
        UnsupervisedLDA(topics=4, sweeps=8).fit(fl.read(log, items=world.items))
        for log in (world.log, reversed_log)
    )
    second.save(tmp_path / "a.model")
    assert_frame_equal(first.topic_words(), fl.load(tmp_path / "a.model").topic_words())


def test_explanations_name_the_topic_that_the_user_likes(world):
    recommender = fl.Recommender(world.model, fl.explore.Greedy())
    recommender.add_items([{"item": "new", "text": text_on(3)}])
    fan = f"u{(world.affinities[:, 3] - world.affinities.mean(axis=1)).argmax()}"
    lists = top_lists(recommender, [fan], 1, [{"item": "new"}])
    topic = matched(world.model, world)[1][3] + 1
    assert explain(recommender, lists)["topics"][0].startswith(f"{topic} (crime")


def test_a_log_without_users_still_gets_topics(worlds):
    world = worlds["logistic"]
    model = fl.FLDA(topics=4, sweeps=8).fit(fl.read(world.log.drop("user"), items=world.items))
    assert model.predict([{"item": "i199"}])["mean"].is_finite().all()


def test_columns_without_words_are_refused_by_name(worlds):
    world = worlds["gaussian"]
    with pytest.raises(fl.InputError, match=r"column of text or lists.*items="):
        fl.FLDA().fit(world.log)
    with pytest.raises(fl.InputError, match=r"no column 'plot'.*text: text"):
        fl.FLDA(columns="plot").fit(world.data)
    with pytest.raises(fl.InputError, match="knows no user 'nobody'"):
        world.model.user_topics(["u0", "nobody"])
    with pytest.raises(fl.InputError, match="topics must be a whole number from 2 to 255"):
        fl.FLDA(topics=256)


def test_plain_lda_encodes_a_column_for_any_model(worlds, tmp_path):
    world = worlds["gaussian"]
    data = fl.read(world.log, items=world.items, encode={"text": "text,topics=4"})
    fl.RLFM(rank=4, sweeps=80).fit(data).save(tmp_path / "a.model")
    model = fl.load(tmp_path / "a.model")
    assert model.summary()["item_features"] == {"text": "4 topics of 48 words from text"}
    assert np.corrcoef(model.predict(world.new_pairs)["mean", "truth"].to_numpy().T)[0, 1] > 0.95


def test_the_commands_show_topics(worlds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worlds["gaussian"].log.write_csv("log.csv")
    worlds["gaussian"].items.write_csv("items.csv")

    def run(line):
        return json.loads(CliRunner().invoke(app, f"{line} --json", catch_exceptions=False).stdout)

    run("fit log.csv --items items.csv --model flda --set topics=4 --rank 0 --sweeps 20 -o a.model")
    words = run("inspect a.model")["topics"]
    assert sorted(each[0][0] for each in words.values()) == sorted(stem[0] for stem in STEMS)
    favourite, *others = run("inspect a.model --user u0")["results"]
    assert favourite["affinity"] > max(each["affinity"] for each in others)
    assert run("inspect a.model --all-users -o all.csv")["rows"] == 4 * USERS
    [best] = run("recommend a.model --user u0 -k 1 --explain")["results"]
    assert best["topics"].startswith(f"{favourite['topic']} ({favourite['words']})")


def test_the_report_shows_topics_and_profiles(worlds):
    world = worlds["gaussian"]
    model = fl.FLDA(topics=4, rank=0, sweeps=20)
    sections = fl.evaluate(world.data, {"mine": model}, split="items").sections
    topics, profiles = (section.table for section in sections[-2:])
    assert sections[-2].title == "Topics: mine"
    assert sorted(words[0] for words in topics["words"]) == sorted(stem[0] for stem in STEMS)
    for user, likes, _ in profiles.head(5).iter_rows():
        affinities = world.affinities[int(user[1:])]
        liked = [stem[0] for stem in STEMS].index(likes.partition("(")[2][0])
        assert affinities[liked] > affinities.mean()
