import numpy as np
import pytest

import frontlist as fl
from frontlist.data.files import load_table
from frontlist.features.encoder import TableEncoder
from frontlist.features.few_rows import FEW

TRAINING = [
    {"age": age, "gappy": gappy, "town": town, "likes": likes, "member": age > 30, "zone": age % 3}
    for age in (20, 31, 45)
    for gappy, town, likes in [(1.5, "Oslo", ["a", "b"]), (None, "NA", ["c"]), (4, None, ["b"])]
]
CELLS = {
    "age": [25, 2.5, None, "31", " 31 ", "n/a", True, float("nan"), 1e300],
    "gappy": [0, None, float("nan"), "2"],
    "town": ["Oslo", " Oslo", "oslo", "NA", "null", "", None, "Rome", 7, 7.0, True],
    "likes": [["a"], ["b", "a", "a", "z"], [], None, "a|c", " a | c", '["a", "b"]', "c", [" a"], 3],
    "member": [True, False, "yes", 0],
    "zone": [1, "2", 2.0, 9, True],
    " Town": ["Oslo"],
    "unknown": ["x"],
}


@pytest.fixture(scope="module")
def encoder():
    return TableEncoder.fit(load_table(TRAINING, "training"), categorical=["zone"])


def encoded(encoder, rows):
    return encoder.encode(load_table(rows, "user_features"), len(rows)).matrix.toarray()


def test_a_few_rows_are_encoded_as_many_are(encoder):
    singles = [[{name: cell}] for name, cells in CELLS.items() for cell in cells]
    for rows in [*singles, TRAINING, [{"town": "Oslo", " Town": "NA"}]]:
        many = encoded(encoder, rows * (FEW + 1))[: len(rows)]
        np.testing.assert_allclose(encoded(encoder, rows), many, rtol=1e-6, err_msg=str(rows))


def test_a_skewed_number_is_encoded_as_in_a_batch():
    rows = [{"fans": float(fans)} for fans in np.random.default_rng(0).lognormal(0, 3, 500)]
    encoder = TableEncoder.fit(load_table(rows, "training"))
    np.testing.assert_allclose(encoded(encoder, rows[:3]), encoded(encoder, rows)[:3], rtol=1e-6)


@pytest.mark.parametrize(
    "row", [{"age": "old"}, {"age": float("inf")}, {"age": [1, 2]}, {"town": ["Oslo"]}]
)
def test_a_value_of_the_wrong_type_is_refused_by_name(encoder, row):
    with pytest.raises(fl.InputError, match=f"user_features, row 1, column '{next(iter(row))}'"):
        encoded(encoder, [row])


@pytest.mark.parametrize("copies", [1, 6000])
def test_a_label_is_the_same_however_its_letters_are_composed(copies):
    def table(town, copies):
        return load_table(
            {"town": [town, "Bonn"] * copies, "tags": [f"{town}|a", "b"] * copies}, ""
        )

    encoder = TableEncoder.fit(table("Le Pré", 3))
    found, expected = (
        encoder.encode(table(town, copies), 2 * copies).matrix
        for town in ("Le\u00a0Pre\u0301", "Le Pré")
    )
    assert (found != expected).nnz == 0
