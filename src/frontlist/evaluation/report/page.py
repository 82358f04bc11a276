"""One web page that needs no other file. It is built as a tree, so text can never become markup."""

import base64
import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, SubElement, tostring

from frontlist.display import numbers, stylesheet
from frontlist.evaluation.report.contest import BETTER, WORSE
from frontlist.evaluation.report.plots import as_svg
from frontlist.evaluation.report.tables import WRAPPED, Column, Section, cell_text, heading

if TYPE_CHECKING:
    from frontlist.evaluation.report.findings import Findings

CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
PHONE_WIDTH = 40  # In characters.
TONES = {BETTER: "good", WORSE: "bad"}


def render_page(findings: "Findings") -> str:
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy"}, content=CONTENT_POLICY)
    _add(head, "title", findings.title)
    _add(head, "style", stylesheet())
    _add(body, "h1", findings.title)
    decision = _add(body, "div", "", "verdict")
    headline, *support = re.split(r"(?<=\.) ", f"Verdict: {findings.verdict}.", maxsplit=1)
    for clause in re.split(r"(?<=;) ", headline):
        _add(decision, "p", clause, "headline")
    for text in support:
        _add(decision, "p", text)
    if findings.would_change:
        lead = _add(SubElement(decision, "p"), "b", "What would change it: ")
        lead.tail = findings.would_change
    for note in findings.notes:
        _add(body, "p", note, "note")
    origin = {"data": findings.data, "date": numbers.moment(findings.made)}
    origin |= {"version": f"frontlist {version('frontlist')}", "command": findings.command}
    _add_facts(body, origin)
    for section in findings.sections:
        _add_section(SubElement(body, "section"), section)
    _add(body, "h2", "What was measured")
    _add_facts(body, findings.facts)
    return "<!doctype html>\n" + tostring(page, encoding="unicode", method="html")


def _add_facts(parent: Element, facts: Mapping[str, Any]) -> None:
    listing = SubElement(parent, "dl")
    for name, value in facts.items():
        if text := cell_text(value):
            pair = SubElement(listing, "div")
            _add(pair, "dt", heading(name))
            _add(pair, "dd", text)


def _add_section(parent: Element, section: Section) -> None:
    _add(parent, "h2", section.title)
    if section.text:
        _add(parent, "p", section.text, "quiet")
    for block in section.blocks():
        _add_table(parent, block)
    plots = _add(parent, "div", "", "plots")
    for plot in section.plots:
        source = "data:image/svg+xml;base64," + base64.b64encode(as_svg(plot)).decode()
        SubElement(SubElement(plots, "figure"), "img", src=source, alt=plot.title)


def _add_table(parent: Element, columns: list[Column]) -> None:
    is_wide = sum(each.width for each in columns) > PHONE_WIDTH
    table = _add(parent, "table", "", "cards" * is_wide)
    headers, body = SubElement(SubElement(table, "thead"), "tr"), SubElement(table, "tbody")
    lines = [SubElement(body, "tr") for _ in columns[0].cells]
    for place, (header, cells, is_number) in enumerate(columns):
        _add(headers, "th", header, _classes(header, is_number))
        for line, (text, interval) in zip(lines, cells, strict=True):
            kind = TONES.get(text, "") if header == "Reading" else _classes(text, is_number)
            kind += " short" * (not is_number and 0 < len(text) <= WRAPPED)
            cell = _add(line, "td" if place else "th", text, kind.strip())
            cell.set("data-label", header)
            if interval:
                _add(cell, "small", interval)


def _classes(text: str, is_number: bool) -> str:
    return " ".join(["number"] * is_number + ["long"] * (len(text) > WRAPPED))


def _add(parent: Element, tag: str, text: str, kind: str = "") -> Element:
    child = SubElement(parent, tag, {"class": kind} if kind else {})
    child.text = text
    return child
