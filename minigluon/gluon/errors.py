"""The errors of blocks and parameters."""

from typing import NoReturn

from minigluon.base import MXNetError, MXNetValueError


class DeferredInitializationError(MXNetError):
    """A parameter has no values yet, because its shape waits for the first input."""


class MismatchError(MXNetError, AssertionError):
    """Arrays or attributes do not fit a parameter. MXNet raises `AssertionError` for these."""


def refuse(owner: object, argument: str, wanted: str, value: object) -> NoReturn:
    """Raise the error for a wrong argument of `owner`, which is an object or a name."""
    name = owner if isinstance(owner, str) else type(owner).__name__
    raise MXNetValueError(f"{name}: {argument} must be {wanted}, got {value!r:.200}")
