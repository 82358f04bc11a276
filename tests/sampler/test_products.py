"""Terms for sums of products, against plain NumPy and against brute force."""

import numpy as np
import pytest
from scipy import sparse

from frontlist.models.context import terms
from frontlist.sampler import effects
from frontlist.sampler.blocks import Block
from frontlist.sampler.chain import Chain
from frontlist.sampler.designs import distinct, in_order_met
from frontlist.sampler.effects import EffectTerm
from frontlist.sampler.factors import Side
from frontlist.sampler.families import NOISE_RATE, Gaussian, Logistic
from frontlist.sampler.formula import Factor, Formula, merged
from frontlist.sampler.priors import Features, FixedPrior
from frontlist.sampler.products import ProductTerm
from frontlist.sampler.workers import start_workers

WAYS = [{"user", "item"}, {"user", "context"}, {"item", "context"}, {"user", "item", "context"}]
FORMULAS = {
    "bst": terms.bias_smoothed(10, terms.Shape({"context": 5, "user_context": 3}, [])),
    "tensor": terms.tensor(9, WAYS, False, 0),
    "shared": terms.tensor(3, WAYS, True, 0),
    "tucker": terms.tensor(4, WAYS, True, 3),
    "time": terms.over_time(7, False),
}


def stream(seed):
    return np.random.Generator(np.random.SFC64(seed))


def build(formula, rows, rng, known=None):
    def make_side(key, cells):
        ones = sparse.csr_array(np.ones((rows[key].max() + 1, 1), np.float32))
        prior = FixedPrior(Features(ones, np.zeros(1, int)), formula.sizes[key], rng)
        prior.start_at(formula.centre(key), formula.variances(key))
        return Side(Block(rows[key], cells, prior, 1.0, rng), prior)

    return ProductTerm(formula, rows, make_side, known or {})


def plain_scores(formula, values):
    """`values` has each key's vector for every event, along its last axis."""
    total = 0
    for product in formula.products:
        running = 1
        for factor in product:
            running = running * values[factor.key][..., formula.lanes(factor)]
        total = total + running.sum(axis=-1)
    return total


def trace(family, term, watch, sweeps):
    with start_workers(1) as workers:
        chain, draws = Chain(family, [term], workers, stream(9)), []
        for _ in range(sweeps):
            chain.sweep()
            draws.append(watch(chain))
    return np.array(draws[sweeps // 20 :])


@pytest.mark.parametrize("levels", [2, 40], ids=["shared cells", "a cell for each event"])
@pytest.mark.parametrize("name", FORMULAS)
def test_every_blocks_design_gives_the_score(name, levels):
    rng, formula = stream(0), Formula(FORMULAS[name].products)
    rows = {key: rng.permutation(500).astype(np.int32) % levels for key in formula.keys}
    known = {terms.DRIFT: rng.standard_normal((levels, 1))} if name == "time" else {}
    term = build(formula, rows, rng, known)
    tables = known | {key: side.block.values for key, side in term.sides.items()}
    expected = plain_scores(formula, {key: tables[key][rows[key]] for key in rows})
    for key in term.sides:
        term._focus(key)
        term.evaluate(slice(0, 500))
        np.testing.assert_allclose(term.values, expected, atol=1e-5)


def test_a_bias_and_its_context_factors_become_one_product():
    plan = Formula(terms.bias_smoothed(10, terms.Shape({"context": 5}, [])).products).plan()
    assert plan.widths.tolist() == [1, 1, 3, 1, 3, 10]
    assert merged(plan).widths.tolist() == [1, 4, 4, 10]


def test_pairs_are_numbered_as_they_are_met():
    values, places = in_order_met(*distinct(np.array([7, 2, 7, 900, 2, 5])))
    assert (values.tolist(), places.tolist()) == ([7, 2, 900, 5], [0, 1, 0, 2, 1, 3])


def test_a_three_way_chain_matches_importance_sampling(assert_mean):
    rng, keys = stream(1), (terms.USER, terms.ITEM, terms.CONTEXT)
    u, v, w = (Factor(key, "f", 2, float(key == terms.CONTEXT), 0.5) for key in keys)
    formula = Formula([(Factor(terms.USER, "bias", variance=0.3),), (u, v, w)])
    picks = np.array([[0, 0, 1, 1, 0], [0, 1, 0, 1, 0], [0, 0, 1, 0, 1]], np.int32)
    rows, responses = dict(zip(keys, picks, strict=True)), np.array([2, -1, 0.5, 1, -1.5], "f4")
    term = build(formula, rows, rng)
    draws = trace(Gaussian(responses), term, lambda chain: chain.scores(slice(None)), 6000)

    values = {}
    for key in keys:
        shape = 400_000, 2, formula.sizes[key]
        drawn = rng.normal(formula.centre(key), formula.variances(key) ** 0.5, shape)
        values[key] = drawn[:, rows[key]]
    scores = plain_scores(formula, values)
    masses = (NOISE_RATE + ((responses - scores) ** 2).sum(axis=1) / 2) ** -(1 + len(responses) / 2)
    assert_mean(draws, np.average(scores, axis=0, weights=masses))


@pytest.mark.parametrize("clicks", [False, True], ids=["gaussian", "logistic"])
def test_effects_and_their_variances_match_importance_sampling(clicks, assert_mean, monkeypatch):
    monkeypatch.setattr(effects, "SHARED_SQUARES", 0.3)
    rng, cells, groups = stream(2), np.array([0, 0, 1, 2, 3], "i4"), np.array([0, 0, 1, 1], "i4")
    responses = np.array([5, 4, 0, 2, 3] if clicks else [1.5, 2, -1, 0.1, 0.3], "f4")
    term = EffectTerm(cells, groups, rng)
    family = Logistic(responses, np.full(5, 6, "f4")) if clicks else Gaussian(responses)

    def watch(chain):
        return [*np.tanh(chain.scores(slice(None))), *np.log(term.variances)]

    draws, count = trace(family, term, watch, 6000), 600_000
    variances = 0.3 / rng.chisquare(1, (count, 1)) * 4 / rng.chisquare(4, (count, 2))
    scores = (rng.standard_normal((count, 4)) * variances[:, groups] ** 0.5)[:, cells]
    if clicks:
        scores += rng.normal(0, 5, (count, 1))
        logs = (responses * scores - 6 * np.logaddexp(0, scores)).sum(axis=1)
    else:
        logs = -3.5 * np.log(NOISE_RATE + ((responses - scores) ** 2).sum(axis=1) / 2)
    summary = np.column_stack([np.tanh(scores), np.log(variances)])
    assert_mean(draws, np.average(summary, axis=0, weights=np.exp(logs - logs.max())))
