"""The saved session: an uncompressed zip of JSON, a GraphDef and raw arrays. See docs/files.md."""

import json
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError, EncodeError

from tfnb.base import atomic
from tfnb.errors import FileError
from tfnb.formats import parse
from tfnb.graph import limits

FORMAT, VERSION = "tfnb session", 5
_INDEX, _GRAPH = "session.json", "graph.pb"
_LENGTH = np.dtype("<u8")
# What reading damaged data raises, between zipfile, json, protobuf and NumPy.
DAMAGE = (
    *(zipfile.BadZipFile, DecodeError, struct.error, EOFError, RuntimeError, MemoryError),
    *(LookupError, TypeError, ValueError, AttributeError, OverflowError),
)


class SessionFile(NamedTuple):
    settings: Mapping[str, Any]
    data: Mapping[str, Any]
    graph_def: Any
    arrays: Mapping[str, Any]
    version: int = VERSION


def write(path: Path, saved: SessionFile) -> None:
    try:
        graph = saved.graph_def.SerializeToString(deterministic=True)
    except EncodeError:
        raise FileError(
            f"Cannot write {path}: the graph's constants pass protobuf's 2 GB."
        ) from None
    limits.check_bytes(len(graph), f"The graph for {path}")
    arrays = {
        key: {"dtype": tf.as_dtype(array.dtype).name, "shape": array.shape}
        for key, array in saved.arrays.items()
    }
    index = {"format": FORMAT, "version": VERSION, "settings": saved.settings, "arrays": arrays}
    with atomic.file(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        # ZipInfo's fixed date makes equal sessions give equal files.
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index | {"session": saved.data}))
        archive.writestr(zipfile.ZipInfo(_GRAPH), graph)
        for key, array in saved.arrays.items():
            archive.writestr(zipfile.ZipInfo(f"arrays/{key}"), _encoded(array))


def read(path: Path) -> SessionFile:
    try:
        with path.open("rb") as stream:
            head = stream.read(64)
            if not head.startswith(b"PK"):
                parse.refuse_foreign(head, path)
                raise FileError(f"{path} is not a saved session. For a model, use Session.load.")
            with zipfile.ZipFile(stream) as archive:
                return _read(archive, path)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except DAMAGE as error:
        raise damaged(path, error) from None


def damaged(path: Path, error: Exception) -> FileError:
    return FileError(f"{path} is a truncated or damaged session file ({str(error)[:200]}).")


def _read(archive: zipfile.ZipFile, path: Path) -> SessionFile:
    def member(name: str) -> bytes:
        # A stored member cannot expand to more than the file's own size.
        if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} has been compressed")
        return archive.read(name)

    index = json.loads(member(_INDEX)) if _INDEX in archive.namelist() else {}
    if index.get("format") != FORMAT:
        raise FileError(f"{path} is a zip archive, but not a saved session, or a damaged one.")
    if index["version"] not in range(1, VERSION + 1):
        raise FileError(
            f"{path} has format version {index['version']}, and this tfnb reads up to {VERSION}. "
            "Upgrade tfnb."
        )
    arrays = {
        key: _decoded(member(f"arrays/{key}"), tf.as_dtype(about["dtype"]), about["shape"])
        for key, about in index["arrays"].items()
    }
    graph_def = tf.compat.v1.GraphDef.FromString(member(_GRAPH))
    return SessionFile(index["settings"], index["session"], graph_def, arrays, index["version"])


def _encoded(array: Any) -> Any:
    if array.dtype != object:
        return array.ravel().view(np.uint8).data
    strings = [tf.compat.as_bytes(item) for item in array.flat]
    return np.array([len(item) for item in strings], _LENGTH).tobytes() + b"".join(strings)


def _decoded(data: bytes, dtype: Any, shape: list[int]) -> Any:
    if dtype != tf.string:
        return np.frombuffer(data, dtype.as_numpy_dtype).reshape(shape)
    lengths = np.frombuffer(data, _LENGTH, int(np.prod(shape)))
    ends = (np.cumsum(lengths) + lengths.nbytes).tolist()
    strings = [data[end - size : end] for end, size in zip(ends, lengths.tolist(), strict=True)]
    return np.array(strings, object).reshape(shape)
