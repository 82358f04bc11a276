"""A simulated news site as most real ones are: page views, a backlog, and few readers who return.

Most readers come once, from outside, straight to an article. How widely a story is shared is partly
luck, so page views say something of its appeal in a list, and not all. No story is ever withdrawn.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logit

from frontlist.evaluation.news_site import REGIONS, SECTIONS, TOPICS
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.online.gaussian import DAY, HOUR
from frontlist.recommender.recommender import Recommender

STEP, STALE_AFTER = 300.0, 7 * DAY
TRENDING_HALF_LIVES = np.array([HOUR / 4, HOUR, 4 * HOUR])
PLACES = FRONT_PAGE, UNDER_ARTICLES = "front page", "under articles"
KINDS_OF_READER = 200


@dataclass(frozen=True)
class Traffic:
    views_per_day: int = 100_000
    hours: int = 24
    stories_per_day: int = 96
    backlog: int = 1000
    """Stories of about a month ago, which search engines still send a few readers to."""
    one_time_share: float = 0.85
    slots: int = 5
    lists_per_step: int = 30
    """In each place, every five minutes. The site's other pages have no list."""


class Arrivals(NamedTuple):
    readers: Ints
    """Below `regulars`, a reader with an id. From there on, a session."""
    stories: Ints


class PageViewSite:
    def __init__(self, traffic: Traffic, seed: int, start: float = 1.8e9) -> None:
        self.traffic, self.start, self._seed = traffic, start, seed
        rng, days = np.random.default_rng([seed, 0]), traffic.hours / 24 + 1
        fresh = (
            start - DAY + np.sort(rng.uniform(0, days * DAY, int(days * traffic.stories_per_day)))
        )
        self.published = np.append(
            np.sort(start - DAY * rng.uniform(25, 35, traffic.backlog)), fresh
        )
        count = len(self.published)
        self.sections = rng.integers(len(SECTIONS), size=count)
        of_sections = rng.standard_normal((len(SECTIONS), TOPICS))[self.sections]
        self._topics = (
            0.8 * of_sections + 0.6 * rng.standard_normal((count, TOPICS))
        ) / TOPICS**0.5
        self._quality, self._luck = 0.5 * rng.standard_normal((2, count))
        self._regions = rng.integers(len(REGIONS), size=KINDS_OF_READER)
        local = rng.standard_normal((len(REGIONS), TOPICS))[self._regions]
        self._tastes = 0.3 * local + 0.6 * rng.standard_normal((KINDS_OF_READER, TOPICS))
        self.regulars = max(traffic.views_per_day // 50, 1)
        self.items = pl.DataFrame(
            {
                "item": [f"story-{n}" for n in range(count)],
                "section": SECTIONS[self.sections],
                "starts": self.published,
            }
        )

    @property
    def steps(self) -> Floats:
        return self.start + np.arange(0, self.traffic.hours * HOUR, STEP)

    def arrivals(self, time: float) -> Arrivals:
        """The views that no list caused. A third of readers go on to a second story."""
        step = round((time - self.start) / STEP)
        rng, traffic = np.random.default_rng([self._seed, 1, step]), self.traffic
        count = rng.poisson(traffic.views_per_day * STEP / DAY * 0.75)
        sessions = self.regulars + step * 100_000 + np.arange(count)
        is_one_time = rng.random(count) < traffic.one_time_share
        readers = np.where(is_one_time, sessions, rng.integers(self.regulars, size=count))
        live = np.arange(traffic.backlog, self.published.searchsorted(time, "right"))

        def choose(who: Ints, viewed: Ints | None) -> Ints:
            appeal = self._appeal(who, live, viewed, time) + self._luck[live]
            return live[(appeal + rng.gumbel(size=appeal.shape)).argmax(axis=1)]

        first = choose(readers, None)
        if traffic.backlog:
            first = np.where(
                rng.random(count) < 0.1, rng.integers(traffic.backlog, size=count), first
            )
        goes_on = rng.random(count) < 1 / 3
        second = choose(readers[goes_on], first[goes_on])
        return Arrivals(np.append(readers, readers[goes_on]), np.append(first, second))

    def click_rates(self, readers: Ints, lists: Ints, viewed: Ints | None, time: float) -> Floats:
        slots = np.arange(1, lists.shape[1] + 1) ** -0.6
        return expit(logit(0.06) + self._appeal(readers, lists, viewed, time)) * slots

    def visits(self, readers: Ints) -> pl.DataFrame:
        number, is_regular = pl.col("number").cast(pl.String), pl.col("number") < self.regulars
        return pl.DataFrame({"number": readers}).select(
            user=pl.when(is_regular).then("reader-" + number),
            session=pl.when(~is_regular).then("visit-" + number),
            region=pl.Series(REGIONS[self._regions[readers % KINDS_OF_READER]]),
        )

    def views(self, arrivals: Arrivals, time: float) -> pl.DataFrame:
        stories = self.items["item"].gather(arrivals.stories)
        return self.visits(arrivals.readers).with_columns(stories, time=pl.lit(time))

    def log(self) -> pl.DataFrame:
        return pl.concat(self.views(self.arrivals(time), time) for time in self.steps.tolist())

    def _appeal(self, readers: Ints, stories: Ints, viewed: Ints | None, time: float) -> Floats:
        """A row for each reader, in log-odds. `stories` is shared, or has a row for each."""
        interests = self._tastes[readers % KINDS_OF_READER]
        if viewed is not None:
            interests = interests + self._topics[viewed]
        topics, age = self._topics[stories], time - self.published[stories]
        match = (
            interests @ topics.T
            if stories.ndim == 1
            else np.einsum("rt,rst->rs", interests, topics)
        )
        appeal: Floats = (
            self._quality[stories] + 3 * np.tanh(match / 3) - np.log1p(age / (6 * HOUR))
        )
        return appeal if viewed is None else np.where(stories == viewed[:, None], -30, appeal)


def compare_lists(site: PageViewSite, seed: int = 0) -> pl.DataFrame:
    """A row for each step, place and way to list, with the true `clicks` of a list and its `stale`
    share. frontlist starts with no model and no settings, and learns from its own lists' clicks
    too.
    """
    traffic, now, rng = site.traffic, site.start, np.random.default_rng([seed, 2])
    recommender, rows = Recommender(seed=seed, clock=lambda: now), []
    recommender.add_items(site.items)
    counts, last_read = (
        np.zeros((len(TRENDING_HALF_LIVES), len(site.items))),
        np.full(site.regulars, -1),
    )
    # No list shows what a reader has read. The last row stands for every session.
    has_read = np.zeros((site.regulars + 1, len(site.items)), bool)
    for now in site.steps.tolist():
        arrivals = site.arrivals(now)
        recommender.learn(site.views(arrivals, now))
        counts *= 0.5 ** (STEP / TRENDING_HALF_LIVES[:, None])
        counts += np.bincount(arrivals.stories, minlength=counts.shape[1])
        is_regular = arrivals.readers < site.regulars
        last_read[arrivals.readers[is_regular]] = arrivals.stories[is_regular]
        has_read[arrivals.readers[is_regular], arrivals.stories[is_regular]] = True
        latest = len(arrivals.readers) - 1 - np.unique(arrivals.readers[::-1], return_index=True)[1]
        if not len(some := rng.permutation(latest)[: traffic.lists_per_step]):
            continue
        regulars = rng.integers(site.regulars, size=len(some))
        audiences = (regulars, None), (arrivals.readers[some], arrivals.stories[some])
        for place, (readers, viewed) in zip(PLACES, audiences, strict=True):
            own = np.minimum(readers, site.regulars)
            lists = _simple_lists(
                site, counts, last_read[readers] if viewed is None else viewed, has_read[own], now
            )
            lists["frontlist"], clicked = _served(site, recommender, readers, viewed, rng)
            has_read[own[:, None], lists["frontlist"]] |= clicked & (own < site.regulars)[:, None]
            for name, shown in lists.items():
                clicks = site.click_rates(readers, shown, viewed, now).sum(axis=1).mean()
                stale = (now - site.published[shown] > STALE_AFTER).mean()
                rows.append(((now - site.start) / HOUR, place, name, clicks, stale))
    return pl.DataFrame(rows, ["hour", "place", "list", "clicks", "stale"], orient="row")


def _simple_lists(
    site: PageViewSite, counts: Floats, read: Ints, has_read: Bools, time: float
) -> dict[str, Ints]:
    """`read` is each reader's last story, or -1. It is left out, and gives their section."""
    live = np.arange(site.published.searchsorted(time, "right"))
    newness = live / len(live) * 1e-6
    in_section = (site.sections[live] == site.sections[read][:, None]) & (read[:, None] >= 0)
    scores = {"newest-first": newness, "newest in section": in_section + newness}
    for half_life, own in zip(TRENDING_HALF_LIVES, counts, strict=True):
        scores[f"trending over {half_life / HOUR:g} h"] = own[live] + newness
    is_read = (live == read[:, None]) | has_read[:, live]
    return {
        name: np.argsort(np.where(is_read, 1, -each), axis=1)[:, : site.traffic.slots]
        for name, each in scores.items()
    }


def _served(
    site: PageViewSite,
    recommender: Recommender,
    readers: Ints,
    viewed: Ints | None,
    rng: np.random.Generator,
) -> tuple[Ints, Bools]:
    """The recommender's lists and their clicks, which it learns with the page views that follow."""
    visits, names, k, now = (
        site.visits(readers),
        site.items["item"],
        site.traffic.slots,
        recommender.clock(),
    )
    decisions = [
        recommender.recommend(
            user,
            k,
            session=session,
            features={"region": region},
            related_to=None if viewed is None else names[int(viewed[n])],
        )
        for n, (user, session, region) in enumerate(visits.iter_rows())
    ]
    shown = pl.Series([each.item for decision in decisions for each in decision.items])
    lists = shown.cast(pl.Enum(names)).to_physical().to_numpy().astype(int).reshape(-1, k)
    clicked = rng.random(lists.shape) < site.click_rates(readers, lists, viewed, now)
    log = site.views(Arrivals(readers.repeat(k), lists.ravel()), now)
    positions = np.tile(np.arange(1, k + 1), len(readers))
    recommender.learn(log.with_columns(position=positions, click=clicked.ravel()))
    recommender.learn(log.filter(clicked.ravel()))
    return lists, clicked
