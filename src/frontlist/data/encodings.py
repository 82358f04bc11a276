"""What a user may say about how to encode a feature column."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from frontlist.data.cells import as_text
from frontlist.data.embedder import DEFAULT_MODEL, pinned
from frontlist.data.files import Source, load_table
from frontlist.errors import InputError

Kind = Literal["number", "log", "bins", "category", "list", "hierarchy", "text", "vector", "date"]
Dimensions = Annotated[int, Meta(ge=0, le=2048)]

_REDUCING = {"svd", "projection"}
_PRUNING = {"min_rows", "most", *_REDUCING}
_OPTIONS = {
    "bins": {"bins"},
    "category": _PRUNING,
    "list": {"topics", *_PRUNING},
    "hierarchy": {"separator", *_PRUNING},
    "text": {"weighting", "ngrams", "max_share", "stop_words", "synonyms", "topics", *_PRUNING},
    "vector": _REDUCING,
}
_OPTIONS["embedding"] = {"model", "revision", *_OPTIONS["text"]}


class Encoding(msgspec.Struct, frozen=True, omit_defaults=True):
    """Without a kind, the column's cells decide. docs/features.md explains each option."""

    kind: Kind | None = None
    bins: Annotated[int, Meta(ge=2, le=1000)] = 10
    separator: str = ""
    weighting: Literal["binary", "tf", "tfidf"] = "tfidf"
    ngrams: Annotated[int, Meta(ge=1, le=3)] = 1
    # A level seen once says nothing that the entity's own block does not.
    min_rows: Annotated[int, Meta(ge=1)] = 2
    max_share: Annotated[float, Meta(gt=0, le=1)] = 0.9
    most: Annotated[int, Meta(ge=1)] = 100_000
    stop_words: bool = False
    synonyms: dict[str, list[str]] = {}
    svd: Dimensions = 0
    projection: Dimensions = 0
    topics: Annotated[int, Meta(ge=0, le=255)] = 0
    model: str = ""
    """If given, the text also gets a column of vectors from this encoder; see `embeddings`."""
    revision: str = ""


Choice = str | Mapping[str, Any]
"""`"text,ngrams=2"`, or `{"kind": "text", "ngrams": 2}`."""


def parse_encoding(column: str, choice: Choice) -> Encoding:
    """
    >>> parse_encoding("plot", "text, ngrams=2").ngrams
    2
    """
    if isinstance(choice, str):
        kind, *rest = choice.split(",")
        pairs = (each.partition("=") for each in rest)
        choice = {"kind": kind.strip()} | {name.strip(): value.strip() for name, _, value in pairs}
    options, place = dict(choice), f"the encoding of {column!r}"
    kinds = (*Kind.__args__, "embedding")  # type: ignore[attr-defined]
    if options.get("kind") not in kinds:
        raise InputError(f"{place} must start with one of: {', '.join(kinds)}")
    allowed = _OPTIONS.get(options["kind"], set())
    if unknown := options.keys() - allowed - {"kind"}:
        listing = ", ".join(sorted(allowed)) or "none"
        raise InputError(f"{place} has no option {min(unknown)!r}. Its options are: {listing}")
    if len(options.keys() & {"topics", *_REDUCING}) > 1:
        raise InputError(f"{place} can have only one of svd, projection and topics")
    if "synonyms" in options:
        options["synonyms"] = _read_synonyms(options["synonyms"])
    if embeds := options["kind"] == "embedding":
        model = str(options.get("model") or DEFAULT_MODEL)
        options = {**options, "kind": "text", "model": model}
    try:
        encoding = msgspec.convert(options, Encoding, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{place} cannot be used: {error}") from error
    if not embeds:
        return encoding
    model, revision = pinned(encoding.model, encoding.revision)
    return msgspec.structs.replace(encoding, model=model, revision=revision)


def _read_synonyms(source: Source) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return {word: [each] if isinstance(each, str) else each for word, each in source.items()}
    table = load_table(source, "the synonyms")
    synonyms: dict[str, list[str]] = {}
    words, others = (as_text(table, table.require(name)) for name in ("word", "synonym"))
    for word, other in zip(words, others, strict=True):
        if word and other:
            synonyms.setdefault(word, []).append(other)
    return synonyms
