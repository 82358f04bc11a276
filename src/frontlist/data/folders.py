"""Tables in many files: folders of parts, Hive partitions, Delta tables, archives and buckets."""

import re
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from shutil import disk_usage
from urllib.parse import unquote

import polars as pl

from frontlist.errors import InputError

PARQUET_ENDINGS = (".parquet", ".pq")
DELTA_LOG, HIVE_NULL = "_delta_log", "__HIVE_DEFAULT_PARTITION__"
# A command's `Path` has already folded the two slashes into one.
ADDRESS = re.compile(r"([a-z][a-z0-9]+):/+(.+)")
_BESIDE_PARTS = re.compile(
    r"(?i)^(readme|licen[cs]e|manifest)|manifest(\.\w+)?$|\.(crc|metadata|md)$"
)
_VERSIONED = {"metadata/*.metadata.json": "an Iceberg", ".hoodie": "a Hudi", DELTA_LOG: "a Delta"}


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_ENDINGS or first_bytes(path).startswith(b"PAR1")


def parts_of(folder: Path) -> list[Path]:
    """The files of a table, in a folder and below it. Spark's and other hidden ones are not."""
    _require_unversioned(folder.absolute())
    files = [
        each
        for each in sorted(folder.rglob("*"))
        if each.is_file() and not any(_is_hidden(part) for part in each.relative_to(folder).parts)
    ]
    files = [each for each in files if each.stat().st_size or each.suffix in PARQUET_ENDINGS]
    found = list(filter(is_parquet, files))
    found = found or [each for each in files if not _BESIDE_PARTS.search(each.name)]
    if not found:
        raise InputError(f"{folder} holds no files of a table")
    return found


def _is_hidden(name: str) -> bool:
    return name[0] == "." or (name[0] == "_" and "=" not in name)


def _require_unversioned(folder: Path) -> None:
    """Such a table keeps the files of deleted rows, and only its log says which they are."""
    for pattern, kind in _VERSIONED.items():
        if found := next(folder.glob(pattern), None):
            raise InputError(
                f"{folder} is {kind} table: only {found.relative_to(folder)} says which of its "
                "files count. Export the rows that you want as plain Parquet"
            )
    if "=" in folder.name or folder.name == "data":
        _require_unversioned(folder.parent)


def parquet_files(path: Path) -> list[Path]:
    """A Parquet file, or those of a folder."""
    if not path.exists():
        raise InputError(f"{path} cannot be read: No such file or directory")
    found = parts_of(path) if path.is_dir() else [path]
    if not is_parquet(found[0]):
        raise InputError(f"{path} is not a Parquet file, or a folder of them")
    return found


def partition_of(part: Path, folder: Path) -> dict[str, str | None]:
    """The columns in a path such as `click=1/day=2027-01-31/`. As text, so `007` is not 7."""
    pairs = (name.partition("=") for name in part.relative_to(folder).parts[:-1])
    return {
        unquote(column): None if value in ("", HIVE_NULL) else unquote(value)
        for column, equals, value in pairs
        if column and equals
    }


def with_partition(frame: pl.DataFrame, partition: Mapping[str, str | None]) -> pl.DataFrame:
    added = [name for name in partition if name not in frame.columns]
    cells = (pl.Series(name, [partition[name]], pl.String) for name in added)
    return frame.hstack([each.new_from_index(0, len(frame)) for each in cells])


def require_same_columns(columns: Mapping[Path, Collection[str]]) -> None:
    first = min(columns)
    for path, names in columns.items():
        if differing := set(names) ^ set(columns[first]):
            raise InputError(f"{path} and {first} differ in the columns {sorted(differing)}")


def read_delta(folder: Path) -> pl.DataFrame:
    place = f"{folder} is a Delta table, and its {DELTA_LOG}"
    try:
        from deltalake.exceptions import DeltaError
    except ImportError as error:
        raise InputError(f"{place} needs: pip install '.[delta]' in frontlist's clone") from error
    try:
        return pl.read_delta(str(folder.absolute()))
    except DeltaError as error:
        raise InputError(f"{place} cannot be read: {str(error).splitlines()[0]}") from error


@contextmanager
def _scratch(size: int, name: object) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        if size > disk_usage(scratch).free / 2:
            raise InputError(f"{name} would take over half the room that {scratch} has left")
        try:
            yield Path(scratch)
        except InputError as error:
            raise InputError(error.for_commands.replace(scratch, str(name))) from error


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A folder with what a zip archive holds."""
    with zipfile.ZipFile(path) as archive:
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise InputError(f"{path} has a password. Unpack it first")
        with _scratch(sum(member.file_size for member in archive.infolist()), path) as folder:
            archive.extractall(folder)
            [first, *others] = [*folder.iterdir()] or [folder]
            yield first if first.is_dir() and not others and "=" not in first.name else folder


@contextmanager
def downloaded(scheme: str, place: str) -> Iterator[Path]:
    """A copy of the object or the folder at an `s3://` address."""
    from pyarrow import fs

    address = f"s3://{place.rstrip('/')}"
    if scheme not in ("s3", "s3a"):
        raise InputError(f"{scheme}:// addresses are not read, only s3://. Copy {place} here first")
    bucket, key = fs.FileSystem.from_uri(address)
    entry = bucket.get_file_info(key)
    if entry.type == fs.FileType.NotFound:
        raise InputError(f"{address} cannot be read: there is no such object or folder")
    entries = (
        [entry] if entry.is_file else bucket.get_file_info(fs.FileSelector(key, recursive=True))
    )
    above, _, name = key.rpartition("/")
    with _scratch(sum(each.size or 0 for each in entries), f"s3://{above}".rstrip("/")) as folder:
        for each in filter(lambda each: each.is_file, entries):
            copy = folder / each.path.removeprefix(above).lstrip("/")
            if ".." in copy.parts:
                raise InputError(f"{address} has an object named {each.path!r}. Rename it")
            copy.parent.mkdir(parents=True, exist_ok=True)
            fs.copy_files(each.path, str(copy), source_filesystem=bucket)
        yield folder / name
