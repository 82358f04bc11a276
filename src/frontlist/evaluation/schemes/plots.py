"""Plots like figures 6.4 to 6.6 of Agarwal and Chen (2016)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from frontlist.data.writing import replacing
from frontlist.evaluation.schemes.compare import Result

MARKERS = "osD^v<>PX"


def plot(
    sweep: Mapping[float, Sequence[Result]], label: str, path: Path, segmented: bool = False
) -> None:
    """`sweep` has the same schemes' results at each value of one setting, which `label` names."""
    figure = Figure(figsize=(12, 9) if segmented else (16, 5), layout="constrained")
    panels = list(figure.subplots(*((2, 2) if segmented else (1, 3))).flat)
    regret, traits, shares = panels[:3]
    values, sizes = sorted(sweep), np.linspace(25, 110, len(sweep))
    for place, results in enumerate(zip(*(sweep[value] for value in values), strict=True)):
        colour, marker = colormaps["tab10"](place % 10), MARKERS[place % len(MARKERS)]
        margins = [0 if each.high is None else each.high - each.regret for each in results]
        below = [0 if each.low is None else max(each.regret - each.low, 0) for each in results]
        across = values if len(values) > 1 else [place]
        regret.errorbar(
            across, [each.regret for each in results], [below, margins],
            color=colour, marker=marker, capsize=3, label=results[0].scheme,
        )  # fmt: skip
        heights = [each.favourite_regret for each in results]
        for panel, trait in (traits, "other_regret"), (shares, "favourite_share"):
            points = [getattr(each, trait) for each in results]
            panel.plot(points, heights, color=colour, linewidth=0.6)
            panel.scatter(points, heights, sizes, color=colour, marker=marker)
        if segmented:
            panels[3].plot(across, [each.lift for each in results], color=colour, marker=marker)

    _label(regret, "Regret, with 95% intervals", label, "Share of the oracle's clicks lost")
    favourite = "Regret on the item estimated best"
    growth = f" (larger marks: more {label.lower()})" if len(values) > 1 else ""
    _label(traits, f"Traits{growth}", "Regret on the other items", favourite)
    _label(shares, "Exploitation", "Share of views on the item estimated best", favourite)
    for panel in traits, shares:
        panel.xaxis.set_major_formatter(PercentFormatter(1))
    if segmented:
        _label(panels[3], "Segments", label, "Lift over an oracle with no segments")
        panels[3].axhline(0, color="grey", linewidth=0.8)
    for panel in [regret, *panels[3:]]:
        if len(values) > 1:
            panel.set_xscale("log")
            panel.set_xticks(values, [f"{value:,g}" for value in values])
            panel.minorticks_off()
        else:
            names = [each.scheme for each in sweep[values[0]]]
            panel.set_xticks(range(len(names)), names, rotation=45, ha="right")
            panel.set_xlabel("")
    figure.legend(loc="outside right center", frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=110)


def _label(panel: Axes, title: str, across: str, up: str) -> None:
    panel.set(title=title, xlabel=across, ylabel=up)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
