"""Calling an operator: imperatively, as a cached program of one node, or into the active trace."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from minigluon import context
from minigluon.base import DType, MXNetError, MXNetTypeError, float64
from minigluon.compiler import ir
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir.numerics import convert
from minigluon.compiler.runtime import location
from minigluon.compiler.sizes import is_free
from minigluon.context import Context
from minigluon.core import ndarray, operator_programs, recording
from minigluon.core.call_keys import (
    LITERALS,
    as_input,
    is_dense,
    is_input,
    places_of_numbers,
    spelling,
    spelling_of_keywords,
)
from minigluon.core.dialects import switches
from minigluon.core.kinds import sparse_module
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.operator_programs import MOST_BYTES, Built, Request, program_for, weigh
from minigluon.core.programs import ArrayProgram
from minigluon.core.stored import StoredArray
from minigluon.core.tape import before_write, prepare_write, source_of
from minigluon.ops import precision, scalars
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.support.cache import LeastRecentlyUsed
from minigluon.support.config import settings

Number = numbers.Real | np.generic

_MOST_JOINED_BYTES = 4 << 20  # Beyond, the threads and the pooled memory of a plan pay for it.


@dataclasses.dataclass(slots=True)
class _Bound:
    """What a call needs that was spelled the same before, but for the numbers that are inputs."""

    program: ArrayProgram
    single: bool  # Whether the operator returns an array rather than a list.
    numbers: list[tuple[int, int, DType]]  # See `places_of_numbers`.


_calls: LeastRecentlyUsed[_Bound] = LeastRecentlyUsed(MOST_BYTES, weigh)


def forget_programs() -> None:
    """Make every call build its program again, because an operator has a new meaning."""
    operator_programs.forget()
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

    def plain(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == 1:
            return call_on_one(op, args[0])
        if not kwargs and len(args) == 2:
            return call_on_two(op, args[0], args[1])
        return call(op, args, kwargs)

    def making(*args: Any, **kwargs: Any) -> Any:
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

    function = plain if ctx_at == sys.maxsize else making
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = op.function.__doc__
    return function


def invoke(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call an operator by its name."""
    return call(OPERATORS[name], args, kwargs)


def call_on_one(op: Operator, a: Any) -> Any:
    """Do as `call` with one argument. For an array, its key needs no loop."""
    if type(a) is ndarray.NDArray and modes.trace is None and not settings.locates:
        x = a._data
        seen = _calls.get((op, modes.training, precision.current.policy, x.shape, x.dtype, a._ctx))
        if seen is not None and seen.program.is_pure:
            return recording.run_operator(seen.program, (a,))
    return call(op, (a,), {})


def call_on_two(op: Operator, a: Any, b: Any) -> Any:
    """Do as `call_on_one`, with two arguments."""
    if type(a) is type(b) is ndarray.NDArray and modes.trace is None and not settings.locates:
        x, y, policy = a._data, b._data, precision.current.policy
        seen = _calls.get(
            (op, modes.training, policy, x.shape, x.dtype, a._ctx, y.shape, y.dtype, b._ctx)
        )
        if seen is not None and seen.program.is_pure:
            return recording.run_operator(seen.program, (a, b))
    return call(op, (a, b), {})


def call(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any], view: Buffer | None = None
) -> Any:
    """Apply `op`. Beside its own arguments, it takes `ctx`, `out` and `name`."""
    if modes.trace is not None or settings.locates:  # `_calls` does not know where a call is.
        return _bind_and_call(op, args, kwargs, view, None)
    # The key is what calls that bind alike have in common. Only arrays that are given by position,
    # and plain values, have one. It is built here, since a further call would cost a tenth more.
    key: tuple[Any, ...] = (op, modes.training, precision.current.policy)
    inputs: list[StoredArray] = []
    numbers: list[Any] = []  # Those that are inputs. Only their kinds go into the key.
    others = 0  # How many arguments so far are no arrays.
    for argument in args:
        if type(argument) is ndarray.NDArray or is_dense(argument):
            inputs.append(argument)
            data = argument._data
            key += data.shape, data.dtype, argument._ctx
        elif len(inputs) + others in op.takes_numbers and is_input(op, argument):
            numbers.append(argument)
            key += (type(argument),)
            others += 1
        elif (plain := spelling(argument)) is not None:
            key += (plain,)
            others += 1
        else:
            return _bind_and_call(op, args, kwargs, view, None)
    if kwargs:
        if (spelled := spelling_of_keywords(op, kwargs, numbers)) is None:
            return _bind_and_call(op, args, kwargs, view, None)
        key += spelled
    if not inputs:
        key += (context.current_context(),)
    elif numbers:
        for number in numbers:
            key += (scalars.dtype_beside(number, inputs[0]._data.dtype),)
    seen = _calls.get(key)
    if seen is None:
        if op.joins and (joined := _joined_on_numpy(op, args, kwargs)) is not None:
            return joined
        return _bind_and_call(op, args, kwargs, view, key)
    program = seen.program
    if numbers:
        for position, index, dtype in seen.numbers:
            inputs.insert(position, ndarray.NDArray(as_input(numbers[index], dtype), program.ctx))
    if kwargs and kwargs.get("out") is not None:
        return _run_into(op, program, inputs, kwargs["out"])
    if program.is_pure and view is None:
        return recording.run_operator(program, inputs)
    results = recording.run(program, inputs, (), view)
    return results[0] if seen.single else results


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
        (program, single), named = _prepare(op, arrays, attributes, ctx, out)
        inputs = list(named.values())
        if out is not None:
            _check_targets(op, program, out)
        if key is not None and (places := places_of_numbers(op, args, kwargs, named)) is not None:
            _calls.put(key, _Bound(program, single, places))
        if out is not None:
            return _run_into(op, program, inputs, out)
        results = recording.run(program, inputs, (), view)
        return results[0] if single else results
    except MXNetError as error:
        location.add_to(error)
        raise


