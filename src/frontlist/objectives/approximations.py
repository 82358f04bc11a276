"""The book's smaller problems, whose prices then serve everyone (Agarwal and Chen 2016, 11.4)."""

import warnings
from dataclasses import replace

import msgspec
import numpy as np
from scipy import sparse

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.goal import Goal
from frontlist.objectives.plan import Plan, solve
from frontlist.objectives.scores import Scores

APPROXIMATIONS = ("random", "stratified-kmeans", "stratified-top-item", "kmeans", "top-item")


def approximate(
    scores: Scores, goal: Goal, method: str, sample: float = 0.2, clusters: int = 30, seed: int = 0
) -> Plan:
    """A plan from a share `sample` of the users, or from clusters. Its result is for them all."""
    plan = solve(reduced(scores, goal.baseline, method, sample, clusters, seed), goal)
    return msgspec.structs.replace(plan, result=plan.judge(scores))


def reduced(
    scores: Scores, baseline: str, method: str, sample: float, clusters: int, seed: int
) -> Scores:
    """Users are clustered by their values of `baseline`."""
    if method not in APPROXIMATIONS:
        raise InputError(f"the method must be one of {', '.join(APPROXIMATIONS)}, not {method!r}")
    if not (0 < sample <= 1 and clusters >= 1):
        raise InputError("sample must be a share above 0 and at most 1, and clusters 1 or more")
    labels: Ints = np.zeros(len(scores.traffic), np.int64)
    if method != "random":
        layout = scores.values[scores.row(baseline)], scores.items, scores.starts.astype(np.int32)
        rates = sparse.csr_array(layout, (len(labels), len(scores.item_names)), copy=True)
        found = _kmeans(rates, clusters, seed) if "kmeans" in method else rates.argmax(axis=1)
        labels = np.unique(found, return_inverse=True)[1]
    if method in ("kmeans", "top-item"):
        return scores.pooled(labels)
    return replace(scores, traffic=_sampled(scores.traffic, labels, sample, seed))


def _kmeans(rates: sparse.csr_array, clusters: int, seed: int) -> Ints:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    means = KMeans(min(clusters, rates.shape[0]), max_iter=20, random_state=seed % 2**32)
    # One thread fixes the order of its sums. Fewer distinct users than clusters is no fault.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return means.fit_predict(rates)


def _sampled(traffic: Floats, strata: Ints, share: float, seed: int) -> Floats:
    """Keep that share of each stratum, and let those kept stand for all of its traffic."""
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), traffic == 0, strata))
    sizes, ranks = np.bincount(strata), np.empty(len(strata))
    ranks[order] = np.arange(len(strata)) - np.repeat(sizes.cumsum() - sizes, sizes)
    kept = traffic * (ranks < share * sizes[strata])
    totals, sampled = np.bincount(strata, traffic), np.bincount(strata, kept)
    return kept * (totals / np.where(sampled, sampled, 1))[strata]
