"""The dashboard: one page, drawn on the server, with no script and no outside asset."""

from collections import Counter
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
import numpy as np
from scipy.special import betaincinv

from frontlist.errors import InputError
from frontlist.service.core import Service
from frontlist.service.messages import RecommendRequest
from frontlist.service.state import State

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
MOST_ITEMS, MOST_POINTS, WIDTH, HEIGHT = 50, 48, 860, 200


async def render(service: Service, user: str | None, item: str | None, module: str | None) -> str:
    trial: Any = None
    fault = None
    if user is not None or item is not None:
        asked = {"user": user or None, "module": module or None, "explain": [item] if item else []}
        try:
            trial = await service.recommend(msgspec.convert(asked, RecommendRequest))
        except (InputError, msgspec.ValidationError) as error:
            fault = str(error)
    models, state = await service.describe_models(), service.state
    state.now = service.clock()
    live, items = _items(state)
    return _template().render(
        state=state, alarms=service.alarms(), chart=_chart(state), live=live, items=items,
        models=models, plans=service.describe_plans(), trial=trial, fault=fault,
        asked={"user": user, "item": item, "module": module},
        number=(lambda x: f"{x:.2%}") if state.clicks else (lambda x: f"{x:.2f}"),
        width=WIDTH, height=HEIGHT,
    )  # fmt: skip


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["utc"] = lambda t: f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M}"
    environment.filters["grouped"] = "{:,}".format
    return environment.from_string(files(__package__).joinpath("dashboard.html").read_text("utf-8"))


def _chart(state: State) -> dict[str, Any] | None:
    """Each bucket's mean response, in steps of whole minutes."""
    if not (minutes := state.tally.minutes):
        return None
    first, last = min(minutes), max(minutes)
    step = (last - first) // MOST_POINTS + 1
    steps = (last - first) // step + 1
    sums: dict[str, np.ndarray] = {}
    for minute, buckets in minutes.items():
        for bucket, counts in buckets.items():
            sums.setdefault(bucket, np.zeros((steps, 2)))[(minute - first) // step] += counts
    rates = {
        bucket: {at: total / count for at, (count, total) in enumerate(rows) if count}
        for bucket, rows in sorted(sums.items())
    }
    values = [rate for each in rates.values() for rate in each.values()]
    low, high = min(0, *values), 1.1 * max(0, *values) or 1
    series = []
    for place, (bucket, each) in enumerate(rates.items()):
        points = [
            (round(WIDTH * (at + 0.5) / steps), round(HEIGHT * (high - rate) / (high - low), 1))
            for at, rate in each.items()
        ]
        count, total = sums[bucket].sum(axis=0)
        colour = COLOURS[place % len(COLOURS)]
        series.append(
            {"name": bucket, "colour": colour, "points": points, "shown": int(count)}
            | {"mean": total / count}
        )
    ticks = [(HEIGHT * part, high - (high - low) * part) for part in (0, 0.25, 0.5, 0.75, 1)]
    return {"series": series, "ticks": ticks, "start": 60 * first, "end": 60 * (last + 1)}


def _items(state: State) -> tuple[int, list[dict[str, Any]]]:
    """How many items are live, and those with the most traffic, as a new visitor would see them."""
    recommender = state.recommenders()[0]
    shown = sum(map(Counter, state.tally.hours.values()), Counter[str]())
    live = recommender.live_items()
    names = sorted(live, key=shown.__getitem__, reverse=True)[:MOST_ITEMS]
    means, sds, _, _ = recommender.scores_of(names)
    if state.clicks:
        # A click rate's uncertainty is skewed, as is the Beta distribution with its mean and sd.
        views = np.maximum(means * (1 - means) / np.maximum(sds, 1e-9) ** 2 - 1, 1e-3)
        shape = means * views + 1e-9, (1 - means) * views + 1e-9
        lows, highs = (betaincinv(*shape, share) for share in (0.025, 0.975))
    else:
        lows, highs = means - 1.96 * sds, means + 1.96 * sds
    left, total = lows.min(initial=0), shown.total() or 1
    scale = 100 / (highs.max(initial=0) - left or 1)
    return len(live), [
        {"item": name, "mean": mean, "low": low, "high": high, "share": shown[name] / total}
        | {"bar": [round(scale * (each - left), 1) for each in (low, mean, high)]}
        for name, mean, low, high in zip(names, means, lows, highs, strict=True)
    ]
