"""The import hook that answers `mxnet.x` with the very module `minigluon.x`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from minigluon.base import MXNetError
from minigluon.classic.alias import environment, layout, private_names, stray_keywords
from minigluon.support import homes, left_out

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
            if name.partition(".")[0] == "minigluon" and name == module.__name__:
                layout.complete(module)
    _publish(ours)


def _publish(module: ModuleType) -> None:
    """Enter `module` and its loaded submodules under MXNet's names.

    Importing a submodule by its second name would bind it in its package once more, over a
    function of the same name such as `vision.alexnet`.
    """
    for name, loaded in list(sys.modules.items()):
        if f"{name}.".startswith(f"{module.__name__}."):
            theirs = homes.public_name(name).replace("minigluon", "mxnet", 1)
            sys.modules.setdefault(theirs, loaded)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        root, _, rest = name.partition(".")
        if root == "minigluon" and layout.is_incomplete(name):
            spec = PathFinder.find_spec(name, path)
            if spec is not None and isinstance(spec.loader, SourceFileLoader):
                spec.loader = _CompletingLoader(name, spec.loader.path)
            return spec
        if root != "mxnet":
            return None
        ours = "minigluon" + (f".{layout.TWINS.get(rest, rest)}" if rest else "")
        if spec := _PublishingRedirection(homes.home_of(ours)).spec_for(name):
            return spec
        if note := left_out.note(name):
            raise ModuleNotFoundError(f"No module named {name!r}{note}", name=name)
        return None


class _PublishingRedirection(homes.Redirection):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _publish(sys.modules[self.home])


class _CompletingLoader(SourceFileLoader):
    """Loads a module of ours, and then gives it the rest of MXNet's names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        layout.complete(module)
        _publish(module)
