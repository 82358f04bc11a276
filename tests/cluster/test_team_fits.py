"""A team's model differs from one machine's by no more than two seeds' models do."""

import dataclasses
from functools import partial

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.data.shards import read_shard
from frontlist.models.sampled import Run

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
# The gap and the error are equal in expectation. Three seeds give the error to about a third.
MARGIN = 2.0


@pytest.fixture
def assert_same_posterior(together, in_files, tmp_path):
    def check(model, log, pairs, by, members=3, users=None, items=None, contexts=None, **options):
        folder, tables = in_files(log), {"user": users, "item": items, "context": contexts}

        def fit(team):
            own = dataclasses.replace(model, threads=1 + team.rank % 2)
            own.carry_out(read_shard(folder, tables, options, team, by), Run())
            return own

        together(members, fit)[0].save(tmp_path / "team.model")
        joint, data = fl.load(tmp_path / "team.model"), fl.read(folder, *tables.values(), **options)
        alone = [dataclasses.replace(model, seed=seed, threads=1).fit(data) for seed in (1, 2, 3)]
        for rows in pairs:
            found, *others = (each.predict(rows) for each in (joint, *alone))
            for column in found.columns[len(rows.columns) :]:
                draws = np.array([each[column] for each in others])
                error = np.sqrt(draws.var(axis=0, ddof=1).mean() * 4 / 3)
                gap = np.sqrt(((found[column].to_numpy() - draws.mean(axis=0)) ** 2).mean())
                assert gap <= MARGIN * error + 0.02 * draws.std() + 1e-3, column
        assert seen(joint) == seen(alone[0])
        assert joint.summary()["events"] == len(log) or model.family == "implicit"
        return joint, alone[0]

    return check


def seen(model):
    vocabulary = model.fitted.vocabulary
    users = np.repeat(vocabulary.users, np.diff(vocabulary.seen_starts))
    pairs = zip(users, np.array(vocabulary.items)[vocabulary.seen_items], strict=True)
    return sorted(vocabulary.users), sorted(vocabulary.items), sorted(pairs)


def all_kinds(world):
    return [world.pairs(500), world.pairs(500, new_users=True), world.pairs(500, new_items=True)]


@pytest.mark.parametrize("by", ["user", "item"])
@pytest.mark.parametrize("family", ["gaussian", "logistic", "ordinal", "implicit"])
def test_every_family(assert_same_posterior, simulator, family, by):
    world = simulator(clicks=family in ("logistic", "implicit"), events=9000)
    log = world.log.with_columns(time=pl.int_range(pl.len()) * 600)
    if family == "ordinal":
        log = log.with_columns(pl.col("response").round().clip(1, 5))
    if family == "implicit":  # The weight of words is one noisy number, which 3 seeds cannot gauge.
        world.items = world.items.drop("group")
    model = fl.RLFM(rank=3, family=family, sweeps=80)
    assert_same_posterior(model, log, all_kinds(world), by, users=world.users, items=world.items)


@pytest.mark.parametrize("by", ["user", "item"])
def test_a_positive_only_log_without_times(together, in_files, by):
    rng = np.random.default_rng(0)
    chances = np.where(np.arange(400)[:, None] % 4 == np.arange(120) % 4, 0.3, 0.02)
    log = pl.DataFrame(np.argwhere(rng.random(chances.shape) < chances), ["user", "item"])
    folder, items = in_files(log), pl.DataFrame({"item": range(120), "x": np.arange(120) % 4})

    def fit(team):
        own, tables = fl.RLFM(rank=4, threads=1), {"user": None, "item": items, "context": None}
        own.carry_out(read_shard(folder, tables, {}, team, by), Run())
        return own

    joint, alone = together(2, fit)[0], fl.RLFM(rank=4).fit(fl.read(log, items=items))
    assert joint.summary()["weights"] == alone.summary()["weights"]
    found, wanted = (each.predict(log[::5])["mean"].to_numpy() for each in (joint, alone))
    # A shared entity is solved exactly, and one machine solves to 0.05 posterior sds.
    assert np.abs(found - wanted).mean() < 0.02 * wanted.std()


def test_visitors_slots_weights_and_logged_features(assert_same_posterior, simulator):
    world, rng = simulator(clicks=True, events=9000), np.random.default_rng(0)

    def described(pairs):
        users = world.users.select("user", taste="group")
        pairs = pairs.join(users, "user").join(world.items.select("item", kind="group"), "item")
        extra = {"position": 1 + rng.integers(3, size=len(pairs)), "heat": rng.random(len(pairs))}
        known = pl.when(pl.Series(rng.random(len(pairs)) < 0.8)).then("user")
        return pairs.with_columns(user=known, weight=1 + (pl.col("response") == 0), **extra)

    joint, alone = assert_same_posterior(
        fl.RLFM(rank=2, sweeps=80), described(world.log), list(map(described, all_kinds(world))),
        None, features="heat", user_features="taste", item_features="kind",
    )  # fmt: skip
    for kind in "event_features", "user_features", "item_features":
        assert joint.summary()[kind] == alone.summary()[kind] != {}


