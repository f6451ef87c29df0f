"""The table of operators. Each is one function from values to values; all else follows from it."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from minigluon.base import MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Origin, Value
from minigluon.compiler.ir.finite import checked_result
from minigluon.ops.attributes import Reader, reader_for
from minigluon.ops.scope import Scope
from minigluon.support.cache import cached_property
from minigluon.support.config import settings

Function = TypeVar("Function", bound=Callable[..., Any])
WeightRule = Callable[..., Mapping[str, Shape]]


class _Table(dict[str, "Operator"]):
    """Operators by every name. A dot puts one in a namespace, such as `random` or `contrib`.

    Looking up a name that is not there loads `ops.extended`. Iterating does not: `complete` does.
    """

    _complete = False

    def complete(self) -> _Table:
        if not self._complete:
            package = importlib.import_module("minigluon.ops.extended")
            for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
            self._complete = True
        return self

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or dict.__contains__(self.complete(), name)

    def __missing__(self, name: str) -> Operator:
        if name not in self:
            raise KeyError(name)
        return self[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


OPERATORS = _Table()
METHODS: dict[str, Operator] = {}


# MXNet names some operands in one way on arrays, and in another on symbols or as a method.
_LEFT_AND_RIGHT = {"left": "lhs", "right": "rhs"}
_OTHER_NAMES = {
    "maximum": _LEFT_AND_RIGHT,
    "minimum": _LEFT_AND_RIGHT,
    "hypot": _LEFT_AND_RIGHT,
    "power": {"base": "lhs", "exp": "rhs"},
    "broadcast_like": {"other": "rhs"},
}


class Operator:
    """An operator's function, and what its signature says.

    A parameter annotated `Value` takes an array, `Value | None` an optional one, and `*data: Value`
    any number. `Value | float` also takes a Python number, which arrives as a `Scalar`
    (see `scalars`). Any other parameter is an attribute (see `attributes`).
    The function returns a value or a list of values. One with no axes reaches the user as (1,),
    unless the operator's name starts with "np.", or its arrays had no axes either.
    """

    def __init__(self, name: str, function: Callable[..., Any], weights: WeightRule | None) -> None:
        self.name, self.function, self.weights = name, function, weights
        self.signature = inspect.signature(function)
        self.takes_scope = "scope" in self.signature.parameters
        self.parameters = {n: p for n, p in self.signature.parameters.items() if n != "scope"}
        self.is_binary = list(self.parameters) == ["lhs", "rhs"]

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function, include_extras=True)

    @cached_property
    def arrays(self) -> dict[str, tuple[Any, ...]]:
        """The array parameters in order, each with the kinds of argument that it takes."""
        kinds = {n: typing.get_args(self._hints[n]) or (self._hints[n],) for n in self.parameters}
        return {name: kind for name, kind in kinds.items() if Value in kind}

    @cached_property
    def variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self.parameters.values())

    @cached_property
    def _readers(self) -> dict[str, Reader]:
        return {n: reader_for(self._hints[n]) for n in self.parameters if n not in self.arrays}

    def respelled(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's keywords with each operand under the name that it has here."""
        names = _OTHER_NAMES.get(self.name, {})
        for other, own in names.items():
            if other in kwargs and own in kwargs:
                raise MXNetError(f"{self.name}: {own} was given twice, once as {other}")
        return {names.get(name, name): argument for name, argument in kwargs.items()}

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Sort a call's arguments into arrays and checked attributes, both by name.

        Absent arrays and attributes are left out. An attribute given as None takes its default.
        """
        if self.variadic:
            (stem,) = self.arrays
            arrays, given = {f"{stem}[{i}]": arg for i, arg in enumerate(args)}, {}
            if not args:
                raise MXNetError(f"{self.name}: needs at least one array")
        elif len(args) > len(self.parameters):
            raise MXNetError(f"{self.name}: takes {self._listing()}, got {len(args)} arguments")
        else:
            arrays, given = {}, dict(zip(self.parameters, args))
        for name, argument in self.respelled(kwargs).items():
            if name in given:
                raise MXNetError(f"{self.name}: {name} was given twice")
            if name not in self.parameters or (self.variadic and name in self.arrays):
                raise MXNetError(
                    f"{self.name}: has no argument {name!r}; it takes {self._listing()}"
                )
            given[name] = argument
        attributes = {}
        for name, parameter in self.parameters.items():
            argument = given.get(name)
            if name in self.arrays and argument is not None:
                arrays[name] = argument
            elif (
                name in self._readers
                and name in given
                and (argument is not None or type(None) in typing.get_args(self._hints[name]))
            ):
                attributes[name] = self._read(name, argument)
            elif (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            ):
                raise MXNetError(f"{self.name}: {name} is required")
        return arrays, attributes

    def _listing(self) -> str:
        return f"({', '.join(self.parameters)})"

    def _read(self, name: str, argument: Any) -> Any:
        reader = self._readers[name]
        try:
            return reader.read(argument)
        except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError):
            shown = repr(argument).strip()[:200]
            raise MXNetError(
                f"{self.name}: {name} must be {reader.expected}, got {shown}"
            ) from None

    def _maps_a_scalar(self, inputs: Mapping[str, Value]) -> bool:
        """Tell whether the inputs are arrays with no axes, which the result then lacks too."""
        if self.is_binary or self.name in ("add_n", "where"):
            only_numbers = all(value.op == "constant" for value in inputs.values())
            return not only_numbers and not any(value.shape for value in inputs.values())
        return len(inputs) == 1 and all(
            not value.shape and self.arrays.get(name) == (Value,) for name, value in inputs.items()
        )

    def expand(
        self,
        arrays: Mapping[str, Value],
        attributes: Mapping[str, Any],
        scope: Scope,
        origin: Origin,
    ) -> Value | list[Value]:
        """Return the operator's results in primitives. Errors get its name and its arguments."""
        inputs = {name: scope.latest(value) for name, value in arrays.items()}
        keywords = {**attributes, "scope": scope} if self.takes_scope else attributes
        try:
            with ir.originating(origin):
                if scope.policy is not None:
                    inputs = scope.policy.cast(self, inputs, attributes)
                if self.variadic:
                    result = self.function(*inputs.values(), **keywords)
                else:
                    result = self.function(**inputs, **keywords)
                if settings.finite and isinstance(result, Value):
                    result = checked_result(result, inputs)
                elif settings.finite:
                    result = [checked_result(each, inputs) for each in result]
                results = [result] if isinstance(result, Value) else list(result)
                if not self.name.startswith("np.") and not self._maps_a_scalar(inputs):
                    results = list(map(_with_an_axis, results))
                results = [scope.masks.note(self.name, arrays, each) for each in results]
                return results[0] if isinstance(result, Value) else results
        except MXNetError as error:
            shown = [f"{name}={argument!r}" for name, argument in {**arrays, **attributes}.items()]
            called = ", ".join(shown if len(shown) < 20 else [*shown[:19], "..."])
            where = f" in {origin.block}" if origin.block else ""
            raise type(error)(f"{self.name}: {error}\n  called{where} with {called}") from None


def _with_an_axis(value: Value) -> Value:
    return value if value.shape else ir.reshape(value, (1,))


def operator(
    name: str, *aliases: str, method: bool | str = False, weights: WeightRule | None = None
) -> Callable[[Function], Function]:
    """Offer a function as `nd.<name>` and `F.<name>`, and with `method`, on arrays as well.

    `weights(data, **attributes)` gives the shapes of the other arrays by name, from the first
    array's `Type`. It is how a layer's deferred shapes are learned. It receives every attribute,
    defaults included.
    """

    def register(function: Function) -> Function:
        made = Operator(name, function, weights)
        for spelling in (name, *aliases):
            assert spelling not in OPERATORS.keys(), f"{spelling} is defined twice"  # noqa: SIM118
            OPERATORS[spelling] = made
        if method:
            METHODS[name if method is True else method] = made
        return function

    return register
