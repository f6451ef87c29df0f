"""The dtypes in a graph, when no shape need be known.

Most operators tie their inputs and outputs to one dtype, so what is known of one is known of all.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from minigluon.base import FLOATS, DType, MXNetError, computing_dtype, float32, int64, uint8
from minigluon.core.tracing.annotations import declared_dtype
from minigluon.core.tracing.graph import Node, Output, outer_inputs
from minigluon.core.tracing.signatures import BATCH_NORMS, custom_definition, settings_of

# Inputs that may differ from the data. One that nothing else settles takes the data's dtype.
_FREE = ("indices", "index", "label", "condition", "shape_like", "length", "sequence_length")
_FREE_TOO = ("data_lengths", "label_lengths", "beta", "moving_mean", "moving_var")
_FREE_BY_OPERATOR = {
    **dict.fromkeys(BATCH_NORMS, "gamma"),
    "Embedding": "data",
    "GroupNorm": "gamma",
    "InstanceNorm": "gamma",
    "LayerNorm": "gamma",
    "_histogram": "bins",
    "broadcast_like": "rhs",
    "contrib.hawkesll": "marks",
    "contrib.index_copy": "index_vector",
    "reshape_like": "rhs",
}
_RESULT_DTYPES = {
    **dict.fromkeys(("shape_array", "size_array", "contrib.getnnz", "contrib.index_array"), int64),
    "_sample_unique_zipfian": int64,
    "contrib.allclose": uint8,
    **dict.fromkeys(("all_finite", "multi_all_finite", "multi_sum_sq"), float32),
}


class _Groups:
    """Sets of outputs that have one dtype."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._parents: dict[Output, Output] = {}
        self._dtypes: dict[Output, DType] = {}

    def _root(self, output: Output) -> Output:
        while (parent := self._parents.get(output)) is not None:
            self._parents[output] = self._parents.get(parent, parent)  # Halves the path.
            output = self._parents[output]
        return output

    def get(self, output: Output) -> DType | None:
        return self._dtypes.get(self._root(output))

    def set(self, output: Output, dtype: DType | None, where: Node) -> None:
        if dtype is not None:
            known = self._dtypes.setdefault(self._root(output), dtype)
            if known != dtype and self._strict:
                raise MXNetError(
                    f"infer_type: {where.name} needs one dtype, got {known.name} and "
                    f"{dtype.name}. Cast one of its inputs."
                )

    def suggest(self, output: Output, dtype: DType | None) -> None:
        if dtype is not None:
            self._dtypes.setdefault(self._root(output), dtype)

    def join(self, first: Output, second: Output, where: Node) -> None:
        first, second = self._root(first), self._root(second)
        if first != second:
            self.set(first, self._dtypes.get(second), where)
            self._parents[second] = first


def _tied_inputs(node: Node) -> list[Output]:
    assert node.op is not None
    if node.op.name in ("_subscript", "amp_multicast"):
        return list(node.inputs.values())[:1]
    free = (*_FREE, *_FREE_TOO, _FREE_BY_OPERATOR.get(node.op.name))
    return [output for key, output in node.inputs.items() if key not in free]


def _stated_dtype(node: Node, position: int) -> DType | None:
    """Return an output's dtype where the operator or an attribute decides it."""
    assert node.op is not None
    name, settings = node.op.name, settings_of(node.op, node.attributes)
    if name in _RESULT_DTYPES or (name, position) == ("_histogram", 0):
        return _RESULT_DTYPES.get(name, int64)
    if name == "Embedding" or (name == "random.multinomial" and position == 1):
        return None
    if name == "topk" and settings["ret_typ"] != "indices" and position == 0:
        return None
    stated: DType | None = settings.get("dtype", settings.get("out_dtype"))
    return float32 if stated is None and not node.inputs else stated


def _follow_user(node: Node, groups: _Groups) -> None:
    """Ask a `Custom` operator. An argument that nothing settles has the first known dtype."""
    definition = custom_definition(node.attributes)
    known = [groups.get(x) for x in list(node.inputs.values())[: len(definition.arguments)]]
    first = next((dtype for dtype in known if dtype is not None), None)
    if first is not None or not known:
        inputs, outputs = definition.dtypes([first if x is None else x for x in known])  # type: ignore[misc]
        for output, dtype in [*zip(node.inputs.values(), inputs), *zip(node.outputs, outputs)]:
            groups.suggest(output, dtype)


def _follow(node: Node, groups: _Groups) -> None:
    """Settle what depends on a node's dtypes without being equal to them."""
    assert node.op is not None
    if node.op.name == "Custom":
        return _follow_user(node, groups)
    inputs, tied = list(node.inputs.values()), _tied_inputs(node)
    settings = settings_of(node.op, node.attributes)
    if node.op.name == "Embedding":
        groups.suggest(tied[0], settings["dtype"])
    dtype = groups.get(tied[0]) if tied else None
    if dtype is None:
        return
    for output in inputs:
        groups.suggest(output, computing_dtype(dtype) if node.op.name in BATCH_NORMS else dtype)
    if node.op.name == "amp_cast":
        groups.suggest(node.outputs[0], settings["dtype"] if dtype in FLOATS else dtype)
    elif node.op.name == "amp_multicast":
        dtypes = [groups.get(output) or dtype for output in inputs]
        choose = min if settings["cast_narrow"] else max
        common = choose((x for x in dtypes if x in FLOATS), key=lambda x: x.itemsize, default=dtype)
        for output, own in zip(node.outputs, dtypes):
            groups.suggest(output, common if own in FLOATS else own)


def _with_bodies(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        for body in node.bodies:
            yield from _with_bodies(body.nodes)
        yield node


def infer_dtypes(
    nodes: Sequence[Node], given: Mapping[str, DType], strict: bool = False
) -> dict[Output, DType]:
    """Return the dtypes that follow from those `given` by name and those that variables declare.

    With `strict`, a conflict is an error. Otherwise expanding the operator will word one.
    """
    groups, nodes = _Groups(strict), list(_with_bodies(nodes))
    variables: dict[str, Node] = {}
    for node in nodes:
        if node.op is None:
            groups.join(Output(variables.setdefault(node.name, node), 0), Output(node, 0), node)
            groups.set(Output(node, 0), given.get(node.name, declared_dtype(node)), node)
            continue
        if node.bodies:
            pairs = [pair for body in node.bodies for pair in outer_inputs(node, body).items()]
            for inner, outer in [*pairs, *zip(node.bodies[-1].outputs, node.outputs)]:
                groups.join(outer, inner, node)
            continue
        if node.op.name == "Custom":
            continue
        tied = _tied_inputs(node)
        for output in [] if node.op.name.startswith("amp_") else node.outputs:
            stated = _stated_dtype(node, output.position)
            groups.set(output, stated, node)
            tied += [output] if stated is None else []
        for output in tied[1:]:
            groups.join(tied[0], output, node)
    for node in nodes:
        if node.op is not None and not node.bodies:
            _follow(node, groups)
    found = {output: groups.get(output) for node in nodes for output in node.outputs}
    return {output: dtype for output, dtype in found.items() if dtype is not None}
