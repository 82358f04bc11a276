"""The five reports, as a reader meets them: in a browser, on a phone and on paper."""

import itertools
import re
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np
import polars as pl
import pytest
from matplotlib import rc_context
from typer.testing import CliRunner

from frontlist.cli import app
from frontlist.evaluation.report import Intervals, Lines
from frontlist.evaluation.report.plots import STYLE, drawn

LONG = "a_bucket_or_model_whose_name_has_no_spaces_and_goes_on_for_far_longer_than_any_screen"
# Of A4 within the page's margins, in CSS pixels.
PAPER = round((210 - 2 * 14) / 25.4 * 96)
COMMANDS = {
    "evaluate": "log.csv --model popular --model item-mean --online --by bucket "
    + " ".join(f"--model popular:half_life={n}000000000" for n in range(1, 4)),
    "replay": f"log.csv --uniform --policy random --policy fixed:{LONG} "
    "--policy fixed:1 --policy fixed:x",
    "experiment": "log.csv --metric click --metric seconds --by device",
    "simulate": "--scheme ucb:width=0.5 --scheme ucb:width=1 --scheme thompson --views 100 "
    "--views 1000 --intervals 20 --runs 3 --segments 2",
    "tradeoff": "scores.csv --maximize seconds --keep clicks=0.9 "
    "--replay log.csv --uniform --points 3",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("reports"), np.random.default_rng(0), 3000
    names, rates, stays = [LONG, "1", "2"], np.array([0.3, 0.2, 0.1]), np.array([20, 90, 9000])
    users, items = rng.integers(600, size=rows), rng.integers(3, size=rows)
    clicks = 1 * (rng.random(rows) < rates[items])
    log = {"user": users, "item": np.array(names)[items], "click": clicks}
    log |= {"seconds": clicks * stays[items], "time": 1.8e9 + 100 * np.arange(rows)}
    log |= {"bucket": np.array(["control", "new", LONG])[users % 3]}
    pl.DataFrame(log | {"device": rng.choice(["phone", "desk"], rows)}).write_csv(
        folder / "log.csv"
    )
    scores = {"item": names, "clicks": rates, "seconds": rates * stays}
    pl.DataFrame(scores).write_csv(folder / "scores.csv")
    return folder


@pytest.mark.parametrize("name", COMMANDS)
def test_a_report_leads_with_its_decision_and_fits_every_page(
    folder, monkeypatch, new_page, clipped, name
):
    monkeypatch.chdir(folder)
    line, started = f"{name} {COMMANDS[name]} --report {name}.html", datetime.now(UTC)
    printed = CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout.splitlines()
    page = new_page()
    page.goto((folder / f"{name}.html").as_uri())
    assert " ".join(page.locator("h1 + .verdict p").all_inner_texts()) == ". ".join(printed[:2])
    assert printed[1].startswith("What would change it: ")
    origin = dict(zip(*(page.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert origin["Command"] == f"frontlist {line}"
    assert origin["Version"] == f"frontlist {version('frontlist')}"
    assert origin["Date"] >= f"{started:%Y-%m-%d %H:%M} UTC"
    assert ("simulated" if name == "simulate" else "log.csv: 3,000 rows, from 2027") in origin[
        "Data"
    ]
    assert not [
        each
        for each in page.locator("thead th").all_inner_texts()
        if re.fullmatch(r"\w+_\w+", each)
    ]

    cells = page.locator("td:not(:empty)").count()
    for width, media in (1280, "screen"), (930, "screen"), (390, "screen"), (PAPER, "print"):
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(media=media)
        assert clipped(page) == []
        assert page.locator("td:not(:empty):visible").count() == cells


@pytest.mark.parametrize("label", ["model", LONG])
def test_no_part_of_a_plot_is_clipped_or_covered_and_lines_differ(label):
    rows = [
        {"name": f"{label} {n}", "x": x, "value": n * x, "low": 0, "high": 9}
        for n, x in itertools.product(range(9), range(2))
    ]
    table = pl.DataFrame(rows)
    for plot in Intervals(LONG, table, "name"), Lines(LONG, table, "x", "value", "name"):
        with rc_context(STYLE):
            figure = drawn(plot)
            figure.draw_without_rendering()
        [axes] = figure.axes
        assert axes.bbox.width > 0.4 * figure.bbox.width
        for part in *figure.texts, *figure.legends:
            box = part.get_window_extent()
            assert figure.bbox.padded(1).count_contains(box.corners()) == 4
            assert not box.overlaps(axes.bbox)
    assert len({(line.get_color(), line.get_linestyle()) for line in axes.lines}) == 9
    assert len({text.get_text() for text in figure.legends[0].get_texts()}) == 9
