"""Saying one of our operator calls in MXNet's nodes, where that takes more than a new name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from minigluon.base import MXNetError
from minigluon.compiler.ir import Type
from minigluon.core import kinds
from minigluon.ops.registry import Operator
from minigluon.ops.shapes import moved_order
from minigluon.ops.subscript import ARRAY, DynamicSpan, Span
from minigluon.symbol.files import spelled_out, spellings


class Link(NamedTuple):
    """An output in a file."""

    node: int
    position: int = 0
    version: int = 0


class Call(NamedTuple):
    """A call to rewrite. `emit(op, *inputs, **attributes)` adds a node; the last is the result."""

    op: Operator
    arguments: dict[str, Any]  # Links and numbers.
    attributes: dict[str, Any]
    types: dict[str, Type]  # Empty for a graph that was built from `sym.var`.
    training: bool
    emit: Callable[..., Link]

    @property
    def settings(self) -> dict[str, Any]:
        return self.op.settings(self.attributes)

    def ndim(self, key: str) -> int:
        """Return an input's number of axes. Its sizes must stay out of the file."""
        if key not in self.types:
            raise MXNetError(
                "it needs its input's number of axes, which a symbol from sym.var lacks. "
                "Use HybridBlock.export."
            )
        return len(self.types[key].shape)


def rewrite(call: Call) -> None:
    name = call.op.name
    if name in _BEYOND_MXNET and _BEYOND_MXNET[name][0](call.settings):
        raise MXNetError(f"MXNet {_BEYOND_MXNET[name][1]}")
    if call.training and call.op.trains(call.settings):
        if name != "Dropout":
            raise MXNetError("a file cannot hold it in training mode while the rest predicts")
        call.attributes["mode"] = "always"
    if name.startswith("np."):
        kinds.numpy_module("files").write(call)
    elif name in spellings.BINARY:
        _binary(call)
    elif name in spellings.SAMPLERS:
        _sampler(call, name, {key: call.op.parameters[key].default for key in call.op.arrays})
    elif name in _RULES:
        _RULES[name](call)
    elif not spellings.is_in_files(name):
        raise MXNetError("MXNet has no such operator, or writes it in a way that we do not")
    else:
        _plain(call)


def _plain(call: Call) -> None:
    name = call.op.name
    attributes = {
        spellings.RENAMED_ATTRIBUTES.get((name, key), key): value
        for key, value in call.attributes.items()
        if (name, key) != ("zeros", "stype")
        and (value is not None or call.op.parameters[key].default is not None)
    }
    if call.op.variadic:
        attributes |= {key: len(call.arguments) for key in spellings.COUNTS if key in call.settings}
    call.emit(spellings.mxnet_name(name), *call.arguments.values(), **attributes)


def _binary(call: Call) -> None:
    row, (lhs, rhs) = spellings.BINARY[call.op.name], call.arguments.values()
    if isinstance(lhs, Link) and isinstance(rhs, Link):
        call.emit(row.arrays, lhs, rhs)
    elif isinstance(lhs, Link):
        call.emit(row.number_right, lhs, scalar=rhs + 0)  # Adding makes a number of a bool.
    elif isinstance(rhs, Link):
        call.emit(row.number_left, rhs, scalar=lhs + 0)
    else:
        raise MXNetError("both operands are numbers")


def _sampler(call: Call, name: str, defaults: dict[str, Any]) -> None:
    with_numbers, with_arrays = spellings.SAMPLERS[name]
    parameters = defaults | call.arguments
    arrays = [x for x in parameters.values() if isinstance(x, Link)]
    if not arrays:
        call.emit(with_numbers, **parameters, **{"shape": (1,), **call.attributes})
        return
    if len(parameters) == 2:  # MXNet wants two arrays of one shape.
        first, second = (call.emit("zeros_like", x) for x in (arrays[0], arrays[-1]))
        zeros = call.emit("broadcast_add", first, second)
        arrays = [
            call.emit("broadcast_add", zeros, x)
            if isinstance(x, Link)
            else call.emit("_plus_scalar", zeros, scalar=x)
            for x in parameters.values()
        ]
    call.emit(with_arrays, *arrays, **call.attributes)


