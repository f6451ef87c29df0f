"""`hybridize(function)`: for a function, what `hybridize()` does for a block."""

from __future__ import annotations

import copy
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast

from minigluon.base import MXNetError, NeedsValues, Untraceable
from minigluon.core.modes import modes
from minigluon.core.tracing.active import observer, open_trace
from minigluon.core.tracing.compiled import NOT_COMPILED
from minigluon.core.tracing.nesting import holds_sparse
from minigluon.support.arguments import refuse
from minigluon.support.config import settings
from minigluon.symbol.compiled import TraceCache

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def hybridize(function: Callable[Arguments, Result]) -> HybridFunction[Arguments, Result]:
    """Return `function` compiled as a hybridized block is. It also serves as a decorator.

    `autograd.record`, `backward`, `autograd.grad`, `clip_global_norm`, loss scaling and
    `Trainer.step` all compile, so a training step becomes one native call. If the function does
    something that cannot be compiled, it warns once and runs imperatively.

    >>> from minigluon import autograd, gluon, nd
    >>> net = gluon.nn.Dense(1, weight_initializer="zeros", use_bias=False)
    >>> net.initialize()
    >>> trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.25})
    >>> @hybridize
    ... def learn(x, y):
    ...     with autograd.record():
    ...         loss = nd.square(net(x) - y)
    ...     loss.backward()
    ...     trainer.step(x.shape[0])
    ...     return loss
    >>> [float(learn(nd.ones((1, 1)), nd.ones((1, 1)))) for _ in range(3)]
    [1.0, 0.25, 0.0625]
    """
    if not callable(function):
        refuse("hybridize", "function", "a function", function)
    return HybridFunction(function)


class FunctionTraces(TraceCache):
    """Where a block would raise an error for what it cannot compile, a function does without."""

    frames_to_user = 3

    def _prepare(self, who: str, function: Any, args: Any, kwargs: Any, insist: bool) -> Any:
        try:
            return TraceCache._prepare(self, who, function, args, kwargs, insist)
        except NeedsValues:
            raise
        except MXNetError as error:
            raise Untraceable(str(error)) from None


def traced_or_refused(function: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` in the open trace. An error may be that of symbols alone, so it gives up."""
    trace = open_trace()
    try:
        return followed(function, name)(*args, **kwargs)
    except NeedsValues:
        raise
    except Exception as error:
        trace.reads_types = trace.reads_sizes = True  # Other types may do better.
        raise Untraceable(f"{type(error).__name__}: {error}") from None


def followed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return `function`, and have any open trace guard the variables that it uses."""
    if (active := observer()) is not None:
        active.watch(function, name)
    return function


class HybridFunction(Generic[Arguments, Result]):
    """What `hybridize` returns. `__wrapped__` is the function itself."""

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._traced = functools.partial(traced_or_refused, function, self._name)
        self._traces = FunctionTraces()

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if modes.trace is not None:
            return cast(Result, followed(self._function, self._name)(*args, **kwargs))
        is_sparse = holds_sparse(args) or (kwargs and holds_sparse(kwargs.values()))
        if not settings.naive and not is_sparse:
            result: Result = self._traces.attempt(self._name, self._traced, args, kwargs)
            if result is not NOT_COMPILED:
                return result
        try:
            return self._function(*args, **kwargs)
        except Exception:
            self._traces = copy.copy(self._traces)  # A mistake, once mended, is no obstacle.
            raise

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function has taken the name under which the plain one would be pickled."""
        if getattr(sys.modules.get(self.__module__), self._name, None) is self:
            return self._name
        return hybridize, (self._function,)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, it keeps each object's traces in that object, so that they end with it."""
        if instance is None:
            return self
        bound = types.MethodType(self._function, instance)
        if modes.trace is not None:
            return followed(bound, self._name)
        if not hasattr(instance, "__dict__"):
            return types.MethodType(self, instance)
        key = f"_hybridized {self._function.__qualname__}"
        kept = vars(instance).get(key)
        if kept is None or kept._function != bound:  # A shallow copy has that of its original.
            kept = vars(instance)[key] = _Method(bound)
        return kept


class _Method(HybridFunction[..., Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy of the object traces anew.
