"""Dense, Embedding, Dropout, Flatten, and the layers that wrap a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigluon import ndarray as nd
from minigluon.base import MAX_AXES
from minigluon.core import dialects
from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.nn.activations import Activation
from minigluon.gluon.parameter import Parameter
from minigluon.support.arguments import integer, number, refuse

__all__ = ["Dense", "Dropout", "Embedding", "Flatten", "HybridLambda", "Lambda"]


class Dense(HybridBlock):
    """activation(x · weightᵀ + bias), with a weight of shape (units, in_units).

    With `flatten`, all axes after the first are merged into `in_units`, and the output is
    (batch, units). Without, only the last axis changes. An `in_units` of 0 is learned from
    the first input.

    >>> layer = Dense(4, flatten=False)
    >>> layer.initialize()
    >>> layer(nd.ones((2, 7, 3))).shape, layer.weight.shape
    ((2, 7, 4), (4, 3))
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units = integer(self, "units", units, low=1)
        self._in_units = integer(self, "in_units", in_units, low=0)
        self._flatten = flatten
        self.weight = self.params.get(
            "weight",
            shape=(units, in_units),
            dtype=dtype,
            init=weight_initializer,
            allow_deferred_init=True,
        )
        self.bias: Parameter | None = None
        if use_bias:
            self.bias = self.params.get("bias", shape=(units,), dtype=dtype, init=bias_initializer)
        with self.name_scope():
            self.act = (
                None if activation is None else Activation(activation, prefix=f"{activation}_")
            )

    def __repr__(self) -> str:
        in_units = (self.weight.shape or (0,))[-1] or None
        return f"{type(self).__name__}({in_units} -> {self._units}, {self.act or 'linear'})"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None, **added: Any) -> Any:
        """`added` holds the parameters that `gluon.quantize` and `gluon.lora` gave the layer."""
        y = (
            self._with_added(F, x, weight, bias, **added)
            if added
            else self._product(F, x, weight, bias)
        )
        return y if self.act is None else self.act(y)

    def _with_added(
        self,
        F: Any,
        x: Any,
        weight: Any,
        bias: Any,
        weight_scale: Any = None,
        lora_a: Any = None,
        lora_b: Any = None,
        lora_scale: Any = None,
    ) -> Any:
        rows = F.Flatten(x) if self._flatten else x
        if weight_scale is None:
            y = self._product(F, x, weight, bias)
        else:
            y = F.linear(rows, weight, bias, weight_scale, self._units, name="fwd")
        if lora_a is None:
            return y
        return y + F.linear(F.linear(rows, lora_a), F.broadcast_mul(lora_b, lora_scale))

    def _product(self, F: Any, x: Any, weight: Any, bias: Any) -> Any:
        return F.FullyConnected(
            x,
            weight,
            bias,
            num_hidden=self._units,
            no_bias=bias is None,
            flatten=self._flatten,
            name="fwd",
        )


class Projection(Dense):
    """A `Dense` on the last axis, whose parameters may be stored in a narrower dtype than `x`."""

    def __init__(self, units: int, in_units: int, use_bias: bool = True, **kwargs: Any) -> None:
        in_units = integer(self, "in_units", in_units, low=1)
        super().__init__(units, use_bias=use_bias, flatten=False, in_units=in_units, **kwargs)

    def _product(self, F: Any, x: Any, weight: Any, bias: Any) -> Any:
        return F.linear(x, weight, bias, num_hidden=self._units, name="fwd")


class Embedding(HybridBlock):
    """Looks up rows of a weight (input_dim, output_dim): indices (...) give (..., output_dim).

    An index outside the table is an error, but -1 reads row 0. With `sparse_grad`, the weight's
    gradient is row-sparse: it holds only the rows that were looked up. The row `padding_idx`
    is initialized to zeros, and lookups give it no gradient.
    """

    _padding_idx: int | None = None
    weight_scale: Parameter

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        padding_idx: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._input_dim = integer(self, "input_dim", input_dim, low=1)
        self._output_dim = integer(self, "output_dim", output_dim, low=1)
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            dtype=dtype,
            init=weight_initializer,
            grad_stype="row_sparse" if sparse_grad else "default",
        )
        if padding_idx is not None:
            row = integer(self, "padding_idx", padding_idx, -input_dim, input_dim - 1) % input_dim
            self._padding_idx = self.weight._zero_row = row

    def __repr__(self) -> str:
        sizes = f"{self._input_dim} -> {self._output_dim}"
        return f"{type(self).__name__}({sizes}, {self.weight.dtype})"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, weight_scale: Any = None) -> Any:
        rows = F.Embedding(
            x,
            weight,
            input_dim=self._input_dim,
            output_dim=self._output_dim,
            dtype=self.weight.dtype,
            name="fwd",
        )
        if weight_scale is not None:  # From `gluon.quantize`.
            scales = F.take(weight_scale, x).expand_dims(-1)
            rows = F.broadcast_mul(rows.astype(self.weight_scale.dtype), scales)
        if self._padding_idx is not None:
            is_padding = F.maximum(x.astype("int64"), 0) == self._padding_idx
            rows = F.where(is_padding.expand_dims(-1), F.BlockGrad(rows), rows)
        return rows


class Dropout(HybridBlock):
    """In training, zeroes each element with probability `rate` and divides the rest by 1 - rate.

    One draw is shared along each of `axes`. In prediction the layer changes nothing.
    """

    def __init__(self, rate: float, axes: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate = number(self, "rate", rate, 0, 1)
        listed = axes if isinstance(axes, Sequence) else [axes]
        self._axes = tuple(integer(self, "each of axes", axis, low=-MAX_AXES) for axis in listed)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._rate == 0:
            return F.identity(x)
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd")


class Flatten(HybridBlock):
    """Merges all axes after the first: (batch, ...) becomes (batch, size)."""

    def __repr__(self) -> str:
        return type(self).__name__

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)


class _Function(Block):
    """What both lambdas share: a function, or the name of an operator."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name = _function_name(self, function)
        self._function = function

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"


class Lambda(_Function):
    """Makes a layer of `function(*inputs)`, or of the `nd` operator with that name."""

    def forward(self, *args: Any) -> Any:
        if isinstance(self._function, str):
            return _operator_for(nd, self._function, args)(*args)
        return self._function(*args)


class HybridLambda(_Function, HybridBlock):
    """Makes a layer of `function(F, *inputs)`, or of the operator with that name.

    >>> HybridLambda(lambda F, x: F.relu(x) + 1)(nd.array([-1, 2])).asnumpy().tolist()
    [1.0, 3.0]
    """

    _hands_arrays_on = True

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        if isinstance(self._function, str):
            return _operator_for(F, self._function, x)(x, *args)
        return self._function(F, x, *args)


def _operator_for(F: Any, name: str, inputs: Any) -> Any:
    if not dialects.holds_numpy(inputs):
        return getattr(F, name)
    found = getattr(F.np, name, None) or getattr(F.npx, name, None)
    return found or dialects.for_either_kind(getattr(F, name))


def _function_name(layer: Block, function: Any) -> str:
    places = (nd, nd.np, nd.npx) if dialects.switches.array else (nd,)
    if isinstance(function, str) and any(callable(getattr(F, function, None)) for F in places):
        return function
    if not callable(function):
        refuse(layer, "function", "a function or the name of an operator", function)
    return getattr(function, "__name__", type(function).__name__)
