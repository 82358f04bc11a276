"""The manual's examples run, its links resolve, and its references match the source."""

import re
import runpy
from pathlib import Path

import polars as pl
import pytest

import frontlist as fl
from frontlist.service.settings import read_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.M | re.S)
RUN = {"sh", "python", "toml"}
SHOWN = {"", "json", "text", "sh skip", "python skip"}


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if {kind for kind, _ in blocks(page)} - SHOWN], ids=name_of
)
def test_the_examples_run(page, shell):
    data = fl.read("log.csv", "users.csv", "items.csv")
    names = {"fl": fl, "data": data, "model": fl.load("news.model")}
    names["items_frame"] = pl.read_csv("items.csv")
    if page.name == "service-retraining.md":
        shell.play_visits()
    for kind, text in blocks(page):
        assert kind in RUN | SHOWN
        if kind == "sh":
            shell.run(text)
        elif kind == "python":
            exec(compile(shell.aimed(text), name_of(page), "exec"), names)
        elif kind == "toml":
            Path("example.toml").write_text(text, "utf-8")
            read_settings(Path("example.toml"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_is_linked_to():
    linked = {(page.parent / path).resolve() for page in PAGES for path, _ in links(page)}
    assert {page.resolve() for page in PAGES[2:]} <= linked


def test_each_of_the_books_methods_names_tests_that_exist():
    methods = prose(ROOT / "docs/book.md").partition("## Left out")[0]
    rows = re.findall(r"^\| (?:\d|Slides).*", methods, re.M)
    assert rows
    for row in rows:
        tests = re.findall(r"\[`(test_\w+)`\]\((.*?)\)", row)
        assert tests, row
        for test, path in tests:
            assert f"def {test}(" in (ROOT / "docs" / path).read_text("utf-8"), test


def test_the_references_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/scripts/reference.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "run `make reference`"


def test_the_pictures_script_still_imports():
    assert "main" in runpy.run_path(str(ROOT / "docs/scripts/picture.py"))
