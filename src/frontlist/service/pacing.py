"""Each bucket's plan, which a replica solves from its own visits in a thread, every epoch."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from frontlist.errors import InputError
from frontlist.objectives.policy import Planned
from frontlist.recommender.post_click import PostClickValues
from frontlist.service.settings import Bucket, GoalSettings
from frontlist.service.state import State

log = logging.getLogger("frontlist")


class Pacer:
    """It outlives changes of model, so that those keep the plan and what its floors are owed."""

    def __init__(self, settings: GoalSettings, post_click: PostClickValues) -> None:
        self.settings, self._post_click, self._regroupings = (
            settings,
            post_click,
            post_click.regroupings,
        )
        self.policy = Planned(
            settings.goal, post_click.objectives(), groups=post_click.groups,
            window=settings.window,
            sample=settings.sample, optimism=settings.optimism, epsilon=settings.epsilon,
        )  # fmt: skip
        self.tried: float | None = None
        self.solved: float | None = None
        self.failure: str | None = None
        self._floors: list[dict[str, Any]] = []

    def follow(self, post_click: PostClickValues) -> None:
        if post_click is not self._post_click or post_click.regroupings != self._regroupings:
            self._post_click, self._regroupings = post_click, post_click.regroupings
            self.policy.objectives, self.policy.groups = post_click.objectives(), post_click.groups
            self.policy.regroup()

    def is_due(self, now: float) -> bool:
        is_over = self.tried is None or now >= self.tried + self.settings.epoch
        return is_over and self.policy.epoch.visits >= self.settings.fewest_visits

    async def solve(self, bucket: str, now: float) -> None:
        try:
            await asyncio.to_thread(self.policy.replan, self.policy.end_epoch())
        except InputError as error:
            self.failure = str(error)
            log.warning("the plan was kept", extra={"bucket": bucket, "cause": self.failure})
        except Exception:
            self.failure = "the solver failed; see the log"
            log.exception("the plan was kept", extra={"bucket": bucket})
        else:
            self.solved, self.failure = now, None
        prices = {held.floor.name: held.price for held in self.policy.current.result.floors}
        self._floors = [
            {"floor": floor.name, "keep": floor.keep, "at_least": floor.at_least}
            | {"asked": account.asked, "got": account.got, "shadow_price": prices.get(floor.name)}
            for floor, account in self.policy.window.accounts.items()
        ]
        self.tried = now

    def describe(self) -> dict[str, Any]:
        goal, result, reported = (
            self.policy.goal,
            self.policy.current.result,
            self._post_click.reported,
        )
        notes = [f"No item of the last epoch counts for {f.name}." for f in self.policy.left_out]
        notes += [
            f"No outcome of type {name} has been reported, so each click counts as 1 of it."
            for name in goal.objectives
            if reported.get(name) == 0
        ]
        return {
            "maximize": goal.name,
            "solved": self.solved,
            "failure": self.failure,
            "objectives": [
                {"objective": name, "value": result.totals[name], "baseline": result.baseline[name]}
                for name in goal.objectives
                if name in result.totals
            ],
            "floors": self._floors,
            "notes": notes,
        }


class Pacing:
    def __init__(self, state: Callable[[], State], clock: Callable[[], float]) -> None:
        self._state, self._clock = state, clock
        self._pacers: dict[str, Pacer] = {}

    def pacer_of(self, bucket: Bucket, post_click: PostClickValues) -> Pacer:
        assert bucket.goal is not None
        pacer = self._pacers.get(bucket.name)
        if pacer is None or pacer.settings != bucket.goal:
            pacer = self._pacers[bucket.name] = Pacer(bucket.goal, post_click)
        pacer.follow(post_click)
        return pacer

    def pacers(self) -> dict[str, Pacer]:
        state = self._state()
        return {
            bucket.name: self.pacer_of(bucket, post_click)
            for bucket in state.settings.buckets
            if bucket.goal and (post_click := state.models[bucket.model].recommender.post_click)
        }

    async def solve_due(self) -> None:
        for bucket, pacer in self.pacers().items():
            if pacer.is_due(now := self._clock()):
                await pacer.solve(bucket, now)
