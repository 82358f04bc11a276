"""Draws docs/console.png: the example site's stories, after half a day of simulated readers.

python -m docs.scripts.console_picture
"""

import asyncio
import io
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import uvicorn
from PIL import Image
from playwright.async_api import async_playwright

from benchmarks.servers import free_port
from examples.news_site import HEADLINES
from frontlist.service import editing, messages
from frontlist.service.app import create_app
from frontlist.service.core import Service
from frontlist.service.settings import Settings, with_changes
from frontlist.store.base import open_store

PICTURE, STEPS, VISITS = Path(__file__).parents[1] / "console.png", 72, 250
SETTINGS = {"retraining": {"every": 0}, "snapshot_every": 1e6}
SETTINGS["buckets"] = [{"name": "latest", "policy": "latest"}, {"name": "frontlist"}]


async def simulate(service, clock):
    rng, ids = np.random.default_rng(0), [f"/story-{n}.html" for n in range(len(HEADLINES))]
    starts = clock[0] + np.linspace(-3, 10, len(ids)) * 3600
    rows = zip(ids, HEADLINES, starts.tolist(), strict=True)
    await service.put_items(
        [{"item": i, "section": s, "title": t, "starts": at} for i, (s, t), at in rows]
    )
    appeal = rng.lognormal(-3, 0.7, len(ids))

    async def visit(session, rates):
        read = str(rng.choice(ids, p=rates / rates.sum()))
        await service.report([messages.Feedback(item=read, session=session)])
        shown = await service.recommend(messages.RecommendRequest(k=3, session=session))
        clicked = [each.item for each in shown.items if rng.random() < rates[ids.index(each.item)]]
        await service.report([messages.Feedback(decision=shown.decision, item=i) for i in clicked])

    for step in range(STEPS):
        clock[0] += 600
        rates = appeal * (starts < clock[0]) * np.exp((starts - clock[0]) / 40_000)
        await asyncio.gather(*(visit(f"{step} {n}", rates) for n in range(VISITS)))
        await asyncio.sleep(0.05)
    await editing.add(service, messages.OverrideRequest(item=ids[rates.argmax()], action="pin"))


async def draw(page):
    await page.wait_for_selector("#stories")
    picture = Image.open(io.BytesIO(await page.screenshot(full_page=True)))
    picture.convert("RGB").quantize(256, dither=Image.Dither.NONE).save(PICTURE, optimize=True)


async def main(folder):
    clock, port = [time.time() - 600 * STEPS], free_port()
    settings = with_changes(Settings(), **SETTINGS)
    service = Service(open_store(folder), settings, seed=0, clock=lambda: clock[0])
    server = uvicorn.Server(uvicorn.Config(create_app(service), port=port, log_level="error"))
    serving = asyncio.create_task(server.serve())
    await simulate(service, clock)
    async with async_playwright() as playwright:
        options = ["--disable-background-networking", "--disable-component-update"]
        options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=options
        )
        page = await browser.new_page(viewport={"width": 1100, "height": 600})
        await page.goto(f"http://127.0.0.1:{port}")
        await draw(page)
    server.should_exit = True
    await serving


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(main(Path(name)))
