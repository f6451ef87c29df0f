"""Contexts, which name devices, and the one that new arrays go to by default."""

from __future__ import annotations

import operator
import threading
from typing import Any, ClassVar

from minigluon.base import MXNetError
from minigluon.compiler.backend import watching
from minigluon.compiler.backend.devices import HOST, Cuda, Device


class _WithDefault(type):
    @property
    def default_ctx(cls) -> Context:
        """The older spelling of `current_context()`, which can also be assigned to."""
        return current_context()

    @default_ctx.setter
    def default_ctx(cls, ctx: Context) -> None:
        _defaults.stack[-1] = resolve(ctx)


class Context(metaclass=_WithDefault):
    """A device. Inside `with ctx:`, new arrays go to it.

    There is one object for each device, so contexts compare by identity.

    >>> Context("cpu", 1) is cpu(1)
    True
    """

    devstr2type: ClassVar[dict[str, int]] = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}
    devtype2str: ClassVar[dict[int, str]] = {code: name for name, code in devstr2type.items()}
    # Results stay in these kinds of host memory. Under the alias, as in MXNet, there are none.
    _holding_results: ClassVar[tuple[str, ...]] = ("cpu_pinned",)
    _known: ClassVar[dict[tuple[str, int], Context]] = {}

    device_type: str = "cpu"
    device_id: int = 0
    device: Device = HOST  # For the library's own use: what allocates and computes there.

    def __new__(cls, device_type: str | Context, device_id: int = 0) -> Context:
        if isinstance(device_type, Context):
            return device_type
        if not isinstance(device_type, str) or device_type not in cls.devstr2type:
            choices = ", ".join(cls.devstr2type)
            raise MXNetError(f"Context: device_type must be one of {choices}, got {device_type!r}")
        if not hasattr(device_id, "__index__") or device_id < 0:
            raise MXNetError(f"Context: device_id must be 0 or more, got {device_id!r}")
        context = super().__new__(cls)
        context.device_type, context.device_id = device_type, operator.index(device_id)
        if device_type == "gpu":
            context.device = Cuda(context.device_id)
        return cls._known.setdefault((device_type, context.device_id), context)

    @property
    def device_typeid(self) -> int:
        return self.devstr2type[self.device_type]

    @property
    def _computing(self) -> Context:
        """Where arrays of this context are computed on. Shared and pinned memory is the CPU's."""
        return self if self.device_type in ("cpu", "gpu") else cpu(self.device_id)

    def empty_cache(self) -> None:
        """Give back the memory that is being kept for future arrays and predictions."""
        watching.empty_cache()
        self.device.empty_cache()

    def __reduce__(self) -> tuple[Any, ...]:
        return _context, (self.device_type, self.device_id)

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _defaults.stack.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _defaults.stack.pop()


def _context(device_type: str, device_id: int) -> Context:
    """What pickles name, since the class itself moves to `mxnet.context` under the alias."""
    return Context(device_type, device_id)


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.stack = [Context("cpu")]


_defaults = _Defaults()


def cpu(device_id: int = 0) -> Context:
    """Return a CPU context. All use the same cores, but arrays of different ids do not mix."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """Return a context for host memory that is on its way to a GPU."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """Return a GPU context. Whether the device is there shows when an array is put on it."""
    return Context("gpu", device_id)


def current_context() -> Context:
    """Return the context of this thread's innermost `with ctx:`, or else `cpu(0)`."""
    return _defaults.stack[-1]


def resolve(ctx: object) -> Context:
    """Return the usable context that a `ctx=` argument names."""
    if ctx is None:
        ctx = current_context()
    if not isinstance(ctx, Context):
        raise MXNetError(f"ctx must be a Context such as mx.cpu(), got {ctx!r}")
    ctx.device.check()
    return ctx
