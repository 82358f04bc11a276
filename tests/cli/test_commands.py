import json
import os
import subprocess
import sys

import httpx
import polars as pl
import pytest

import frontlist as fl

COMMAND = [sys.executable, "-m", "frontlist"]


@pytest.fixture
def run(tmp_path, monkeypatch, command, ratings):
    monkeypatch.chdir(tmp_path)
    ratings.log.write_csv("log.csv")
    ratings.users.write_csv("users.csv")
    ratings.model.save("ratings.model")
    return command


def test_fit_says_how_it_read_each_column_and_inspect_agrees(run):
    fitted = json.loads(run("fit log.csv --users users.csv -o a.model --rank 2 --json"))
    assert fitted["ignored"] == ["truth"]
    assert fitted["user_features"]["group"] == "category, 3 levels"
    assert json.loads(run("inspect a.model --json")).items() <= fitted.items()
    assert "category, 3 levels" in run("inspect a.model")


def test_predict_writes_what_python_returns(run, ratings):
    for flag in "", "--online":
        run(f"predict ratings.model log.csv -o out.parquet {flag}")
        expected = ratings.model.predict(ratings.log, online=bool(flag))
        assert pl.read_parquet("out.parquet")["mean"].equals(expected["mean"])


def test_a_positive_only_log_with_titles_from_fit_to_explained_lists(run, clicks):
    saves = clicks.log.filter(response=1).select("user", "item", time=pl.int_range(pl.len()))
    saves[:1000].write_csv("earlier.csv")
    saves[1000:].write_csv("saves.csv")
    clicks.items.select("item", Title=pl.format("All about {}s", "group")).write_csv("items.csv")
    options = "--encode title=text,ngrams=2 --history earlier.csv --profiles content"
    fitted = json.loads(run(f"fit saves.csv --items items.csv -o a.model --json {options}"))
    assert fitted["family"] == "implicit"
    assert "phrases" in fitted["item_features"]["Title"]
    assert list(fitted["importance"]["user"]) == ["content_profile"]
    [best] = json.loads(run("recommend a.model --user u1 -k 1 --explain --json"))["results"]
    assert best["popularity"] + best["features"] + best["history"] == pytest.approx(best["score"])


def test_recommend(run, ratings):
    run("recommend ratings.model --all -k 3 -o lists.csv")
    lists = pl.read_csv("lists.csv")
    assert lists.columns == ["user", "item", "position", "score"]
    assert len(lists) == 3 * len(ratings.users)
    assert lists.join(ratings.log, on=["user", "item"]).is_empty()

    ratings.log[:50].write_csv("candidates.csv")
    shown = json.loads(run("recommend ratings.model --all --candidates candidates.csv --json"))
    pairs = {(row["user"], row["item"]) for row in shown["results"]}
    assert pairs == set(ratings.log[:50]["user", "item"].rows())
    assert len(run("recommend ratings.model --user u1 -k 99 --include-seen").split()) == 61


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.csv -o a.model", "missing.csv cannot be read"),
        ("fit log.csv -o log.csv", "one of the inputs"),
        ("fit log.csv -o nowhere/a.model", "cannot be written"),
        ("fit log.csv -o a.model --column response", "ROLE=NAME"),
        ("fit log.csv -o a.model --features device", "no column 'device'"),
        ("fit log.csv -o a.model --family logistic", "log.csv, row 1, column 'response'"),
        ("fit log.csv -o a.model --model popular --rank 3", "no rank"),
        ("predict log.csv log.csv", "not a frontlist model file"),
        ("predict ratings.model log.csv -o out.txt", "must end in"),
        ("recommend ratings.model", "--user ID or --all"),
        ("demo -o .", "already holds"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, line, message):
    [printed] = run(line, status=2).splitlines()
    assert message in printed


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert not any(name in imports for name in ("numpy", "polars", "litestar"))


def test_the_demo_wins_compiles_nothing_twice_and_can_be_served(tmp_path):
    demo = [*COMMAND, "demo", "--json"]
    printed = subprocess.run(demo, cwd=tmp_path, capture_output=True, check=True).stdout
    result = json.loads(printed)
    rates = result["click_rates"]
    assert all(
        max(each, key=each.get) == "frontlist" for each in result["clicks_per_list"].values()
    )
    assert rates["frontlist"] > rates["most_popular"] > rates["random"]
    assert fl.load(tmp_path / result["model"]).summary()["events"] == 100_000

    tables = [f"--{name}={result[name]}" for name in ("users", "items")]
    again = [*COMMAND, "fit", result["log"], *tables, "-o", "again.model", "--sweeps=8"]
    watching = {**os.environ, "NUMBA_DEBUG_CACHE": "1"}
    cache = subprocess.run(again, cwd=tmp_path, env=watching, capture_output=True, text=True).stdout
    assert "data loaded" in cache
    assert "data saved" not in cache

    serve = [*COMMAND, "serve", result["views_model"], "--data", "data", "--port", "0", "--json"]
    decision = None
    for _ in range(2):
        with subprocess.Popen(serve, cwd=tmp_path, stdout=subprocess.PIPE) as server:
            try:
                url = json.loads(server.stdout.readline())["url"]
                assert url.startswith("http://127.0.0.1:")
                if decision is None:
                    decision = httpx.post(f"{url}/v1/recommend", json={"k": 3}).json()
                    continue
                click = {"decision": decision["decision"], "item": decision["items"][2]["item"]}
                assert httpx.post(f"{url}/v1/feedback", json=[click]).json()["accepted"] == 1
            finally:
                server.kill()
