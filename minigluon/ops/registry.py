"""The table of operators. Each is one function from values to values; all else follows from it."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Origin, Value
from minigluon.compiler.ir.finite import checked_result
from minigluon.ops.record import Record, Settings
from minigluon.ops.scope import Scope

Function = TypeVar("Function", bound=Callable[..., Any])


class _Table(dict[str, "Operator"]):
    """Operators by every name. A dot puts one in a namespace, such as `random` or `contrib`.

    Looking up a name that is not there loads `ops.extended`. Iterating does not: `complete` does.
    """

    _complete = False

    def add(self, op: Operator, *aliases: str) -> None:
        for spelling in (op.name, *aliases):
            assert not super().__contains__(spelling), f"{spelling} is defined twice"
            self[spelling] = op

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


class Operator(Record):
    """A record that can be expanded into primitives."""

    def for_numpy(self, name: str) -> Operator:
        """Return the same operator as `mx.np` calls it."""
        twin = copy.copy(self)
        twin.name, twin.is_numpy, twin.stem = f"np.{name}", True, ""
        return twin

    def _maps_a_scalar(self, inputs: Mapping[str, Value]) -> bool:
        """Tell whether the inputs are arrays with no axes, which the result then lacks too."""
        if self.mask == "assigns":  # The result has the first array's shape.
            return True
        if self.elementwise and (self.variadic or len(inputs) > 1):
            only_numbers = all(value.op == "constant" for value in inputs.values())
            return not only_numbers and not any(value.shape for value in inputs.values())
        return len(inputs) == 1 and all(
            not value.shape and self.arrays.get(name) == (Value,) for name, value in inputs.items()
        )

    def expand(
        self,
        arrays: Mapping[str, Value],
        attributes: Settings,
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
                results = [result] if isinstance(result, Value) else list(result)
                if scope.finite:
                    results = [checked_result(each, inputs, scope.finite) for each in results]
                if not self.is_numpy and not self._maps_a_scalar(inputs):
                    results = list(map(_with_an_axis, results))
                if self.mask is not None:
                    results = [scope.masks.note(self.mask, arrays, each) for each in results]
                return results[0] if isinstance(result, Value) else results
        except MXNetError as error:
            shown = [f"{name}={argument!r}" for name, argument in {**arrays, **attributes}.items()]
            called = ", ".join(shown if len(shown) < 20 else [*shown[:19], "..."])
            where = f" in {origin.block}" if origin.block else ""
            raise type(error)(f"{self.name}: {error}\n  called{where} with {called}") from None


def _with_an_axis(value: Value) -> Value:
    return value if value.shape else ir.reshape(value, (1,))


def operator(
    name: str, *aliases: str, method: bool | str = False, numpy: bool | str = False, **facts: Any
) -> Callable[[Function], Function]:
    """Offer a function as `nd.<name>` and `F.<name>`. The `facts` are the fields of `Record`.

    With `method`, arrays have it as well. With `numpy`, it also serves `mx.np` as `np.<name>`,
    whose results may have no axes. Either may be another name to use there.
    """

    def register(function: Function) -> Function:
        made = Operator(name, function, **facts)
        OPERATORS.add(made, *aliases)
        if method:
            METHODS[name if method is True else method] = made
        if numpy:
            OPERATORS.add(made.for_numpy(name if numpy is True else numpy))
        return function

    return register


def narrowed(function: Callable[..., Any], doc: str, **fixed: object) -> Callable[..., Any]:
    """Return an operator's function with some arguments `fixed`, and out of its signature."""
    special: Any = functools.wraps(function)(functools.partial(function, **fixed))
    signature = inspect.signature(function)
    kept = [x for x in signature.parameters.values() if x.name not in fixed]
    special.__signature__, special.__doc__ = signature.replace(parameters=kept), doc
    return special
