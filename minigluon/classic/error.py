"""`mx.error`: the exception classes."""

from minigluon.base import MXNetError

__all__ = ["InternalError", "MXNetError"]


class InternalError(MXNetError):
    """A fault in a library itself, rather than in how it was called."""
