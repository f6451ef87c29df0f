"""Operators on a batch of padded sequences.

Time is the first axis and the batch the second, or with `axis=1` the other way round.
Lengths may have any dtype and get no gradient. Floats are truncated, a negative length counts
as 0, and one past the end counts as the whole sequence.
"""

from __future__ import annotations

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks, scalars
from minigluon.ops.indexing import as_integers
from minigluon.ops.reductions import index_dtype
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index


def clipped_lengths(lengths: Value, name: str, batch: int, steps: int) -> Value:
    """Return one length for each sample of a batch, as integers from 0 to `steps`."""
    whole = as_integers(checks.shaped(lengths, (batch,), name), steps)
    return ir.cast(ir.clamp(whole, 0, steps), index_dtype(steps))


def without_padding(x: Value, lengths: Value, name: str) -> tuple[Value, Value]:
    """Return (time, batch, channels) with zeros past the `lengths`, and a mask of the other steps.

    So NaN in the padding cannot reach the gradients.
    """
    ends = clipped_lengths(lengths, name, x.shape[1], x.shape[0])
    valid = ir.positions(x, 0, ends.dtype) < ir.along(ends, 1, 3)
    return ir.where(valid, x, 0), valid


def _ends(data: Value, lengths: Value | None, use_lengths: bool, axis: int) -> Value | None:
    """Check a call, and return its lengths laid along the batch axis, if it has any."""
    checks.with_axes(data, 2, or_more=True)
    if axis not in (0, 1):
        raise MXNetError(f"axis must be 0 (time first) or 1 (batch first), got {axis}")
    checks.switched(lengths, "sequence_length", use_lengths, f"use_sequence_length={use_lengths}")
    if lengths is None:
        return None
    ends = clipped_lengths(lengths, "sequence_length", data.shape[1 - axis], data.shape[axis])
    return ir.along(ends, 1 - axis, data.ndim)


LENGTHS = {"sequence_length": lambda s: s["use_sequence_length"]}


@operator("SequenceMask", mask="moves", needs=LENGTHS)
def sequence_mask(
    data: Value,
    sequence_length: Index | None = None,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> Value:
    """Replace the steps from each sample's length onward by `value`."""
    ends = _ends(data, sequence_length, use_sequence_length, axis)
    if ends is None:
        return apply("copy", data)
    return ir.where(
        ir.positions(data, axis, ends.dtype) < ends, data, scalars.filler(value, data, "value")
    )


@operator("SequenceLast", mask="moves", needs=LENGTHS)
def sequence_last(
    data: Value,
    sequence_length: Index | None = None,
    use_sequence_length: bool = False,
    axis: int = 0,
) -> Value:
    """Take each sample's last step, which removes the time axis. A length of 0 gives zeros."""
    ends = _ends(data, sequence_length, use_sequence_length, axis)
    shape = data.shape[:axis] + data.shape[axis + 1 :]
    if data.shape[axis] == 0:
        return ir.constant(0, data.dtype, shape)
    if ends is None:
        return apply("copy", ir.reshape(ir.slice_along(data, axis, slice(-1, None)), shape))

    def rule(grad: Value, last: Value, data: Value, ends: Value) -> list[Value | None]:
        # A choice fuses with its neighbours; the scatter that `gather` leads to would not.
        chosen = apply("eq", ir.positions(data, axis, ends.dtype), ends - 1)
        return [ir.where(chosen, grad, 0), None]

    last = ir.where(ends > 0, ir.gather(data, ends - 1, axis), 0)
    return ir.reshape(ir.custom_gradient(last, [data, ends], rule), shape)


@operator("SequenceReverse", mask="moves", needs=LENGTHS)
def sequence_reverse(
    data: Value,
    sequence_length: Index | None = None,
    use_sequence_length: bool = False,
    axis: int = 0,
) -> Value:
    """Reverse each sample's steps, and leave its padding in place. MXNet has no `axis=1`."""
    ends = _ends(data, sequence_length, use_sequence_length, axis)
    if ends is None:
        return apply("copy", ir.flip(data, axis))

    def mirrored(x: Value, ends: Value) -> Value:
        steps = ir.positions(x, axis, ends.dtype)
        return ir.gather(x, ir.where(steps < ends, ends - 1 - steps, steps), axis)

    def rule(grad: Value, result: Value, data: Value, ends: Value) -> list[Value | None]:
        return [mirrored(grad, ends), None]  # Reversing is its own transpose.

    return ir.custom_gradient(mirrored(data, ends), [data, ends], rule)
