"""Gradients of recorded computations.

>>> from minigluon import nd
>>> x = nd.array([1, 2, 3])
>>> x.attach_grad()
>>> with record():
...     y = x * x
>>> y.backward()
>>> x.grad.asnumpy().tolist()
[2.0, 4.0, 6.0]
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.base import FLOATS, MAX_AXES, MXNetError
from minigluon.compiler.ir import Origin
from minigluon.compiler.runtime import location
from minigluon.core import dialects
from minigluon.core.backward import walk
from minigluon.core.dispatch import invoke
from minigluon.core.internals import buffer_of, is_numpy, place_of, type_of
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.stored import StoredArray
from minigluon.core.tape import Entry, Gradients, Heads, Source, Targets, source_of
from minigluon.core.tracing import mapping
from minigluon.core.tracing.active import refuse_to_trace, traced_tape
from minigluon.core.tracing.nesting import flatten, unflatten
from minigluon.support import lazy
from minigluon.support.arguments import integer, refuse
from minigluon.symbol.functions import HybridFunction, followed

_OWN = [
    "Function",
    "backward",
    "get_symbol",
    "grad",
    "is_recording",
    "is_training",
    "jvp",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
    "vmap",
]
# MXNet's programs get these too from `from mxnet.autograd import *`.
__getattr__ = lazy.borrowing(
    __name__,
    [*_OWN, "NDArray"],
    {
        "Symbol": "minigluon.symbol:Symbol",
        "ctypes": "ctypes",
        "string_types": "minigluon.base:string_types",
        "traceback": "traceback",
    },
)

Arrays = NDArray | Sequence[NDArray]
HeadGrads = NDArray | Sequence[NDArray | None] | None


def is_recording() -> bool:
    """Tell whether this thread records operators."""
    return modes.recording


def is_training() -> bool:
    """Tell whether this thread runs layers such as Dropout in training mode."""
    return modes.training


def set_recording(is_recording: bool) -> bool:
    """Turn recording on or off, and return what it was."""
    before, modes.recording = modes.recording, bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    """Turn training mode on or off, and return what it was."""
    before, modes.training = modes.training, bool(train_mode)
    return before


class _Modes(contextlib.ContextDecorator):
    def __init__(self, recording: bool | None, training: bool) -> None:
        self._recording, self._training = recording, bool(training)
        self._before: list[tuple[bool, bool]] = []

    def _recreate_cm(self) -> _Modes:
        """Give each call of a decorated function its own scope, since threads may share it."""
        return _Modes(self._recording, self._training)

    def __enter__(self) -> None:
        self._before.append((modes.recording, modes.training))
        modes.training = self._training
        if self._recording is not None:
            modes.recording = self._recording

    def __exit__(self, *error: object) -> None:
        modes.recording, modes.training = self._before.pop()


def record(train_mode: bool = True) -> _Modes:
    """Return a `with` scope in which operators are recorded, by default in training mode."""
    return _Modes(True, train_mode)


def pause(train_mode: bool = False) -> _Modes:
    """Return a `with` scope in which nothing is recorded, by default in prediction mode."""
    return _Modes(False, train_mode)


def train_mode() -> _Modes:
    """Return a `with` scope in training mode. Recording stays as it is."""
    return _Modes(None, True)


def predict_mode() -> _Modes:
    """Return a `with` scope in prediction mode. Recording stays as it is."""
    return _Modes(None, False)


def get_symbol(x: NDArray) -> Any:
    """Return the `Symbol` of the calls that were recorded for `x`.

    Its variables are "var0"... for arrays that have gradients, and "null1"... for the others.
    """
    from minigluon.symbol.from_tape import recorded_symbol

    return recorded_symbol(x)


def _listed(
    who: str, name: str, given: Any, count: int | None = None, optional: bool = False
) -> list[Any]:
    arrays = list(given) if isinstance(given, list | tuple) else [given]
    for array in arrays:
        is_array = isinstance(array, NDArray if traced_tape() is None else Array)
        if not is_array and not (optional and array is None):
            raise MXNetError(f"{who}: {name} must be NDArrays, got {type(array).__name__}")
    if count is not None and len(arrays) != count:
        raise MXNetError(f"{who}: {name} must be {count} array(s), got {len(arrays)}")
    return arrays


def _heads(who: str, heads: Arrays, head_grads: HeadGrads) -> tuple[list[NDArray], list[Any]]:
    outputs = _listed(who, "heads", heads)
    if head_grads is None:
        return outputs, [None] * len(outputs)
    return outputs, _listed(who, "head_grads", head_grads, len(outputs), optional=True)


def mark_variables(
    variables: Arrays, gradients: Arrays, grad_reqs: str | Sequence[str] = "write"
) -> None:
    """Like `attach_grad`, with the given arrays to hold the gradients."""
    refuse_to_trace("it calls mark_variables")
    arrays = _listed("mark_variables", "variables", variables)
    grads = _listed("mark_variables", "gradients", gradients, len(arrays))
    requests = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else grad_reqs
    if not isinstance(requests, Sequence) or len(requests) != len(arrays):
        raise MXNetError(f"mark_variables: grad_reqs must be {len(arrays)} names, got {requests}")
    for array, gradient, request in zip(arrays, grads, requests):
        _check_gradient("mark_variables", gradient, type_of(array), array.ctx)
        if _is_dense(gradient) and request != "null" and not gradient.writable:
            raise MXNetError(
                f"mark_variables: the gradient {type_of(gradient)} shares memory that is "
                "read-only. Copy it."
            )
        array._mark(gradient, request, "mark_variables")


def _check_gradient(who: str, gradient: NDArray, needed: Any, ctx: Any) -> None:
    if (type_of(gradient), gradient.ctx) != (needed, ctx):
        raise MXNetError(
            f"{who}: the gradient of {needed} on {ctx} must be the same, "
            f"got {type_of(gradient)} on {gradient.ctx}"
        )


def backward(
    heads: Arrays, head_grads: HeadGrads = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Compute the gradients of `heads`, weighted by `head_grads` (by default, ones), into `.grad`.

    They always belong to the pass that was recorded: `train_mode` is only the mode in which the
    `backward` of a `Function` runs.
    """
    if (tape := traced_tape()) is not None:
        tape.backward(*_heads("backward", heads, head_grads), retain_graph)
    else:
        walk(*_heads("backward", heads, head_grads), retain_graph, train_mode)


