"""An ONNX graph under construction, as plain lists. `g.Add(x, 1)` appends a node."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import DType, Shape, boolean, computing_dtype, int64
from minigluon.ops.shapes import moved_order

END = 2**63 - 1  # As a slice's bound, past the end of any axis.

_TESTS = "Equal Less LessOrEqual Greater GreaterOrEqual IsNaN".split()  # noqa: SIM905
_GIVES = dict.fromkeys(_TESTS, boolean) | dict.fromkeys(("Shape", "ArgMax", "ArgMin"), int64)

# Weights are rearranged here, since runtimes want them as initializers.
_FOLDED: dict[str, Callable[..., np.ndarray]] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, index, axis: np.take(x, index, axis),
    "Reshape": lambda x, shape, allowzero=0: x.reshape(
        shape if allowzero else [n or x.shape[i] for i, n in enumerate(shape)]
    ),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the graph. Only an operator's arguments have a `traced` shape.

    A form may rely on that shape's length, and on the sizes that weights or attributes fix.
    """

    name: str
    dtype: DType
    traced: Shape = ()
    constant: np.ndarray | None = None

    @property
    def ndim(self) -> int:
        return len(self.traced)


class Step(NamedTuple):
    op: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any]


class Subgraph(NamedTuple):
    steps: list[Step]
    inputs: list[Tensor]
    outputs: list[Tensor]


class Builder:
    """An input may be a tensor, None, a list of sizes, or a number in the others' dtype."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.stem = ""
        self._count = 0

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        return lambda *inputs, **attributes: self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[Tensor]:
        """Append a node with `count` outputs."""
        typed = [x for x in inputs[op == "Where" :] if isinstance(x, Tensor)]
        dtype = typed[0].dtype if typed else int64
        given = [self._tensor(x, dtype) for x in inputs]
        constants = [x.constant for x in given if x is not None and x.constant is not None]
        if op in _FOLDED and len(constants) == len(given):
            return [self.constant(_FOLDED[op](*constants, **attributes))]
        dtype = attributes["to"] if op == "Cast" else _GIVES.get(op, dtype)
        outputs = [Tensor(self._name(op), dtype) for _ in range(count)]
        self.steps.append(Step(op, given, outputs, attributes))
        return outputs

    def _name(self, kind: str) -> str:
        self._count += 1
        return f"{self.stem}/{kind}_{self._count}"

    def _tensor(self, x: Any, dtype: DType) -> Tensor | None:
        if x is None or isinstance(x, Tensor):
            return x
        return self.vector(x) if isinstance(x, Sequence) else self.constant(x, dtype)

    def constant(self, numbers: Any, dtype: DType | None = None) -> Tensor:
        array = np.asarray(numbers) if dtype is None else np.asarray(numbers).astype(dtype)
        return Tensor(self._name("Constant"), array.dtype, array.shape, array)

    def parameter(self, dtype: DType, traced: Shape) -> Tensor:
        """Return a new input for a subgraph."""
        return Tensor(self._name("Parameter"), dtype, traced)

    def vector(self, items: Sequence[int | Tensor]) -> Tensor:
        """Join whole numbers and int64 vectors."""
        parts = [x if isinstance(x, Tensor) else self.constant([x], int64) for x in items]
        if len(parts) == 1:
            return parts[0]
        return self.Concat(*parts, axis=0) if parts else self.constant([], int64)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype == dtype:
            return x
        return dataclasses.replace(self.Cast(x, to=dtype), traced=x.traced)

    def size(self, x: Tensor, axis: int) -> Tensor:
        """Return the size that `axis` has when the graph runs, as a vector of one."""
        return self.Shape(x, start=axis, **({} if axis == -1 else {"end": axis + 1}))

    def sizes(self, x: Tensor) -> list[Tensor]:
        return [self.size(x, axis) for axis in range(x.ndim)]

    def product(self, sizes: Sequence[Any]) -> Tensor:
        return functools.reduce(self.Mul, [self.vector([n]) for n in sizes or [1]])

    def reshape(self, x: Tensor, sizes: Any) -> Tensor:
        """Reshape to sizes that may be 0, which a plain `Reshape` reads as "keep this axis"."""
        return self.Reshape(x, sizes, allowzero=1)

    def count_to(self, size: Tensor, axis: int = 0, ndim: int = 1) -> Tensor:
        """Return 0, 1, ... `size` - 1, laid along one of `ndim` axes."""
        return self.along(self.Range(0, self.Squeeze(size), 1), axis, ndim)

    def along(self, vector: Tensor, axis: int, ndim: int) -> Tensor:
        return self.Reshape(vector, [-1 if i == axis % ndim else 1 for i in range(ndim)])

    def filled(self, shape: Any, number: float, dtype: DType) -> Tensor:
        return self.Expand(self.constant(number, computing_dtype(dtype)), shape)

    def cut(self, x: Tensor, axis: int, start: Any, stop: Any, step: int | None = None) -> Tensor:
        """Slice one axis as Python does. The bounds may be sizes."""
        if x.constant is not None and not any(isinstance(n, Tensor) for n in (start, stop)):
            before = (slice(None),) * (axis % x.constant.ndim)
            return self.constant(x.constant[(*before, slice(start, stop, step))])
        if step and step < 0 and isinstance(start, int) and start < -1:
            # From before the axis' beginning ONNX would take one element, and Python takes none.
            mirrored = self.cut(x, axis, None, None, -1)
            return self.cut(mirrored, axis, ~start, None if stop is None else ~stop, -step)
        first, last = (END, -END) if step and step < 0 else (0, END)
        bounds = [first if start is None else start], [last if stop is None else stop]
        return self.Slice(x, *bounds, [axis], [step or 1])

    def move(self, x: Tensor, ndim: int, source: int, destination: int) -> Tensor:
        """Move one of `ndim` axes. The others keep their order."""
        order = moved_order(ndim, [source], [destination])
        return x if order == sorted(order) else self.Transpose(x, perm=order)
