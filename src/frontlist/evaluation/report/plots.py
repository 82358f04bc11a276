"""Plots of long-form tables. They are only descriptions until a page needs them drawn."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import polars as pl

from frontlist.display import COLOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DASHES, MARKERS = ("-", "--", ":", "-."), "os^D"
MOST_LINES, MOST_ROWS = len(COLOURS) * len(DASHES), 60
WIDTH, HEIGHT, TEXT_LINE = 5.0, 3.0, 0.16  # In inches.
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebf0",
    "text.parse_math": False,  # An id may hold dollar signs.
    "svg.fonttype": "none",  # The browser has fonts for more scripts than Matplotlib.
    "svg.hashsalt": "frontlist",
}


class Plot(Protocol):
    @property
    def title(self) -> str: ...

    def draw(self, axes: "Axes") -> None: ...


def line_style(number: int) -> dict[str, Any]:
    """When the colours run out, the dashes and markers change."""
    turn, colour = divmod(number % MOST_LINES, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[turn], "marker": MARKERS[turn]}


@dataclass(frozen=True)
class Lines:
    """A line for each value of `series`, with a band if the table has `low` and `high`."""

    title: str
    table: pl.DataFrame
    x: str
    y: str
    series: str
    diagonal: bool = False
    percents: str = ""
    """The axes that hold shares: `x`, `y` or `xy`."""

    def draw(self, axes: "Axes") -> None:
        lines, labels, table = [], [], self.table
        # Text along the axis keeps the order in which it first appears.
        ticks = (
            table[self.x].unique(maintain_order=True) if table[self.x].dtype == pl.String else None
        )
        parts = table.partition_by(self.series)
        for number, part in enumerate(parts[:MOST_LINES]):
            column, style = part[self.x], line_style(number)
            x = (column if ticks is None else column.cast(pl.Enum(ticks)).to_physical()).to_numpy()
            if len(part) == 1:
                style |= {"linestyle": "", "markersize": 7}
            style = {"markersize": 3 * (len(part) <= 30)} | style
            lines += axes.plot(x, _numbers(part, self.y), **style)
            labels.append(part[self.series][0])
            if "low" in part.columns:
                low, high = _numbers(part, "low"), _numbers(part, "high")
                axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
        if ticks is not None:
            places = range(0, len(ticks), -(-len(ticks) // 9))
            axes.set_xticks(places, [wrapped(ticks[at]) for at in places], rotation=30, ha="right")
        if self.diagonal:
            ends = np.nanmin(_numbers(table, self.x)), np.nanmax(_numbers(table, self.x))
            axes.plot(ends, ends, color="#999999", linewidth=0.8, linestyle=":")
        axes.set(xlabel=wrapped(self.x, 50), ylabel=wrapped(self.y, 30))
        _as_percents(axes, self.percents)
        _add_legend(axes, lines, labels, len(parts))


@dataclass(frozen=True)
class Intervals:
    """For each row, a dot at `value` on a bar from `low` to `high`."""

    title: str
    table: pl.DataFrame
    label: str
    value: str = "value"
    reference: float | None = None
    is_percent: bool = False

    def draw(self, axes: "Axes") -> None:
        table = self.table.head(MOST_ROWS)
        places, labels = np.arange(len(table)), [wrapped(each) for each in table[self.label]]
        tallest = 1 + max((each.count("\n") for each in labels), default=0)
        _figure(axes).set_figheight(0.7 + (0.12 + TEXT_LINE * tallest) * len(table))
        axes.hlines(places, _numbers(table, "low"), _numbers(table, "high"), color=COLOURS[0])
        axes.plot(_numbers(table, self.value), places, "o", color=COLOURS[0], markersize=5)
        axes.set_yticks(places, labels)
        axes.set_ylim(len(table) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=4)
        _as_percents(axes, "x" * self.is_percent)
        if self.reference is not None:
            axes.axvline(self.reference, color="#555555", linewidth=0.8)
        if len(table) < len(self.table):
            axes.set_xlabel(f"The first {len(table)} of {len(self.table):,}")


def drawn(plot: Plot) -> "Figure":
    from matplotlib.figure import Figure

    figure, title = Figure(figsize=(WIDTH, HEIGHT), layout="constrained"), wrapped(plot.title, 52)
    plot.draw(figure.add_subplot())
    # The figure's title, unlike that of the axes, is not pushed aside by long labels.
    figure.suptitle(title, x=0.01, ha="left", fontsize=10)
    figure.set_figheight(figure.get_figheight() + TEXT_LINE * title.count("\n"))
    return figure


def as_svg(plot: Plot) -> bytes:
    from matplotlib import rc_context

    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        svg = io.BytesIO()
        drawn(plot).savefig(svg, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return svg.getvalue()


def wrapped(value: object, width: int = 30) -> str:
    """In up to three lines. Longer text loses its middle, as like names differ at their ends."""
    text = "".join(each if each.isprintable() else " " for each in str(value))
    lines = textwrap.wrap(text, width)
    return "\n".join(lines if len(lines) <= 3 else [*lines[:2], "…" + text[1 - width :]])


def _add_legend(axes: "Axes", lines: Sequence[Any], names: Sequence[str], count: int) -> None:
    """Under the axes, where it can cover nothing."""
    longest, figure = max(map(len, names), default=0), _figure(axes)
    labels, columns = [wrapped(name, 54) for name in names], 1 + (longest <= 24) + (longest <= 13)
    title = f"The first {len(lines)} of {count}" if count > len(lines) else None
    figure.legend(
        lines, labels, loc="outside lower left", ncols=columns, frameon=False, title=title
    )
    rows = -(-sum(1 + each.count("\n") for each in labels) // columns)
    figure.set_figheight(HEIGHT + 1.2 * TEXT_LINE * rows)


def _as_percents(axes: "Axes", names: str) -> None:
    for name in names:
        getattr(axes, f"{name}axis").set_major_formatter(lambda x, _: f"{round(100 * x, 6) + 0:g}%")


def _figure(axes: "Axes") -> Any:
    return axes.get_figure(root=True)


def _numbers(table: pl.DataFrame, column: str) -> Any:
    return table[column].cast(pl.Float64).to_numpy()
