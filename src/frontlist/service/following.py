"""Keeping the catalogue in step with the site's feeds. Only the leader does it."""

import asyncio
import logging
import time
from typing import Any

from frontlist.errors import InputError
from frontlist.service import catalogue
from frontlist.service.core import Service
from frontlist.service.feeds import FIELDS, Feed, Story, story_id
from frontlist.store.base import Unavailable

log = logging.getLogger("frontlist")
CHECK_EVERY = 0.2


class Follower:
    def __init__(self, service: Service) -> None:
        self._service, self._last = service, -float("inf")
        self._feeds: dict[str, Feed] = {}
        self._known: dict[str, Story] = {}
        """By their ids, the stories of the last reading."""

    async def run(self) -> None:
        service = self._service
        while True:
            settings = service.state.settings.feed
            is_due = time.monotonic() >= self._last + settings.every
            if service.scheduler.fence is not None and (is_due or settings.urls != [*self._feeds]):
                self._last = time.monotonic()
                self._feeds = {url: self._feeds.get(url) or Feed(url) for url in settings.urls}
                try:
                    await self._follow(settings.keep)
                except (Unavailable, InputError) as error:
                    log.error("the feed's stories were not stored", extra={"cause": str(error)})
                except Exception:
                    log.exception("following the feed failed")
            await asyncio.sleep(CHECK_EVERY)

    async def _follow(self, keep: float) -> None:
        service, faults = self._service, {}
        for feed in self._feeds.values():
            try:
                await asyncio.to_thread(feed.fetch)
            except InputError as error:
                faults[feed.name] = str(error)
        if faults != service.scheduler.manifest.feed_faults:
            await service.change_manifest(lambda latest: setattr(latest, "feed_faults", faults))
        feeds = reversed(self._feeds.values())  # Where they disagree, the first is believed.
        stories = {story_id(story.url): story for feed in feeds for story in feed.stories}
        await self._update(stories)
        await self._retire(stories, keep)
        self._known = stories

    async def _update(self, stories: dict[str, Story]) -> None:
        """An edit by hand stands until the feed's own entry changes, or the service restarts."""
        state, rows = self._service.state, list[dict[str, Any]]()
        fresh = [item for item, story in stories.items() if self._known.get(item) != story]
        for item, held in zip(fresh, catalogue.fields_of(state, fresh, FIELDS), strict=True):
            row = stories[item].row
            if item in self._known or any(row.get(name) != held[name] for name in FIELDS):
                rows.append(self._with_other_features(row))
        await self._service.put_items(rows)

    async def _retire(self, stories: dict[str, Story], keep: float) -> None:
        """A story that left the feed ends after `keep`, and one whose address changed ends now."""
        state, now = self._service.state, self._service.clock()
        guids, pipeline, rows = (
            {each.guid for each in stories.values()},
            catalogue.pipeline_of(state),
            [],
        )
        for item in self._known.keys() - stories.keys():
            story = self._known[item]
            ends = max(now + (0 if story.guid in guids else keep), (story.starts or 0) + 1)
            row = pipeline.learner.items.find([item])
            if row[0] >= 0 and pipeline.catalogue.lifetimes(row)[1][0] > ends:
                rows.append(self._with_other_features(story.row) | {"ends": ends})
        await self._service.put_items(rows)

    def _with_other_features(self, row: dict[str, Any]) -> dict[str, Any]:
        """Keep those that the site added itself. An edit does not make a story new again."""
        state = self._service.state
        if catalogue.is_listed(state, row["item"], self._service.clock()):
            row = {name: cell for name, cell in row.items() if name != "starts"}
        others = [
            name for name in state.item_features if name not in (*FIELDS, *row, "starts", "ends")
        ]
        [held] = catalogue.fields_of(state, [row["item"]], others)
        return {name: cell for name, cell in held.items() if cell is not None} | row
