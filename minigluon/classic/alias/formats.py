"""MXNet's record of how a block's arrays nest, which GluonTS stores beside an exported graph.

A format is 0 for an array, -1 for None, a count for a symbol with several outputs, or a list.
"""

from __future__ import annotations

from typing import Any

from minigluon import autograd
from minigluon.core.methods import Array
from minigluon.core.tracing import nesting
from minigluon.core.tracing.tracer import heads_of
from minigluon.gluon import HybridBlock, SymbolBlock
from minigluon.support.arguments import refuse
from minigluon.symbol import Symbol


def flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """Return the arrays and Nones in the nested lists `args`, and their format."""
    if args is None:
        return [None], -1
    if isinstance(args, Array):
        outputs = len(heads_of(args)) if isinstance(args, Symbol) else 1
        return [args], outputs if outputs > 1 else 0
    if not isinstance(args, list | tuple):
        refuse("HybridBlock", f"the {inout_str}", "arrays in nested lists", args)
    parts = [flatten(item, inout_str) for item in args]
    return [leaf for leaves, _ in parts for leaf in leaves], [fmt for _, fmt in parts]


def regroup(args: Any, fmt: Any) -> Any:
    """Undo `flatten`."""
    leaves = iter(args)

    def take(fmt: Any) -> Any:
        if isinstance(fmt, list):
            return [take(part) for part in fmt]
        return [next(leaves) for _ in range(fmt)] if fmt > 0 else next(leaves)

    return take(fmt)


def _format(structure: nesting.Structure) -> Any:
    if nesting.is_array(structure):
        return 0
    assert structure is not None
    is_constant = structure[0] is None or nesting.is_object(structure)
    return -1 if is_constant else [_format(item) for item in structure[1]]


def _structure(fmt: Any) -> nesting.Structure:
    if fmt in (0, -1):
        return nesting.flatten(None, []) if fmt else None
    return list, tuple(map(_structure, fmt if isinstance(fmt, list) else [0] * fmt))


def _in_format(block: HybridBlock) -> Any:
    if "_in_format" in vars(block):
        return vars(block)["_in_format"]
    if block._traces.latest is not None:
        return _format(block._traces.latest[0][0])
    return [0] * len(block._input_names) if isinstance(block, SymbolBlock) else None


def _set_in_format(block: HybridBlock, fmt: Any) -> None:
    vars(block)["_in_format"] = fmt  # Only to be read back: inputs may nest in any way.


def _out_format(block: HybridBlock) -> Any:
    if isinstance(block, SymbolBlock):
        return _format(block._nesting)
    formats = [None]

    def noting(*args: Any, **kwargs: Any) -> Any:
        results = block._traced(*args, **kwargs)
        formats.append(_format(nesting.flatten(results, [])))
        return results

    with autograd.pause(train_mode=False):  # As in `export`.
        block._traces.trace_latest(noting)
    return formats[-1]


def _set_out_format(block: SymbolBlock, fmt: Any) -> None:
    block._nesting = _structure(fmt)
    block.hybridize(block._active)


in_format = property(_in_format, _set_in_format)
out_format = property(_out_format, _set_out_format)
