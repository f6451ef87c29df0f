"""Layers that compute gamma * (x - mean) / sqrt(variance + epsilon) + beta.

They differ in the axes that the mean and the (biased) variance cover. Each has the parameters
`gamma` and `beta`; `scale=False` and `center=False` leave them untrained. An `in_channels`
of 0 is learned from the first input.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

from minigluon.base import MAX_AXES, as_dtype, computing_dtype
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.parameter import Parameter
from minigluon.support.arguments import forwarded, integer, number, refuse

__all__ = ["BatchNorm", "BatchNormReLU", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm"]


class _Norm(HybridBlock):
    gamma: Parameter

    def _vector(self, name: str, size: int, init: Any, learned: bool, **kwargs: Any) -> Parameter:
        return self.params.get(
            name,
            shape=(integer(self, "in_channels", size, low=0),),
            init=init,
            grad_req="write" if learned else "null",
            allow_deferred_init=True,
            **kwargs,
        )

    def _channels(self) -> int:
        return (self.gamma.shape or (0,))[0]

    def _describe(self, **settings: Any) -> str:
        listed = ", ".join(f"{name}={value}" for name, value in settings.items())
        return f"{type(self).__name__}({listed})"


class _BatchNorm(_Norm):
    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "axis": integer(self, "axis", axis, low=-MAX_AXES),
            "eps": number(self, "epsilon", epsilon, low=0),
            "momentum": number(self, "momentum", momentum, 0, 1),
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        self.in_channels = in_channels

        def vector(name: str, init: Any, learned: bool) -> Parameter:
            # Not differentiable, so that unfreezing a whole network leaves these alone.
            return self._vector(name, in_channels, init, learned, differentiable=learned)

        self.gamma = vector("gamma", gamma_initializer, scale)
        self.beta = vector("beta", beta_initializer, center)
        self.running_mean = vector("running_mean", running_mean_initializer, False)
        self.running_var = vector("running_var", running_variance_initializer, False)

    def __repr__(self) -> str:
        return self._describe(**self._kwargs, in_channels=self._channels() or None)

    def cast(self, dtype: Any) -> None:
        """Convert the parameters, but to float32 in place of 16 bits, too few for statistics."""
        super().cast(computing_dtype(as_dtype(dtype)))

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNorm(_BatchNorm):
    """Normalizes each channel along `axis` over all the other axes.

    In training it uses the batch's statistics, and on each call updates
    `running = momentum * running + (1 - momentum) * batch`. In prediction, or always with
    `use_global_stats`, it uses `running_mean` and `running_var`. With `scale=False`, gamma is 1.
    """


class BatchNormReLU(_BatchNorm):
    """`BatchNorm`, then relu."""

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.relu(super().hybrid_forward(F, x, gamma, beta, running_mean, running_var))


class _AxisNorm(_Norm):
    """Gamma and beta have one value for each place on `axis`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-05,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._axis = integer(self, "axis", axis, low=-MAX_AXES)
        self._epsilon = number(self, "epsilon", epsilon, low=0)
        self._center, self._scale = center, scale
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    def __repr__(self) -> str:
        return self._describe(
            eps=self._epsilon,
            axis=self._axis,
            center=self._center,
            scale=self._scale,
            in_channels=self._channels(),
        )


class LayerNorm(_AxisNorm):
    """Normalizes along `axis` alone. Gamma and beta have one value for each place on it."""

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class RMSNorm(_Norm):
    """gamma * x / sqrt(mean(x²) + epsilon) along the last axis. It does not center `x`."""

    def __init__(
        self,
        in_channels: int = 0,
        epsilon: float = 1e-06,
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._epsilon = number(self, "epsilon", epsilon, low=0)
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, True)

    def __repr__(self) -> str:
        return self._describe(eps=self._epsilon, in_channels=self._channels())

    def hybrid_forward(self, F: Any, data: Any, gamma: Any) -> Any:
        return F.RMSNorm(data, gamma, eps=self._epsilon)


class GroupNorm(_Norm):
    """Normalizes each sample of (batch, channels, ...) in `num_groups` groups of channels.

    As in MXNet, gamma and beta have one value for each group. With `per_channel`, or if
    `in_channels` is given, they have one for each channel, as in PyTorch.
    """

    _per_channel = False

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-05,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
        *,
        per_channel: bool = False,
        in_channels: int = 0,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._num_groups = integer(self, "num_groups", num_groups, low=1)
        self._epsilon = number(self, "epsilon", epsilon, low=0)
        if isinstance(epsilon, Integral) and self._epsilon >= 1:
            wanted = f"small. For a number of channels, pass in_channels={epsilon}"
            refuse(self, "the second argument, epsilon,", wanted, epsilon)
        self._center, self._scale = center, scale
        self._per_channel = bool(per_channel or in_channels)
        size = in_channels if self._per_channel else num_groups
        self.gamma = self._vector("gamma", size, gamma_initializer, scale)
        self.beta = self._vector("beta", size, beta_initializer, center)

    def __repr__(self) -> str:
        return self._describe(
            eps=self._epsilon, num_groups=self._num_groups, center=self._center, scale=self._scale
        )

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(
            data, gamma, beta, self._num_groups, self._epsilon, per_channel=self._per_channel
        )


class InstanceNorm(_AxisNorm):
    """Normalizes each channel along `axis` of each sample. By default gamma is not trained."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-05,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**forwarded(locals()))

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        if self._axis != 1:
            x = F.swapaxes(x, dim1=1, dim2=self._axis)
        y = F.InstanceNorm(x, gamma, beta, eps=self._epsilon, name="fwd")
        return y if self._axis == 1 else F.swapaxes(y, dim1=1, dim2=self._axis)
