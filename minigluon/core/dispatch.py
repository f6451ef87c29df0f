"""Calling an operator: imperatively, as a cached program of one node, or into the active trace."""

from __future__ import annotations

import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon import context
from minigluon.base import DTYPES, DType, MXNetError, MXNetTypeError
from minigluon.compiler import ir
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Origin, Value
from minigluon.compiler.ir.numerics import convert
from minigluon.compiler.ir.value import IMPERATIVE
from minigluon.compiler.runtime import location
from minigluon.context import Context
from minigluon.core import ndarray, recording
from minigluon.core.dialects import switches
from minigluon.core.kinds import sparse_module
from minigluon.core.methods import Array
from minigluon.core.modes import mode_key, modes
from minigluon.core.programs import ArrayProgram, OperatorCall, program_of
from minigluon.core.stored import StoredArray
from minigluon.core.tape import prepare_write, source_of
from minigluon.ops import precision, scalars
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.ops.scope import Scope
from minigluon.support.cache import LeastRecentlyUsed
from minigluon.support.config import settings

Number = numbers.Real | np.generic

# Other numbers are inputs, so that a new one builds nothing. These simplify: x**2 is x * x.
_LITERALS = (-1, 1, 2, 3)
_RATE = ir.Type((), np.dtype(np.float64))  # Stands for an attribute that is an input.


class _Built(NamedTuple):
    program: ArrayProgram
    single: bool  # Whether the operator returns an array rather than a list.


_Numbers = list[tuple[int, StoredArray]]  # As arrays with no axes, by their place among the inputs.

_programs: LeastRecentlyUsed[_Built] = LeastRecentlyUsed(4096)
# A call that was spelled the same before needs no binding. It has a `_Built`, and its numbers.
_calls: LeastRecentlyUsed[tuple[ArrayProgram, bool, _Numbers]] = LeastRecentlyUsed(4096)
_PLAIN = {int, float, bool, str, type, type(None), Context, *map(type, DTYPES.values())}


def forget_programs() -> None:
    """Make every call build its program again, because an operator has a new meaning."""
    _programs.clear()
    _calls.clear()


@functools.cache  # `nd`, `sym` and the methods each ask, for every name of an operator.
def _signature(op: Operator) -> tuple[inspect.Signature, int]:
    """Return the signature that users see, and the place of `ctx` in it.

    As in MXNet, what makes an array from nothing takes `ctx` and `out` by position too: `ctx`
    before `dtype`, but after it for the functions of `nd.random`.
    """
    own, names = [p.replace(annotation=p.empty) for p in op.parameters.values()], [*op.parameters]
    makes = "dtype" in names and not op.needs_an_array
    at = names.index("dtype") if makes and not op.name.startswith("random.") else len(own)
    name = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default=None)
    kind = name.POSITIONAL_OR_KEYWORD if makes else name.KEYWORD_ONLY
    ctx, out = (name.replace(name=option, kind=kind) for option in ("ctx", "out"))
    signature = inspect.Signature([*own[:at], ctx, *own[at:], out, name])
    return signature, at if makes else sys.maxsize


def function_for(op: Operator, name: str) -> Callable[..., Any]:
    """Return `op` as users call it, with its signature and docstring."""
    signature, ctx_at = _signature(op)
    parameters = list(signature.parameters.values())
    # Under NumPy's shapes, a filler or a sampler that is given the shape () leaves out all axes.
    sized = ctx_at != sys.maxsize and "shape" in op.parameters
    shape_at = list(op.parameters).index("shape") if sized else None

    def function(*args: Any, **kwargs: Any) -> Any:
        if ctx_at < len(args) < len(parameters):
            for parameter, argument in zip(parameters[ctx_at:], args[ctx_at:]):
                if parameter.name in kwargs:
                    raise MXNetError(f"{op.name}: {parameter.name} was given twice")
                kwargs[parameter.name] = argument
            args = args[:ctx_at]
        if shape_at is None or not switches.shape:
            return call(op, args, kwargs)
        shape = args[shape_at] if shape_at < len(args) else kwargs.get("shape")
        no_axes = isinstance(shape, tuple) and not shape and kwargs.get("out") is None
        result = call(op, args, kwargs)
        if no_axes and modes.trace is None and result.shape == (1,):
            return ndarray.NDArray(result._data.reshape(()), result._ctx)
        return result

    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = op.function.__doc__
    return function


