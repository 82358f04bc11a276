"""A text column's embedding is one more column, of vectors, which travels with its table.

So the models, related lists, the model file and the service's store need nothing of their own for
it. The column's name holds the encoder's revision, so two encoders' vectors never mix.
"""

import re
from collections.abc import Callable, Mapping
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


def vector_column(name: str, encoding: Encoding) -> str:
    return f"{name} (embedding {encoding.revision[:8]})"


def is_embedding(column: str) -> bool:
    return _NAME.fullmatch(column) is not None


def lacks_vectors(table: Table, encodings: Mapping[str, Encoding]) -> bool:
    """Whether `embedded` has any work to do."""
    return any(
        (texts.is_not_null() & vectors.is_null()).any()
        for _, texts, vectors in _columns(table, encodings)
    )


def embedded(
    table: Table,
    encodings: Mapping[str, Encoding],
    known: Callable[[], pl.DataFrame] = pl.DataFrame,
) -> Table:
    """The table with a vector for each text that is to have one, and has none yet.

    `known` gives a table that was embedded before. A text that is in it needs no encoder.
    """
    for encoding, texts, vectors in _columns(table, encodings):
        if len(wanted := texts.filter(vectors.is_null()).drop_nulls().unique(maintain_order=True)):
            found = _vectors_of(wanted, vectors.name, encoding, Table(known(), "the known items"))
            places = texts.replace_strict(
                wanted, pl.arange(0, len(wanted), eager=True), default=None
            )
            vectors = vectors.fill_null(found.gather(places))
        table = replace(table, frame=table.frame.with_columns(vectors))
    return table


def embedded_entities(table: EntityTable, encodings: Mapping[str, Encoding]) -> EntityTable:
    """For a fit: with these encodings' vectors, and without those of any other encoder."""
    own = {vector_column(name, each) for name, each in encodings.items() if each.model}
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


def _columns(
    table: Table, encodings: Mapping[str, Encoding]
) -> list[tuple[Encoding, pl.Series, pl.Series]]:
    """For each column to embed: its encoding, its texts, and the vectors that the table has."""
    found = []
    for name, encoding in encodings.items():
        if encoding.model and table.find(name):
            vectors = _stored(table, vector_column(name, encoding))
            found.append((encoding, _texts(table, name), vectors))
    return found


def _texts(table: Table, name: str) -> pl.Series:
    cells = table.frame[column := table.require(name)]
    if isinstance(cells.dtype, pl.List | pl.Array):
        return cells.cast(pl.List(pl.String)).list.join(", ").replace("", None).alias(name)
    return as_text(table, column).alias(name)


def _stored(table: Table, column: str) -> pl.Series:
    cells = table.frame.get_column(column, default=None)
    if cells is not None and isinstance(cells.dtype, pl.List | pl.Array):
        return cells.cast(VECTORS, strict=False)
    return pl.repeat(None, len(table), dtype=VECTORS, eager=True).alias(column)


def _vectors_of(texts: pl.Series, column: str, encoding: Encoding, known: Table) -> pl.Series:
    """For distinct texts."""
    pairs = pl.DataFrame(schema={"text": pl.String, "vector": VECTORS})
    if known.find(texts.name):
        earlier = {"text": _texts(known, texts.name), "vector": _stored(known, column)}
        pairs = pl.DataFrame(earlier).drop_nulls().unique("text")
    if len(new := texts.filter(~texts.is_in(pairs["text"].implode()))):
        vectors = load_embedder(encoding.model, encoding.revision).embed(new.to_list())
        pairs = pairs.vstack(
            pl.DataFrame({"text": new, "vector": pl.Series(vectors).cast(VECTORS)})
        )
    return texts.to_frame("text").join(pairs, "text", "left", maintain_order="left")["vector"]
