"""`mx.sym`: operator graphs, and the `F` of a hybridized block. Its operators are `nd`'s."""

from typing import TYPE_CHECKING, Any

from minigluon import ndarray as _on_arrays
from minigluon.base import MXNetError
from minigluon.core import dialects
from minigluon.ndarray import namespaces
from minigluon.ndarray.files import Path
from minigluon.symbol import contrib, image, linalg, random, untyped
from minigluon.symbol.symbol import Symbol, composing
from minigluon.symbol.untyped import Group, var

Variable = var
histogram = composing(_on_arrays.histogram)
np, npx = (dialects.Namespace(package, composing) for package in dialects.PACKAGES)


def load(fname: Path) -> Symbol:
    """Return the graph in a symbol file of MXNet 0.8 to 1.9, or of ours. Loading runs no code."""
    from minigluon.symbol.files.reading import read_file

    return read_file(fname)


def load_json(json_str: str) -> Symbol:
    """Do as `load`, given the text of a file."""
    from minigluon.symbol.files.reading import read_text

    if not isinstance(json_str, str):
        raise MXNetError(f"load_json: json_str must be a string, got {type(json_str).__name__}")
    return read_text(json_str, "load_json: the text")


__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "contrib",
    "histogram",
    "image",
    "linalg",
    "load",
    "load_json",
    "pow",
    "random",
    "var",
]
namespaces.offer(globals(), "sym", "", untyped.function_on_symbols)
pow = globals()["power"]
globals()["arange"] = untyped.inferring_range(globals()["arange"])

if TYPE_CHECKING:
    from minigluon.ndarray.hints.operators import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
