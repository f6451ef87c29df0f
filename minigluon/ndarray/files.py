"""`nd.save` and `nd.load`: lists and dicts of arrays, in files that MXNet reads and writes too."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from minigluon.base import MXNetError
from minigluon.compiler.backend.cpu.memory import OutOfMemoryError
from minigluon.context import resolve
from minigluon.core import dialects
from minigluon.core.creation import array
from minigluon.core.internals import buffer_of
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.active import refuse_to_trace
from minigluon.formats import array_file, safetensors
from minigluon.formats.reading import damaged
from minigluon.support.atomic import replacing

__all__ = ["load", "load_frombuffer", "save"]

Path = str | os.PathLike[str]


def save(fname: Path, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Write an array, a list of arrays or a dict of arrays by name to the file `fname`.

    Unlike MXNet's, the write is atomic: if it fails, an earlier file of that name stays whole.
    A name that ends in `.safetensors` gets that format, which holds a dict of dense arrays.
    """
    names: list[str] = []
    if isinstance(data, NDArray):
        arrays = [data]
    elif isinstance(data, Mapping):
        names, arrays = list(data), list(data.values())
    elif isinstance(data, (list, tuple)):
        arrays = list(data)
    else:
        raise MXNetError(
            f"save: data must be an NDArray, or a list or dict of them, got {type(data).__name__}"
        )
    for name in names:
        if not isinstance(name, str):
            raise MXNetError(f"save: the keys of data must be strings, got {name!r}")
    for key, value in zip(names or range(len(arrays)), arrays):
        if not isinstance(value, NDArray):
            raise MXNetError(
                f"save: data[{key!r}] must be an NDArray, got {type(value).__name__}. "
                "Convert it with nd.array."
            )
    if safetensors.is_named_by(fname):
        _save_safetensors(fname, names, arrays)
        return
    with opened("save", fname, write=True) as stream:
        newer = dialects.switches.shape or dialects.holds_numpy(arrays)
        array_file.write(stream, list(map(_stored, arrays)), names, newer)


def _save_safetensors(fname: Path, names: list[str], arrays: list[NDArray]) -> None:
    if len(names) < len(arrays):
        raise MXNetError("save: the arrays of a safetensors file need names, as in a dict")
    if sparse := [name for name, x in zip(names, arrays) if x.stype != "default"]:
        raise MXNetError(
            f"save: {sparse[0]!r} is sparse, which safetensors cannot hold. Use tostype('default')."
        )
    data = safetensors.encoded("save", {name: x.asnumpy() for name, x in zip(names, arrays)})
    with opened("save", fname, write=True) as stream:
        stream.write(data)


def load(fname: Path) -> list[NDArray] | dict[str, NDArray]:
    """Return the arrays in a file from any version of MXNet: a dict if named, else a list.

    They arrive on the current context, wherever they were saved from. Loading runs no code.
    A name that ends in `.safetensors` is read in that format.
    """
    with opened("load", fname) as stream:
        source = f"load: '{os.fsdecode(fname)}'"
        if not safetensors.is_named_by(fname) or not safetensors.is_in(stream):
            return _read(stream, source)
    named = safetensors.read("load", fname)
    return dict(zip(named, _all_restored(list(named.values()), source)))


def load_frombuffer(buf: bytes) -> list[NDArray] | dict[str, NDArray]:
    """Do as `load`, given the bytes of a file."""
    if not isinstance(buf, (bytes, bytearray, memoryview)):
        raise MXNetError(f"load_frombuffer: buf must be bytes, got {type(buf).__name__}")
    return _read(io.BytesIO(buf), "load_frombuffer: the buffer")


@contextlib.contextmanager
def opened(caller: str, fname: Path, write: bool = False) -> Iterator[BinaryIO]:
    """Open a user's file to read or to replace; the system's errors become `MXNetError`."""
    if not isinstance(fname, (str, bytes, os.PathLike)) or "\0" in os.fsdecode(fname):
        raise MXNetError(f"{caller}: fname must be a path, got {fname!r:.80}")
    if write:
        refuse_to_trace(f"it calls {caller}")
    path = os.fsdecode(fname)
    try:
        with replacing(path) if write else open(path, "rb") as stream:
            yield stream
    except OSError as error:
        verb = "write" if write else "read"
        raise MXNetError(f"{caller}: cannot {verb} '{path}': {error.strerror or error}") from error
    except MemoryError:
        raise OutOfMemoryError(f"{caller}: out of memory for the contents of '{path}'") from None


def _stored(x: NDArray) -> Any:
    if x.stype == "default":
        return x.asnumpy()
    x.detach()  # Refuses a malformed array, whose file could not be loaded.
    return array_file.Sparse(x.shape, x._parts)


def _restored(stored: Any, source: str) -> NDArray:
    if not isinstance(stored, array_file.Sparse):
        return array(stored, dtype=stored.dtype)
    from minigluon.ndarray.sparse.arrays import CLASSES

    try:
        return CLASSES[stored.stype](stored.shape, resolve(None), stored.parts).detach()
    except MXNetError as error:
        raise damaged(source, error) from None


def _read(stream: BinaryIO, source: str) -> list[NDArray] | dict[str, NDArray]:
    stored, names = array_file.read(stream, source, sparse=True)
    arrays = _all_restored(stored, source)
    return dict(zip(names, arrays)) if names else arrays


def _all_restored(stored: list[Any], source: str) -> list[NDArray]:
    arrays = [_restored(each, source) for each in stored]
    if dialects.switches.shape:  # A scalar keeps its shape.
        arrays = [
            x if kept.shape else NDArray(buffer_of(x).reshape(()), x.ctx)
            for x, kept in zip(arrays, stored)
        ]
    return arrays
