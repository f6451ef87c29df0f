"""Prints the public modules, functions, classes and methods of whatever `import mxnet` gives."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator
from types import ModuleType

_HOOKS = ("hybrid_forward",)  # What a subclass defines, and no program calls.


def public_names(module: ModuleType) -> Iterator[str]:
    """Yield the path of each thing that `module` or its submodules define, owners first."""
    own = (f"{module.__name__}.", *["numpy."] * (module.__name__ == "mxnet.numpy"))
    for name, member in sorted(vars(module).items()):
        path = f"{module.__name__}.{name}"
        home = getattr(member, "__module__", None)
        if name.startswith("_"):
            continue
        if inspect.ismodule(member):
            if member.__name__ == path:
                yield path
                yield from public_names(member)
        elif callable(member) and f"{home}.".startswith(own):
            yield path
            if inspect.isclass(member) and home == module.__name__:
                for key, method in sorted(vars(member).items()):
                    if inspect.isfunction(method) and not key.startswith("_") and key not in _HOOKS:
                        yield f"{path}.{key}"


if __name__ == "__main__":
    import mxnet

    print(json.dumps(list(public_names(mxnet))))