@pytest.mark.parametrize(
    ("model", "clicks", "by"),
    [
        (fl.BST, False, "user"),
        (fl.BST, True, "item"),
        (partial(fl.Tensor, core=2), False, "item"),
        (fl.LAT, True, "user"),
        (fl.SMF, False, "user"),
        (fl.SMF, False, "item"),
        (fl.TimeModel, False, "user"),
        (fl.TimeModel, False, "item"),
    ],
)
def test_context_models(assert_same_posterior, simulator, model, clicks, by):
    world, rng = simulator(clicks, users=150, events=6000), np.random.default_rng(0)

    def placed(pairs):
        """Context 3 is so rare that some members never meet it."""
        context, time = rng.integers(3, size=len(pairs)), rng.integers(10**6, size=len(pairs))
        context[0] = 3
        pairs = pairs.with_columns(context=context, time=time)
        return pairs if clicks else pairs.with_columns(pl.col("response") + 0.3 * context)

    assert_same_posterior(
        model(rank=2, sweeps=60), placed(world.log), list(map(placed, all_kinds(world))), by,
        users=world.users, items=world.items,
    )  # fmt: skip


@pytest.mark.parametrize("columns", [{"response": "response,truth"}, {"context": "a,b"}])
def test_facets_and_combined_contexts(assert_same_posterior, simulator, columns):
    world, rows = simulator(False, users=150, events=6000), pl.int_range(pl.len())
    log, pairs = (
        each.with_columns(a=rows % 2, b=rows % 3) for each in (world.log, world.pairs(500))
    )
    model = fl.BST(rank=2, sweeps=60)
    assert_same_posterior(model, log, [pairs.drop("truth")], None, columns=columns)


@pytest.mark.parametrize("by", ["user", "item", "event"])
def test_the_books_partitions(assert_same_posterior, simulator, by):
    world = simulator(clicks=True, events=9000)
    model = fl.RLFM(rank=2, method="mcem", sweeps=40, partitions=4, partition_by=by, runs=2)
    assert_same_posterior(model, world.log, all_kinds(world), None, items=world.items)


def test_a_log_without_users(assert_same_posterior, simulator):
    world = simulator(clicks=True, events=9000)
    log, pairs = world.log.drop("user"), world.pairs(200).drop("user")
    assert_same_posterior(fl.RLFM(sweeps=80), log, [pairs], None, items=world.items)


@pytest.mark.parametrize(("users", "items", "side"), [(9000, 6000, "user"), (6000, 9000, "item")])
def test_the_larger_side_is_divided(together, in_files, users, items, side):
    rows = np.arange(20_000)
    log = pl.DataFrame({"user": rows % users, "item": rows % items, "rating": rows})
    folder = in_files(log, files=5)
    shards = together(3, lambda team: read_shard(folder, {}, {}, team))
    assert {shard.divided_by for shard in shards} == {side}
    owned = [name for shard in shards for name in getattr(shard.events, f"{side}s").names]
    assert len(owned) == len(set(owned)) == 9000
    events = pl.concat(
        pl.DataFrame([each.users.texts().alias("user"), each.items.texts().alias("item")])
        .cast(pl.Int64)
        .with_columns(rating=each.responses.astype(int))
        for each in (shard.events for shard in shards)
    )
    assert events.sort("rating").equals(log)


def test_faults_name_their_file(together, in_files):
    log = pl.DataFrame({"user": range(90), "item": [1, 2, 3] * 30, "rating": 3.0})
    folder = in_files(log)

    def refused(message, members=2):
        with pytest.raises(fl.InputError, match=message):
            together(members, lambda team: read_shard(folder, {}, {}, team, "item"))

    refused("Use fewer partitions", members=4)
    log[:30].with_columns(rating=pl.when(pl.col("user") != 6).then(3.0)).write_parquet(
        folder / "part-1.parquet"
    )
    refused(r"part-1.parquet, row 7, column 'rating'")
    log.with_columns(weight=2).write_parquet(folder / "part-1.parquet")
    refused(r"part-1.parquet and .* differ in the columns \['weight'\]")
    (folder / "part-1.parquet").write_bytes((folder / "part-0.parquet").read_bytes()[:-30])
    refused("part-1.parquet cannot be read")
    for path in list(folder.iterdir()):
        log.write_csv(path.rename(path.with_suffix(".csv")))
    refused("is not a Parquet file, or a folder of them")


@pytest.mark.parametrize("by", ["user", "item"])
def test_page_views_teach_a_team_what_they_teach_one_machine(together, in_files, by):
    rng = np.random.default_rng(0)
    views = {"user": rng.integers(200, size=3000), "item": rng.zipf(1.3, 3000) % 60}
    folder = in_files(pl.DataFrame(views).with_columns(time=1.7e9 + 20 * pl.int_range(3000)))

    def fit(team):
        model = fl.RLFM(sweeps=4)
        model.carry_out(read_shard(folder, {}, {}, team, by), Run())
        return model

    joint, alone = together(2, fit)[0].summary(), fl.RLFM(sweeps=4).fit(fl.read(folder)).summary()
    assert joint["signal_weights"] == pytest.approx(alone["signal_weights"], abs=1e-3)
