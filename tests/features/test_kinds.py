from datetime import date

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.data.encodings import parse_encoding
from frontlist.data.files import load_table
from frontlist.features.encoder import TableEncoder
from frontlist.features.profiles import profiles
from frontlist.features.text import tokenise

TITLES = ["The red, red car", "A red bus stops", "Blue car | blue bus", "Some green thing"]


def fit(values, choice=None):
    table = load_table([{"x": value} for value in values], "items.csv")
    return TableEncoder.fit(table, encodings=choice and {"X": parse_encoding("x", choice)})


def encode(encoder, values):
    table = load_table([{"x": value} for value in values], "new.csv")
    return encoder.encode(table, len(values)).matrix.toarray()[:, 1:]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (TITLES, "text"),
        (["東京の天気は晴れ", "大阪の天気は雨です", "今日のニュース"], "text"),
        (["Ann Lee", "Ann Lee", "Bo Li", "Bo Li", "Cy Wu"], "category"),
        (["Sci-Fi|Film Noir", "Sci-Fi", "Film Noir|War"], "list"),
        (["Books > Art", "Books > Law", "Toys"], "hierarchy"),
        (["news/world", "news/local", "sport/golf"], "hierarchy"),
        (["N/A", "tv", "tv", "web", "web"], "category"),
        (["2020-01-31", "2021-05-01T10:00:00Z", None], "date"),
        ([date(2020, 1, 1), date(2020, 2, 1)], "date"),
        ([[0.5, 1], [0.25, 2], None], "vector"),
        (["[0.5, 1e-3]", "[ 0.25 -2.  ]"], "vector"),
        ([[3, 7], [3, 9]], "list"),
        ([*range(40), 10**6], "number, on a log"),
    ],
)
def test_a_column_is_known_by_its_cells(values, kind):
    assert fit(values).describe()["x"].startswith(kind)


def test_words_survive_case_accents_and_vowel_signs():
    assert tokenise("CAFÉ Straße हिन्दी a_b") == ["cafe", "strasse", "हिन्दी"]


@pytest.mark.parametrize(("weighting", "red"), [("binary", 1), ("tf", 2), ("tfidf", 1 + np.log(2))])
def test_word_weights(weighting, red):
    encoder = fit(TITLES, f"text,weighting={weighting}")
    assert encoder.columns[0].levels == ["bus", "car", "red"]
    expected = [np.array([0, 1, red]) / np.hypot(1, red), [0, 0, 0]]
    np.testing.assert_allclose(encode(encoder, [TITLES[0], None]), expected, rtol=1e-6)


def test_rare_words_weigh_more():
    [[rare, usual]] = encode(fit(["aa bb", "bb", "bb", "cc"], "text,min_rows=1"), ["aa bb"])[:, :2]
    assert rare / usual == pytest.approx((1 + np.log(4)) / (1 + np.log(4 / 3)))


def test_phrases_pruning_and_synonyms(tmp_path):
    texts = ["the new york", "the new york times", "the auto", "the car"]
    assert fit(texts, "text,ngrams=2").columns[0].levels == ["new", "new york", "the new", "york"]
    assert fit(texts, "text,most=1").columns[0].levels == ["new"]
    (path := tmp_path / "synonyms.csv").write_text("word,synonym\nAuto,car\n")
    for choice in f"text,synonyms={path}", {"kind": "text", "synonyms": {"auto": "car"}}:
        auto, car = encode(fit(texts, choice), ["auto", "car"])
        assert auto @ car == pytest.approx(1)


@pytest.mark.parametrize(("choice", "tolerance"), [("svd=4", 1e-5), ("projection=2000", 0.12)])
def test_reduction_keeps_inner_products(choice, tolerance):
    wide, narrow = (
        encode(fit(TITLES, f"text,min_rows=1{more}"), TITLES) for more in ("", f",{choice}")
    )
    np.testing.assert_allclose(narrow @ narrow.T, wide @ wide.T, atol=tolerance)


def test_a_new_leaf_keeps_its_ancestors():
    encoder = fit(["A > x", "A>x", "B > x", "B > y"])
    assert encoder.columns[0].levels == ["A", "A>x", "B"]
    assert encode(encoder, ["A > new", "C > x"]).tolist() == [[1, 0, 0], [0, 0, 0]]


def test_bins_are_equally_full_and_a_later_date_does_not_extrapolate():
    assert encode(fit(range(100), "bins,bins=4"), range(100)).sum(axis=0).tolist() == [25] * 4
    days = fit([date(2020, 1, day) for day in range(1, 30)])
    last, later = encode(days, ["2020-01-29", "2030-01-30"])  # both Wednesdays
    np.testing.assert_allclose(later, last, atol=1e-5)


def test_vectors_keep_their_angles_and_bad_ones_are_refused():
    encoder = fit([[3.5, 0], [-3.5, 0], [0, 3.5], [0, -3.5]])
    np.testing.assert_allclose(encode(encoder, [[3.5, 7], None]), [[1, 2], [0, 0]])
    for bad, problem in ([1.5], "vector of 2"), ([1.5, np.inf], "finite"), (["a", 1], "finite"):
        with pytest.raises(fl.InputError, match=f"row 2, column 'x'.*{problem}"):
            encode(encoder, [[0, 0], bad])


@pytest.mark.parametrize(
    ("encode", "message"),
    [
        ({"x": "prose"}, "one of"),
        ({"x": "date,ngrams=2"}, "no option 'ngrams'"),
        ({"x": "text,ngrams=9"}, "<= 3"),
        ({"y": "text"}, "no table has a column 'y'"),
    ],
)
def test_bad_encodings_are_refused(encode, message):
    with pytest.raises(fl.InputError, match=message):
        fl.read({"item": ["a"]}, items={"item": ["a"], "x": ["b"]}, encode=encode)


def test_profiles_follow_their_formulas_and_cannot_leak():
    items = {"item": list("abcd"), "kind": list("xxyy")}
    log = pl.DataFrame(
        {"user": list("uuvv"), "item": list("acac"), "click": [1, 1, 0, 1], "time": [0, 10, 0, 0]}
    )
    history = fl.read(log, items=items)
    found = profiles(history, half_life=10)
    assert found["item_profile"].to_list() == [["a", "c"], ["c"]]
    expected = np.log([[11 / 10.5, 1], [10 / 10.5, 1]])
    np.testing.assert_allclose(found["category_profile"].to_numpy(), expected, atol=1e-7)
    u, v = found["content_profile"].to_numpy()
    assert u @ v == pytest.approx(1 / np.hypot(1, 0.5))

    later = fl.read(log.with_columns(time=20), users={"user": ["w", "u"], "age": [1, 2]})
    users = fl.with_profiles(later, history, "item").users
    assert users.features.frame.rows() == [(1, None), (2, ["a", "c"]), (None, ["c"])]
    for data in history, fl.read(log.drop("time")):
        with pytest.raises(fl.InputError, match="leak"):
            fl.with_profiles(data, history)
