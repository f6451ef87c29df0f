"""The import hook that answers `mxnet.x` with the very module `minigluon.x`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from minigluon import left_out
from minigluon.alias import environment, layout, private_names, stray_keywords
from minigluon.base import MXNetError

MXNET_VERSION = "1.9.1"
# Importing MXNet loads these, so programs get by with importing only their packages.
_LOADED_BESIDE = ("multiprocessing.pool", "urllib.request")


def install() -> None:
    """Make `import mxnet` give minigluon, here and in the processes started from here."""
    ours = sys.modules["minigluon"]
    if sys.modules.get("mxnet") not in (None, ours):
        raise MXNetError(
            "alias_as_mxnet: another mxnet is already imported, and the two cannot mix. "
            "Restart Python, and make this call before anything imports mxnet."
        )
    environment.pass_on()
    if environment.FOLDER not in sys.path:  # Spawned workers take over their parent's path.
        sys.path.insert(1, environment.FOLDER)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
        vars(ours)["__version__"] = MXNET_VERSION
        for name in _LOADED_BESIDE:
            importlib.import_module(name)
        private_names.add()
        stray_keywords.tolerate()
        ours.Context._holding_results = ()
        ours.gluon.Block._refused_replacements = (tuple, list, dict, str, int, float)
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "minigluon":
                layout.complete(module)
    _publish(ours)


def _publish(module: ModuleType) -> None:
    """Enter `module` and its loaded submodules under MXNet's names.

    Importing a submodule by its second name would bind it in its package once more, over a
    function of the same name such as `vision.alexnet`.
    """
    for name, loaded in list(sys.modules.items()):
        if f"{name}.".startswith(f"{module.__name__}."):
            sys.modules.setdefault("mxnet" + name.removeprefix("minigluon"), loaded)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        root, _, rest = name.partition(".")
        if root == "minigluon" and layout.is_incomplete(rest):
            spec = PathFinder.find_spec(name, path)
            if spec is not None and isinstance(spec.loader, SourceFileLoader):
                spec.loader = _CompletingLoader(name, spec.loader.path)
            return spec
        if root != "mxnet":
            return None
        ours = "minigluon" + (f".{layout.TWINS.get(rest, rest)}" if rest else "")
        if ours in sys.modules or importlib.util.find_spec(ours):
            return importlib.util.spec_from_loader(name, _SwappingLoader(ours))  # type: ignore[arg-type]
        if note := left_out.note(name):
            raise ModuleNotFoundError(f"No module named {name!r}{note}", name=name)
        return None


class _SwappingLoader:
    """Leaves our module in `sys.modules`, from where the import statement takes its result."""

    def __init__(self, ours: str) -> None:
        self.ours = ours

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        module = sys.modules[placeholder.__name__] = importlib.import_module(self.ours)
        _publish(module)


class _CompletingLoader(SourceFileLoader):
    """Loads a module of ours, and then gives it the rest of MXNet's names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        layout.complete(module)
        _publish(module)
