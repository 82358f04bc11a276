import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, settings
from playwright.sync_api import sync_playwright
from scipy.special import expit

import frontlist as fl

# Property tests try the same examples in every run, and report a failure without shrinking it.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if "redis" in item.name and not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")


def simulate(clicks, seed=0, users=400, items=60, events=24_000):
    """A log from RLFM itself. The last fifth of the users and of the items have no events."""
    rng = np.random.default_rng(seed)

    def population(name, count):
        group, number = rng.integers(3, size=count), rng.standard_normal(count)
        centres = np.array([[-0.5, 1.0, 0.0], [0.0, -0.5, 0.9], [0.5, -0.5, -0.9]])
        blocks = centres[group] + np.outer(number, [0.3, 0, 0]) + rng.normal(0, 0.3, (count, 3))
        ids = [f"{name[0]}{number}" for number in range(count)]
        return blocks, pl.DataFrame({name: ids, "group": np.array(list("abc"))[group], "x": number})

    (u, user_table), (v, item_table) = population("user", users), population("item", items)

    def frame(who, what):
        score = u[who, 0] + v[what, 0] + (u[who, 1:] * v[what, 1:]).sum(axis=1)
        truth = expit(score - 1.5) if clicks else 3 + score
        noise = rng.random(len(who)) if clicks else rng.normal(0, 0.5, len(who))
        return pl.DataFrame(
            {
                "user": user_table["user"].gather(who),
                "item": item_table["item"].gather(what),
                "response": (noise < truth).astype(float) if clicks else truth + noise,
                "truth": truth,
            }
        )

    def pairs(count, new_users=False, new_items=False):
        def pick(size, new):
            return rng.integers(*((size * 4 // 5, size) if new else (0, size * 4 // 5)), count)

        return frame(pick(users, new_users), pick(items, new_items))

    return SimpleNamespace(log=pairs(events), users=user_table, items=item_table, pairs=pairs)


def _fitted(clicks):
    world = simulate(clicks)
    world.model = fl.RLFM(rank=4).fit(fl.read(world.log, world.users, world.items))
    return world


@pytest.fixture(scope="session")
def simulator():
    return simulate


@pytest.fixture(scope="session")
def ratings():
    return _fitted(clicks=False)


@pytest.fixture(scope="session")
def clicks():
    return _fitted(clicks=True)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("FRONTLIST_DATA", "missing"))
    if not folder.is_dir():
        pytest.skip("FRONTLIST_DATA does not name the folder of public data sets")
    return folder


@pytest.fixture(scope="session")
def assert_mean():
    """Checks a chain's mean in Monte Carlo standard errors, which batch means estimate."""

    def check(draws, expected, batches=30, errors=5):
        draws = np.asarray(draws, float)
        means = np.array([batch.mean(axis=0) for batch in np.array_split(draws, batches)])
        error = means.std(axis=0, ddof=1) / np.sqrt(batches)
        assert np.all(np.abs(means.mean(axis=0) - expected) <= errors * error + 1e-6), (
            means.mean(axis=0),
            expected,
            error,
        )

    return check


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium. No name or address resolves but loopback, so it can reach no other.

    Playwright keeps an event loop running in this thread, so it lasts for one module only.
    """
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    options = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=options)


@pytest.fixture
def new_page(browser):
    """Opens a page with its own cookies and storage. Options are those of `new_context`."""
    contexts = []

    def open_page(width=1280, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 900}, **options))
        return contexts[-1].new_page()

    yield open_page
    for context in contexts:
        context.close()


@pytest.fixture(scope="session")
def clipped():
    """Lists the elements of a page that reach past its edges, or whose content spills out."""
    script = """() => [...document.querySelectorAll("body, body *")].filter(each => {
        const box = each.getBoundingClientRect(), width = document.documentElement.clientWidth;
        const spills = each instanceof HTMLElement && !each.matches("input, select")
            && each.clientWidth && each.scrollWidth > each.clientWidth + 1;
        return box.width && (box.left < -1 || box.right > width + 1 || spills);
    }).map(each => `${each.tagName}: ${each.textContent.slice(0, 60)}`)"""
    return lambda page: page.evaluate(script)
