"""What modules get under the alias as they load: more private names, and errors for the absent."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

from minigluon.support import homes, lazy, left_out


class _Absent:
    """A method that is left out, and says so when it is asked for."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __get__(self, instance: object, owner: type) -> Any:
        name = self.path.rpartition(".")[2]
        raise AttributeError(f"{owner.__name__} has no {name!r}{left_out.note(self.path)}")


def _arrays(module: Any) -> None:
    codes = module.ndarray._STORAGE_TYPE_STR_TO_ID
    module.ndarray._STORAGE_TYPE_ID_TO_STR = {code: name for name, code in codes.items()}
    module.NDArray._at = lambda self, idx: self[idx]
    module.NDArray._slice = lambda self, start, stop: self[start:stop]
    _graphs(module)


def _graphs(module: Any) -> None:
    module.numpy, module.numpy_extension = module.np, module.npx


def _sparse_arrays(module: Any) -> None:
    sparse = module.BaseSparseNDArray
    sparse._aux_type = lambda self, i: self._parts[1 + i].dtype.type
    sparse._aux_types = property(lambda self: [x.dtype.type for x in self._parts[1:]])
    sparse._aux_data = lambda self, i: self._part(1 + i)
    sparse._num_aux = property(lambda self: len(self._parts) - 1)


def _modules(module: Any) -> None:
    group = importlib.import_module("minigluon.classic.alias.executor_group")
    module.executor_group.DataParallelExecutorGroup = group.DataParallelExecutorGroup
    bucketing = module.BucketingModule
    for name in ("_fixed_param_names", "_state_names", "_context", "_work_load_list"):
        setattr(bucketing, name, property(operator.attrgetter(f"_default.{name}")))


def _loss_scalers(module: Any) -> None:
    for theirs, ours in {
        "_loss_scale": "loss_scale",
        "_next_loss_scale": "loss_scale",
        "_scale_seq_len": "growth_interval",
        "_unskipped": "_good_steps",
    }.items():
        setattr(module.LossScaler, theirs, _second_name(ours))


def _second_name(name: str) -> property:
    return property(operator.attrgetter(name), lambda self, value: setattr(self, name, value))


_ADDITIONS: dict[str, Callable[[Any], None]] = {
    "contrib.amp.loss_scaler": _loss_scalers,
    "module": _modules,
    "ndarray": _arrays,
    "ndarray.sparse": _sparse_arrays,
    "symbol": _graphs,
}


def path_of(name: str) -> str:
    """Return MXNet's path, below `mx`, for the module that is defined as `name`."""
    return homes.public_name(name).removeprefix("minigluon.")


def is_wanted(path: str) -> bool:
    """Return whether `add` has anything for the module `minigluon.<path>`."""
    return path in _ADDITIONS or path in left_out.METHODS or path in left_out.MODULES


def add(module: ModuleType) -> None:
    """Complete a module that has just been loaded."""
    path = path_of(module.__name__)
    if path in _ADDITIONS:
        _ADDITIONS[path](module)
    for method in left_out.METHODS.get(path, "").split():
        owner, _, name = method.rpartition(".")
        setattr(operator.attrgetter(owner)(module), name, _Absent(f"{path}.{method}"))
    if path in left_out.MODULES:
        _explain_absences(module)


def _explain_absences(module: ModuleType) -> None:
    own = vars(module).get("__getattr__")

    def look_up(name: str) -> Any:
        try:
            if own is not None:
                return own(name)
        except AttributeError:
            if not left_out.note(f"{module.__name__}.{name}"):
                raise
        raise lazy.absent(module.__name__, name)

    vars(module)["__getattr__"] = look_up
