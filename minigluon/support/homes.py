"""Where a module lives, when programs or their pickles know it by another name.

`minigluon.module` is the very module `minigluon.classic.module`, as an attribute and in an
`import` statement alike. A name stands for the modules below it too.

>>> home_of("minigluon.module.base_module")
'minigluon.classic.module.base_module'
>>> public_name("minigluon.classic.module.base_module")
'minigluon.module.base_module'
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

# MXNet's names for modules, and their homes. Both are paths below `minigluon`.
MXNET_MODULES = {
    "attribute": "symbol.attribute",
    "callback": "classic.callback",
    "contrib.amp.loss_scaler": "gluon.loss_scaler",
    "engine": "classic.engine",
    "error": "classic.error",
    "executor": "classic.executor",
    "log": "classic.log",
    "model": "classic.model",
    "module": "classic.module",
    "monitor": "classic.monitor",
    "name": "symbol.name",
    "ndarray.ndarray": "core.ndarray",
    "numpy_op_signature": "classic.numpy_op_signature",
    "registry": "support.registry",
    "rnn": "classic.rnn",
    "runtime": "classic.runtime",
    "test_utils": "classic.test_utils",
    "visualization": "classic.visualization",
}

# Modules that stored pickles name. tests/gluon/test_pickles.py loads such files.
PICKLED_MODULES = {
    "ndarray.creation": "core.creation",
    "symbol.bodies": "core.tracing.bodies",
}

_HOMES = MXNET_MODULES | PICKLED_MODULES
_PUBLIC_NAMES = {home: name for name, home in MXNET_MODULES.items()}


def home_of(name: str) -> str:
    """Return the name under which the module `name` is defined."""
    return _translated(name, _HOMES)


def public_name(home: str) -> str:
    """Return the name by which programs know the module that is defined as `home`."""
    return _translated(home, _PUBLIC_NAMES)


def _translated(name: str, table: Mapping[str, str]) -> str:
    for old, new in table.items():
        if f"{name}.".startswith(f"minigluon.{old}."):
            return name.replace(f"minigluon.{old}", f"minigluon.{new}", 1)
    return name


class Finder:
    """The entry of `sys.meta_path` that answers an import of such a name with its home."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith("minigluon.") and home_of(name) != name:
            return Redirection(home_of(name)).spec_for(name)
        return None


class Redirection:
    """Leaves another module in `sys.modules`, from where the import statement takes its result."""

    def __init__(self, home: str) -> None:
        self.home = home

    def spec_for(self, name: str) -> ModuleSpec | None:
        """Return how to import the module as `name`, or None if there is no such module."""
        if self.home in sys.modules or importlib.util.find_spec(self.home):
            return ModuleSpec(name, self)  # type: ignore[arg-type]  # `Loader` is slow to import.
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self.home)
