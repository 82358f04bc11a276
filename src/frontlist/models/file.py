"""The model file: a zip of `.npy` arrays and one JSON document. Nothing in it is executed."""

import io
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from frontlist.data.writing import replacing
from frontlist.errors import InputError

FORMAT_VERSION = 2
DOCUMENT = "frontlist-model.json"

Content = TypeVar("Content")


class FileHeader(msgspec.Struct):
    format_version: int
    model: str
    settings: dict[str, Any]
    fitted: msgspec.Raw


class _FileVersion(msgspec.Struct):
    format_version: int


def write_model(
    path: str | os.PathLike[str], model: str, settings: dict[str, Any], fitted: msgspec.Struct
) -> None:
    with replacing(Path(path)) as scratch, zipfile.ZipFile(scratch, "w") as archive:

        def put_array(array: Any) -> str:
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
            return name

        body = msgspec.Raw(msgspec.json.encode(fitted, enc_hook=put_array))
        document = msgspec.json.encode(FileHeader(FORMAT_VERSION, model, settings, body))
        archive.writestr(zipfile.ZipInfo(DOCUMENT), document, zipfile.ZIP_DEFLATED)


def read_model(
    path: str | os.PathLike[str], kind_of: Callable[[str], type[Content]]
) -> tuple[FileHeader, Content]:
    """`kind_of` gives the type of the fitted state for a model's name."""
    try:
        with zipfile.ZipFile(path) as archive:
            document = archive.read(DOCUMENT)
            version = msgspec.json.decode(document, type=_FileVersion).format_version
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this frontlist reads up to "
                    f"{FORMAT_VERSION}. Upgrade frontlist"
                )
            header = msgspec.json.decode(document, type=FileHeader)
            try:
                kind = kind_of(header.model)
            except InputError as error:
                message = f"{path} holds a {header.model!r} model. Upgrade frontlist"
                raise InputError(message) from error

            def get_array(_: type, name: str) -> Any:
                # Reading the whole member checks its checksum.
                return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)

            return header, msgspec.json.decode(header.fitted, type=kind, dec_hook=get_array)
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except Exception as error:  # A damaged zip fails in many ways, each with its own type.
        raise InputError(f"{path} is not a frontlist model file, or is damaged") from error
