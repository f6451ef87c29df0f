"""A padded batch of sequences as a list of steps, which is how cells are unrolled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon import ndarray as nd
from minigluon import symbol as sym
from minigluon.core.methods import Array
from minigluon.gluon.rnn.states import known_type
from minigluon.support.arguments import integer, refuse

Unrolled = tuple[Any, list[Any]]  # The outputs, and the final states.


class Steps:
    """The arguments of one `unroll`, checked. `inputs` has a (batch, ...) array for each step.

    The padding of the inputs is set to 0, so that not even NaN in it can reach a gradient.
    """

    def __init__(
        self, owner: object, length: int, inputs: Any, layout: str, valid_length: Any
    ) -> None:
        self.length = integer(owner, "length", length, low=1)
        if not isinstance(layout, str) or layout.count("T") != 1 or layout.lstrip("T")[:1] != "N":
            refuse(owner, "layout", "such as 'NTC' or 'TNC'", layout)
        self.layout, self.axis, self.valid_length = layout, layout.index("T"), valid_length
        self.came_merged = isinstance(inputs, Array)
        given = inputs if isinstance(inputs, Sequence) else [inputs]
        if not given or not all(isinstance(x, Array) for x in given):
            refuse(owner, "inputs", "an NDArray, or a list of one for each step", type(inputs))
        self.F: Any = nd if isinstance(given[0], nd.NDArray) else sym
        if isinstance(inputs, Array):
            if (kind := known_type(inputs)) and kind.shape[self.axis : self.axis + 1] != (length,):
                refuse(owner, "inputs", f"{length} steps long, in layout {layout}", kind.shape)
            inputs = self.split(inputs, self.axis)
        elif len(inputs) != length:
            refuse(owner, "length", f"the number of inputs, {len(inputs)}", length)

        self.lengths: Any = None
        self._valid: list[Any] = []
        if valid_length is not None:
            if not isinstance(valid_length, Array):
                refuse(owner, "valid_length", "an NDArray", type(valid_length))
            step, kind = known_type(inputs[0]), known_type(valid_length)
            if step and kind and kind.shape != step.shape[:1]:
                refuse(owner, "valid_length", f"of shape {step.shape[:1]}", kind.shape)
            self.lengths = valid_length.astype("int32")
            self._valid = [self.lengths > i for i in range(length)]
        self.inputs = self.masked(inputs)

    def split(self, merged: Any, axis: int) -> list[Any]:
        parts = self.F.split(merged, num_outputs=self.length, axis=axis, squeeze_axis=True)
        return list(parts) if self.length > 1 else [parts]

    def choose(self, step: int, valid: Any, padding: Any) -> Any:
        """Return the rows of `valid` for the samples that reach `step`, and else of `padding`."""
        return self.F.where(self._valid[step], valid, padding) if self._valid else valid

    def masked(self, steps: Sequence[Any]) -> list[Any]:
        """Return `steps` with zeros in the padding."""
        if not self._valid:
            return list(steps)
        return [self.choose(step, x, self.F.zeros_like(x)) for step, x in enumerate(steps)]

    def reversed(self, steps: list[Any]) -> list[Any]:
        """Return `steps` with each sample reversed, and its padding left at the end."""
        if self.lengths is None:
            return steps[::-1]
        merged = self.F.stack(*steps, axis=0)
        return self.split(self.F.SequenceReverse(merged, self.lengths, use_sequence_length=True), 0)

    def through(self, cell: Any, inputs: list[Any], states: Any) -> Unrolled:
        """Unroll another cell over as many `inputs`, with the same padding. Outputs are a list."""
        return cell.unroll(self.length, inputs, states, self.layout, False, self.valid_length)

    def result(self, outputs: list[Any], merge_outputs: bool | None) -> Any:
        """Return `outputs` in the form that `unroll` promises."""
        merge = self.lengths is not None if merge_outputs is None else merge_outputs
        return self.F.stack(*outputs, axis=self.axis) if merge else outputs
