"""Findings as JSON, and as sections for a terminal or one self-contained web page."""

from frontlist.evaluation.report.contest import CANNOT_TELL, Contest, Contrast
from frontlist.evaluation.report.findings import Findings, frame_of, recorded
from frontlist.evaluation.report.plots import Intervals, Lines, Plot
from frontlist.evaluation.report.tables import Section, figures

__all__ = [
    "CANNOT_TELL",
    "Contest",
    "Contrast",
    "Findings",
    "Intervals",
    "Lines",
    "Plot",
    "Section",
    "figures",
    "frame_of",
    "recorded",
]
