"""Initializers (`mx.init`): objects that fill a parameter's array with its first values.

Random ones draw from `nd.random`, so `mx.random.seed` fixes them.
"""

from __future__ import annotations

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetValueError
from minigluon.core.creation import array
from minigluon.core.ndarray import NDArray
from minigluon.ndarray import files, random
from minigluon.support.arguments import choice, forwarded, number
from minigluon.support.registry import Registry
from minigluon.symbol.fused_weights import GATES, part_places

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "create",
    "register",
]

# The method that fills a parameter with no initializer of its own, by the end of its name.
_METHODS = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "min": "_init_zero",
    "max": "_init_one",
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "moving_inv_var": "_init_zero",
    "moving_avg": "_init_zero",
}


class InitDesc(str):
    """A parameter's name, with its attributes. `attrs["__init__"]` is its own initializer."""

    attrs: dict[str, Any]
    global_init: Initializer | None

    def __new__(
        cls, name: str, attrs: dict[str, Any] | None = None, global_init: Initializer | None = None
    ) -> InitDesc:
        description = super().__new__(cls, name)
        description.attrs, description.global_init = attrs or {}, global_init
        return description


class Initializer:
    """The base of initializers. A subclass defines `_init_weight(self, name, arr)`.

    It passes its constructor's arguments on as `kwargs`, for `dumps`.
    """

    _verbose = False

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: NDArray) -> None:
        """Fill `arr` in place, for the parameter that `desc` names.

        The parameter's own initializer wins. Without one, the end of the name decides: a
        "weight" goes to `_init_weight`, a "bias" or "beta" is zero, and a "gamma" is one.
        """
        if not isinstance(desc, str) or not isinstance(arr, NDArray):
            raise MXNetValueError(
                f"{type(self).__name__}: expected a name and an NDArray, "
                f"got {type(desc).__name__} and {type(arr).__name__}"
            )
        if not isinstance(desc, InitDesc):
            desc = InitDesc(desc)
        desc.global_init = desc.global_init or self
        self._fill(desc, arr)
        if self._verbose:
            logging.info("Initialized %s: %s", desc, self._print_func(arr))

    def _fill(self, desc: InitDesc, arr: NDArray) -> None:
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
        else:
            methods = (method for ending, method in _METHODS.items() if desc.endswith(ending))
            getattr(self, next(methods, "_init_default"))(desc, arr)

    def set_verbosity(
        self, verbose: bool = False, print_func: Callable[[NDArray], Any] | None = None
    ) -> Initializer:
        """Log `print_func(array)`, or else the root mean square, for each array that is filled."""
        self._verbose, self._print_func = verbose, print_func or _root_mean_square
        return self

    def dumps(self) -> str:
        """Return JSON text from which `create` makes an equal initializer.

        >>> Normal(0.5).dumps()
        '["normal", {"sigma": 0.5}]'
        """
        if not hasattr(self, "_kwargs"):
            raise MXNetValueError(
                f"dumps: {type(self).__name__} must pass its arguments to super().__init__"
            )
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_as_json)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Initializer):
            return NotImplemented
        return self is other or (type(self) is type(other) and self.dumps() == other.dumps())

    def __hash__(self) -> int:
        return hash(type(self))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(name, arr)")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[...] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[...] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise MXNetValueError(
            f"{type(self).__name__}: cannot tell from its name how to fill {name!r}. Give it an "
            f"initializer of its own, or a name that ends in one of {', '.join(_METHODS)}."
        )

    def _refuse_shape(self, name: str, arr: NDArray, wanted: str) -> MXNetValueError:
        return MXNetValueError(
            f"{type(self).__name__}: {name!r} must have {wanted}, got the shape {arr.shape}. "
            "Give that parameter another initializer."
        )


def _root_mean_square(arr: NDArray) -> float:
    return float(np.sqrt(np.mean(np.square(arr.asnumpy().astype(np.float64)))))


def _as_json(value: Any) -> Any:
    if isinstance(value, Initializer):
        return value.dumps()
    if isinstance(value, (NDArray, np.ndarray, np.generic)):
        return (value.asnumpy() if isinstance(value, NDArray) else value).tolist()
    raise MXNetValueError(f"dumps: an argument of type {type(value).__name__} has no JSON form")


def _draw(arr: NDArray, sampler: Callable[..., Any], *settings: float) -> None:
    if arr.ndim:
        sampler(*settings, out=arr)
    else:  # The samplers of `nd` give at least one axis.
        arr[...] = sampler(*settings, ctx=arr.context, dtype=arr.dtype).asscalar()


def _assign(arr: NDArray, values: Any) -> None:
    arr[...] = array(values, ctx=arr.context, dtype=arr.dtype)


_registry = Registry(Initializer, "initializer")
register, create = _registry.register, _registry.create


@register
@_registry.alias("zeros")
class Zero(Initializer):
    """Fill with zeros."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_zero


@register
@_registry.alias("ones")
class One(Initializer):
    """Fill with ones."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """Fill with `value`: a number, or a list or array that broadcasts to the parameter's shape."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _assign(arr, self.value)


@register
class Uniform(Initializer):
    """Draw uniformly from -`scale` to `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = number(self, "scale", scale, 0)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _draw(arr, random.uniform, -self.scale, self.scale)


@register
class Normal(Initializer):
    """Draw from a normal distribution with mean 0 and standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = number(self, "sigma", sigma, 0)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _draw(arr, random.normal, 0, self.sigma)


