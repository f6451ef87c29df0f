"""Convolutions over one to three axes, their transposes, and reflection padding.

`layout` names the axes of the input and the output: batch N, channels C, and depth, height and
width. By default it is "NCW", "NCHW" or "NCDHW". A size given as one integer holds for every
spatial axis. `groups` splits the input and output channels into that many independent
convolutions. An `in_channels` of 0 is learned from the first input.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.nn.activations import Activation
from minigluon.gluon.nn.windows import LAYOUTS, Sizes, check_groups, sizes
from minigluon.gluon.parameter import Parameter
from minigluon.support.arguments import choice, forwarded, integer

__all__ = [
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "ReflectionPad2D",
]


class _Conv(HybridBlock):
    """A convolution over `_axes` spatial axes."""

    _axes: int
    _op_name = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        axes, layouts = self._axes, LAYOUTS[self._axes]
        layout = choice(self, "layout", layouts[0] if layout is None else layout, layouts)
        self._channels = integer(self, "channels", channels, low=1)
        self._in_channels = integer(self, "in_channels", in_channels, low=0)
        self._kwargs: dict[str, Any] = {
            "kernel": sizes(self, "kernel_size", kernel_size, axes, low=1),
            "stride": sizes(self, "strides", strides, axes, low=1),
            "dilate": sizes(self, "dilation", dilation, axes, low=1),
            "pad": sizes(self, "padding", padding, axes, low=0),
            "num_filter": self._channels,
            "num_group": integer(self, "groups", groups, low=1),
            "no_bias": not use_bias,
            "layout": layout,
        }
        check_groups(self, groups, channels, in_channels)
        if self._op_name == "Convolution":
            first, per_group = channels, in_channels // groups
        else:
            first, per_group = in_channels, channels // groups
        shape = [first, *self._kwargs["kernel"]]
        shape.insert(layout.index("C"), per_group)
        self.weight = self.params.get(
            "weight", shape=shape, init=weight_initializer, allow_deferred_init=True
        )
        self.bias: Parameter | None = None
        if use_bias:
            self.bias = self.params.get("bias", shape=(channels,), init=bias_initializer)
        with self.name_scope():
            self.act = (
                None if activation is None else Activation(activation, prefix=f"{activation}_")
            )

    def _alias(self) -> str:
        return "conv"

    def __repr__(self) -> str:
        settings, shape = self._kwargs, self.weight.shape
        assert shape is not None
        in_channels = shape[0]
        if self._op_name == "Convolution":
            in_channels = shape[settings["layout"].index("C")] * settings["num_group"]
        parts = {
            f"{in_channels or None} -> {self._channels}": True,
            f"kernel_size={settings['kernel']}": True,
            f"stride={settings['stride']}": True,
            f"padding={settings['pad']}": any(settings["pad"]),
            f"dilation={settings['dilate']}": max(settings["dilate"]) > 1,
            f"output_padding={settings.get('adj')}": any(settings.get("adj", ())),
            f"groups={settings['num_group']}": settings["num_group"] > 1,
            "bias=False": self.bias is None,
            repr(self.act): self.act is not None,
        }
        return f"{type(self).__name__}({', '.join(part for part in parts if parts[part])})"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)


class Conv1D(_Conv):
    """Convolves (batch, in_channels, width). `Conv2D` gives the shapes."""

    _axes = 1


class Conv2D(_Conv):
    """Convolves (batch, in_channels, height, width), without flipping the kernel.

    The weight is (channels, in_channels / groups, *kernel_size); its second axis goes last when
    the layout's channels do. Along each spatial axis the output has the size
    (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1.

    >>> from minigluon import nd
    >>> layer = Conv2D(8, kernel_size=3, strides=2, padding=1)
    >>> layer.initialize()
    >>> layer(nd.ones((1, 3, 10, 10))).shape
    (1, 8, 5, 5)
    """

    _axes = 2


class Conv3D(_Conv):
    """Convolves (batch, in_channels, depth, height, width). `Conv2D` gives the shapes."""

    _axes = 3


class _ConvTranspose(_Conv):
    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        arguments = forwarded(locals())
        del arguments["output_padding"]
        super().__init__(**arguments)
        self._kwargs["adj"] = sizes(self, "output_padding", output_padding, self._axes, low=0)


class Conv1DTranspose(_ConvTranspose):
    """The transpose of `Conv1D`. `Conv2DTranspose` gives the shapes."""

    _axes = 1


class Conv2DTranspose(_ConvTranspose):
    """The transpose of `Conv2D`, which enlarges an image by `strides`.

    The weight is (in_channels, channels / groups, *kernel_size). Along each spatial axis the
    output has the size
    (size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + 1 + output_padding.
    """

    _axes = 2


class Conv3DTranspose(_ConvTranspose):
    """The transpose of `Conv3D`. `Conv2DTranspose` gives the shapes."""

    _axes = 3


class ReflectionPad2D(HybridBlock):
    """Pads the height and width of (batch, channels, height, width) with their mirror image.

    `padding` is one width for all four sides, or eight: before and after each axis.
    """

    def __init__(self, padding: Sizes = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths = sizes(self, "padding", padding, 8, low=0)
        self._padding = (0, 0, 0, 0, *widths[4:]) if isinstance(padding, Integral) else widths

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
