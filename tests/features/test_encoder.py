import numpy as np
import polars as pl
import pytest

from frontlist import InputError
from frontlist.data.table import Table
from frontlist.features.encoder import TableEncoder


def encoded(values, new=None, **options):
    table = Table(pl.DataFrame({"x": values}), "users.csv")
    encoder = TableEncoder.fit(table, **options)
    table = table if new is None else Table(pl.DataFrame({"x": new}), "new.csv")
    return encoder.encode(table, len(table)).matrix.toarray()[:, 1:]


@pytest.mark.parametrize("scale", [1.0, 1e-30, 1e12, 1e300])
def test_numbers_are_standardised_at_any_scale(scale):
    np.testing.assert_allclose(encoded([scale, 3.0 * scale]), [[-1], [1]])


def test_missing_numbers_get_a_flag():
    assert encoded(["1", "3", "NA", None]).tolist() == [[-1, 0], [1, 0], [0, 1], [0, 1]]


def test_a_level_seen_once_or_never_has_no_column():
    assert encoded(list("aabbc"), new=list("abcd")).tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]


def test_codes_and_declared_labels_are_categories():
    assert encoded(["02134", "02134", "10001", "10001"]).shape == (4, 2)
    assert encoded([1, 1, 2, 2, 3, 3], categorical=["X"]).shape == (6, 3)


@pytest.mark.parametrize(
    "lists",
    [
        [["a", "b"], ["a"], ["b"], None],
        ["a|b", "a", "b", None],
        ['["a", "b"]', '["a"]', '["b"]', "[]"],
        ["['a' 'b']", "['a']", "['b']", None],
    ],
)
def test_lists_in_any_spelling(lists):
    np.testing.assert_allclose(encoded(lists), [[0.5**0.5] * 2, [1, 0], [0, 1], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("values", [[5, 5, 5], ["a", "a", "a"], ["a", "b", "c"], [None] * 3])
def test_a_column_that_says_nothing_is_left_out(values):
    assert encoded(values).shape == (3, 0)


def test_bad_numbers_are_refused_by_row_and_column():
    with pytest.raises(InputError, match=r"users\.csv, row 2, column 'x': inf"):
        encoded([1.0, np.inf])
    with pytest.raises(InputError, match=r"row 201.*categorical='x'"):
        encoded([*map(str, range(200)), "1O"])
    with pytest.raises(InputError, match=r"new\.csv, row 1, column 'x': 'tall' is not a number"):
        encoded([1, 2], new=["tall"])
