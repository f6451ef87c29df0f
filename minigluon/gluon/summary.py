"""The table that `Block.summary` prints: each layer's output shape and parameter count."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from minigluon import autograd
from minigluon.gluon.parameter import Parameter
from minigluon.ndarray import NDArray

if TYPE_CHECKING:
    from minigluon.gluon.block import Block

_WIDTH = 80


def summarize(network: Block, inputs: Sequence[Any]) -> str:
    """Run `network` on `inputs` in prediction mode, and return the table."""
    rows = [_row("Input", _shapes(inputs), 0)]
    used: list[Parameter] = []
    for number, (block, shapes) in enumerate(_observe(network, inputs), start=1):
        # Not `params`, under which a modifier cell shows those of its child.
        own = list(dict.fromkeys([*block._params.values(), *block._reg_params.values()]))
        rows.append(_row(f"{type(block).__name__}-{number}", shapes, _count(own)))
        used += own
    total, unique = _count(used), _count(set(used))
    frozen = _count(parameter for parameter in used if parameter.grad_req == "null")
    return "\n".join(
        [
            "-" * _WIDTH,
            _row("Layer (type)", "Output Shape", "Param #"),
            "=" * _WIDTH,
            *rows,
            "=" * _WIDTH,
            "Parameters in forward computation graph, duplicate included",
            f"   Total params: {total}",
            f"   Trainable params: {total - frozen}",
            f"   Non-trainable params: {frozen}",
            f"Shared params in forward computation graph: {total - unique}",
            f"Unique parameters in model: {unique}",
            "-" * _WIDTH,
        ]
    )


def _observe(network: Block, inputs: Sequence[Any]) -> list[tuple[Block, str]]:
    """Return the blocks, containers aside, and their output shapes, as the calls finish."""
    from minigluon.gluon.nn.containers import Chain  # Layers are built on `Block`.

    calls = []

    def note(block: Block, inputs: Any, output: Any) -> None:
        calls.append((block, _shapes(output if isinstance(output, list | tuple) else [output])))

    with ExitStack() as stack, autograd.pause():
        for block in network._walk():
            if not isinstance(block, Chain):
                stack.enter_context(block.register_forward_hook(note))
            if getattr(block, "_active", False):  # A compiled block does not call its children.
                stack.callback(setattr, block, "_active", True)
                vars(block)["_active"] = False
        network(*inputs)
    return calls


def _shapes(values: Sequence[Any]) -> str:
    return ", ".join(map(_shape, values))


def _shape(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{_shapes(value)}]"
    return str(value.shape) if isinstance(value, NDArray) else type(value).__name__


def _count(parameters: Iterable[Parameter]) -> int:
    return sum(math.prod(each.shape or ()) for each in parameters if each._is_shaped())


def _row(layer: str, shapes: str, count: int | str) -> str:
    return f"{layer:>20}  {shapes:>42} {count:>15}"