def _exponential(call: Call) -> None:
    scale = call.arguments.get("scale", 1)
    if isinstance(scale, Link):
        rate: Any = call.emit("reciprocal", scale)
    else:
        rate = 1 / scale if scale else math.inf
    _sampler(call._replace(arguments={"lam": rate}), "random_exponential", {})


def _custom(call: Call) -> None:
    options = dict(call.attributes["options"])
    call.emit("Custom", *call.arguments.values(), op_type=call.attributes["op_type"], **options)


def _magnitude_test(node: str) -> Callable[[Call], Any]:
    return lambda call: call.emit(node, call.emit("abs", *call.arguments.values()), scalar=math.inf)


def _moveaxis(call: Call) -> None:
    source, destination = call.attributes["source"], call.attributes["destination"]
    order = moved_order(call.ndim("tensor"), source, destination)
    call.emit("transpose", call.arguments["tensor"], axes=tuple(order))


def _split(call: Call) -> None:
    cuts = call.attributes.pop("indices_or_sections")
    indices, sections = ((), cuts) if isinstance(cuts, int) else ((0, *cuts), 0)
    options = {"axis": 0, **call.attributes}  # MXNet's node has another default than its function.
    call.emit("_split_v2", *call.arguments.values(), indices=indices, sections=sections, **options)


def _from_the_front(key: str) -> Callable[[Call], None]:
    """For an operator that, in MXNet, cannot count the axes `key` from the end."""

    def rule(call: Call) -> None:
        if min(call.attributes.get(key) or (0,)) < 0:
            ndim = call.ndim(next(iter(call.arguments)))
            call.attributes[key] = tuple(axis % ndim for axis in call.attributes[key])
        _plain(call)

    return rule


def _leading_axes(call: Call, key: str, ndim: int) -> None:
    """Give an input `ndim` axes, since MXNet broadcasts it only if it has them all."""
    for _ in range(ndim - call.ndim(key)):
        call.arguments[key] = call.emit("expand_dims", call.arguments[key], axis=0)


def _broadcast_to(call: Call) -> None:
    if call.types:
        _leading_axes(call, "data", len(call.attributes["shape"]))
    _plain(call)


def _broadcast_like(call: Call) -> None:
    if call.types and call.settings["lhs_axes"] is None:
        _leading_axes(call, "lhs", call.ndim("rhs"))
    _plain(call)


def _moments(call: Call) -> None:
    call.attributes["axes"] = call.settings["axes"] or tuple(range(call.ndim("data")))
    _plain(call)


def _sequence_reverse(call: Call) -> None:
    if call.attributes.pop("axis", 0) == 0:
        return _plain(call)
    data, *lengths = call.arguments.values()
    swapped = call.emit("SwapAxis", data, dim1=0, dim2=1)
    result = call.emit("SequenceReverse", swapped, *lengths, **call.attributes)
    call.emit("SwapAxis", result, dim1=0, dim2=1)


def _subscript(call: Call) -> None:
    (first, data), *indices = call.arguments.items()
    key = list(call.attributes["key"])
    if any(isinstance(item, DynamicSpan) for item in key):
        raise MXNetError("MXNet has no slice whose bounds are arrays")
    advanced = [at for at, item in enumerate(key) if isinstance(item, int | str)]
    apart = bool(indices) and advanced[-1] - advanced[0] >= len(advanced)
    items = key[:-1] if key[-1:] == [Ellipsis] else key
    if Ellipsis in items or apart or len(indices) > 1:
        at = items.index(Ellipsis) if Ellipsis in items else len(items)
        used = sum(item is not None and item is not Ellipsis for item in items)
        items = [*items[:at], *[Span()] * (call.ndim(first) - used), *items[at + 1 :]]

    start = data
    for axis in [axis for axis, item in enumerate(items) if item is None]:
        data = call.emit("expand_dims", data, axis=axis)
    spans = [Span(item, item + 1 or None) if isinstance(item, int) else item for item in items]
    spans = [span if isinstance(span, Span) else Span() for span in spans]
    if any(span != Span() for span in spans):
        begin, end, step = zip(*spans)
        steps = {"step": step} if any(step) else {}
        data = call.emit("slice", data, begin=begin, end=end, **steps)
    if dropped := tuple(axis for axis, item in enumerate(items) if isinstance(item, int)):
        data = call.emit("squeeze", data, axis=dropped)

    items = [item for item in items if not isinstance(item, int)]
    if len(indices) == 1 and not apart:
        options = {"axis": items.index(ARRAY), "mode": "wrap", "__checked__": True}
        call.emit("take", data, indices[0][1], **options)
    elif indices:
        _gather(call, data, items, 0 if apart else items.index(ARRAY))
    elif data is start:
        call.emit("_copy", data)


