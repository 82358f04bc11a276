"""MovieLens 100K and 1M (Harper and Konstan 2015), with the features that the book uses.

GroupLens allows research use and forbids redistribution.
"""

import hashlib
import io
import os
import urllib.request
import zipfile
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import polars as pl
from platformdirs import user_cache_path

from frontlist.data.writing import replacing
from frontlist.errors import InputError

HOME = "https://files.grouplens.org/datasets/movielens"
# MD5 is what GroupLens publishes.
CHECKSUMS = {
    "ml-100k": "0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "c4d9eecfca2ab87c1945afe126590906",
}
LARGEST_ARCHIVE = 20_000_000
GENRES = (
    "unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary",
    "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi",
    "Thriller", "War", "Western",
)  # fmt: skip
AGES = {0: "under 18", 18: "18-24", 25: "25-34", 35: "35-44", 45: "45-49", 50: "50-55", 56: "56+"}


class MovieLens(NamedTuple):
    """In the order that `frontlist.read` takes them. The log keeps its published order."""

    log: pl.DataFrame
    users: pl.DataFrame
    items: pl.DataFrame


def movielens(
    name: str, folder: str | os.PathLike[str] | None = None, *, mirror: str = HOME
) -> MovieLens:
    """`ml-100k` or `ml-1m`, from a folder that holds its published files or its zip at any depth.

    Without a folder, the zip is fetched from `mirror` into the user's cache, once.
    """
    if name not in CHECKSUMS:
        raise InputError(f"the data set must be one of {', '.join(CHECKSUMS)}, not {name!r}")
    root = _download(name, mirror) if folder is None else Path(folder)
    content = _opener(name, root)

    def table(file: str, separator: str, *columns: str) -> pl.DataFrame:
        text = content(file).decode("latin-1").replace(separator, "\t").encode()
        cells = pl.read_csv(
            text, separator="\t", has_header=False, quote_char=None, infer_schema=False
        )
        if cells.width != len(columns):
            raise InputError(f"{file} in {root} has {cells.width} columns, not {len(columns)}")
        return cells.rename(dict(zip(cells.columns, columns, strict=True)))

    try:
        if name == "ml-100k":
            log = table("u.data", "\t", "user", "item", "response", "time")
            users = table("u.user", "|", "user", "age", "gender", "occupation", "zip")
            items = table("u.item", "|", "item", "title", "released", "on video", "url", *GENRES)
            flagged = (pl.when(pl.col(genre) == "1").then(pl.lit(genre)) for genre in GENRES)
            genres = pl.concat_list(flagged).list.drop_nulls()
        else:
            log = table("ratings.dat", "::", "user", "item", "response", "time")
            users = table("users.dat", "::", "user", "gender", "age", "occupation", "zip")
            users = users.with_columns(occupation="job " + pl.col("occupation"))
            items = table("movies.dat", "::", "item", "title", "genres")
            genres = pl.col("genres").str.split("|")
        band = pl.lit(pl.Series(list(AGES))).search_sorted(pl.col("age").cast(pl.Int64), "right")
        return MovieLens(
            log.with_columns(
                pl.col("response").cast(pl.Float64), pl.from_epoch(pl.col("time").cast(pl.Int64))
            ),
            users.select(
                "user",
                pl.lit(pl.Series("age", list(AGES.values()))).gather(band - 1),
                "gender",
                "occupation",
                region="zip " + pl.col("zip").str.head(1),
            ),
            items.select("item", genres=genres),
        )
    except (pl.exceptions.PolarsError, OSError, KeyError, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{root} does not hold {name} as published: {cause}") from error


def _opener(name: str, root: Path) -> Callable[[str], bytes]:
    def content(file: str) -> bytes:
        # Other MovieLens releases use the same file names, so a folder of this name comes first.
        paths = sorted(root.rglob(file), key=lambda path: (name not in path.parts, path))
        if paths:
            return paths[0].read_bytes()
        archive = root if root.is_file() else next(root.rglob(f"{name}.zip"), None)
        if archive is None:
            raise InputError(f"{root} holds neither {file} nor {name}.zip")
        with zipfile.ZipFile(io.BytesIO(_checked(name, archive.read_bytes(), archive))) as files:
            return files.read(f"{name}/{file}")

    return content


def _download(name: str, mirror: str) -> Path:
    path, url = user_cache_path("frontlist") / f"{name}.zip", f"{mirror.rstrip('/')}/{name}.zip"
    if not path.exists():
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                archive = response.read(LARGEST_ARCHIVE)
        except (OSError, ValueError, HTTPException) as error:
            raise InputError(f"{url} cannot be fetched: {error}. Name a local folder") from error
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(_checked(name, archive, url))
    return path


def _checked(name: str, archive: bytes, place: object) -> bytes:
    if hashlib.md5(archive, usedforsecurity=False).hexdigest() != CHECKSUMS[name]:
        raise InputError(f"{place} is not the published {name}.zip: its checksum differs")
    return archive
