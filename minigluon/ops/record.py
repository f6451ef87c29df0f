"""What is known of an operator before any type is: its arguments, outputs and classes."""

from __future__ import annotations

import dataclasses
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from minigluon.base import DType, MXNetError, Shape, computing_dtype
from minigluon.compiler.ir import Value
from minigluon.ops.attributes import Reader, reader_for
from minigluon.ops.roles import DATA, Role
from minigluon.support.cache import cached_property

Settings = Mapping[str, Any]  # The attributes of a call, by name.
Outputs = int | Sequence[str]  # How many numbered ones there are, or their names.
AmpClass = Literal["narrow", "float32", "widest", "unchanged", "never"]
MaskRule = Literal[
    "makes", "moves", "converts", "indexes", "assigns", "combines", "subtracts", "bits", "chooses"
]


@dataclasses.dataclass(eq=False, repr=False)
class Record:
    """An operator's function, what its signature says, and the facts that `operator` was given.

    A parameter annotated `Value`, or with one of the `roles`, takes an array, `Value | None` an
    optional one, and `*data: Value` any number. `Value | float` also takes a Python number, which
    arrives as a `Scalar` (see `scalars`). Any other parameter is an attribute (see `attributes`).
    The function returns a value or a list of values. One with no axes reaches the user as (1,),
    unless the operator is one of `mx.np`, or its arrays had no axes either.

    The rules below receive every attribute, defaults included.
    """

    name: str
    function: Callable[..., Any]

    # A rule also finds the number of arrays, under "num_inputs".
    outputs: Outputs | Callable[[Settings], Outputs] = 1
    # For each optional array, whether a call takes it.
    needs: Mapping[str, Callable[[Settings], bool]] = dataclasses.field(default_factory=dict)
    # `weights(data, **attributes)` gives the shapes of the other arrays by name, from the first
    # array's `Type`. It is how a layer's deferred shapes are learned.
    weights: Callable[..., Mapping[str, Shape]] | None = None
    # The results' dtypes from the arrays'. Only a function that refuses arrays of one element,
    # and gives another dtype than its data's, needs this: see `core.tracing.inference`.
    dtypes: Callable[[Settings, list[DType]], list[DType]] | None = None
    # Whether a call does something else in training than in prediction.
    trains: Callable[[Settings], bool] = lambda settings: False
    # Each element of the result comes from the same element of each array. ONNX needs no more.
    elementwise: bool = False
    # Its result is cut off from all that came before, even from a loss's own gradient.
    detaches: bool = False
    # What becomes of the result of a comparison: see `masks`.
    mask: MaskRule | None = None

    # The dtype of its arrays under mixed precision: see `precision`. The default is "widest",
    # or "unchanged" for an operator that takes a scope, since it may write to its arguments.
    amp: AmpClass | None = None
    # An attribute, and those of its values with which a call runs in float32.
    float32_if: tuple[str, Sequence[str]] | None = None
    # The classic operator whose precision one of `mx.np` follows, by default that of its name.
    namesake: str = ""

    # Float attributes that change from call to call. An imperative call passes them as a float64
    # `Value` with no axes, so that a new number builds no program.
    rates: tuple[str, ...] = ()
    # It is one step of an optimizer's rule on `weight` and `grad`. Its other arrays are the state.
    updates: bool = False
    # That step may skip the rows which a row-sparse gradient lacks.
    is_lazy: bool = False
    # What it gives for Python numbers alone, if that is a number.
    on_numbers: Callable[..., Any] | None = None
    # `joins(arrays, **attributes)` does the same on NumPy arrays, for one that only joins them.
    joins: Callable[..., Any] | None = None
    # Wrapping a number into an integer dtype is the same as wrapping the result.
    wraps: bool = False
    # Further keywords for its arrays. MXNet has some for symbols, or for methods.
    other_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # What MXNet numbers to name a call. A rule is told which operands are numbers.
    stem: str | Callable[[list[bool]], str] = ""

    takes_any_keyword: ClassVar[bool] = False  # Its own `bind` sorts them.

    def __post_init__(self) -> None:
        self.signature = inspect.signature(self.function)
        self.takes_scope = "scope" in self.signature.parameters
        self.parameters = {n: p for n, p in self.signature.parameters.items() if n != "scope"}
        self.is_binary = list(self.parameters) == ["lhs", "rhs"]
        self.is_numpy = self.name.startswith("np.")
        self.namesake = self.namesake or self.name.removeprefix("np.")
        self.amp = self.amp or ("unchanged" if self.takes_scope else "widest")
        if self.outputs == 1 and "[" in str(self.signature.return_annotation):
            raise TypeError(f"{self.name} returns several results. Say how many with outputs=.")

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    # Arguments

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function, include_extras=True)

    @cached_property
    def arrays(self) -> dict[str, tuple[type, ...]]:
        """The array parameters in order, each with the kinds of argument that it takes."""
        kinds = {name: _kinds_and_role(self._hints[name])[0] for name in self.parameters}
        return {name: kind for name, kind in kinds.items() if Value in kind}

    @cached_property
    def takes_numbers(self) -> set[str | int]:
        """The keywords and the positions at which a number may be an input of a program."""
        if self.variadic:
            return set()
        names = {name for name, kinds in self.arrays.items() if float in kinds}
        names.update(self.rates)
        positions = {at for at, name in enumerate(self.parameters) if name in names}
        return {*names, *positions, *(x for x, own in self.other_names.items() if own in names)}

    @cached_property
    def variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self.parameters.values())

    @property
    def needs_an_array(self) -> bool:
        """False for a filler or a sampler. Evaluating the annotations would slow the import."""
        return any(p.annotation in ("Value", "Index") for p in self.parameters.values())

    @property
    def is_filler(self) -> bool:
        """Whether it is `zeros` or the like, in whose `shape` 0 is a size that is not known."""
        return "shape" in self.parameters and not (self.arrays or self.takes_scope or self.is_numpy)

    @cached_property
    def required_inputs(self) -> list[str]:
        """The array parameters that have no default."""
        if self.variadic:
            return []
        return [n for n in self.arrays if self.parameters[n].default is inspect.Parameter.empty]

    @cached_property
    def _roles(self) -> dict[str, Role]:
        return {name: _kinds_and_role(self._hints[name])[1] for name in self.arrays}

    @cached_property
    def _readers(self) -> dict[str, Reader]:
        return {n: reader_for(self._hints[n]) for n in self.parameters if n not in self.arrays}

    def settings(self, attributes: Settings) -> dict[str, Any]:
        """Return `attributes` with the defaults of those that were left out."""
        defaults = {n: p.default for n, p in self.parameters.items() if n not in self.arrays}
        return defaults | dict(attributes)

    def role(self, key: str, attributes: Settings) -> Role:
        """Return the role of the array `key`, which is a parameter or one such as `data[2]`."""
        if not self.variadic:
            return self._roles[key]
        (role,) = self._roles.values()
        return DATA if key.endswith("[0]") else role

    def needed_inputs(self, attributes: Settings) -> list[str]:
        """Return the arrays that a call with `attributes` takes by name, in the order of a file."""
        settings = self.settings(attributes)
        optional = [key for key, is_needed in self.needs.items() if is_needed(settings)]
        return [key for key in self.arrays if key in self.required_inputs or key in optional]

    def input_dtype(self, key: str, attributes: Settings, data: DType) -> DType:
        """Return the dtype that the array `key` has by default, beside data of the given one."""
        return computing_dtype(data) if self.role(key, attributes).is_wide else data

    def respelled(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's keywords with each operand under the name that it has here."""
        for other, own in self.other_names.items():
            if other in kwargs and own in kwargs:
                raise MXNetError(f"{self.name}: {own} was given twice, once as {other}")
        return {self.other_names.get(name, name): argument for name, argument in kwargs.items()}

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
                attributes[name] = self.read_attribute(name, argument)
            elif (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            ):
                raise MXNetError(f"{self.name}: {name} is required")
        return arrays, attributes

    def _listing(self) -> str:
        return f"({', '.join(self.parameters)})"

    def read_attribute(self, name: str, argument: Any) -> Any:
        reader = self._readers[name]
        try:
            return reader.read(argument)
        except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError):
            shown = repr(argument).strip()[:200]
            raise MXNetError(
                f"{self.name}: {name} must be {reader.expected}, got {shown}"
            ) from None

    # Outputs and names

    def _outputs(self, attributes: Settings, inputs: int) -> Outputs:
        if callable(self.outputs):
            return self.outputs(self.settings(attributes) | {"num_inputs": inputs})
        return self.outputs

    def output_count(self, attributes: Settings, inputs: int) -> int:
        outputs = self._outputs(attributes, inputs)
        return outputs if isinstance(outputs, int) else len(outputs)

    def output_suffix(self, attributes: Settings, inputs: int, position: int) -> str:
        """Return what follows the node's name in the name of one of its outputs."""
        outputs = self._outputs(attributes, inputs)
        if isinstance(outputs, int):
            return "output" if outputs == 1 else f"output{position}"
        return outputs[position]

    def name_stem(self, arguments: Mapping[str, object], spelling: str | None = None) -> str:
        """Return what MXNet numbers to name a call that has no name: `_plus` for `_plus0`."""
        if callable(self.stem):
            return self.stem(
                [not isinstance(x, tuple) for x in arguments.values()]
            )  # See `Output`.
        if self.stem.startswith("_"):  # MXNet's function only calls a private operator.
            return self.stem
        return (spelling or self.stem or self.name).rpartition(".")[2].lower()


def _kinds_and_role(hint: Any) -> tuple[tuple[type, ...], Role]:
    """Take apart an annotation: `Index | None` is `(Value, NoneType)` in the role of an index."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    first, *others = typing.get_args(hint) if is_union else (hint,)
    role = DATA
    if typing.get_origin(first) is Annotated:
        first, role = typing.get_args(first)
    return (first, *others), role
