import numpy as np
import pytest

from frontlist import InputError
from frontlist.data.ids import IdColumn
from frontlist.objectives import GammaValues

ITEMS, SEGMENTS = [f"i{n}" for n in range(60)], [f"s{n}" for n in range(8)]


def clicks_and_truth(count, unit=1.0):
    random = np.random.default_rng(0)
    truth = 60 * unit * random.gamma(6, 1 / 6, 60) * random.gamma(20, 1 / 20, (8, 1))
    truth *= random.gamma(30, 1 / 30, truth.shape)
    segments, items = random.integers(8, size=count), random.integers(60, size=count)
    return segments, items, random.exponential(truth[segments, items]), truth


def learned(segments, items, values, times=0.0, half_life=1e5):
    model, ones = GammaValues(half_life), np.ones(len(items))
    ids = IdColumn(ITEMS, items), IdColumn(SEGMENTS, segments)
    model.learn_many(ids[0], ones, values, ids[1], times * ones)
    return model


def means(model):
    table = model.table()
    return table.means[np.ix_(table.segments.find(SEGMENTS), table.items.find(ITEMS))]


def test_shrinking_beats_both_the_cells_own_means_and_the_items():
    segments, items, values, truth = clicks_and_truth(8000)
    cells = segments * 60 + items
    by_cell = (np.bincount(cells, values) / np.bincount(cells)).reshape(8, 60)
    by_item = np.bincount(items, values) / np.bincount(items)
    ours, *plain = (
        np.mean((each - truth) ** 2)
        for each in (means(learned(segments, items, values)), by_cell, by_item)
    )
    assert ours < 0.6 * min(plain)


def test_the_unit_does_not_matter():
    seconds, hours = (means(learned(*clicks_and_truth(2000, unit)[:3])) for unit in (1, 1 / 3600))
    assert seconds == pytest.approx(3600 * hours)


def test_clicks_and_values_may_come_apart_and_out_of_order():
    segments, items, values, _ = clicks_and_truth(1500)
    times, model = np.random.default_rng(1).uniform(0, 3e5, 1500), GammaValues(1e5)
    for segment, item, value, time in zip(segments, items, values, times, strict=True):
        model.learn(ITEMS[item], 0, value, SEGMENTS[segment], time)
        model.learn(ITEMS[item], 1, 0, SEGMENTS[segment], time)
    assert means(model) == pytest.approx(means(learned(segments, items, values, times)))


def test_old_values_fade_and_are_then_dropped():
    model = GammaValues(half_life=10)
    for time, value in [(0, 100)] * 3000 + [(20, 10)] * 3000:
        model.learn("a", 1, value, time=time)
    assert model.table().means[0, 0] == pytest.approx((100 / 4 + 10) / (1 / 4 + 1))
    model.learn("b", 1, 5, time=500)
    assert model.table().items.names == ["b"]


def test_with_no_evidence_every_click_is_worth_the_same():
    model = GammaValues()
    model.learn("a", 1, 0)
    assert model.table().means.tolist() == [[1]]
    with pytest.raises(InputError, match="cannot be learned"):
        model.learn("a", 1, np.nan)
