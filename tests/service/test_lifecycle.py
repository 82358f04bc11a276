import asyncio

from benchmarks.lifecycle import lifecycle
from frontlist.evaluation.news_site import Scenario
from frontlist.service import maintenance


async def in_thread(job, threads):
    await asyncio.to_thread(maintenance.run, job)
    return True


def test_from_no_model_to_one_that_beats_most_popular_and_knows_its_doubt(tmp_path):
    scenario = Scenario(
        readers=600, live_stories=20, lifetime_hours=3, visits_per_hour=800, slots=3,
        history_hours=0, live_hours=20, base_rate=0.1, taste_sd=1.2,
    )  # fmt: skip
    settings = "models.default.settings = {rank = 6, sweeps = 80}"
    results = lifecycle(scenario, 4, tmp_path, settings=settings, run_job=in_thread)
    assert "switched" in [attempt["result"] for attempt in results.attempts]
    assert results.rates["main"][1] > results.rates["popular"][2]
    for name, (value, low, high) in results.replayed.items():
        live, live_low, live_high = results.rates[name]
        error = ((high - low) ** 2 + (live_high - live_low) ** 2) ** 0.5 / 3.92
        assert abs(value - live) < 4 * error
    # The prior is fitted on under 100 stories, and its own error is in no interval.
    assert results.coverage > 0.9 - 4 * results.coverage_error
