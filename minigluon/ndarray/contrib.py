"""`nd.contrib`: the operators that MXNet keeps outside its main namespace."""

from typing import Any

from minigluon.ndarray import namespaces

__all__ = namespaces.add_functions(globals(), "contrib")


def __getattr__(name: str) -> Any:
    raise namespaces.missing("nd.contrib", name)
