"""Plots of long-form tables. They are only descriptions until a page needs them drawn."""

import io
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import polars as pl

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
LONGEST_LABEL = 40
STYLE: Any = {
    "font.size": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebf0",
    "text.parse_math": False,  # An id may hold dollar signs.
    "svg.fonttype": "none",  # The browser has fonts for more scripts than Matplotlib.
    "svg.hashsalt": "frontlist",
}


class Plot(Protocol):
    @property
    def title(self) -> str: ...

    def draw(self, axes: "Axes") -> None: ...


@dataclass(frozen=True)
class Lines:
    """A line for each value of `series`, with a band if the table has `low` and `high`."""

    title: str
    table: pl.DataFrame
    x: str
    y: str
    series: str
    diagonal: bool = False
    log_x: bool = False

    def draw(self, axes: "Axes") -> None:
        lines, labels, table = [], [], self.table
        # Text along the axis keeps the order in which it first appears.
        ticks = (
            table[self.x].unique(maintain_order=True) if table[self.x].dtype == pl.String else None
        )
        for number, part in enumerate(table.partition_by(self.series)):
            colour, column = COLOURS[number % len(COLOURS)], part[self.x]
            x = (column if ticks is None else column.cast(pl.Enum(ticks)).to_physical()).to_numpy()
            marker = "o" if len(part) <= 30 else ""
            lines += axes.plot(x, _numbers(part, self.y), color=colour, marker=marker, markersize=3)
            labels.append(_label(part[self.series][0]))
            if "low" in part.columns:
                low, high = _numbers(part, "low"), _numbers(part, "high")
                axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
        if ticks is not None:
            places = range(0, len(ticks), -(-len(ticks) // 12))
            axes.set_xticks(places, [_label(ticks[at]) for at in places], rotation=30, ha="right")
        if self.diagonal:
            ends = np.nanmin(_numbers(table, self.x)), np.nanmax(_numbers(table, self.x))
            axes.plot(ends, ends, color="#999999", linewidth=0.8, linestyle=":")
        if self.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=self.x.replace("_", " "), ylabel=self.y.replace("_", " "))
        axes.legend(lines, labels, frameon=False)


@dataclass(frozen=True)
class Intervals:
    """For each row, a dot at `value` on a bar from `low` to `high`."""

    title: str
    table: pl.DataFrame
    label: str
    value: str = "value"
    reference: float | None = None

    def draw(self, axes: "Axes") -> None:
        table, places = self.table, np.arange(len(self.table))
        axes.get_figure(root=True).set_figheight(0.9 + 0.28 * len(table))  # type: ignore[union-attr]
        axes.hlines(places, _numbers(table, "low"), _numbers(table, "high"), color=COLOURS[0])
        axes.plot(_numbers(table, self.value), places, "o", color=COLOURS[0], markersize=5)
        axes.set_yticks(places, [_label(each) for each in table[self.label]])
        axes.set_ylim(len(table) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=5)
        if self.reference is not None:
            axes.axvline(self.reference, color="#555555", linewidth=0.8)


def as_svg(plot: Plot) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, svg = Figure(figsize=(5.4, 3.4), layout="constrained"), io.BytesIO()
        axes = figure.add_subplot()
        axes.set_title(_label(plot.title, 60), loc="left")
        plot.draw(axes)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _numbers(table: pl.DataFrame, column: str) -> Any:
    return table[column].cast(pl.Float64).to_numpy()


def _label(value: object, longest: int = LONGEST_LABEL) -> str:
    text = "".join(each if each.isprintable() else " " for each in str(value))
    return text if len(text) <= longest else text[: longest - 1] + "…"
