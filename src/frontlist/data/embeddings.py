"""A text column's embedding is one more column, of vectors, which travels with its table.

So the models, related lists, the model file and the service's store need nothing of their own for
it. The column's name holds the encoder's revision, so two encoders' vectors never mix.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.embedder import load_embedder
from frontlist.data.encodings import Encoding
from frontlist.data.entities import EntityTable
from frontlist.data.table import Table
from frontlist.errors import InputError

VECTORS = pl.List(pl.Float32)
MOST_LOG_ROWS = 200_000
_NAME = re.compile(r".* \(embedding [0-9a-f]+\)", re.DOTALL)

Known = Callable[[], Iterable[pl.DataFrame]]
"""Gives tables that were embedded before."""


def is_embedding(column: str) -> bool:
    return _NAME.fullmatch(column) is not None


def as_vectors(cells: pl.Series) -> pl.Series:
    """Rows of JSON give their lists as text."""
    if isinstance(cells.dtype, pl.List | pl.Array) and not cells.dtype.inner.is_nested():
        return cells.cast(VECTORS, strict=False)
    return pl.repeat(None, len(cells), dtype=VECTORS, eager=True).alias(cells.name)


def with_float_vectors(table: Table) -> Table:
    vectors = [as_vectors(table.frame[name]) for name in table.frame.columns if is_embedding(name)]
    return replace(table, frame=table.frame.with_columns(vectors)) if vectors else table


def embedded(table: Table, encodings: Mapping[str, Encoding], known: Known = tuple) -> Table:
    """The table with a vector for each text that needs one. A `known` text needs no encoder."""
    for name, encoding in encodings.items():
        if encoding.model and table.find(name):
            pairs = _pairs(table, name, encoding)
            if len(wanted := pairs.filter(pl.col("vector").is_null())["text"].drop_nulls()):
                found = _vectors_of(wanted.unique(maintain_order=True), name, encoding, known)
                joined = pairs.join(found, "text", "left", maintain_order="left")
                pairs = joined.select(pl.coalesce("vector", "vector_right"))
            vectors = pairs["vector"].alias(_vector_column(name, encoding))
            table = replace(table, frame=table.frame.with_columns(vectors))
    return table


def embedded_entities(table: EntityTable, encodings: Mapping[str, Encoding]) -> EntityTable:
    """For a fit: with these encodings' vectors, and without those of any other encoder."""
    own = {_vector_column(name, each) for name, each in encodings.items() if each.model}
    kept = (name for name in table.features.frame.columns if name in own or not is_embedding(name))
    return replace(table, features=embedded(table.features.select(kept), encodings))


def embedded_log(table: Table, encodings: Mapping[str, Encoding]) -> Table:
    """A log repeats each text, and so its vector, in many rows."""
    for name, encoding in encodings.items():
        if encoding.model and len(table) > MOST_LOG_ROWS and table.find(name):
            raise InputError(
                f"{table.name} has over {MOST_LOG_ROWS:,} rows, too many to give each an embedding "
                f"of {name!r}. Put that column in an items table"
            )
    return embedded(table, encodings)


def _vector_column(name: str, encoding: Encoding) -> str:
    return f"{name} (embedding {encoding.revision[:8]})"


def _pairs(table: Table, name: str, encoding: Encoding) -> pl.DataFrame:
    """Each row's `text`, and its `vector` if the table has one."""
    cells = table.frame[column := table.require(name)]
    if isinstance(cells.dtype, pl.List | pl.Array):
        texts = cells.cast(pl.List(pl.String)).list.join(", ").replace("", None)
    else:
        texts = as_text(table, column)
    stored = table.frame.get_column(_vector_column(name, encoding), default=texts)
    return pl.DataFrame({"text": texts, "vector": as_vectors(stored)})


def _vectors_of(texts: pl.Series, name: str, encoding: Encoding, known: Known) -> pl.DataFrame:
    parts = [pl.DataFrame(schema={"text": pl.String, "vector": VECTORS})]
    for frame in known():
        if (earlier := Table(frame, "the known items")).find(name):
            pairs = _pairs(earlier, name, encoding)
            parts.append(pairs.filter(pairs["text"].is_in(texts.implode())).drop_nulls())
    found = pl.concat(parts).unique("text", keep="first")
    if not len(new := texts.filter(~texts.is_in(found["text"].implode()))):
        return found
    vectors = load_embedder(encoding.model, encoding.revision).embed(new.to_list())
    return found.vstack(pl.DataFrame({"text": new, "vector": pl.Series(vectors).cast(VECTORS)}))
