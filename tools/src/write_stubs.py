"""Writes the stubs from which editors complete `nd.`, `sym.` and `F.`. Run `tools/write_stubs`."""

from __future__ import annotations

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from minigluon import nd, sym

FOLDER = Path(nd.__file__).parent / "hints"
GROUPS = ("contrib", "image", "linalg", "random")
HEADER = """\
# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: allow-untyped-defs
# ruff: noqa
# fmt: off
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


def _stub(name: str, function: Any) -> str:
    parameters = [
        p.replace(default=_default(p.default), annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
    ]
    summary = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
    return f"def {name}{inspect.Signature(parameters)}: {summary!r}\n"


def texts() -> dict[Path, str]:
    """Return what each stub file should hold."""
    modules = {"operators": nd} | {group: getattr(nd, group) for group in GROUPS}
    files = {
        stem: "".join(_stub(*item) for item in _functions(module).items())
        for stem, module in modules.items()
    }
    shared = [name for name in _functions(nd) if hasattr(sym, name)]
    files["__init__"] = (
        "from typing import Any\n\nfrom minigluon import ndarray as _nd\n"
        "from minigluon.ndarray.hints import operators as _operators\n\nclass Operators:\n"
        "    def __getattr__(self, name: str) -> Any: ...\n"
        + "".join(f"    {group} = _nd.{group}\n" for group in GROUPS)
        + "".join(f"    {name} = staticmethod(_operators.{name})\n" for name in shared)
    )
    return {FOLDER / f"{stem}.pyi": f"{HEADER}\n{text}" for stem, text in files.items()}


if __name__ == "__main__":
    for path, text in texts().items():
        path.write_text(text, encoding="utf-8")
