import numpy as np
import pytest

import frontlist as fl
from frontlist.data.splits import Split, known_at

ROWS = np.arange(200)
EVENTS = fl.read({"user": ROWS % 20, "item": ROWS % 13, "time": 1e9 - ROWS // 3}).events


def test_time_trains_on_the_earliest_share_of_rows():
    assert Split.default(EVENTS) == Split("time", 0.75)
    [(train, test)], times = Split.parse("time:0.29").folds(EVENTS), EVENTS.numbers["time"]
    assert (len(train), len(test)) == (59, 141)  # The nearest cut that parts no equal times.
    assert times[train].max() < times[test].min()


@pytest.mark.parametrize("kind", ["users", "items"])
def test_cold_splits_share_no_id(kind):
    codes = getattr(EVENTS, kind).codes
    for train, test in Split.parse(kind).folds(EVENTS) + Split.parse(f"{kind}:3").folds(EVENTS):
        assert set(codes[train]).isdisjoint(codes[test])


def test_folds_test_each_row_once_and_follow_the_seed():
    tests = [[test for _, test in Split.parse("kfold:4").folds(EVENTS, seed)] for seed in (1, 1, 2)]
    assert sorted(np.concatenate(tests[0])) == list(ROWS)
    assert np.array_equal(tests[0], tests[1])
    assert not np.array_equal(tests[0], tests[2])


@pytest.mark.parametrize("text", ["time:5", "time:1", "random:0", "kfold:0.5", "x", "random:nan"])
def test_a_bad_split_is_refused(text):
    with pytest.raises(fl.InputError, match="is not a split"):
        Split.parse(text)


def test_an_empty_side_is_refused():
    with pytest.raises(fl.InputError, match="leaves no test rows"):
        Split.parse("items:14").folds(EVENTS)


def test_later_versions_of_an_entity_are_dropped():
    users = {"user": list("aaabb"), "valid_from": 1e9 + np.array([1, 2, 9, 7, 8]), "x": range(5)}
    data = known_at(fl.read({"user": ["a"], "item": ["i"]}, users), 1e9 + 5)
    assert data.users.latest().features.frame["x"].to_list() == [1, 3]


def test_a_log_of_one_time_is_split_at_random_and_never_by_time():
    events = fl.read({"item": ROWS, "time": np.full(200, 1e9)}).events
    assert Split.default(events).kind == "random"
    with pytest.raises(fl.InputError, match="the same time"):
        Split.parse("time").folds(events)


@pytest.mark.parametrize(
    ("columns", "copied"), [({"user": ROWS % 7}, 50), ({"time": 1e9 + ROWS}, 50), ({}, 200)]
)
def test_copies_of_a_row_stay_on_one_side(columns, copied):
    rows = np.r_[ROWS, ROWS[:copied]]
    events = fl.read({name: each[rows] for name, each in (columns | {"item": ROWS}).items()}).events
    for train, test in Split.parse("kfold:3").folds(events):
        assert set(rows[train]).isdisjoint(rows[test])
