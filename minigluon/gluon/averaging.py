"""An exponential moving average of a network's parameters."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator
from typing import Any

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.base import FLOATS, MXNetError, computing_dtype
from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.ndarray import NDArray
from minigluon.support.arguments import number, refuse


class MovingAverage(HybridBlock):
    """Follows the floating parameters of `net`: `average = decay * average + (1 - decay) * value`.

    The averages start at the present values, and have 32 bits or more. They are this block's
    parameters, so `save_parameters` and a `Checkpoint` store them. `decay` may change at any time.

    >>> from minigluon.gluon import nn
    >>> net = nn.Dense(1, in_units=1, use_bias=False)
    >>> net.initialize("zeros")
    >>> average = MovingAverage(net, decay=0.75)
    >>> net.weight.set_data([[8]])
    >>> average.update()
    >>> with average.applied():
    ...     net.weight.data().item()
    2.0
    """

    def __init__(self, net: Block, decay: float = 0.999, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(net, Block):
            refuse(self, "net", "a Block", type(net))
        self.decay = number(self, "decay", decay, 0, 1)
        # In a plain list, the network's parameters would be saved with this block's.
        self._followed = types.SimpleNamespace(pairs=[])
        paths = {parameter: path for path, parameter in net.params_by_path().items()}
        for parameter, path in paths.items():
            if parameter.dtype in FLOATS:
                value, dtype = parameter.list_data()[0], computing_dtype(parameter.dtype)
                average = self.params.get(path, dtype=dtype, differentiable=False)
                average._load_init(value, value.context, cast_dtype=True)
                self._reg_params[path] = average
                self._followed.pairs.append((average, parameter))
        if not self._followed.pairs:
            raise MXNetError(f"MovingAverage: {net.name} has no floating parameter")
        self.hybridize()

    def update(self) -> None:
        """Move the averages, in one compiled call. Call it after each `Trainer.step`."""
        share = 1 - number(self, "decay", self.decay, 0, 1)
        (ctx,) = self._followed.pairs[0][0].list_ctx()
        with autograd.pause():
            self(nd.array([share], ctx, "float64"))

    def forward(self, share: NDArray) -> None:
        for average, parameter in self._followed.pairs:
            old, new = average.data(share.context), parameter.data(share.context)
            change = (new.astype(average.dtype) - old).as_nd_ndarray() * share.astype(average.dtype)
            old[...] = old + change.reshape_like(old)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Give the network the averages for a while, to evaluate or save it."""
        pairs = self._followed.pairs
        with autograd.pause():
            kept = [[x.copy() for x in parameter.list_data()] for _, parameter in pairs]
        try:
            for average, parameter in pairs:
                parameter.set_data(average.data())
            yield
        finally:
            with autograd.pause():
                for (_, parameter), copies in zip(pairs, kept):
                    for copy, array in zip(copies, parameter.list_data()):
                        copy.copyto(array)
