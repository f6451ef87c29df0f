"""Layers that take the maximum or the mean of each window, or of all positions.

`strides` defaults to `pool_size`. Along each spatial axis the output has the size
(size + 2 * padding - pool_size) / stride + 1, rounded down, or up with `ceil_mode`. A mean counts
the padding as zeros, unless `count_include_pad` is off. A global layer leaves each size at 1.
The order of `layout` and `ceil_mode` differs from class to class, as it does in MXNet.
"""

from __future__ import annotations

from typing import Any

from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.nn.windows import LAYOUTS, Sizes, sizes
from minigluon.support.arguments import choice

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
]


class _Pooling(HybridBlock):
    """Pooling over `axes` spatial axes."""

    def __init__(
        self,
        axes: int,
        pool_type: str,
        pool_size: Sizes,
        strides: Sizes | None,
        padding: Sizes,
        ceil_mode: bool,
        layout: str,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        kernel = sizes(self, "pool_size", pool_size, axes, low=1)
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": kernel if strides is None else sizes(self, "strides", strides, axes, low=1),
            "pad": sizes(self, "padding", padding, axes, low=0),
            "global_pool": False,
            "pool_type": pool_type,
            "layout": choice(self, "layout", layout, LAYOUTS[axes]),
            "pooling_convention": "full" if ceil_mode else "valid",
        }

    def _alias(self) -> str:
        return "pool"

    def __repr__(self) -> str:
        return (
            "{name}(size={kernel}, stride={stride}, padding={pad}, ceil_mode={ceil_mode}, "
            "global_pool={global_pool}, pool_type={pool_type}, layout={layout})"
        ).format(
            name=type(self).__name__,
            ceil_mode=self._kwargs["pooling_convention"] == "full",
            **self._kwargs,
        )

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)


class _GlobalPooling(_Pooling):
    """Pooling with one window that covers everything."""

    def __init__(self, axes: int, pool_type: str, layout: str, **kwargs: Any) -> None:
        super().__init__(axes, pool_type, 1, None, 0, True, layout, **kwargs)
        self._kwargs["global_pool"] = True


class MaxPool1D(_Pooling):
    """The maximum of each window of (batch, channels, width)."""

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, "max", pool_size, strides, padding, ceil_mode, layout, **kwargs)


class MaxPool2D(_Pooling):
    """The maximum of each window of (batch, channels, height, width)."""

    def __init__(
        self,
        pool_size: Sizes = (2, 2),
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str = "NCHW",
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(2, "max", pool_size, strides, padding, ceil_mode, layout, **kwargs)


class MaxPool3D(_Pooling):
    """The maximum of each window of (batch, channels, depth, height, width)."""

    def __init__(
        self,
        pool_size: Sizes = (2, 2, 2),
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        **kwargs: Any,
    ) -> None:
        super().__init__(3, "max", pool_size, strides, padding, ceil_mode, layout, **kwargs)


class AvgPool1D(_Pooling):
    """The mean of each window of (batch, channels, width)."""

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, "avg", pool_size, strides, padding, ceil_mode, layout, **kwargs)
        self._kwargs["count_include_pad"] = count_include_pad


class AvgPool2D(_Pooling):
    """The mean of each window of (batch, channels, height, width)."""

    def __init__(
        self,
        pool_size: Sizes = (2, 2),
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str = "NCHW",
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(2, "avg", pool_size, strides, padding, ceil_mode, layout, **kwargs)
        self._kwargs["count_include_pad"] = count_include_pad


class AvgPool3D(_Pooling):
    """The mean of each window of (batch, channels, depth, height, width)."""

    def __init__(
        self,
        pool_size: Sizes = (2, 2, 2),
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(3, "avg", pool_size, strides, padding, ceil_mode, layout, **kwargs)
        self._kwargs["count_include_pad"] = count_include_pad


class GlobalMaxPool1D(_GlobalPooling):
    """The maximum of each channel of (batch, channels, width)."""

    def __init__(self, layout: str = "NCW", **kwargs: Any) -> None:
        super().__init__(1, "max", layout, **kwargs)


class GlobalMaxPool2D(_GlobalPooling):
    """The maximum of each channel of (batch, channels, height, width)."""

    def __init__(self, layout: str = "NCHW", **kwargs: Any) -> None:
        super().__init__(2, "max", layout, **kwargs)


class GlobalMaxPool3D(_GlobalPooling):
    """The maximum of each channel of (batch, channels, depth, height, width)."""

    def __init__(self, layout: str = "NCDHW", **kwargs: Any) -> None:
        super().__init__(3, "max", layout, **kwargs)


class GlobalAvgPool1D(_GlobalPooling):
    """The mean of each channel of (batch, channels, width)."""

    def __init__(self, layout: str = "NCW", **kwargs: Any) -> None:
        super().__init__(1, "avg", layout, **kwargs)


class GlobalAvgPool2D(_GlobalPooling):
    """The mean of each channel of (batch, channels, height, width)."""

    def __init__(self, layout: str = "NCHW", **kwargs: Any) -> None:
        super().__init__(2, "avg", layout, **kwargs)


class GlobalAvgPool3D(_GlobalPooling):
    """The mean of each channel of (batch, channels, depth, height, width)."""

    def __init__(self, layout: str = "NCDHW", **kwargs: Any) -> None:
        super().__init__(3, "avg", layout, **kwargs)
