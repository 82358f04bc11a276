"""Building what related lists need in a thread, so that no request does that work."""

import asyncio
import logging
import time
from collections.abc import Callable

from frontlist.recommender.related.settings import Related
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.state import State

log = logging.getLogger("frontlist")
REST_AFTER_FAILURE = 60.0
FEW_ITEMS = 10_000  # cheap enough to index for a site that may never ask
PATIENCE = 5.0  # Requests make do with a vocabulary until as many items have changed as it had.


class Relating:
    def __init__(self, state: Callable[[], State]) -> None:
        self._state, self._was_asked, self._rest_until = state, False, 0.0
        self._building = asyncio.Lock()

    async def renew(self, state: State | None = None) -> None:
        """Bring the state in use up to date, or one that is about to be."""
        state = state or self._state()
        settings = _settings(state)
        is_wanted = self._was_asked or settings != {Related()} or state.takes_item_as_context()
        for recommender in state.recommenders():
            relatedness = recommender.pipeline.relatedness
            if is_wanted or len(recommender.learner.items) <= FEW_ITEMS:
                async with self._building:
                    if relatedness.is_stale(settings, 1) or (is_wanted and relatedness.is_behind):
                        await self._build(recommender, settings)

    async def require(self) -> None:
        """Wait, while other requests go on, if what there is cannot serve."""
        self._was_asked, state = True, self._state()
        settings = _settings(state)
        if any(
            each.pipeline.relatedness.is_stale(settings, PATIENCE) for each in state.recommenders()
        ):
            await asyncio.shield(self.renew())

    async def _build(self, recommender: SharedRecommender, settings: set[Related]) -> None:
        if time.monotonic() < self._rest_until:
            return
        relatedness, built = recommender.pipeline.relatedness, None
        relatedness.patience, twin = PATIENCE, relatedness.twin()
        try:
            await asyncio.to_thread(twin.prepare, settings)
            built = twin
        except Exception:  # It must stop neither a start nor a switch.
            log.exception("relating the items failed")
            self._rest_until = time.monotonic() + REST_AFTER_FAILURE
        finally:
            relatedness.adopt(built)


def _settings(state: State) -> set[Related]:
    return {rules.related for rules in state.settings.every_rules}
