"""Writes the stubs from which editors complete operators and methods. Run `tools/write_stubs`."""

from __future__ import annotations

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from minigluon import nd, npx, sym
from minigluon import numpy as mxnp
from minigluon.core.methods import Array
from minigluon.ops.registry import METHODS, OPERATORS

FOLDER = Path(nd.__file__).parent / "hints"
PACKAGE = FOLDER.parents[1]
GROUPS = ("contrib", "image", "linalg", "random")
HEADER = """\
# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off
"""
TYPING = "from typing import Any, Union\n\n"  # Jedi does not read `|` in a stub.
CLASSIC = f"{TYPING}from minigluon.core.ndarray import NDArray as _Array\n"
# `nd` and `sym` share their stubs, so the result of an operator has to pass for either kind.
EITHER = f"{TYPING}from minigluon.ndarray.hints.result import Result as _Array\n"
RESULT = """\
from minigluon.core.ndarray import NDArray
from minigluon.symbol.symbol import Symbol

class Result(NDArray, Symbol): ...
"""
NUMPY = f"{TYPING}from minigluon.numpy.arrays import ndarray as _Array\n"
ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lt le gt ge"
WRITTEN_METHODS = "astype copy expand_dims flatten reshape squeeze __abs__ __invert__ __neg__"
# The functions of `mx.np` and `mx.npx` whose result is no single array.
NOT_ARRAYS = """
allclose array_equal array_equiv array_split broadcast_arrays diag_indices_from divmod dsplit frexp
histogram histogram2d histogramdd hsplit ix_ may_share_memory meshgrid min_scalar_type modf ndim
nonzero promote_types result_type set_printoptions shape shares_memory size split tril_indices_from
triu_indices_from unravel_index vsplit polydiv rnn multibox_target
"""


class _Text(str):
    """A default that prints as it is written."""

    def __repr__(self) -> str:
        return str(self)


def _default(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return value.name
    plain = value is inspect.Parameter.empty or isinstance(value, int | float | str | tuple | None)
    return value if plain and repr(value).strip("-") not in ("inf", "nan") else _Text("...")


def _functions(module: ModuleType) -> dict[str, Any]:
    """Return the functions that `module` makes as it loads, which no editor can see."""
    members = {name: getattr(module, name) for name in sorted(module.__all__)}
    written = inspect.getsource(module)
    return {
        name: member
        for name, member in members.items()
        if inspect.isfunction(member) and f'"{name}"' not in written
    }


def _gives_an_array(name: str, group: str = "") -> bool:
    op = OPERATORS.get(f"{group}.{name}" if group else name)
    return op is not None and op.outputs == 1


def _stub(name: str, function: Any, gives_an_array: bool) -> str:
    parameters = [
        p.replace(default=_default(p.default), annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
    ]
    summary = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
    result = " -> Union[_Array, Any]" if gives_an_array else ""
    return f"def {name}{inspect.Signature(parameters)}{result}: {summary!r}\n"


def _methods(base: str, kind: type, names: dict[str, bool]) -> str:
    """Return a class with the methods `names` of `kind`, which say if they give an array."""
    lines = [_stub(name, getattr(kind, name), names[name]) for name in sorted(names)]
    for stem in ARITHMETIC.split():
        lines.append(f"def __{stem}__(self, other) -> Union[_Array, Any]: ...\n")
        lines.append(f"def __r{stem}__(self, other) -> Union[_Array, Any]: ...\n")
    module, _, name = base.rpartition(".")
    start = f"from {module} import {name}\n\nclass Methods({name}):\n"
    return start + "".join(f"    {line}" for line in lines)


def _classic_methods() -> str:
    names = {name: op.outputs == 1 for name, op in METHODS.items()}
    names |= dict.fromkeys(WRITTEN_METHODS.split(), True)
    return CLASSIC + _methods("minigluon.core.stored.StoredArray", Array, names)


def _numpy_methods() -> str:
    own = [name for name, x in vars(mxnp.ndarray).items() if inspect.isfunction(x)]
    names = {name: name not in NOT_ARRAYS.split() for name in own if not name.startswith("_")}
    return NUMPY + _methods("minigluon.core.ndarray.NDArray", mxnp.ndarray, names)


def _numpy_functions(module: ModuleType, names: list[str]) -> str:
    lines = []
    for name in sorted(names):
        member = getattr(module, name)
        if inspect.isfunction(member) and not member.__module__.startswith("numpy"):
            lines.append(_stub(name, member, name not in NOT_ARRAYS.split()))
        else:
            lines.append(f"{name}: Any\n")
    return f"{NUMPY}\n{''.join(lines)}"


def texts() -> dict[Path, str]:
    """Return what each stub file should hold."""
    modules = {"operators": nd} | {group: getattr(nd, group) for group in GROUPS}
    files = {"result": RESULT}
    for stem, module in modules.items():
        group = "" if module is nd else stem
        functions = _functions(module).items()
        stubs = (_stub(name, x, _gives_an_array(name, group)) for name, x in functions)
        files[stem] = f"{EITHER}\n{''.join(stubs)}"
    shared = [name for name in _functions(nd) if hasattr(sym, name)]
    files["__init__"] = (
        "from typing import Any\n\nfrom minigluon import ndarray as _nd\n"
        "from minigluon.ndarray.hints import operators as _operators\n\nclass Operators:\n"
        "    def __getattr__(self, name: str) -> Any: ...\n"
        + "".join(f"    {group} = _nd.{group}\n" for group in GROUPS)
        + "".join(f"    {name} = staticmethod(_operators.{name})\n" for name in shared)
    )
    paths = {FOLDER / f"{stem}.pyi": text for stem, text in files.items()} | {
        PACKAGE / "core/method_hints.pyi": _classic_methods(),
        PACKAGE / "numpy/method_hints.pyi": _numpy_methods(),
        PACKAGE / "numpy/hints.pyi": _numpy_functions(mxnp, list(mxnp._names)),
        PACKAGE / "numpy_extension/hints.pyi": _numpy_functions(npx, list(npx._OPERATORS)),
    }
    return {path: f"{HEADER}\n{text}" for path, text in paths.items()}


if __name__ == "__main__":
    for path, text in texts().items():
        path.write_text(text, encoding="utf-8")
