"""The layers of `gluon.contrib.nn`."""

from __future__ import annotations

from typing import Any

from minigluon import ndarray as nd
from minigluon.base import MAX_AXES
from minigluon.core import dialects
from minigluon.gluon import nn
from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.nn.windows import Sizes, sizes
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.support.arguments import forwarded, integer

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


class Concurrent(nn.Sequential):
    """Gives its input to each of its blocks, and joins their outputs along `axis`."""

    def __init__(
        self, axis: int = -1, prefix: str | None = None, params: ParameterDict | None = None
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = integer(self, "axis", axis, low=-MAX_AXES)

    def forward(self, x: Any) -> Any:
        return dialects.for_either_kind(nd.concat)(*[block(x) for block in self], dim=self.axis)


class HybridConcurrent(nn.HybridSequential):
    """A `Concurrent` that compiles as a whole once hybridized.

    >>> net = HybridConcurrent(axis=1)
    >>> net.add(nn.Dense(2), Identity())
    >>> net.initialize()
    >>> net(nd.ones((4, 3))).shape
    (4, 5)
    """

    def __init__(
        self, axis: int = -1, prefix: str | None = None, params: ParameterDict | None = None
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = integer(self, "axis", axis, low=-MAX_AXES)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.concat(*[block(x) for block in self], dim=self.axis)


class Identity(HybridBlock):
    """Returns its input: the shortcut among the branches of a `HybridConcurrent`."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SparseEmbedding(Block):
    """An embedding whose weight and gradient are row-sparse, so updates skip unused rows."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "input_dim": integer(self, "input_dim", input_dim, low=1),
            "output_dim": integer(self, "output_dim", output_dim, low=1),
        }
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            dtype=dtype,
            init=weight_initializer,
            stype="row_sparse",
            grad_stype="row_sparse",
        )

    def __repr__(self) -> str:
        mapping = "{input_dim} -> {output_dim}".format(**self._kwargs)
        return f"{type(self).__name__}({mapping}, {self.weight.dtype})"

    def forward(self, x: Any) -> Any:
        weight = self.weight.row_sparse_data(x)
        return nd.Embedding(x, weight, dtype=weight.dtype, sparse_grad=True, **self._kwargs)


class SyncBatchNorm(nn.BatchNorm):
    """`BatchNorm` on axis 1, with statistics from the batches of all ranks of a job.

    Make the `Trainer`, which joins the job, before the first training pass. The devices of one
    process share nothing, so to train with batch statistics `num_devices` must be None, 1 or the
    number of ranks.
    """

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        arguments = forwarded(locals())
        del arguments["num_devices"]
        super().__init__(1, **arguments)
        devices = 1 if num_devices is None else integer(self, "num_devices", num_devices, low=1)
        settings: dict[str, Any] = {**self._kwargs, "ndev": devices, "key": self.prefix}
        del settings["axis"]
        self._kwargs = settings

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        statistics = running_mean, running_var
        return F.contrib.SyncBatchNorm(x, gamma, beta, *statistics, name="fwd", **self._kwargs)


class _PixelShuffle(HybridBlock):
    _axes: int

    def __init__(self, factor: Sizes) -> None:
        super().__init__()
        self._factors = sizes(self, "factor", factor, self._axes, low=1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._axes > 1 else self._factors[0]})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # Reshape codes, not sizes, so that the layer also serves symbols without shapes.
        for factor in reversed(self._factors):
            x = F.reshape(x, (0, -4, -1, factor, -2))
        count = self._axes
        pairs = [axis for i in range(2, 2 + count) for axis in (i + count, i)]
        return F.reshape(F.transpose(x, (0, 1, *pairs)), (0, 0, *[-3] * count))


class PixelShuffle1D(_PixelShuffle):
    """Moves channels into space: (N, C * f, W) becomes (N, C, W * f)."""

    _axes = 1


class PixelShuffle2D(_PixelShuffle):
    """Moves channels into space: (N, C * f1 * f2, H, W) becomes (N, C, H * f1, W * f2).

    >>> PixelShuffle2D((2, 3))(nd.ones((1, 12, 3, 5))).shape
    (1, 2, 6, 15)
    """

    _axes = 2


class PixelShuffle3D(_PixelShuffle):
    """As `PixelShuffle2D`, with a factor each for depth, height and width."""

    _axes = 3