def _joined_on_numpy(
    op: Operator, arrays: Sequence[Any], kwargs: dict[str, Any]
) -> ndarray.NDArray | None:
    """Join arrays with no program, since ragged pieces would need a new one in each call.

    Return None if there is more to do than to copy, or if the operator has an error to word.
    """
    if not arrays or not all(map(is_dense, arrays)) or set(map(type, kwargs.values())) - {int}:
        return None
    ctx, dtype = arrays[0]._ctx, arrays[0]._data.dtype
    if ctx.device_type != "cpu" or precision.current.policy or not settings.small_is_plain:
        return None
    data, size = [], 0
    for array in arrays:
        if array._ctx is not ctx or array._data.dtype != dtype or not array._data.ndim:
            return None
        if array._is_mask or array._is_watched():
            return None
        data.append(array._data)
        size += array._data.nbytes
    if size > _MOST_JOINED_BYTES:
        return None
    assert op.joins is not None
    try:
        return ndarray.NDArray(np.ascontiguousarray(op.joins(data, **kwargs)), ctx)
    except (ValueError, TypeError, OverflowError):
        return None


def _involves_sparse(arrays: dict[str, Any], attributes: dict[str, Any], out: Any) -> bool:
    operands = (*arrays.values(), *(out if isinstance(out, list | tuple) else [out]))
    stypes = {x.stype for x in operands if isinstance(x, ndarray.NDArray)}
    asked = {attributes.get("stype"), attributes.get("forward_stype")}
    return not stypes | asked <= {"default", None}


def _on_numbers(op: Operator, operands: dict[str, Any]) -> Any:
    assert op.on_numbers is not None
    try:
        return op.on_numbers(*operands.values())
    except ArithmeticError as error:
        raise MXNetError(f"{op.name}: {error}, with {operands}") from None


def is_number(argument: Any) -> bool:
    if isinstance(argument, Array):  # The commonest case, and quicker to test.
        return False
    if is_free(argument):
        return True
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
) -> tuple[Built, dict[str, ndarray.NDArray]]:
    """Return the program for a call, and its inputs by name."""
    arrays = {n: a for n, a in arguments.items() if isinstance(a, ndarray.NDArray)}
    contexts = {name: array._ctx for name, array in arrays.items()}
    if isinstance(out, ndarray.NDArray):
        contexts["out"] = out._ctx
        if not arrays:
            attributes = completed_from(out, op, attributes)
    ctx = common_context(op.name, contexts, ctx)
    dtypes = [array._data.dtype for array in arrays.values()]

    inputs, kinds, numbers = {}, {}, {}
    for name, argument in arguments.items():
        if name not in arrays:
            check_number(op, name, argument)
            dtype = scalars.number_dtype(op, argument, dtypes, attributes)
            if not arrays and op.is_binary:  # Only an array can pass on having no axes.
                argument = ndarray.NDArray(convert(argument, dtype).reshape(1), ctx)
            elif argument in LITERALS:
                kinds[name], numbers[name] = argument, dtype
                continue
            else:
                numbers[name] = dtype
                argument = ndarray.NDArray(convert(argument, dtype), ctx)
        inputs[name] = argument
        kinds[name] = ir.Type(argument._data.shape, argument._data.dtype)
    for name in op.rates:
        if name in attributes:
            inputs[name] = ndarray.NDArray(np.array(attributes.pop(name), float64), ctx)
            kinds[name], numbers[name] = ir.Type((), float64), float64
    return program_for(Request(op, kinds, numbers, attributes, ctx)), inputs


def check_out(who: str, targets: Sequence[Any], types: Sequence[ir.Type]) -> None:
    """Refuse `out=` unless it has one array of the right type for each result."""
    if len(targets) != len(types) or not all(isinstance(t, Array) for t in targets):
        got = ", ".join(type(target).__name__ for target in targets)
        raise MXNetError(f"{who}: out must be {len(types)} NDArray(s), got {got}")
    for target, needed in zip(targets, types):
        if not precision.fits(needed, target._type):
            raise MXNetError(f"{who}: the result is {needed}, but out is {target._type}")


def _check_targets(op: Operator, program: ArrayProgram, out: Any) -> None:
    targets = list(out) if isinstance(out, list | tuple) else [out]
    check_out(op.name, targets, [value.type for value in program.graph.outputs[: program.results]])
    common_context(op.name, {f"out[{i}]": t._ctx for i, t in enumerate(targets)}, program.ctx)


def _run_into(op: Operator, program: ArrayProgram, inputs: Sequence[StoredArray], out: Any) -> Any:
    targets = list(out) if isinstance(out, list | tuple) else [out]
    for target in targets:
        prepare_write(target, op.name)
    data = targets[0]._data
    if len(targets) > 1 or (modes.recording and any(map(source_of, inputs))):
        for target, result in zip(targets, recording.run(program, inputs)):
            target._assign(result.astype(target.dtype, copy=False), op.name)
        return out
    shared = [x for x in inputs if x._data is data or storage.overlap(data, x._data)]
    if len(shared) == 1 and inputs[0] is targets[0] and program.in_place is not None:
        recording.run(program.in_place, inputs)
        return out
    fits = data.dtype == program.graph.outputs[0].dtype and data.flags.c_contiguous
    direct = fits and not shared and not program.updates
    (result,) = recording.run(program, inputs, [data] if direct else ())
    if not direct:
        if program.updates:  # They have been announced since: see `watching`.
            before_write(data)
        data[...] = storage.convert(result._data, data.dtype)
    targets[0]._is_mask = result._is_mask
    targets[0]._adopt_source(None)
    return out
