"""Items' features and visits' segments as hashes, so that none needs a fit before it counts."""

import re
from unicodedata import normalize
from zlib import crc32

import numpy as np
import polars as pl

from frontlist.data.events import FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.data.table import plain
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.views.counts import RETURNING
from frontlist.online.views.signals import LABELS

TEXT_WIDTH, MOST_SEGMENTS, MOST_WORDS, LONGEST_LABEL = 128, 6, 200, 3
_WORDS = re.compile(r"\w{4,}")  # Shorter ones are mostly "the" and "of", in any language.
_NOT_SEGMENTS = {"itemage"}


def segments_of(features: FeatureTables, count: int) -> Ints:
    """A row for each visit, with a key for each of its categories, or 0."""
    columns = [
        column
        for table in (features.event, features.user)
        if table.frame.width
        for column in table.frame
        if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)
        and plain(column.name) not in _NOT_SEGMENTS
    ]
    keys = np.zeros((count, min(len(columns), MOST_SEGMENTS)), np.int64)
    for own, column in zip(keys.T, sorted(columns, key=lambda each: each.name), strict=False):
        if count == 1:
            own[0] = _key(column.name, column[0])
        else:
            values = IdColumn.of(column.cast(pl.String))
            own[:] = np.array([*(_key(column.name, each) for each in values.names), 0])[
                values.codes
            ]
    return keys


def describe_items(features: pl.DataFrame, count: int) -> tuple[Ints, Floats]:
    """Each item's labels; and its words and vectors as one short vector, if any item has some."""
    labels: list[list[int]] = [[] for _ in range(count)]
    text = np.zeros((count, 0), np.float32)
    for column in features:
        kind = column.dtype.inner if isinstance(column.dtype, pl.List | pl.Array) else None
        if kind is not None and kind.is_float():
            added = _projected(column)
        elif (kind or column.dtype) in (pl.String, pl.Categorical, pl.Enum) or (
            kind or column.dtype
        ).is_integer():
            added = _hashed(column, labels)
        else:
            continue
        if added.any():
            text = unit_length(added) + (text if text.size else 0)
    table = np.zeros((count, LABELS), np.int32)
    for row, own in zip(table, labels, strict=True):
        row[: len(own[:LABELS])] = own[:LABELS]
    return table, unit_length(text)


def unit_length(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def _key(name: str, value: object) -> int:
    if value is None:
        return 0
    text = normalize("NFC", f"{plain(name)}={str(value).strip().casefold()}")
    return RETURNING + 1 + (crc32(text.encode()) >> 2)


def _hashed(column: pl.Series, labels: list[list[int]]) -> Floats:
    """Add a column's short values to `labels`, and return the words of its long ones."""
    words = np.zeros((len(column), TEXT_WIDTH), np.float32)
    for row, cell in enumerate(column.to_list()):
        if cell is None or (isinstance(cell, str) and "://" in cell):
            continue
        for value in cell if isinstance(cell, list) else str(cell).split("|"):
            if len(str(value).split(None, LONGEST_LABEL)) <= LONGEST_LABEL:
                labels[row].append(_key(column.name, value))
                continue
            for word in set(_WORDS.findall(normalize("NFC", value[: 10 * MOST_WORDS]).casefold())):
                code = crc32(word.encode())
                for part in code, code >> 8, code >> 16:
                    words[row, part % TEXT_WIDTH] += 1 if part & TEXT_WIDTH else -1
    return words


def _projected(column: pl.Series) -> Floats:
    """A random projection keeps cosines. Vectors that differ in length from the first are blank."""
    cells, found = column.to_list(), np.zeros((len(column), TEXT_WIDTH), np.float32)
    width = next((len(cell) for cell in cells if cell), 0)
    if rows := [row for row, cell in enumerate(cells) if cell and len(cell) == width]:
        vectors = np.nan_to_num(np.array([cells[row] for row in rows], float), posinf=0, neginf=0)
        places, signs = _projection(width)
        np.add.at(found, (np.array(rows)[:, None], places), unit_length(vectors) * signs)
    return found


def _projection(width: int) -> tuple[Ints, Floats]:
    entries = np.arange(width)
    return entries % TEXT_WIDTH, np.array([crc32(b"%d" % n) >> 7 & 1 for n in entries]) * 2.0 - 1
