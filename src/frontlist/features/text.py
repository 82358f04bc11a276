"""Text as a bag of words (Agarwal and Chen 2016, section 2.1.2)."""

import re
import unicodedata
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.encodings import Encoding
from frontlist.data.table import Table
from frontlist.features.entries import Bag, Entries, Unused
from frontlist.numerics.arrays import Array

# Thai, kana and Han are written without spaces, so each character stands for a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_ASCII_WORD = re.compile(r"[a-z0-9]{2,}")
_ACCENTS = re.compile("[\u0300-\u036f]")


@cache
def _any_word() -> re.Pattern[str]:
    # Python's \w leaves out the vowel signs of Indic scripts, which would cut their words apart.
    marks = "".join(c for c in map(chr, range(0x2000)) if unicodedata.category(c)[0] == "M")
    return re.compile(f"[{UNSPACED}]|(?:[^\\W_{UNSPACED}]|[{marks}]){{2,}}")


def tokenise(text: str) -> list[str]:
    """The words of two or more characters, without letter case or accents.

    >>> tokenise("L'Été à Tokyo (2024): 東京")
    ['ete', 'tokyo', '2024', '東', '京']
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _any_word().findall(unicodedata.normalize("NFC", bare))


class Text(Bag, frozen=True, dict=True, tag="text"):
    """`levels` is the vocabulary. With TF-IDF a word weighs `(1 + ln count)·(1 + ln(1/share))`."""

    rarities: Array
    encoding: Encoding

    @classmethod
    def fit(cls, table: Table, name: str, encoding: Encoding) -> "Text | Unused":
        texts, counter = _texts(table, name), _counter(encoding)
        if not any(map(tokenise, texts)):
            return Unused(name, "no words")
        try:
            rows = np.bincount(counter.fit_transform(texts).indices)
        except ValueError:
            return Unused(name, "only stop words")
        kept = np.flatnonzero(
            (rows >= encoding.min_rows) & (rows <= encoding.max_share * len(texts))
        )
        kept = np.sort(kept[np.argsort(-rows[kept], kind="stable")[: encoding.most]])
        if not len(kept):
            return Unused(name, "no word is in some rows but not all")
        words = counter.get_feature_names_out()[kept].tolist()
        return cls(name, words, 1 + np.log(len(texts) / rows[kept]), encoding)

    def describe(self) -> str:
        terms = "words" if self.encoding.ngrams == 1 else "words and phrases"
        return f"text, {self.width:,} {terms}, {self.encoding.weighting}"

    def count(self, table: Table, column: str) -> Entries:
        return self.tally(map(self._terms, _texts(table, column)))

    def encode(self, table: Table, column: str) -> Entries:
        rows, words, weights = self.count(table, column)
        if self.encoding.weighting == "binary":
            weights = np.ones_like(weights)
        elif self.encoding.weighting == "tfidf":
            weights = (1 + np.log(weights)) * self.rarities[words]
        return Entries(rows, words, weights).unit_rows()

    def check(self, table: Table, rows: int) -> None:
        if found := table.find(self.name):
            _texts(table, found)

    @cached_property
    def _terms(self) -> Any:
        return _counter(self.encoding).analyzer


def _counter(encoding: Encoding) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    terms = CountVectorizer(
        tokenizer=tokenise,
        token_pattern=None,
        lowercase=False,
        ngram_range=(1, encoding.ngrams),
        stop_words="english" if encoding.stop_words else None,
    ).build_analyzer()
    synonyms = {
        " ".join(tokenise(word)): [term for other in others for term in terms(other)]
        for word, others in encoding.synonyms.items()
    }

    def expanded(text: str) -> list[str]:
        own = terms(text)
        return own + [other for term in own for other in synonyms.get(term, ())]

    analyzer = expanded if synonyms else terms
    return CountVectorizer(analyzer=analyzer, dtype=np.float64)


def _texts(table: Table, column: str) -> list[str]:
    cells = table.frame[column]
    if isinstance(cells.dtype, pl.List | pl.Array):
        return cells.cast(pl.List(pl.String)).list.join(" ").fill_null("").to_list()
    texts = cells if cells.dtype == pl.String else as_text(table, column)
    return [text or "" for text in texts.to_list()]
