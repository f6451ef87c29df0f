"""Layers that apply a nonlinear function to each element."""

from __future__ import annotations

from typing import Any

from minigluon import initializer
from minigluon.gluon.hybrid import HybridBlock
from minigluon.support.arguments import choice, integer, number, refuse

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "Swish"]


class Activation(HybridBlock):
    """Applies "relu", "sigmoid", "tanh", "softrelu", "softsign", "gelu", "gelu_tanh" or "silu"."""

    def __init__(self, activation: str, **kwargs: Any) -> None:
        if not isinstance(activation, str):
            refuse(self, "activation", "a name such as 'relu'", activation)
        self._act_type = activation  # Before the base class asks for the alias.
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._act_type})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, act_type=self._act_type, name="fwd")


class LeakyReLU(HybridBlock):
    """x where x > 0, else alpha * x."""

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = number(self, "alpha", alpha, low=0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._alpha})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="leaky", slope=self._alpha, name="fwd")


class PReLU(HybridBlock):
    """x where x > 0, else alpha * x, with a learned `alpha` that starts at 0.25 by default.

    There is one alpha for all elements, or one for each of the `in_channels` along axis 1.
    """

    def __init__(self, alpha_initializer: Any = None, in_channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = self.params.get(
            "alpha",
            shape=(integer(self, "in_channels", in_channels, low=1),),
            init=initializer.Constant(0.25) if alpha_initializer is None else alpha_initializer,
        )

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, gamma=alpha, act_type="prelu", name="fwd")


class ELU(HybridBlock):
    """x where x > 0, else alpha * (exp(x) - 1)."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = number(self, "alpha", alpha)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class SELU(HybridBlock):
    """About 1.0507 * ELU(x) with alpha 1.6733, which keeps a mean of 0 and a variance of 1."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(HybridBlock):
    """x * (1 + erf(x / √2)) / 2. `approximation="tanh"` gives the form that GPT-2 uses."""

    _approximation = "erf"

    def __init__(
        self, prefix: str | None = None, params: Any = None, *, approximation: str = "erf"
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._approximation = choice(self, "approximation", approximation, ("erf", "tanh"))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._approximation == "tanh":
            return F.Activation(x, act_type="gelu_tanh", name="fwd")
        return F.LeakyReLU(x, act_type="gelu", name="fwd")


class Swish(HybridBlock):
    """x * sigmoid(beta * x)."""

    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = number(self, "beta", beta)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(x * self._beta, name="fwd")
