"""A recommender that a release saved goes on as it would have. Never regenerate its fixture."""

import json
from pathlib import Path

import pytest

import frontlist as fl
from tests.fixtures.make_recommenders import NOW, next_lists

SAVED = sorted(Path(__file__).parents[1].glob("fixtures/recommenders-*/*.recommender"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_opens_whole(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    found = next_lists(fl.Recommender.load(path, clock=lambda: NOW))
    assert found == [(item, pytest.approx(score, rel=1e-5)) for item, score in expected]
