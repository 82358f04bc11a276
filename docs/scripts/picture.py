"""Draws the README's picture: `python docs/scripts/picture.py`."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import frontlist as fl
from frontlist.evaluation.news_site import NewsSite, Scenario
from frontlist.evaluation.report.plots import COLOURS, STYLE
from frontlist.evaluation.simulation import RandomPlayer, RecommenderPlayer, click_rate

HOURS = 48


class Watched(NewsSite):
    """Keeps the true click rate of what was shown in each step."""

    rates: list[float]

    def log(self, *shown):
        self.rates.append(self.click_rates(*shown).mean())
        return super().log(*shown)


def main():
    scenario = Scenario(history_hours=100, live_hours=HOURS)
    site = Watched(scenario, seed=0)
    model = fl.RLFM().fit(fl.read(NewsSite(scenario, seed=0).history(), site.users, site.items))
    players = {
        "frontlist": RecommenderPlayer(site, model),
        "most popular": RecommenderPlayer(site, None),
        "random": RandomPlayer(site),
    }
    with rc_context(STYLE):
        figure = Figure(figsize=(6.4, 2.3), layout="constrained")
        axes = figure.subplots()
        for (name, player), colour in zip(players.items(), (*COLOURS[:2], "#555555"), strict=True):
            site.rates = []
            click_rate(site, player)
            hourly = np.reshape(site.rates, (HOURS, -1)).mean(axis=1)
            axes.plot(np.arange(HOURS) + 0.5, hourly, color=colour)
            axes.text(
                HOURS + 0.5,
                hourly.mean(),
                f"{name}, {hourly.mean():.0%}",
                color=colour,
                va="center",
            )
        axes.set_title("Click rate on a simulated news site, whose stories live about ten hours")
        axes.set(xlabel="Hours since the fit", xlim=(0, HOURS), ylim=0, xticks=range(0, 49, 12))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.savefig(Path(__file__).parents[1] / "click-rates.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
