"""A text file's bytes, as UTF-8."""

import gzip
import mmap
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from frontlist.errors import InputError

SAMPLE_BYTES = 256_000
MOST_TEXT_BYTES = 8 << 30
ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # Each fits more files by chance than the one before.

Text = bytes | mmap.mmap
"""A plain file that needs no change stays on disk, where Polars reads it fastest."""


def read_text(path: Path) -> Text:
    import charset_normalizer

    content = _content(path)
    if not content[:SAMPLE_BYTES].strip():
        raise InputError(f"{path} is empty")
    # Tables look like noise to a detector made for prose, so no text is too messy to accept.
    matches = charset_normalizer.from_bytes(
        _telling_lines(content), cp_isolation=ENCODINGS, threshold=100, language_threshold=1
    )
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8")
    if match.encoding == "utf_8" and not match.bom:
        return content
    return str(content, match.encoding).removeprefix("\ufeff").encode()


def _content(path: Path) -> Text:
    content: Text
    is_packed = path.suffix.lower() == ".gz"
    with (gzip.open if is_packed else open)(path, "rb") as file:
        if is_packed or not path.stat().st_size:
            pieces = iter(partial(file.read, SAMPLE_BYTES), b"")
            content = b"".join(islice(pieces, MOST_TEXT_BYTES // SAMPLE_BYTES + 1))
        else:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if len(content) > MOST_TEXT_BYTES:
        raise InputError(f"{path} holds over {MOST_TEXT_BYTES >> 30} GB of text. Use Parquet")
    return content


def _telling_lines(content: Text) -> bytes:
    """The first stretch that is not plain ASCII, ending where no character is cut in two."""
    starts, values = range(0, len(content), SAMPLE_BYTES), np.frombuffer(content, np.uint8)
    start = next((at for at in starts if values[at : at + SAMPLE_BYTES].max() > 127), 0)
    return content[start : (content.find(b"\n", start + SAMPLE_BYTES) + 1) // 2 * 2 or None]
