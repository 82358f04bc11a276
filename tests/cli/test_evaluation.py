import base64
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from frontlist.data.movielens import MovieLens
from frontlist.evaluation import book

ODD = "_<img/src=x>$a^$&[red]新"


@pytest.fixture
def run(tmp_path, monkeypatch, command, clicks):
    monkeypatch.chdir(tmp_path)
    clicks.log[:3000].with_columns(
        pl.col("item").replace("i0", ODD),
        bucket=pl.when(pl.col("user") < "u25").then(pl.lit(ODD)).otherwise(pl.lit("control")),
        time=1.8e9 + 100 * pl.int_range(3000),
    ).write_csv("log.csv")
    return command


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.texts, self.sources = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("evaluate log.csv --model popular --by bucket --online", "model metric value low high"),
        (f"replay log.csv --policy fixed:{ODD} --uniform", "policy estimator value low high"),
        ("experiment log.csv --metric response", "metric bucket value difference low high p_value"),
    ],
)
def test_ids_stay_text_in_json_the_terminal_and_the_page(run, tmp_path, line, keys):
    assert set(keys.split()) <= json.loads(run(f"{line} --json"))["results"][0].keys()
    assert ODD in run(f"{line} --report page.html")
    page = Page(tmp_path / "page.html")
    assert any(ODD in text for text in page.texts)
    assert all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)
    plots = [ElementTree.fromstring(base64.b64decode(s.partition(",")[2])) for s in page.sources]
    assert plots
    if not line.startswith("evaluate"):
        assert any(ODD in text for plot in plots for text in plot.itertext())


@pytest.mark.parametrize("name", ["fit", "evaluate", "replay", "tradeoff", "import"])
def test_every_command_that_reads_a_log_has_the_same_options(command, name):
    shared = "users items contexts column features user-features item-features ignore categorical"
    printed = command(f"{name} --help")
    assert all(f"--{option} " in printed for option in [*shared.split(), "encode", "names"])


def test_an_id_cannot_send_commands_to_the_terminal(run, monkeypatch, clicks):
    clearing = "\x1b[2J"
    log = pl.DataFrame({"item": [clearing, "a"] * 40, "click": [1, 0] * 40})
    log.write_csv("odd.csv")
    clicks.model.save("a.model")
    printed = [
        run(f"replay odd.csv --uniform --policy fixed:{clearing}"),
        run(f"replay {clearing}.csv --policy random", 2),
    ]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    printed.append(run("predict a.model odd.csv"))
    assert all(clearing not in each and "x1b[2J" in each for each in printed)


def test_a_users_table_needs_no_header(run):
    pl.DataFrame({"user": range(400), "bucket": list("ab") * 200, "click": 1}).write_csv("t.csv")
    pl.DataFrame({"user": range(400), "sex": list("FM") * 200}).write_csv(
        "u.csv", include_header=False
    )
    assert "The buckets differ in user_2" in run("experiment t.csv --users u.csv")


def test_refusals_exit_with_the_mend(run):
    assert "--uniform" in run("replay log.csv --policy random", 2)
    assert "is not a policy" in run("replay log.csv --policy best --uniform", 2)
    assert "must end in" in run("evaluate log.csv --report page.csv", 2)
    assert "one of the inputs" in run("predict a.model log.csv -o log.csv", 2)
    assert "NAME=SHARE" in run("experiment log.csv --shares half", 2)


@pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
def test_the_books_table_runs_on_files_in_the_published_form(run, tmp_path):
    rng = np.random.default_rng(0)
    pairs = rng.integers(1, 11, (400, 2))
    rows = [f"{user}\t{item}\t{1 + item % 5}\t880000000\n" for user, item in pairs]
    (tmp_path / "u.data").write_text("".join(rows))
    (tmp_path / "u.user").write_text("".join(f"{n}|{n + 15}|F|artist|{n}1\n" for n in range(1, 11)))
    (tmp_path / "u.item").write_text("".join(f"{n}|T|||u|1{'|0' * 18}\n" for n in range(1, 11)))
    row = json.loads(run("book . --data-set ml-100k --threads 1 --json"))["results"][0]
    assert (row["method"], row["book"], row["better"]) == ("RLFM", 0.8956, True)
    assert row["frontlist"] < 0.1


@pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
def test_the_books_mcem_ars_is_fitted_by_that_method(clicks):
    log = clicks.log[:2000].with_columns(response=5 - 4 * pl.col("response"), time=1e9)
    [case] = [each for each in book.CASES if each.highest_positive == 1]
    [row] = book._run(case, MovieLens(log, clicks.users, clicks.items), threads=1)
    assert (row["method"], row["model"]) == ("MCEM-ARS", "rlfm:method=ars")
    assert row["frontlist"] > 0.65