def _gather(call: Call, data: Link, items: list[Any], place: int) -> None:
    """Look up the axes that `items` marks, and put the indices' axes at `place` among the rest."""
    keys = list(call.arguments)[1:]
    indices = [call.emit("Cast", call.arguments[key], dtype="int64") for key in keys]
    zeros = call.emit("zeros_like", indices[0])
    for index in indices[1:]:
        zeros = call.emit("broadcast_mul", zeros, index)
    rows = [call.emit("broadcast_add", zeros, index) for index in indices]
    order = sorted(range(len(items)), key=lambda axis: items[axis] != ARRAY)
    data = call.emit("transpose", data, axes=tuple(order))
    found = call.emit("gather_nd", data, call.emit("stack", *rows, axis=0, num_args=len(rows)))
    if place:
        new = max(map(call.ndim, keys))
        rest = range(new, new + len(items) - len(keys))
        call.emit("transpose", found, axes=(*rest[:place], *range(new), *rest[place:]))


def _sparse_cross_entropy(call: Call) -> None:
    data, label = call.arguments["data"], call.arguments["label"]
    picked = call.emit("pick", data, label, axis=call.settings["axis"], keepdims=True)
    padding = call.emit("reshape_like", call.emit("_lesser_scalar", label, scalar=0), picked)
    call.emit("where", padding, call.emit("zeros_like", picked), call.emit("negative", picked))


def _finite_where_weightless(call: Call) -> Any:
    data, weight = call.arguments.values()
    not_finite = call.emit("_not_equal_scalar", call.emit("elemwise_sub", data, data), scalar=0)
    dropped = call.emit("broadcast_mul", not_finite, call.emit("_equal_scalar", weight, scalar=0))
    zeros = call.emit("zeros_like", dropped)
    return call.emit("where", dropped, zeros, call.emit("broadcast_add", data, zeros))


def _weighted(call: Call) -> None:
    call.emit("broadcast_mul", _finite_where_weightless(call), call.arguments["weight"])


# The attributes that we take and MXNet does not.
_BEYOND_MXNET: dict[str, tuple[Callable[[dict[str, Any]], bool], str]] = {
    "Convolution": (lambda s: s["layout"] == "NWC", "has no layout NWC for it"),
    "Deconvolution": (lambda s: s["layout"] == "NWC", "has no layout NWC for it"),
    "Pad": (
        lambda s: len(s["pad_width"]) not in (8, 10) or any(s["pad_width"][:4]),
        "pads only arrays of 4 or 5 axes, and not their first two",
    ),
    "dynamic_slice": (lambda s: True, "has no slice whose bounds are arrays"),
    "random.randint": (lambda s: s["dtype"].itemsize < 4, "draws only int32 and int64"),
}
_RULES: dict[str, Callable[[Call], Any]] = {
    **spelled_out.RULES,
    "Custom": _custom,
    "SequenceReverse": _sequence_reverse,
    "_detach": lambda call: call.emit("BlockGrad", call.arguments["data"], __detach__=True),
    "_finite_where_weightless": _finite_where_weightless,
    "_sparse_cross_entropy": _sparse_cross_entropy,
    "_subscript": _subscript,
    "_weighted": _weighted,
    "broadcast_like": _broadcast_like,
    "broadcast_to": _broadcast_to,
    "contrib.isfinite": _magnitude_test("_lesser_scalar"),
    "contrib.isinf": _magnitude_test("_equal_scalar"),
    "contrib.isnan": lambda call: call.emit("_not_equal", *[call.arguments["data"]] * 2),
    "moments": _moments,
    "moveaxis": _moveaxis,
    "random.exponential": _exponential,
    "reverse": _from_the_front("axis"),
    "split_v2": _split,
    "transpose": _from_the_front("axes"),
}
