"""The errors of blocks and parameters."""

from minigluon.base import MXNetError

__all__ = ["DeferredInitializationError", "MismatchError"]


class DeferredInitializationError(MXNetError):
    """A parameter has no values yet, because its shape waits for the first input."""


class MismatchError(MXNetError, AssertionError):
    """Arrays or attributes do not fit a parameter. MXNet raises `AssertionError` for these."""
