import numpy as np
import pytest
from scipy import stats

import frontlist as fl


def test_buckets_follow_their_shares_and_experiments_are_independent():
    first, second = (fl.Buckets(name, {"a": 3, "b": 1}) for name in ("one", "two"))
    drawn = [[each.assign(user) for user in range(20_000)] for each in (first, second)]
    counts = stats.contingency.crosstab(*drawn).count.ravel()
    assert stats.chisquare(counts, 20_000 * np.array([9, 3, 3, 1]) / 16).pvalue > 1e-4


def test_the_hash_is_sha256_of_the_name_and_the_id():
    # printf '4:test7' | sha256sum starts with 87.
    buckets = fl.Buckets("test", {f"{n:02x}": 1 for n in range(256)})
    assert buckets.assign(7) == buckets.assign("7", request="any") == "87"


def test_requests_decide_when_asked_to_or_when_there_is_no_user():
    by_request, by_user = (fl.Buckets("x", {"a": 1, "b": 1}, by) for by in ("request", "user"))
    drawn = [by_request.assign("u", request) for request in range(50)]
    assert set(drawn) == {"a", "b"}
    assert drawn == [by_user.assign(None, request) for request in range(50)]


@pytest.mark.parametrize("shares", [{}, {"a": 0}, {"a": -1, "b": 2}, {"a": float("nan")}])
def test_bad_shares_are_refused(shares):
    with pytest.raises(fl.InputError, match="shares"):
        fl.Buckets("x", shares)
