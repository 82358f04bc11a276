"""Findings as JSON, and as sections for a terminal or one self-contained web page."""

from frontlist.evaluation.report.findings import CANNOT_TELL, Findings, frame_of
from frontlist.evaluation.report.page import Section, cell_text, render_page
from frontlist.evaluation.report.plots import Intervals, Lines, Plot

__all__ = [
    "CANNOT_TELL",
    "Findings",
    "Intervals",
    "Lines",
    "Plot",
    "Section",
    "cell_text",
    "frame_of",
    "render_page",
]
