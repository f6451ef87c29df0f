"""The private parts of MXNet's blocks that programs reach for, made from ours on demand."""

from __future__ import annotations

from typing import Any

from minigluon import gluon, symbol
from minigluon.base import MXNetError
from minigluon.classic.alias.cached_op import CachedOp
from minigluon.gluon import naming


class BlockScope(naming.NameScope):
    """`gluon.block._BlockScope`."""

    @staticmethod
    def create(prefix: str | None, params: Any, hint: str) -> tuple[str, gluon.ParameterDict]:
        """Return the full prefix and the parameter dict of a new block."""
        return naming.name_block(hint, prefix, params)


def _cached_graph(block: gluon.HybridBlock) -> tuple[Any, ...]:
    """Return the inputs and the graph that `export` would write, or () before the first call."""
    from minigluon.gluon import export
    from minigluon.symbol.files.writing import to_json

    if isinstance(block, gluon.SymbolBlock):
        return list(map(symbol.var, block._input_names)), block._graph
    if block._traces.latest is None:
        return ()
    trace = export.trace_of(block)
    export.name_variables(block, trace)
    inputs = [symbol.var(node.name) for node in trace.argument_nodes]
    return inputs, symbol.load_json(to_json(trace.outputs, trace.expansion.values, False))


def _cached_op(block: gluon.HybridBlock) -> CachedOp | None:
    return None if block._traces.latest is None else CachedOp(_cached_graph(block)[1])


def _forget(block: gluon.HybridBlock, nothing: Any) -> None:
    if nothing:
        raise MXNetError("a block's cached graph can only be cleared. Use gluon.SymbolBlock.")
    block._clear_cached_op()


cached_graph, cached_op = property(_cached_graph, _forget), property(_cached_op, _forget)


def unfuse(layer: Any) -> Any:
    """Return a stack of cells that share the parameters of a recurrent layer."""
    rnn, network = gluon.rnn, layer._network
    if network.projection or layer._clipping.low is not None:
        raise MXNetError("_unfuse: cells have no projection and do not clip their states")
    kind = {"lstm": rnn.LSTMCell, "gru": rnn.GRUCell}.get(network.mode, rnn.RNNCell)
    options = {"activation": network.mode.removeprefix("rnn_")} if kind is rnn.RNNCell else {}
    stack = rnn.HybridSequentialRNNCell(prefix=layer.prefix, params=layer.params)
    with stack.name_scope():
        for depth in range(network.layers):
            cells = []
            for side in "lr"[: network.directions]:
                prefix = f"{side}{depth}_"
                size = max(layer._reg_params[f"{prefix}i2h_weight"].shape[1], 0)
                cells.append(kind(network.hidden, input_size=size, prefix=prefix, **options))
            stack.add(rnn.BidirectionalCell(*cells) if len(cells) > 1 else cells[0])
            if layer._dropout and depth < network.layers - 1:
                stack.add(rnn.DropoutCell(layer._dropout))
    return stack
