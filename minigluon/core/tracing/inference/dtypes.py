"""The dtypes in a graph, when no shape need be known.

Forward, an operator's own definition decides: it is expanded on arrays of one element. Backward,
an input that nothing settles takes the dtype of the data beside it, as its role says.

>>> from minigluon import sym
>>> net = sym.FullyConnected(sym.var("x"), num_hidden=4, no_bias=True).shape_array()
>>> arguments, outputs, _ = net.infer_type(x="float16")
>>> [kind.__name__ for kind in arguments + outputs]
['float16', 'float16', 'int64']
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from minigluon.base import MAX_AXES, DType, MXNetError, Shape, float32, float64
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.core.tracing.annotations import declared_dtype
from minigluon.core.tracing.graph import Node, Output, outer_inputs
from minigluon.ops import precision, scalars
from minigluon.ops.scope import Scope


def infer_dtypes(
    nodes: Sequence[Node], given: Mapping[str, DType], strict: bool = False
) -> dict[Output, DType]:
    """Return the dtypes that follow from those `given` by name and those that variables declare.

    With `strict`, a conflict is an error. Otherwise expanding the operator will word one.
    """
    inference = _Inference(given, strict)
    inference.settle(nodes)
    inference.uses_defaults = True
    inference.settle(nodes)
    return inference.known


def result_types(node: Node, inputs: Mapping[str, Type]) -> list[Type]:
    """Expand `node` on inputs of the given types."""
    assert node.op is not None
    given = {
        key: ir.placeholder(*inputs[key]) if isinstance(x, Output) else x
        for key, x in node.arguments.items()
    }
    values = scalars.operands(node.op, given, node.attributes)
    result = node.op.expand(values, node.attributes, Scope(training=False), node.origin)
    return [value.type for value in ([result] if isinstance(result, Value) else result)]


def result_dtypes(node: Node, inputs: Mapping[str, DType], strict: bool = False) -> list[DType]:
    """Return the dtypes of a node's outputs, given those of all its inputs."""
    assert node.op is not None
    settings = node.op.settings(node.attributes)
    if node.op.dtypes is not None:
        return node.op.dtypes(settings, list(inputs.values()))
    for ndim in range(1, MAX_AXES + 1):
        with contextlib.suppress(MXNetError), precision.following(None):
            types = _small_types(node, inputs, (1,) * ndim)
            return [kind.dtype for kind in result_types(node, types)]
    # It needs particular sizes. Such an operator has one dtype, unless an attribute names another.
    shared = list(dict.fromkeys(inputs[key] for key in _shared_inputs(node)))
    if strict and len(shared) > 1:
        raise _conflict(node, *shared[:2])
    stated = settings.get("dtype")
    if stated is None:
        stated = shared[0] if shared else float32
    return [stated] * node.count


def _small_types(node: Node, inputs: Mapping[str, DType], shape: Shape) -> dict[str, Type]:
    """Give each input `shape`, or if it is a weight, the shape that suits such data."""
    assert node.op is not None
    weights: Mapping[str, Shape] = {}
    if node.op.weights is not None:
        data = Type(shape, next(iter(inputs.values())))
        weights = node.op.weights(data, **node.op.settings(node.attributes))
    return {key: Type(weights.get(key, shape), dtype) for key, dtype in inputs.items()}


def _shared_inputs(node: Node) -> dict[str, Output]:
    return {key: x for key, x in node.inputs.items() if node.role(key).shares_dtype}


def _conflict(node: Node, first: DType, second: DType) -> MXNetError:
    return MXNetError(
        f"infer_type: {node.name} needs one dtype, got {first.name} and {second.name}. "
        "Cast one of its inputs."
    )


class _Inference:
    """Walks the graph until a walk learns nothing about a node that it has left behind."""

    def __init__(self, given: Mapping[str, DType], strict: bool) -> None:
        self.known: dict[Output, DType] = {}
        self.uses_defaults = False  # Whether an input that may differ from the data follows it.
        self._given, self._strict = given, strict
        self._by_name: dict[str, DType] = {}  # Variables of one name are one array.
        self._results: dict[str, list[DType]] = {}  # Calls that are alike are expanded once.
        self._learned = False

    def settle(self, nodes: Sequence[Node]) -> None:
        self._learned = True
        while self._learned:
            self._learned = False
            self._walk(nodes)

    def _walk(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.op is None:
                self._visit_variable(node)
            elif node.bodies:
                self._visit_bodies(node)
            else:
                self._visit_operator(node)

    def _visit_variable(self, node: Node) -> None:
        output = Output(node, 0)
        own = self.known.get(output, self._given.get(node.name, declared_dtype(node)))
        if own is not None and node.name not in self._by_name:
            self._by_name[node.name], self._learned = own, True
        if node.name in self._by_name:
            self.known[output] = self._by_name[node.name]
            if self._strict and own is not None and own != self.known[output]:
                raise _conflict(node, self.known[output], own)

    def _visit_bodies(self, node: Node) -> None:
        for body in node.bodies:
            for inner, outer in outer_inputs(node, body).items():
                if outer in self.known:
                    self.known[inner] = self.known[outer]
                elif inner in self.known:
                    self._expect(outer, self.known[inner])
            self._walk(body.nodes)
        for inner, outer in zip(node.bodies[-1].outputs, node.outputs):
            if inner in self.known:
                self.known[outer] = self.known[inner]

    def _visit_operator(self, node: Node) -> None:
        assert node.op is not None
        data = self._data_dtype(node)
        if data is None:  # A result is known all the same if two dtypes of data agree on it.
            with contextlib.suppress(MXNetError):  # A user's rule may refuse one of them.
                single, double = (self._results_for(node, dtype) for dtype in (float32, float64))
                self.known.update({x: a for x, a, b in zip(node.outputs, single, double) if a == b})
            return
        for key, x in node.inputs.items():
            if x not in self.known and (self.uses_defaults or node.role(key).shares_dtype):
                self._expect(x, node.op.input_dtype(key, node.attributes, data))
        self.known.update(zip(node.outputs, self._results_for(node, data)))

    def _data_dtype(self, node: Node) -> DType | None:
        assert node.op is not None
        for x in _shared_inputs(node).values():
            if x in self.known:
                return self.known[x]
        if self.uses_defaults and node.op.weights is not None:  # A layer may name its weights'.
            return node.op.settings(node.attributes).get("dtype")
        return None

    def _results_for(self, node: Node, data: DType) -> list[DType]:
        assert node.op is not None
        inputs: dict[str, DType] = {}
        for key, x in node.inputs.items():
            if x in self.known:
                inputs[key] = self.known[x]
            else:
                inputs[key] = node.op.input_dtype(key, node.attributes, data)
        call = repr((node.op, node.attributes, node.arguments | inputs))
        if call not in self._results:
            self._results[call] = result_dtypes(node, inputs, self._strict)
        return self._results[call]

    def _expect(self, output: Output, dtype: DType) -> None:
        """Give `dtype` to an output, and to all that is unknown and shares its dtype behind it."""
        pending = [output]
        while pending:
            output = pending.pop()
            if output not in self.known:
                self.known[output], self._learned = dtype, True
                if output.node.bodies:
                    pending.append(output.node.bodies[-1].outputs[output.position])
                else:
                    pending += _shared_inputs(output.node).values()
