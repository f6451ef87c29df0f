"""A parameter apart from its values: a name, a type whose sizes may be open, and settings."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from minigluon import initializer
from minigluon.base import STYPES, MXNetError, Shape, as_dtype
from minigluon.core import dialects
from minigluon.gluon.errors import MismatchError
from minigluon.ndarray import NDArray
from minigluon.support.arguments import choice, refuse
from minigluon.symbol import Symbol, var


class Declaration:
    """The base of `Parameter`, which explains the arguments. It holds no array."""

    _variable: Symbol | None = None
    _stype = _grad_stype = "default"
    _scalar = False  # Whether a shape of () is known. Under `np_shape` it is.

    def __init__(
        self,
        name: str,
        shape: int | Sequence[int] | None,
        dtype: Any,
        lr_mult: float,
        wd_mult: float,
        init: Any,
        differentiable: bool,
        stype: str,
        grad_stype: str,
    ) -> None:
        if not isinstance(name, str):
            refuse(self, "name", "a string", name)
        self.name = name
        self._stype = choice(self._title, "stype", stype, STYPES)
        self._grad_stype = choice(self._title, "grad_stype", grad_stype, STYPES)
        self.lr_mult = lr_mult
        self.wd_mult = wd_mult
        self.init = init
        self._shape = self._as_shape(shape)
        self._scalar = dialects.switches.shape and self._shape == ()
        self._dtype = as_dtype(dtype)
        self._differentiable = differentiable

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self._dtype.type})"

    @property
    def _title(self) -> str:
        return f"{type(self).__name__} {self.name!r}"

    @property
    def shape(self) -> Shape | None:
        """The sizes, with 0 (after `set_np`, -1) where one is unknown. Only those may be set."""
        if dialects.switches.shape and self._shape:
            return tuple(size or -1 for size in self._shape)
        return self._shape

    @shape.setter
    def shape(self, shape: int | Sequence[int] | None) -> None:
        shape = self._as_shape(shape)
        if not self._admits(shape):
            raise MismatchError(
                f"{self._title} has shape {self._shape}, which cannot become {shape}: "
                "only sizes that are 0 may change"
            )
        if self._shape and shape:
            shape = tuple(old or new for old, new in zip(self._shape, shape))
        self._shape = shape or self._shape

    def _as_shape(self, shape: Any) -> Shape | None:
        if shape is None:
            return None
        sizes = tuple(shape) if np.iterable(shape) else (shape,)
        if not all(isinstance(size, Integral) and int(size) >= -1 for size in sizes):
            refuse(self._title, "shape", "a tuple of sizes, with 0 for an unknown one", shape)
        return tuple(max(int(size), 0) for size in sizes)

    def _is_shaped(self) -> bool:
        return self._scalar or (bool(self._shape) and all(self._shape or ()))

    def _admits(self, shape: Shape | None) -> bool:
        """Tell whether `shape` and the parameter's shape agree wherever both are known."""
        if self._scalar:
            return not shape
        if not self._shape or not shape:
            return True
        return len(shape) == len(self._shape) and all(
            old == new or 0 in (old, new) for old, new in zip(self._shape, shape)
        )

    def _misfit(self, data: NDArray, cast_dtype: bool) -> str | None:
        """Say why saved `data` cannot be loaded, or return None if it can."""
        if 0 in data.shape or not self._admits(data.shape) or (self._shape and not data.ndim):
            return f"saved with shape {data.shape}, but the parameter has {self._shape}"
        if data.dtype != self._dtype and not cast_dtype:
            return (
                f"saved as {as_dtype(data.dtype)}, but the parameter is {self._dtype} "
                "(cast_dtype=True converts)"
            )
        return None

    def var(self) -> Symbol:
        """Return the variable that stands for the parameter in every graph from `sym.var`."""
        init = self.init if isinstance(self.init, str) else None
        if isinstance(self.init, initializer.Initializer):
            with suppress(MXNetError):  # A user's own initializer may have no form as text.
                init = self.init.dumps()
        described = var(
            self.name,
            None if self._differentiable else {"__grad_req__": "null"},
            self._shape,
            self.lr_mult,
            self.wd_mult,
            self._dtype,
            init,
            self._stype,
        )
        if self._variable is None:
            self._variable = described
        self._variable._output.node.annotations = described._output.node.annotations
        return dialects.to_current(self._variable)
