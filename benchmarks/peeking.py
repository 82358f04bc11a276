"""How often the service's experiment names a winner, if it is looked at hourly for two weeks."""

import numpy as np

from frontlist.feedback.experiment import GROUPS
from frontlist.metrics.sequential import lift

HOURS = 14 * 24


def cumulative_groups(rng, readers, visits, factor):
    """Readers return, and differ widely in how often they come and how often they click."""
    activity, keenness = rng.lognormal(0, 1.5, readers), rng.beta(0.5, 6, readers)
    group, hours = rng.integers(GROUPS, size=readers), np.arange(HOURS)
    each_hour = rng.poisson(visits * (1 + 0.8 * np.sin(hours * np.pi / 12)))
    who = rng.choice(readers, each_hour.sum(), p=activity / activity.sum())
    when = hours.repeat(each_hour)
    clicks = rng.random(len(who)) < factor * keenness[who] * (1 + 0.3 * np.sin(when / 20))
    sums = [np.bincount(when * GROUPS + group[who], w, HOURS * GROUPS) for w in (None, clicks)]
    return np.stack(sums, axis=1).reshape(HOURS, GROUPS, 2).cumsum(axis=0)


def first_winners(runs, readers, visits, seed, true_lift=0.0, control_share=0.5):
    """The hour of each run's first verdict, by the service's test and by a fixed 95% z-test."""
    rng, valid, fixed = np.random.default_rng(seed), np.full(runs, np.inf), np.full(runs, np.inf)
    for run in range(runs):
        arm, control = (
            cumulative_groups(rng, int(readers * share), visits * share, factor)
            for share, factor in ((1 - control_share, 1 + true_lift), (control_share, 1))
        )
        for hour in range(HOURS):
            if (found := lift(arm[hour], control[hour])) and found.low * found.high > 0:
                valid[run] = hour + 1
                break
        (n, a), (m, b) = (each.sum(axis=1).T + 1e-9 for each in (arm, control))
        pooled = (a + b) / (n + m)
        is_apart = (a / n - b / m) ** 2 > 1.96**2 * pooled * (1 - pooled) * (1 / n + 1 / m)
        fixed[run] = is_apart.argmax() + 1 if is_apart.any() else np.inf
    return valid, fixed


if __name__ == "__main__":
    print("readers  lists an hour  control  lift  runs  winner named  median hour  by a z-test")
    for readers, visits, share, true_lift, runs in [
        (3000, 100, 0.5, 0, 1000),
        (100_000, 1000, 0.5, 0, 500),
        (100_000, 1000, 0.9, 0, 500),
        (100_000, 1000, 0.5, 0.2, 200),
    ]:
        valid, fixed = first_winners(runs, readers, visits, 1, true_lift, share)
        print(
            f"{readers:7,}  {visits:13,}  {share:7.0%}  {true_lift:4.0%}  {runs:4}  "
            f"{np.isfinite(valid).mean():12.1%}  {np.median(valid):11.0f}  "
            f"{np.isfinite(fixed).mean():11.1%}",
            flush=True,
        )
