"""Where a value's elements lie in a buffer, and how each view changes that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from minigluon.base import Shape
from minigluon.compiler.ir.value import Value
from minigluon.compiler.ir.views import Region

Factor = tuple[int, int]  # (size, stride), in elements.


class Access(NamedTuple):
    """Maps an element's row-major number to its position in a buffer.

    The number is split into digits by the factors' sizes, outermost first. The position is
    `offset` plus each digit times its stride. No shape is involved, so a reshape changes nothing,
    and one axis may span several factors. Where a view cuts across factors, the position is
    itself an element number of `through`, which makes every chain of views expressible.

    >>> Access.strided((2, 3, 4), (12, 4, 1))
    Access(offset=0, factors=((24, 1),), through=None)
    >>> Access.strided((6, 4), (1, 6)).split((2, 3, 4))
    [((2, 3),), ((3, 1),), ((4, 6),)]
    """

    offset: int
    factors: tuple[Factor, ...]  # None has size 1, and no two neighbours could be one.
    through: Access | None = None

    @staticmethod
    def of(factors: Iterable[Factor], offset: int = 0, through: Access | None = None) -> Access:
        merged: list[Factor] = []
        for size, stride in factors:
            if merged and merged[-1][1] == size * stride:
                merged[-1] = (merged[-1][0] * size, stride) if size > 1 else merged[-1]
            elif size > 1:
                merged.append((size, stride))
        return Access(offset, tuple(merged), through)

    @staticmethod
    def strided(shape: Shape, strides: Sequence[int]) -> Access:
        return Access.of(zip(shape, strides))

    @staticmethod
    def dense(size: int) -> Access:
        return Access.of([(size, 1)])

    def split(self, shape: Sequence[int]) -> list[tuple[Factor, ...]] | None:
        """Return the factors of each axis of `shape`, or None if an axis ends inside a digit."""
        remaining = list(self.factors)
        axes: list[tuple[Factor, ...]] = []
        for length in reversed(shape):
            axis: list[Factor] = []
            while length > 1:
                size, stride = remaining.pop()
                if size > length and size % length == 0:
                    remaining.append((size // length, stride * length))
                    size = length
                if length % size:
                    return None
                axis.insert(0, (size, stride))
                length //= size
            axes.insert(0, tuple(axis))
        return axes

    def strides(self, shape: Sequence[int]) -> list[int] | None:
        """Return one stride for each axis of `shape`, if that describes the outermost mapping."""
        axes = self.split(shape)
        if axes is None or any(len(axis) > 1 for axis in axes):
            return None
        return [axis[0][1] if axis else 0 for axis in axes]

    def wrapped(self) -> Access:
        """Return the same mapping behind a dense one, which any shape splits."""
        return Access.of([(math.prod(size for size, _ in self.factors), 1)], 0, self)

    def _by_axis(
        self, shape: Shape, plain: Iterable[int] = ()
    ) -> tuple[Access, list[tuple[Factor, ...]]]:
        """Split by `shape`, wrapping first unless each `plain` axis gets a single stride."""
        axes = self.split(shape)
        if axes is None or any(len(axes[axis]) > 1 for axis in plain):
            return self.wrapped()._by_axis(shape)
        return self, axes

    def transposed(self, shape: Shape, order: Sequence[int]) -> Access:
        base, axes = self._by_axis(shape)
        return Access.of((f for axis in order for f in axes[axis]), base.offset, base.through)

    def sliced(self, shape: Shape, region: Region, part: Shape) -> Access:
        cut = [i for i in range(len(shape)) if part[i] != shape[i] or region[i] != (0, 1)]
        base, axes = self._by_axis(shape, cut)
        offset = base.offset
        for axis in cut:
            (start, step), stride = region[axis], axes[axis][0][1] if axes[axis] else 0
            offset += start * stride
            axes[axis] = ((part[axis], stride * step),)
        return Access.of((f for axis in axes for f in axis), offset, base.through)

    def broadcast(self, shape: Shape, wider: Shape) -> Access:
        base, axes = self._by_axis((1,) * (len(wider) - len(shape)) + shape)
        factors = [f for axis, n in zip(axes, wider) for f in axis or [(n, 0)]]
        return Access.of(factors, base.offset, base.through)

    def pinned(self, shape: Shape, axis: int, length: int) -> tuple[Access, int]:
        """Return the access of `length` repeats of index 0 along `axis`, and that axis's stride."""
        base, axes = self._by_axis(shape, [axis])
        stride = axes[axis][0][1] if axes[axis] else 0
        axes[axis] = ((length, 0),)
        return Access.of((f for axis in axes for f in axis), base.offset, base.through), stride

    def viewed(self, view: Value) -> Access:
        """Return the access of `view`, given that this is the access of its input."""
        shape = view.inputs[0].shape
        if view.op == "reshape":
            return self
        if view.op == "transpose":
            return self.transposed(shape, view.attrs.order)
        if view.op == "slice":
            return self.sliced(shape, view.attrs.region, view.shape)
        if view.op == "broadcast":
            return self.broadcast(shape, view.shape)
        steps, dilations = view.attrs
        lead = len(shape) - len(steps)
        base, axes = self._by_axis(shape, range(lead, len(shape)))
        space = [axis[0][1] if axis else 0 for axis in axes[lead:]]
        strides = [stride * by for stride, by in zip(space * 2, (*steps, *dilations))]
        factors = [*(f for axis in axes[:lead] for f in axis), *zip(view.shape[lead:], strides)]
        return Access.of(factors, base.offset, base.through)
