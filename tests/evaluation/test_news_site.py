import numpy as np
import pytest

from frontlist.evaluation.news_site import NewsSite, Scenario
from frontlist.evaluation.simulation import RandomPlayer, click_rate


def test_the_history_is_a_uniform_log_of_live_stories(assert_mean):
    site = NewsSite(Scenario(slots=2, history_hours=20), seed=0)
    log = site.history().join(site.items, on="item", maintain_order="left")
    assert log["time"].is_between(log["starts"], log["ends"]).all()
    assert (log["item"][::2] != log["item"][1::2]).all()
    first, second = (log.filter(position=slot)["click"].to_numpy() for slot in (1, 2))
    assert_mean(second - 2**-0.6 * first, 0)


def test_with_no_differences_a_random_player_earns_the_base_rate():
    flat = Scenario(quality_sd=0, taste_sd=0, ageing=0, explained=0, base_rate=0.5, live_hours=24)
    site = NewsSite(flat, seed=0)
    assert click_rate(site, RandomPlayer(site)) == pytest.approx(0.5, abs=4 * 0.1 / np.sqrt(1000))
