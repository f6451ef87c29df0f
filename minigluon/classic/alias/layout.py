"""MXNet's module paths, where ours differ.

MXNet's packages re-export their files, and programs import from both. We cut the packages into
other files, so each of MXNet's files answers with whatever its package has.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

from minigluon.classic.alias import late_names
from minigluon.support import homes, lazy

FILES = {
    "gluon": "block parameter trainer",
    "gluon.contrib.cnn": "conv_layers",
    "gluon.contrib.data": "sampler",
    "gluon.contrib.estimator": "batch_processor estimator event_handler",
    "gluon.contrib.nn": "basic_layers",
    "gluon.contrib.rnn": "conv_rnn_cell rnn_cell",
    "gluon.data": "dataloader dataset sampler",
    "gluon.data.vision": "datasets",
    "gluon.model_zoo.vision": "alexnet densenet inception mobilenet resnet squeezenet vgg",
    "gluon.nn": "activations basic_layers conv_layers",
    "gluon.rnn": "rnn_cell rnn_layer",
    "image": "detection image",
    "io": "io utils",
    "kvstore": "base kvstore",
    "module": "base_module bucketing_module module python_module sequential_module",
    "ndarray": "ndarray op utils",
    "numpy": "arrayprint function_base io multiarray stride_tricks utils",
    "numpy_extension": "utils",
    "optimizer": "optimizer",
    "rnn": "io rnn rnn_cell",
    "symbol": "op symbol",
}

# Modules that MXNet has in a second place.
TWINS = {
    "contrib.ndarray": "ndarray.contrib",
    "contrib.symbol": "symbol.contrib",
    **{f"{F}.{name}": name for F in ("ndarray", "symbol") for name in ("numpy", "numpy_extension")},
}


def is_incomplete(name: str) -> bool:
    """Return whether `complete` has anything to add to the module that is defined as `name`."""
    if homes.home_of(name) != name:
        return False
    path = late_names.path_of(name)
    return path in FILES or late_names.is_wanted(path)


def complete(module: ModuleType) -> None:
    """Give a module that has just been loaded the files that MXNet's has."""
    for name in FILES.get(late_names.path_of(module.__name__), "").split():
        path = f"{module.__name__}.{name}"
        member = vars(module).get(name)
        if path in sys.modules or importlib.util.find_spec(path):
            file = importlib.import_module(path)
        else:
            file = sys.modules[path] = ModuleType(path)
        vars(module)[name] = file if member is None else member
        _fall_back(file, module)
    late_names.add(module)


def _fall_back(file: ModuleType, package: ModuleType) -> None:
    # Copying the names instead would hide builtins such as `sum` from the file's own code.
    own = vars(file).get("__getattr__")

    def look_up(name: str) -> Any:
        shared = not name.startswith("__") or (name == "__all__" and file.__spec__ is None)
        if shared and hasattr(package, name):
            return getattr(package, name)
        if own is not None:
            return own(name)
        raise lazy.absent(file.__name__, name)

    vars(file)["__getattr__"] = look_up