def invoke(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call an operator by its name."""
    return call(OPERATORS[name], args, kwargs)


def call(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any], view: Buffer | None = None
) -> Any:
    """Apply `op`. Beside its own arguments, it takes `ctx`, `out` and `name`."""
    # `_calls` does not know where a call is, or whether it is recorded.
    if modes.trace is not None or settings.locates or (op.rates and modes.recording):
        return _bind_and_call(op, args, kwargs, view, None)
    # The key is what calls that bind alike have in common. Only arrays that are given by position,
    # and plain values, have one. It is built here, since a further call would cost a tenth more.
    key: tuple[Any, ...] = (op, mode_key())
    inputs = []
    for argument in args:
        if isinstance(argument, StoredArray) and argument.stype == "default":
            inputs.append(argument)
            data = argument._data
            key += data.shape, data.dtype, argument._ctx
        elif (plain := _plain(argument)) is not None:
            key += (plain,)
        else:
            return _bind_and_call(op, args, kwargs, view, None)
    if kwargs:
        if (spelled := _spelling_of_keywords(kwargs, op.rates)) is None:
            return _bind_and_call(op, args, kwargs, view, None)
        key += spelled
    if not inputs:
        key += (context.current_context(),)
    seen = _calls.get(key)
    if seen is None:
        return _bind_and_call(op, args, kwargs, view, key)
    program, single, numbers = seen
    for position, number in numbers:
        inputs.insert(position, number)
    if kwargs:
        if op.rates:
            inputs += [_rate(kwargs[name], program.ctx) for name in _rates_among(kwargs, op)]
        if kwargs.get("out") is not None:
            return _run_into(op, program, inputs, kwargs["out"])
    results = recording.run(program, inputs, (), view)
    return results[0] if single else results


def _bind_and_call(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any], view: Buffer | None, key: Hashable
) -> Any:
    """Do as `call`, checking every argument, and remember the outcome under any `key`."""
    try:
        ctx, out, name = kwargs.pop("ctx", None), kwargs.pop("out", None), kwargs.pop("name", None)
        arrays, attributes = op.bind(args, kwargs)
        if op.on_numbers and out is ctx is None and all(map(is_number, arrays.values())):
            return _on_numbers(op, arrays)
        for operand, x in arrays.items():
            if isinstance(x, Array) and x._is_deferred:
                arrays[operand] = x.resolved(op, operand, arrays, attributes)
        if modes.trace is not None:
            return modes.trace.apply(op, arrays, attributes, ctx, out, name)
        if _involves_sparse(arrays, attributes, out):
            return sparse_module("calling").call(op, arrays, attributes, ctx, out)
        (program, single), inputs = _prepare(op, arrays, attributes, ctx, out)
        if key is not None:
            given = set(map(id, args))
            lasting = inputs[: len(inputs) - len(_rates_among(kwargs, op))]
            numbers: _Numbers = [(i, x) for i, x in enumerate(lasting) if id(x) not in given]
            _calls.put(key, (program, single, numbers))
        if out is not None:
            return _run_into(op, program, inputs, out)
        results = recording.run(program, inputs, (), view)
        return results[0] if single else results
    except MXNetError as error:
        location.add_to(error)
        raise


def _involves_sparse(arrays: dict[str, Any], attributes: dict[str, Any], out: Any) -> bool:
    operands = (*arrays.values(), *(out if isinstance(out, list | tuple) else [out]))
    stypes = {x.stype for x in operands if isinstance(x, ndarray.NDArray)}
    asked = {attributes.get("stype"), attributes.get("forward_stype")}
    return not stypes | asked <= {"default", None}


def _rates_among(arguments: dict[str, Any], op: Operator) -> list[str]:
    """Return the attributes that are inputs. A recorded call has none, for `get_symbol`'s sake."""
    return [] if modes.recording else [name for name in op.rates if name in arguments]


def _rate(number: float, ctx: Context) -> ndarray.NDArray:
    return ndarray.NDArray(np.array(number, np.float64), ctx)


def _spelling_of_keywords(kwargs: dict[str, Any], rates: Sequence[str]) -> tuple[Any, ...] | None:
    spelled: tuple[Any, ...] = ()
    for name, argument in kwargs.items():
        if name == "out" and isinstance(argument, StoredArray) and argument.stype == "default":
            spelled += name, argument._type, argument._ctx
        elif name in rates:
            if type(argument) not in (float, int) or not abs(argument) < 1e300:
                return None
            spelled += (name,)
        elif (plain := _plain(argument)) is not None:
            spelled += name, plain
        else:
            return None
    return spelled


def _plain(argument: Any) -> tuple[Any, ...] | None:
    """Return a key that only equal arguments share, or None for any but the simplest kinds."""
    kind = type(argument)
    if kind is tuple:
        items = tuple(map(_plain, argument))
        return None if None in items else items
    return (kind, repr(argument) if kind is float else argument) if kind in _PLAIN else None


def _on_numbers(op: Operator, operands: dict[str, Any]) -> Any:
    assert op.on_numbers is not None
    try:
        return op.on_numbers(*operands.values())
    except ArithmeticError as error:
        raise MXNetError(f"{op.name}: {error}, with {operands}") from None


def is_number(argument: Any) -> bool:
    if isinstance(argument, Array):  # The commonest case, and quicker to test.
        return False
    if isinstance(argument, int):
        return abs(argument) <= sys.float_info.max
    return isinstance(argument, Number) and np.asarray(argument).dtype.kind not in "cSUMm"


def check_number(op: Operator, name: str, argument: Any) -> None:
    """Refuse an argument that is no array, unless it is a number where `op` takes one."""
    takes_numbers = float in op.arrays.get(name, ())
    if takes_numbers and is_number(argument):
        return
    if takes_numbers and isinstance(argument, int):
        raise MXNetError(f"{op.name}: {name} is an integer too large for any dtype")
    if isinstance(argument, Array):
        raise MXNetError(
            f"{op.name}: {name} is a Symbol from a trace that has ended. Return values from "
            "a hybridized block, rather than keeping them in an attribute."
        )
    remedy = (
        " Convert it with nd.array()." if isinstance(argument, np.ndarray | list | tuple) else ""
    )
    wanted = "an NDArray or a number" if takes_numbers else "an NDArray"
    got = type(argument).__name__
    raise MXNetTypeError(f"{op.name}: {name} must be {wanted}, got {got}.{remedy}")


def common_context(who: str, contexts: dict[str, Context], ctx: Any = None) -> Context:
    """Return the one context of the named arrays. With no arrays, it is `ctx` or the default."""
    if ctx is not None or not contexts:
        try:
            contexts = {**contexts, "ctx": context.resolve(ctx)}
        except MXNetError as error:
            raise MXNetError(f"{who}: {error}") from None
    (first_name, first), *others = contexts.items()
    for name, other in others:
        if other is not first and other._computing is not first._computing:
            raise MXNetError(
                f"{who}: {first_name} is on {first} but {name} is on {other}. "
                "Move one with .as_in_context()."
            )
    stays = first.device_type in Context._holding_results and len({*contexts.values()}) == 1
    return contexts.get("ctx") or (first if stays else first._computing)


def completed_from(
    out: ndarray.NDArray, op: Operator, attributes: dict[str, Any]
) -> dict[str, Any]:
    """Return the attributes of a sampler or a filler, with what it was not told from `out`."""
    return {n: a for n, a in out._type._asdict().items() if n in op.parameters} | attributes


def _prepare(
    op: Operator, arguments: dict[str, Any], attributes: dict[str, Any], ctx: Any, out: Any = None
) -> tuple[_Built, list[ndarray.NDArray]]:
    """Return the program for a call, and its inputs."""
    arrays = {n: a for n, a in arguments.items() if isinstance(a, ndarray.NDArray)}
    contexts = {name: array._ctx for name, array in arrays.items()}
    if isinstance(out, ndarray.NDArray):
        contexts["out"] = out._ctx
        if not arrays:
            attributes = completed_from(out, op, attributes)
    ctx = common_context(op.name, contexts, ctx)
    dtypes = [array._data.dtype for array in arrays.values()]

    inputs, kinds, numbers = [], {}, {}
    for name, argument in arguments.items():
        if name not in arrays:
            check_number(op, name, argument)
            dtype = scalars.number_dtype(op, argument, dtypes, attributes)
            if not arrays and op.is_binary:  # Only an array can pass on having no axes.
                argument = ndarray.NDArray(convert(argument, dtype).reshape(1), ctx)
            elif argument in _LITERALS:
                kinds[name], numbers[name] = argument, dtype
                continue
            else:
                numbers[name] = dtype
                argument = ndarray.NDArray(convert(argument, dtype), ctx)
        inputs.append(argument)
        kinds[name] = ir.Type(argument._data.shape, argument._data.dtype)

    if rates := _rates_among(attributes, op):
        inputs += [_rate(attributes[name], ctx) for name in rates]
        attributes = attributes | dict.fromkeys(rates, _RATE)

    # As text, 0.0 and -0.0 differ, and NaN equals itself.
    exact = [(n, repr(a) if isinstance(a, float) else a) for n, a in attributes.items()]
    key = (op, ctx, mode_key(), *kinds.items(), *exact)
    key += tuple(numbers.items())
    origin = None
    if settings.locates:
        origin = Origin(op.name, location.block_path(), *location.user_line(), IMPERATIVE)
        key += origin, settings.finite
    built = _programs.get(key)
    built = built or _programs.put(key, _build(op, kinds, numbers, attributes, ctx, origin))
    return built, inputs


def _build(
    op: Operator,
    kinds: dict[str, Any],
    numbers: dict[str, DType],
    attributes: dict[str, Any],
    ctx: Context,
    origin: Origin | None = None,
) -> _Built:
    values: dict[str, Value] = {}
    for name, kind in kinds.items():
        if name not in numbers:
            values[name] = ir.placeholder(*kind)
        elif isinstance(kind, ir.Type):
            values[name] = scalars.placeholder(numbers[name])
        else:
            values[name] = scalars.constant(kind, numbers[name])
    scope = Scope(modes.training, settings.finite)
    rates = {name: ir.placeholder(*_RATE) for name in op.rates if attributes.get(name) is _RATE}
    result = op.expand(values, attributes | rates, scope, origin or Origin(op.name))
    inputs = [value for value in (values | rates).values() if value.op == "input"]
    outputs = [result] if isinstance(result, Value) else result
    program = program_of(inputs, outputs, scope, ctx, True)
    program.made_from = OperatorCall(op, kinds, attributes)
    return _Built(program, isinstance(result, Value))


def check_out(who: str, targets: Sequence[Any], types: Sequence[ir.Type]) -> None:
    """Refuse `out=` unless it has one array of the right type for each result."""
    if len(targets) != len(types) or not all(isinstance(t, Array) for t in targets):
        got = ", ".join(type(target).__name__ for target in targets)
        raise MXNetError(f"{who}: out must be {len(types)} NDArray(s), got {got}")
    for target, needed in zip(targets, types):
        if not precision.fits(needed, target._type):
            raise MXNetError(f"{who}: the result is {needed}, but out is {target._type}")


def _run_into(op: Operator, program: ArrayProgram, inputs: Sequence[StoredArray], out: Any) -> Any:
    targets = list(out) if isinstance(out, list | tuple) else [out]
    check_out(op.name, targets, [value.type for value in program.graph.outputs[: program.results]])
    common_context(op.name, {f"out[{i}]": t._ctx for i, t in enumerate(targets)}, program.ctx)
    for target in targets:
        prepare_write(target, op.name)
    recorded = modes.recording and any(map(source_of, inputs))
    data = targets[0]._data
    fitting = data.dtype == program.graph.outputs[0].dtype and data.flags.c_contiguous
    direct = len(targets) == 1 and fitting and not recorded
    if direct and not any(storage.overlap(data, array._data) for array in inputs):
        targets[0]._is_mask = recording.run(program, inputs, [data])[0]._is_mask
        targets[0]._adopt_source(None)
        return out
    for target, result in zip(targets, recording.run(program, inputs)):
        if result._data.dtype != target._type.dtype:
            result = result.astype(target.dtype)
        target._assign(result, op.name)
    return out
