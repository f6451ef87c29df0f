"""`nd.random`: arrays of random numbers. `mx.random.seed` fixes them."""

from typing import Any

from minigluon.ndarray import methods, namespaces


def randn(*shape: int, **options: Any) -> Any:
    """Draw from a normal distribution, with the shape given as separate sizes."""
    return methods.invoke("random.normal", **({"shape": shape} if shape else {}), **options)


__all__ = ["randn"]
__all__ += namespaces.add_functions(globals(), "random")


def __getattr__(name: str) -> Any:
    raise namespaces.missing("nd.random", name)
