"""One web page that needs no other file. It is built as a tree, so text can never become markup."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import polars as pl

from frontlist.evaluation.report.plots import Plot, as_svg

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 80rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2.2rem 0 .2rem; font-size: 1.15rem }
p { margin: .3rem 0 .7rem; color: #4a5565 }
.verdict, .note { padding: .6rem 1rem; color: inherit; background: #eef4fb;
  border-left: 4px solid #0072b2 }
.verdict { font-size: 1.15rem }
.note { background: #fdf6e7; border-color: #e69f00 }
dl { display: flex; flex-wrap: wrap; gap: .4rem 2rem }
dt { font-size: .8rem; color: #4a5565 }
dd { margin: 0 }
.table { overflow-x: auto; margin-bottom: 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .9rem }
th, td { padding: .25rem .7rem; text-align: left; border-bottom: 1px solid #e2e6ec }
td { white-space: nowrap }
th { border-color: #1c2430 }
.number { text-align: right }
img { max-width: 100%; vertical-align: top }
"""
CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: pl.DataFrame | None = None
    plots: Sequence[Plot] = ()
    is_detail: bool = False
    """A detail is on the page, but not in the terminal."""


def cell_text(value: Any) -> str:
    """
    >>> [cell_text(value) for value in (None, 12000, 0.182759, 12345.6, True)]
    ['', '12,000', '0.18276', '12,346', 'yes']
    """
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        if isinstance(value, int) or abs(value) >= 1e4:
            return f"{value:,.0f}"
        return f"{value:.5g}" if abs(value) >= 0.1 else f"{value:.3g}"
    return "" if value is None else str(value)


def render_page(
    title: str,
    verdict: str,
    facts: Mapping[str, Any],
    notes: Sequence[str],
    sections: Sequence[Section],
) -> str:
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy"}, content=CONTENT_POLICY)
    _add(head, "title", title)
    _add(head, "style", STYLE)
    _add(body, "h1", title)
    _add(body, "p", verdict, "verdict")
    listing = SubElement(body, "dl")
    for name, value in facts.items():
        if value is not None:
            pair = SubElement(listing, "div")
            _add(pair, "dt", name.replace("_", " "))
            _add(pair, "dd", cell_text(value))
    for note in notes:
        _add(body, "p", note, "note")
    for section in sections:
        _add_section(SubElement(body, "section"), section)
    return "<!doctype html>\n" + tostring(page, encoding="unicode", method="html")


def _add_section(parent: Element, section: Section) -> None:
    _add(parent, "h2", section.title)
    if section.text:
        _add(parent, "p", section.text)
    if (frame := section.table) is not None:
        table = SubElement(_add(parent, "div", "", "table"), "table")
        kinds = ["number" if kind.is_numeric() else "" for kind in frame.dtypes]
        for tag, rows in ("th", [frame.columns]), ("td", frame.rows()):
            for row in rows:
                line = SubElement(table, "tr")
                for value, kind in zip(row, kinds, strict=True):
                    _add(line, tag, cell_text(value), kind)
    for plot in section.plots:
        source = "data:image/svg+xml;base64," + base64.b64encode(as_svg(plot)).decode()
        SubElement(parent, "img", src=source, alt=plot.title)


def _add(parent: Element, tag: str, text: str, kind: str = "") -> Element:
    child = SubElement(parent, tag, {"class": kind} if kind else {})
    child.text = text
    return child