def grad(
    heads: Arrays,
    variables: Arrays,
    head_grads: HeadGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """Return the gradients of `variables`, as a list, and leave `.grad` alone.

    With `create_graph` they are recorded, and so can be differentiated in turn.
    """
    arrays = _listed("grad", "variables", variables)
    retain = create_graph if retain_graph is None else retain_graph
    if (tape := traced_tape()) is not None:
        return tape.gradients(*_heads("grad", heads, head_grads), arrays, retain, create_graph)
    sources = []
    for position, array in enumerate(arrays):
        if (source := place_of(array)) is None:
            raise MXNetError(f"grad: call attach_grad() on variables[{position}] before recording")
        sources.append(source)
    outputs, weights = _heads("grad", heads, head_grads)
    found = walk(outputs, weights, retain, train_mode, create_graph, sources)
    with _Modes(create_graph, train_mode):
        # Copies, since a gradient may be a head's own, or that of another variable.
        grads = [_like(x, gradient) for x, gradient in zip(arrays, found)]
    for gradient, result in zip(found, grads):
        if create_graph and gradient is None:
            result._source = Source(_NoGradient(result, outputs), 0, False)
    return grads


class _NoGradient(Entry):
    """Zeros from `grad`. As from any other gradient, a walk reaches all behind the `heads`."""

    def __init__(self, zeros: NDArray, heads: Sequence[NDArray]) -> None:
        parents = [source_of(zeros)]
        for source in filter(None, map(source_of, heads)):
            if source.entry is None or source.entry.results_differ:
                parents.append(source)
            else:
                parents += source.entry.parents
        super().__init__(parents, 1, [], zeros.ctx)

    def parents_behind(self, result: int) -> Sequence[Source | None]:
        return ()

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        return []


def _like(x: NDArray, gradient: StoredArray | None) -> NDArray:
    """Return a copy of `gradient`, or zeros, as an array of the kind of `x`."""
    if gradient is None:
        return (
            invoke("np.full_like", x, 0).as_np_ndarray() if is_numpy(x) else invoke("zeros_like", x)
        )
    return (gradient.as_np_ndarray() if is_numpy(x) else gradient.as_nd_ndarray()).copy()


def jvp(function: Callable[..., Any], primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
    """Return `function(*primals)`, and its derivative in the direction of `tangents`.

    Both are nested as the function's result is. Under `record`, both can be differentiated.

    >>> from minigluon import nd
    >>> y, slope = jvp(lambda x: x * x, nd.array([1, 2, 3]), nd.array([1, 0, 10]))
    >>> slope.asnumpy().tolist()
    [2.0, 0.0, 60.0]
    """
    points = _listed("jvp", "primals", primals)
    directions = _listed("jvp", "tangents", tangents, len(points))
    for point, direction in zip(points, directions):
        if type_of(point).dtype not in FLOATS:
            raise MXNetError(f"jvp: primals must be floating, got {type_of(point)}")
        if type_of(direction) != type_of(point):
            raise MXNetError(
                f"jvp: the tangent of {type_of(point)} must be the same, got {type_of(direction)}"
            )
    is_recorded, outputs = modes.recording, list[Any]()
    with record(modes.training):
        steps = list(map(_zero_variable, points))
        moved = [x + step for x, step in zip(points, steps)]
        nest = flatten(followed(function, "the function of jvp")(*moved), outputs)
        # A backward pass is linear in its head gradients, so its own backward pass is the jvp.
        floats = [y for y in outputs if type_of(y).dtype in FLOATS]
        weights = list(map(_zero_variable, floats))
        pulled = _gradients_of_sum(floats, weights, steps, create_graph=True)
        pushed = iter(_gradients_of_sum(pulled, directions, weights, is_recorded))
    slopes = [next(pushed) if type_of(y).dtype in FLOATS else _like(y, None) for y in outputs]
    if not is_recorded:
        outputs = [y.detach() for y in outputs]
    results = (iter([x.as_nd_ndarray() for x in arrays]) for arrays in (outputs, slopes))
    return unflatten(nest, next(results)), unflatten(nest, next(results))


def _zero_variable(like: NDArray) -> NDArray:
    with pause():
        zeros = _like(like, None)
    zeros.attach_grad()
    return zeros


def _gradients_of_sum(
    arrays: Sequence[NDArray], weights: Sequence[NDArray], variables: list[Any], create_graph: bool
) -> list[NDArray]:
    """Differentiate the weighted sum of `arrays`, which need not depend on each variable."""
    if not variables:
        return []
    terms = [x * weight for x, weight in zip(arrays, weights)] + [x * 0 for x in variables]
    total = invoke("add_n", *(term.sum().astype("float32").reshape(1) for term in terms))
    return grad(total, variables, None, True, create_graph, modes.training)


def vmap(
    function: Callable[..., Any], in_axes: int | Sequence[int | None] = 0, out_axes: int = 0
) -> Callable[..., Any]:
    """Return a function that calls `function` on each example of a batch, and stacks the results.

    `in_axes` is the axis of the examples, for all positional arguments or for each. An argument
    with None, and any keyword argument, is shared. The results have the examples along `out_axes`.

    It gives what a loop would, random draws included, but is hybridized, and runs all the examples
    at once. So make it once, and call it often. If it cannot be compiled, it warns and loops.

    >>> from minigluon import nd
    >>> w = nd.array([1, 2])
    >>> w.attach_grad()
    >>> def gradient(x):
    ...     with record():
    ...         loss = nd.dot(x, w) ** 2
    ...     return grad(loss, w)[0]
    >>> vmap(gradient)(nd.array([[1, 0], [1, 1]])).asnumpy().tolist()
    [[2.0, 0.0], [6.0, 6.0]]
    """
    if not callable(function):
        refuse("vmap", "function", "a function", function)
    axes = tuple(in_axes) if isinstance(in_axes, Sequence) else in_axes
    for axis in axes if isinstance(axes, tuple) else [axes]:
        if axis is not None:
            integer("vmap", "in_axes", axis, -MAX_AXES, MAX_AXES)
    out_axis = integer("vmap", "out_axes", out_axes, -MAX_AXES, MAX_AXES)
    name = getattr(function, "__name__", type(function).__name__)

    def for_each_example(*args: Any, **kwargs: Any) -> Any:
        return mapping.mapped(followed(function, name), axes, out_axis, *args, **kwargs)

    for_each_example.__name__ = f"vmap({name})"
    return HybridFunction(for_each_example)


class Function:
    """A function with a hand-written gradient. Subclass it, and use each instance for one call.

    `forward` takes and returns arrays. `backward` takes one dense gradient for each output, and
    returns one (or None) for each input.
    """

    saved_tensors: tuple[Any, ...] = ()
    _called = False

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *output_grads: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def save_for_backward(self, *args: Any) -> None:
        """Keep arrays for `backward`, as `self.saved_tensors`, safe from later writes."""
        self.saved_tensors = args

    def __call__(self, *inputs: Any) -> Any:
        name = type(self).__name__
        if modes.trace is not None:
            raise MXNetError(
                f"{name}: an autograd.Function cannot be hybridized. Call it from a Block, "
                "whose other children can be."
            )
        if self._called:
            raise MXNetError(f"{name}: each call needs an instance of its own")
        self._called = True
        with pause(modes.training):
            result = self.forward(*inputs)
        outputs = _listed(name, "the results of forward", result)
        parents = [source_of(x) if isinstance(x, NDArray) else None for x in inputs]
        if not (modes.recording and any(parents) and outputs):
            return result
        entry = _FunctionCall(self, inputs, parents, outputs)
        recorded = [
            _twin(output, Source(entry, i, type_of(output).dtype in FLOATS))
            for i, output in enumerate(outputs)
        ]
        if isinstance(result, NDArray):
            return recorded[0]
        return type(result)(*recorded) if hasattr(result, "_fields") else type(result)(recorded)


def _is_dense(x: Any) -> bool:
    return isinstance(x, NDArray) and x.stype == "default"


def _twin(x: NDArray, source: Source | None = None) -> NDArray:
    """Return an array of the kind of `x`, on its contents, with another place on the tape."""
    twin = type(x)(buffer_of(x), x.ctx) if _is_dense(x) else x.detach()
    twin._source = source
    return twin


class _FunctionCall(Entry):
    def __init__(
        self,
        function: Function,
        inputs: Sequence[Any],
        parents: list[Source | None],
        outputs: list[NDArray],
    ) -> None:
        # The tape guards dense memory. A sparse array's entries are never written, only replaced.
        self.saved = [_twin(x) if isinstance(x, NDArray) else x for x in function.saved_tensors]
        kept = [buffer_of(x) for x in self.saved if _is_dense(x)]
        super().__init__(parents, len(outputs), kept, outputs[0].ctx)
        self.function: Function | None = function
        self.inputs = [(type_of(x), x.ctx) if isinstance(x, NDArray) else None for x in inputs]
        self.outputs = [(type_of(output), output.ctx) for output in outputs]
        self.numpy = dialects.holds_numpy(outputs)
        self.noted = location.here(type(function).__name__)

    def origin(self) -> Origin:
        return self.noted

    def release(self) -> None:
        super().release()
        self.function, self.saved = None, []

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        if all(head is None for head in heads):
            return []
        function, kept = self.function, iter(self.kept)
        assert function is not None
        name = f"{type(function).__name__}.backward"
        function.saved_tensors = tuple(
            type(x)(next(kept), x.ctx) if _is_dense(x) else x for x in self.saved
        )
        with pause(modes.training):
            given = [  # Dense copies, since `backward` may write into them.
                invoke("zeros", shape, dtype=dtype, ctx=ctx)
                if head is None
                else NDArray(buffer_of(head), ctx).copy()
                for head, ((shape, dtype), ctx) in zip(heads, self.outputs)
            ]
            if self.numpy:
                pairs = zip(dialects.to_numpy(given), self.outputs)
                given = [head.reshape(kind.shape) for head, (kind, _) in pairs]
            grads = _listed(name, "its results", function.backward(*given), len(self.inputs), True)
        found: Gradients = []
        for parent, gradient, like in zip(self.parents, grads, self.inputs):
            if gradient is not None and like is not None and parent is not None:
                _check_gradient(name, gradient, *like)
                source = Source(_Opaque(name, gradient), 0, True) if create_graph else None
                found.append((parent, NDArray(buffer_of(gradient), gradient.ctx, source)))
        return found


class _Opaque(Entry):
    """A hand-written gradient. What it depends on was not recorded, so it has none itself."""

    def __init__(self, name: str, gradient: NDArray) -> None:
        super().__init__([], 1, [], gradient.ctx)
        self.name = name

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        if heads[0] is None:
            return []
        raise MXNetError(f"{self.name} cannot be differentiated again. Write it with operators.")
