"""One loop nest for all of a kernel's accesses."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

from minigluon.compiler.ir.access import Access
from minigluon.compiler.sizes import decided, distinct, least

_SHORT = 8  # An axis shorter than this cannot fill a vector.


class Loops:
    """Axes that count through a kernel's elements in row-major order.

    They are as few as will give each admitted access one stride for each axis.
    """

    def __init__(self, size: int, rows: Access | None) -> None:
        self._size, self._rows = size, rows
        self.sizes: tuple[int, ...] = (size,)
        self._cuts = distinct([size, 1])  # For each axis, how many elements lie inside it.
        self._weighted: list[tuple[Access, int]] = []
        if rows is not None:
            self.admit(rows, size, weight=0)

    def admit(self, access: Access, size: int, weight: int = 1) -> Access:
        """Return `access` of a value of `size`, over all elements, to suit the axes."""
        if size != self._size:
            access = self._spread(access)
        sizes = (n for n, _ in reversed(access.factors))
        new = [cut for cut in itertools.accumulate(sizes, operator.mul) if cut not in self._cuts]
        if new:
            cuts = sorted([*self._cuts, *new], reverse=True)
            pairs = list(itertools.pairwise(cuts))
            if any(outer % inner for outer, inner in pairs):
                return access.wrapped()  # Say, (2, 3) beside (3, 2): this one divides instead.
            self._cuts, self.sizes = cuts, tuple(outer // inner for outer, inner in pairs)
        elements = math.prod(n for n, stride in access.factors if stride)
        self._weighted.append((access, weight * elements))
        return access

    def _spread(self, access: Access) -> Access:
        """Repeat an access that has one element for each row over that row."""
        assert self._rows is not None
        kept = tuple(n if stride else 1 for n, stride in self._rows.factors)
        return access.broadcast(kept, tuple(n for n, _ in self._rows.factors))

    @property
    def reduced(self) -> tuple[bool, ...]:
        if self._rows is None:
            return (False,) * len(self.sizes)
        return tuple(stride == 0 for stride in self.strides(self._rows))

    def strides(self, access: Access) -> tuple[int, ...]:
        strides = access.strides(self.sizes)
        assert strides is not None
        return tuple(strides)

    def fastest(self) -> int:
        """Return the axis to run innermost: the one that jumps about least in memory."""
        sizes = self.sizes
        if len(sizes) == 1:
            return 0
        jumps = [0] * len(sizes)
        for access, weight in self._weighted:
            for axis, stride in enumerate(self.strides(access)):
                if stride not in (0, 1):
                    jumps[axis] += weight * least(abs(stride), 16)
        return decided(_least_jumpy, *sizes, *jumps)

    def walk(self, size: int) -> Access:
        """Return the layout, for a value of each element or of each row, that it is made in."""
        sizes, fastest = self.sizes, self.fastest()
        if size != self._size:
            sizes = tuple(1 if reduced else n for n, reduced in zip(sizes, self.reduced))
        return dense_along(sizes, fastest) if math.prod(sizes) == size else Access.dense(size)


def _least_jumpy(*numbers: int) -> int:
    """Return the best of the long axes, given the axes' sizes and then their jumps."""
    sizes, jumps = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    long = [axis for axis, n in enumerate(sizes) if n >= min(_SHORT, max(sizes))]
    return min(reversed(long), key=jumps.__getitem__)


def dense_along(sizes: Sequence[int], fastest: int) -> Access:
    """Return the dense layout that is row-major, but for having the axis `fastest` innermost."""
    strides, inside = [1] * len(sizes), sizes[fastest]
    for axis in reversed(range(len(sizes))):
        if axis != fastest:
            strides[axis], inside = inside, inside * sizes[axis]
    return Access.of(zip(sizes, strides))
