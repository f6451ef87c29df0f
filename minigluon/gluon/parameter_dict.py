"""`ParameterDict`: parameters by their full names, and operations on all of them at once."""

from __future__ import annotations

import os
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from minigluon import initializer
from minigluon import ndarray as nd
from minigluon.base import MXNetError, MXNetValueError
from minigluon.context import Context
from minigluon.gluon.errors import MismatchError
from minigluon.gluon.loading import load_arrays, read_named_arrays
from minigluon.gluon.parameter import Constant, Contexts, Parameter
from minigluon.ndarray import NDArray
from minigluon.ndarray.files import Path
from minigluon.support.arguments import forwarded, refuse

__all__ = ["ParameterDict"]


class ParameterDict:
    """An ordered dict of parameters. `get` creates them, with `prefix` before their names.

    A name that the dict `shared` already holds gives that parameter instead of a new one.

    >>> first = ParameterDict("layer_")
    >>> first.get("weight", shape=(2, 3))
    Parameter layer_weight (shape=(2, 3), dtype=<class 'numpy.float32'>)
    >>> ParameterDict("layer_", shared=first).get("weight") is first["layer_weight"]
    True
    """

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        if not isinstance(prefix, str):
            refuse(self, "prefix", "a string", prefix)
        if shared is not None and not isinstance(shared, ParameterDict):
            refuse(self, "shared", "a ParameterDict or None", shared)
        self._prefix = prefix
        self._shared = shared
        self._params: dict[str, Parameter] = {}

    def __repr__(self) -> str:
        lines = "\n".join(f"  {parameter!r}" for parameter in self.values())
        return f"{self._prefix} (\n{lines}\n)".lstrip()

    def __getitem__(self, name: str) -> Parameter:
        return self._params[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __contains__(self, name: object) -> bool:
        return name in self._params

    def keys(self) -> KeysView[str]:
        """Return the full names."""
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        """Return the parameters."""
        return self._params.values()

    def items(self) -> ItemsView[str, Parameter]:
        """Return the pairs of full name and parameter."""
        return self._params.items()

    @property
    def prefix(self) -> str:
        """What `get` puts before a name."""
        return self._prefix

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """Return the parameter `prefix + name`, made with `Parameter`'s `kwargs` if it is new.

        One that exists must agree with `kwargs`, and takes from them what it lacks: unknown
        sizes, and an initializer if it has none.
        """
        wanted = Parameter(self._full_name(name), **kwargs)
        parameter = self._find(wanted.name) or wanted
        if parameter is not wanted:
            _reconcile(parameter, wanted, [key for key in kwargs if kwargs[key] is not None])
        self._params[wanted.name] = parameter
        return parameter

    def get_constant(self, name: str, value: Any = None) -> Constant:
        """Return the constant `prefix + name`, made from `value` if it is new."""
        name = self._full_name(name)
        wanted = None if value is None else Constant(name, value)
        constant = self._find(name) or wanted
        if constant is None:
            raise MXNetError(f"get_constant: there is no constant {name!r}. Give it a value.")
        if not isinstance(constant, Constant):
            raise MismatchError(f"get_constant: {name!r} is a Parameter already, not a Constant")
        if wanted is not None and wanted is not constant and not _same_value(constant, wanted):
            raise MismatchError(f"get_constant: {name!r} exists already, with another value")
        self._params[name] = constant
        return constant

    def _full_name(self, name: str) -> str:
        if not isinstance(name, str):
            refuse(self, "name", "a string", name)
        return self._prefix + name

    def _find(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None:
            return self._shared._params.get(name)
        return self._params.get(name)

    def update(self, other: ParameterDict | Mapping[str, Parameter]) -> None:
        """Add the parameters of `other`. Two different ones cannot have the same name."""
        if not isinstance(other, ParameterDict | Mapping):
            refuse("ParameterDict.update", "other", "a ParameterDict", other)
        for name, parameter in other.items():
            if not isinstance(parameter, Parameter):
                refuse("ParameterDict.update", f"other[{name!r}]", "a Parameter", parameter)
            if self._params.get(name, parameter) is not parameter:
                raise MismatchError(
                    f"Two different parameters are named {name!r}. Give their blocks different "
                    "prefixes, and create parameters with self.params.get, which adds the prefix."
                )
        self._params.update(other.items())

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts | None = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Initialize every parameter on `ctx`; `init` serves those with no initializer of theirs.

        The default is `Uniform()`. `verbose` logs each parameter that is filled.
        """
        if verbose:
            init = initializer.create("uniform" if init is None else init)
            init.set_verbosity(True)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        """Set every gradient to zero."""
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move every parameter to the contexts `ctx`."""
        self.list_ctx()  # An uninitialized parameter raises here, before any has moved.
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        """Return each context that holds one of the parameters."""
        contexts = (context for parameter in self.values() for context in parameter.list_ctx())
        return list(dict.fromkeys(contexts))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute of every parameter: `setattr("grad_req", "null")` freezes them."""
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: Path, strip_prefix: str = "") -> None:
        """Write the parameters to a file under their full names, less `strip_prefix`."""
        parameters = self._without_prefix("strip_prefix", strip_prefix)
        nd.save(filename, {name: parameter._reduce() for name, parameter in parameters.items()})

    def load(
        self,
        filename: Path,
        ctx: Contexts | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Load a file whose keys are full names, less `restore_prefix`.

        The other options are those of `Block.load_parameters`.
        """
        self.load_dict(read_named_arrays(filename), **forwarded(locals()))

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: Path | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Like `load`, from a dict of arrays. `filename` only names them in errors."""
        load_arrays(
            param_dict,
            [self._without_prefix("restore_prefix", restore_prefix)],
            "param_dict" if filename is None else repr(os.fspath(filename)),
            ctx,
            allow_missing,
            ignore_extra,
            cast_dtype,
            dtype_source,
        )

    def _without_prefix(self, argument: str, prefix: str) -> dict[str, Parameter]:
        for name in self:
            if not name.startswith(prefix):
                raise MXNetValueError(
                    f"{argument} is {prefix!r}, but the parameter {name!r} does not start with it. "
                    "Create child blocks inside `with self.name_scope():`."
                )
        return {name.removeprefix(prefix): parameter for name, parameter in self.items()}


def _reconcile(existing: Parameter, wanted: Parameter, stated: list[str]) -> None:
    """Check `existing` against the `stated` attributes of `wanted`, then fill in what it lacks."""
    agrees = {
        "shape": existing._admits(wanted.shape),
        "dtype": existing.dtype == wanted.dtype,
        "grad_req": existing.grad_req == wanted.grad_req,
        "lr_mult": existing.lr_mult == wanted.lr_mult,
        "wd_mult": existing.wd_mult == wanted.wd_mult,
        "init": _initializers_agree(existing.init, wanted.init),
    }
    for attribute in stated:
        if not agrees.get(attribute, True):
            raise MismatchError(
                f"Parameter {existing.name!r} exists with {attribute} "
                f"{getattr(existing, attribute)}, so it cannot be shared as one with "
                f"{attribute} {getattr(wanted, attribute)}"
            )
    existing.shape = wanted.shape
    if existing.init is None:
        existing.init = wanted.init


def _initializers_agree(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return True
    return initializer.create(first) == initializer.create(second)


def _same_value(first: Constant, second: Constant) -> bool:
    return np.array_equal(first.value.asnumpy(), second.value.asnumpy(), equal_nan=True)
