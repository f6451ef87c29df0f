"""Deformable convolutions: Dai et al., 2017, and with modulation, Zhu et al., 2019."""

from __future__ import annotations

import math
from typing import Any

from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.nn.activations import Activation
from minigluon.gluon.nn.windows import Sizes, check_groups, sizes
from minigluon.gluon.parameter import Parameter
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.support.arguments import choice, integer, refuse

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class DeformableConvolution(HybridBlock):
    """A `Conv2D` whose taps are each moved by an offset that a second convolution predicts.

    The input's channels fall into `num_deformable_group` parts, each with its own offsets. Those
    start at zero by default, so the layer starts as a plain convolution.
    """

    _operator = "DeformableConvolution"
    _predicted_per_tap = 2

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes = (1, 1),
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        choice(self, "op_name", op_name, (None, self._operator))
        if adj is not None:
            refuse(self, "adj", "None, as the convolution is not transposed", adj)
        self._channels = integer(self, "channels", channels, low=1)
        self._in_channels = integer(self, "in_channels", in_channels)
        self._parts = integer(self, "num_deformable_group", num_deformable_group, low=1)
        kernel = sizes(self, "kernel_size", kernel_size, 2, low=1)
        self._taps = math.prod(kernel) * self._parts
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": sizes(self, "strides", strides, 2, low=1),
            "dilate": sizes(self, "dilation", dilation, 2, low=1),
            "pad": sizes(self, "padding", padding, 2, low=0),
            "num_group": integer(self, "groups", groups, low=1),
            "layout": choice(self, "layout", layout, ("NCHW",)),
        }
        check_groups(self, groups, channels, in_channels)

        def weight(name: str, filters: int, init: Any) -> Parameter:
            shape = (filters, in_channels // groups, *kernel)
            return self.params.get(name, shape=shape, init=init, allow_deferred_init=True)

        def bias(name: str, filters: int, init: Any, used: bool) -> Parameter | None:
            return self.params.get(name, shape=(filters,), init=init) if used else None

        predicted = self._taps * self._predicted_per_tap
        self.offset_weight = weight("offset_weight", predicted, offset_weight_initializer)
        self.offset_bias = bias("offset_bias", predicted, offset_bias_initializer, offset_use_bias)
        self.deformable_conv_weight = weight("deformable_conv_weight", channels, weight_initializer)
        self.deformable_conv_bias = bias(
            "deformable_conv_bias", channels, bias_initializer, use_bias
        )
        with self.name_scope():
            self.act = Activation(activation, prefix=f"{activation}_") if activation else None

    def _alias(self) -> str:
        return "deformable_conv"

    def __repr__(self) -> str:
        settings, shape = self._kwargs, self.deformable_conv_weight.shape or (0, 0)
        return (
            f"{type(self).__name__}({shape[1] * settings['num_group'] or None} -> {self._channels}"
            f", kernel_size={settings['kernel']}, stride={settings['stride']}"
            f", padding={settings['pad']}{f', {self.act}' if self.act else ''})"
        )

    def _steering(self, F: Any, predicted: Any) -> list[Any]:
        """Return the operator's arguments between the data and the weight."""
        return [predicted]

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        predicted = F.Convolution(
            x,
            offset_weight,
            offset_bias,
            num_filter=self._taps * self._predicted_per_tap,
            no_bias=offset_bias is None,
            **self._kwargs,
        )
        y = getattr(F.contrib, self._operator)(
            x,
            *self._steering(F, predicted),
            deformable_conv_weight,
            deformable_conv_bias,
            num_filter=self._channels,
            num_deformable_group=self._parts,
            no_bias=deformable_conv_bias is None,
            name="fwd",
            **self._kwargs,
        )
        return y if self.act is None else self.act(y)


class ModulatedDeformableConvolution(DeformableConvolution):
    """A `DeformableConvolution` that also predicts a weight between 0 and 2 for each tap."""

    _operator = "ModulatedDeformableConvolution"
    _predicted_per_tap = 3

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _steering(self, F: Any, predicted: Any) -> list[Any]:
        offset = F.slice_axis(predicted, axis=1, begin=0, end=2 * self._taps)
        logits = F.slice_axis(predicted, axis=1, begin=2 * self._taps, end=None)
        return [offset, F.sigmoid(logits) * 2]
