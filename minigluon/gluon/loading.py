"""Loading saved arrays into parameters: all of them, or none and an error that lists why."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.context import cpu
from minigluon.gluon.errors import MismatchError
from minigluon.gluon.parameter import Constant, Contexts, Parameter, as_contexts
from minigluon.ndarray import NDArray
from minigluon.ndarray.files import Path
from minigluon.support.arguments import choice, refuse

_MOST_LISTED = 12


def read_named_arrays(filename: Path) -> dict[str, NDArray]:
    """Return the arrays in a file by name."""
    arrays = nd.load(filename)
    if isinstance(arrays, dict):
        return arrays
    if arrays:
        raise MXNetError(
            f"{os.fspath(filename)!r} holds a list of arrays without names, so it has no "
            "parameters. Write it with save_parameters, or give nd.save a dict."
        )
    return {}


def load_arrays(
    arrays: Mapping[str, NDArray],
    namings: Sequence[Mapping[str, Parameter]],
    source: str,
    ctx: Contexts | None = None,
    allow_missing: bool = False,
    ignore_extra: bool = False,
    cast_dtype: bool = False,
    dtype_source: str = "current",
    optional: Collection[str] = (),
) -> None:
    """Load `arrays`, which came from `source`, into the parameters of one of `namings`.

    Each naming lists the parameters under the keys that one kind of file uses. The first
    that explains the most keys is taken. A shared parameter needs only one of its keys.
    The `optional` keys are those that MXNet does not write, so a file may lack them.
    """
    owner = f"Loading {source}"
    choice(owner, "dtype_source", dtype_source, ("current", "saved"))
    if ctx is not None:
        ctx = as_contexts(owner, ctx)
    arrays = without_roles(owner, arrays)
    parameters = max(namings, key=lambda naming: len(naming.keys() & arrays.keys()))
    found = {key: parameter for key, parameter in parameters.items() if key in arrays}

    faults = {"These do not fit": _misfits(found, arrays, cast_dtype)}
    faults["These differ, but are for one shared parameter"] = _conflicts(found, arrays)
    covered = set(found.values())
    missing = {} if allow_missing else {k: x for k, x in parameters.items() if x not in covered}
    faults["These parameters were not saved (allow_missing=True skips them)"] = [
        f"{key} {parameter.shape}" for key, parameter in missing.items() if key not in optional
    ]
    if not ignore_extra:
        faults["These arrays have no parameter (ignore_extra=True skips them)"] = [
            f"{key} {array.shape}" for key, array in arrays.items() if key not in found
        ]
    if any(faults.values()):
        sections = [_section(title, lines) for title, lines in faults.items() if lines]
        raise MismatchError("\n".join([f"{owner} failed, and no parameter changed.", *sections]))
    if kept := [key for key, x in missing.items() if x._data and not isinstance(x, Constant)]:
        title = f"{owner}: the file has nothing for these, so they stay as they are"
        warnings.warn(_section(title, kept), stacklevel=3)

    for key, parameter in found.items():
        parameter._load_init(arrays[key], ctx, cast_dtype, dtype_source)


def _conflicts(found: Mapping[str, Parameter], arrays: Mapping[str, NDArray]) -> list[str]:
    firsts: dict[Parameter, str] = {}
    lines = []
    for key, parameter in found.items():
        first = firsts.setdefault(parameter, key)
        if first == key:
            continue
        if not np.array_equal(arrays[first].asnumpy(), arrays[key].asnumpy(), equal_nan=True):
            lines.append(f"{first} and {key}")
    return lines


def without_roles(owner: str, arrays: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Drop the "arg:" and "aux:" that exported models put before their names."""
    if not isinstance(arrays, Mapping):
        refuse(owner, "param_dict", "a dict of names and NDArrays", type(arrays))
    plain = {}
    for key, array in arrays.items():
        if isinstance(array, np.ndarray):
            array = nd.array(array, cpu(), array.dtype)
        if not isinstance(key, str) or not isinstance(array, NDArray):
            refuse(owner, f"the entry {key!r}", "an NDArray under a string", type(array))
        name = key[4:] if key.startswith(("arg:", "aux:")) else key
        if name in plain:
            raise MismatchError(f"{owner} failed: it holds two arrays for {name!r}")
        plain[name] = array
    return plain


def _misfits(
    found: Mapping[str, Parameter], arrays: Mapping[str, NDArray], cast_dtype: bool
) -> list[str]:
    lines = []
    first_keys: dict[Parameter, str] = {}
    for key, parameter in found.items():
        array, first_key = arrays[key], first_keys.setdefault(parameter, key)
        if fault := parameter._misfit(array, cast_dtype):
            lines.append(f"{key}: {fault}")
        elif array.shape != arrays[first_key].shape:
            lines.append(
                f"{key}: saved with shape {array.shape}, but it is the same parameter as "
                f"{first_key}, saved with {arrays[first_key].shape}"
            )
    return lines


def _section(title: str, lines: list[str]) -> str:
    if len(lines) > _MOST_LISTED:
        lines = [*lines[:_MOST_LISTED], f"and {len(lines) - _MOST_LISTED} more"]
    return "\n  ".join([f"{title}:", *lines])