@register
class Xavier(Initializer):
    """Draw with `s = sqrt(magnitude / fan)`: "uniform" in ±s, or "gaussian" with deviation s.

    For a weight of shape (out, in, *kernel), the fan is the size of the kernel times "in",
    "out" or their average ("avg"), as `factor_type` says.
    """

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = choice(self, "rnd_type", rnd_type, ("uniform", "gaussian"))
        self.factor_type = choice(self, "factor_type", factor_type, ("avg", "in", "out"))
        self.magnitude = number(self, "magnitude", magnitude, 0)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise self._refuse_shape(name, arr, "two axes or more")
        outputs, inputs, *kernel = arr.shape
        units = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        scale = math.sqrt(self.magnitude / max(units * math.prod(kernel), 1))
        (Uniform if self.rnd_type == "uniform" else Normal)(scale)._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    """He's rule for rectifiers with a leak of `slope`: the variance is 2 / (1 + slope²) / fan."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + number(self, "slope", slope) ** 2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Orthogonal(Initializer):
    """Draw a matrix (axis 0 by the rest) with orthonormal rows or columns, times `scale`."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = number(self, "scale", scale)
        self.rand_type = choice(self, "rand_type", rand_type, ("uniform", "normal"))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        shape = (math.prod(arr.shape[:1]), math.prod(arr.shape[1:]))
        uniform = self.rand_type == "uniform"
        drawn = random.uniform(-1, 1, shape) if uniform else random.normal(0, 1, shape)
        left, _, right = np.linalg.svd(drawn.asnumpy().astype(np.float64), full_matrices=False)
        _assign(arr, self.scale * (left @ right).reshape(arr.shape))


@register
class Bilinear(Initializer):
    """Fill each kernel of a transposed convolution so that it upsamples by interpolation.

    The kernel is centred at every size. MXNet's is off centre at 2, 3, 6, 7, ... and when oblong.
    """

    def __init__(self) -> None:
        super().__init__()

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise self._refuse_shape(name, arr, "four axes")
        rows, columns = (
            1 - np.abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
            for size in arr.shape[2:]
        )
        _assign(arr, np.outer(rows, columns))


@register
class LSTMBias(Initializer):
    """Fill an LSTM's bias with zeros, but the second of its four gates with `forget_bias`."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = number(self, "forget_bias", forget_bias)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim == 0 or arr.shape[0] % 4:
            raise self._refuse_shape(name, arr, "four gates of one size")
        hidden = arr.shape[0] // 4
        arr[...] = 0
        arr[hidden : 2 * hidden] = self.forget_bias


@register
class FusedRNN(Initializer):
    """Fill the flat vector of an `RNN` operator gate by gate, with `init` or else the model's.

    The biases of an LSTM's forget gates are `forget_bias`.
    """

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        choice(self, "mode", mode, GATES)
        self._init = init = None if init is None else create(init)
        super().__init__(**forwarded(locals()))
        self._layout, self._forget_bias = (num_hidden, num_layers, mode, bidirectional), forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        model = getattr(name, "global_init", None)
        inner = self._init or (Uniform() if model is None or model is self else model)
        for part, place, shape in part_places(arr.size, *self._layout):
            values = array(np.full(shape, self._forget_bias), arr.context, arr.dtype)
            if not part.endswith("_f_bias"):
                inner(InitDesc(name.removesuffix("parameters") + part, global_init=model), values)
            arr[place] = values.reshape(-1)


@register
class Mixed(Initializer):
    """Use the initializer whose pattern is the first to match the start of a parameter's name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        super().__init__(patterns=patterns, initializers=initializers)
        if isinstance(patterns, str) or len(patterns) != len(initializers):
            raise MXNetValueError(
                f"Mixed: patterns must list one for each of the {len(initializers)} initializers, "
                f"got {patterns!r}"
            )
        try:
            self.map = list(zip(map(re.compile, patterns), map(create, initializers)))
        except re.error as error:
            raise MXNetValueError(f"Mixed: the pattern {error.pattern!r} fails: {error}") from None

    def _choose(self, name: str) -> Initializer:
        for pattern, initializer in self.map:
            if pattern.match(name):
                return initializer
        raise MXNetValueError(f"Mixed: no pattern matches {name!r}. End the list with '.*'.")

    def _fill(self, desc: InitDesc, arr: NDArray) -> None:
        self._choose(desc)(desc, arr)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        self._choose(name)._init_weight(name, arr)


class Load(Initializer):
    """Copy arrays by name from `param`, a dict or a file; `default_init` fills those it lacks.

    The prefixes "arg:" and "aux:" of exported files are dropped.
    """

    def __init__(
        self,
        param: files.Path | Mapping[str, NDArray],
        default_init: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(param=param, default_init=default_init)
        stored = files.load(param) if isinstance(param, (str, os.PathLike)) else param
        if not isinstance(stored, Mapping):
            raise MXNetValueError(
                f"Load: param must hold arrays by name, got a {type(stored).__name__}"
            )
        self.param = {re.sub("^(arg|aux):", "", name): value for name, value in stored.items()}
        self.default_init = None if default_init is None else create(default_init)
        self.set_verbosity(verbose)

    def _fill(self, desc: InitDesc, arr: NDArray) -> None:
        if desc not in self.param and self.default_init is not None:
            self.default_init(desc, arr)
        else:
            self._init_weight(desc, arr)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if name in self.param:
            if self.param[name].shape != arr.shape:
                raise self._refuse_shape(name, arr, f"the stored shape {self.param[name].shape}")
            _assign(arr, self.param[name])
        elif self.default_init is not None:
            self.default_init._init_weight(name, arr)
        else:
            raise MXNetValueError(f"Load: param has no array {name!r}. Give a default_init.")
