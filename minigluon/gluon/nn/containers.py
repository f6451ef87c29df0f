"""Blocks that run other blocks, one after another."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterator
from typing import Any

from minigluon.base import MXNetIndexError
from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.support.arguments import integer

__all__ = ["HybridSequential", "Sequential"]


class Chain(Block):
    """What both containers share: children that behave as a list."""

    _is_chain = True

    def add(self, *blocks: Block) -> None:
        """Append `blocks`, in order."""
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._children.values())

    def __getitem__(self, key: int | slice) -> Any:
        """Return one child, or for a slice a container of this class with the same children."""
        children = list(self._children.values())
        if isinstance(key, slice):
            # A subclass keeps its settings, though its constructor may need arguments.
            part = copy.copy(self)
            base: type[Block] = HybridBlock if isinstance(self, HybridBlock) else Block
            base.__init__(part, prefix=self.prefix)
            part.add(*children[key])
            return part
        if not -len(children) <= integer(self, "an index", key, low=-math.inf) < len(children):
            raise MXNetIndexError(
                f"{type(self).__name__}: index {key} is out of range for {len(children)} blocks"
            )
        return children[key]


class Sequential(Chain):
    """Feeds each block's output to the next. It holds blocks of any kind."""

    def forward(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Hybridize each child on its own. Nothing fuses from one child to the next."""
        if active and len(self) > 1 and all(isinstance(block, HybridBlock) for block in self):
            warnings.warn(
                f"Every block in {self.name!r} can be hybridized. As a HybridSequential it "
                "would compile as a whole, and run faster.",
                stacklevel=2,
            )
        super().hybridize(active, **kwargs)


class HybridSequential(Chain, HybridBlock):
    """Feeds each block's output to the next, and compiles as a whole once hybridized.

    >>> from minigluon.gluon import nn
    >>> net = HybridSequential()
    >>> net.add(nn.Dense(16, activation="relu"), nn.Dense(2))
    >>> net
    HybridSequential(
      (0): Dense(None -> 16, Activation(relu))
      (1): Dense(None -> 2, linear)
    )
    """

    _hands_arrays_on = True

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x
