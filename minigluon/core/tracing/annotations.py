"""Notes on a node that are not its operator's attributes: `__shape__`, `__lr_mult__`..."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from minigluon.base import MAX_AXES, STYPES, DType, MXNetError, MXNetValueError, Shape, as_dtype
from minigluon.core.dialects import switches
from minigluon.core.tracing.graph import Node
from minigluon.formats.array_file import DTYPE_CODES, DTYPES_BY_CODE
from minigluon.ops.attributes import reader_for

# Older versions of MXNet wrote these without the underscores, and all versions take both.
_BARE = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")
STYPE_CODES = {stype: str(code) for code, stype in enumerate(STYPES)}


def is_annotation(key: str) -> bool:
    return (key.startswith("__") and key.endswith("__")) or key.endswith(_BARE)


def checked(who: str, given: Any) -> dict[str, str]:
    """Return a user's `attr`, with each key as files spell it."""
    given = {} if given is None else given
    if isinstance(given, Mapping) and hasattr(given.get("__init__"), "dumps"):
        # GluonCV passes an initializer itself. As in MXNet, that is a note which nothing reads.
        given = {**given, "__init__": f"<{type(given['__init__']).__name__} object>"}
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) for pair in given.items() for text in pair
    ):
        raise MXNetValueError(f"{who}: attr must be a dict of strings, got {given!r:.200}")
    return {f"__{key}__" if key in _BARE else key: text for key, text in given.items()}


def with_bare_keys(annotations: Mapping[str, str]) -> dict[str, str]:
    bare = {key: annotations[f"__{key}__"] for key in _BARE if f"__{key}__" in annotations}
    return {**annotations, **bare}


def without_longs(text: str) -> str:
    """Drop the suffix that Python 2 gave to some integers: "(3L, 3L)"."""
    return re.sub(r"(?<=\d)L\b", "", text)


def as_shape(who: str, shape: Any) -> Shape:
    """Read a shape in which 0 or -1 stands for an unknown size, and return it with zeros."""
    try:
        sizes = reader_for(tuple[int, ...]).read(shape)
        if min(sizes, default=0) >= -1 and len(sizes) <= MAX_AXES:
            return tuple(max(size, 0) for size in sizes)
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
        pass
    raise MXNetError(f"{who} must be a tuple of sizes, with 0 for unknown ones, got {shape!r:.100}")


def is_exact(shape: Any) -> bool:
    """Tell whether `shape` is known in full under NumPy's rules, where 0 and () mean themselves."""
    return switches.shape and isinstance(shape, tuple | list) and -1 not in shape


def dtype_code(dtype: Any) -> str:
    return str(DTYPE_CODES[as_dtype(dtype)])


def declared_shape(variable: Node) -> Shape:
    """Return the shape that a variable was given, or () if it has none."""
    text = variable.annotations.get("__shape__", "None")
    return () if text == "None" else as_shape("__shape__", without_longs(text))


def declared_stype(variable: Node) -> str:
    codes = {code: stype for stype, code in STYPE_CODES.items()}
    return codes.get(variable.annotations.get("__storage_type__", ""), "default")


def declared_dtype(variable: Node) -> DType | None:
    code = variable.annotations.get("__dtype__", "-1")
    dtypes = {str(number): dtype for number, dtype in DTYPES_BY_CODE.items()}
    if code != "-1" and code not in dtypes:
        raise MXNetError(f"__dtype__ must be one of {', '.join(dtypes)}, got {code!r:.100}")
    return dtypes.get(code)


def is_declared_scalar(variable: Node) -> bool:
    """Tell whether a variable was given the shape (), and NumPy's rules hold."""
    return switches.shape and variable.annotations.get("__shape__") in ("()", "[]")
