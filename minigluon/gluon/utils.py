"""MXNet's `gluon.utils`: splitting a batch, clipping gradients, downloads, and handles on hooks."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.base import FLOATS, MXNetValueError, as_dtype, computing_dtype, float32, float64
from minigluon.context import Context
from minigluon.core import dialects
from minigluon.core.methods import Array
from minigluon.core.tracing.active import traced_tape
from minigluon.core.tracing.effects import Effect
from minigluon.gluon.downloading import check_sha1, download, replace_file
from minigluon.ndarray import NDArray
from minigluon.support.arguments import integer, number, refuse

__all__ = [
    "HookHandle",
    "check_sha1",
    "clip_global_norm",
    "download",
    "replace_file",
    "shape_is_known",
    "split_and_load",
    "split_data",
]

Hooks = dict[object, Callable[..., object]]


def split_data(
    data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Cut `data` into `num_slice` parts along `batch_axis`.

    Without `even_split` the size need not divide, and the first parts are one longer.

    >>> [part.shape for part in split_data(nd.zeros((5, 2)), 2, even_split=False)]
    [(3, 2), (2, 2)]
    """
    if not isinstance(data, NDArray):
        refuse("split_data", "data", "an NDArray", type(data))
    num_slice = integer("split_data", "num_slice", num_slice, low=1)
    batch_axis = integer("split_data", "batch_axis", batch_axis, -data.ndim, data.ndim - 1)
    length, longer = divmod(data.shape[batch_axis], num_slice)
    if longer and even_split:
        raise MXNetValueError(
            f"split_data: axis {batch_axis} of the shape {data.shape} does not split evenly into "
            f"{num_slice}. Use a batch size that is a multiple of it, or even_split=False."
        )
    starts = [part * length + min(part, longer) for part in range(num_slice + 1)]
    before = (slice(None),) * (batch_axis % data.ndim)
    return [data[(*before, slice(start, stop))] for start, stop in pairwise(starts)]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Cut `data` as `split_data` does, and put one part on each context of `ctx_list`."""
    contexts = list(ctx_list) if isinstance(ctx_list, Iterable) else []
    if not contexts or not all(isinstance(context, Context) for context in contexts):
        refuse("split_and_load", "ctx_list", "a list of contexts, such as [cpu(0)]", ctx_list)
    if not isinstance(data, NDArray):
        data = (nd.np.array if dialects.switches.array else nd.array)(data, ctx=contexts[0])
    if len(contexts) == 1:
        return [data.as_in_context(contexts[0])]
    parts = split_data(data, len(contexts), batch_axis, even_split)
    return [part.as_in_context(context) for part, context in zip(parts, contexts)]


@dialects.for_either_kind
def clip_global_norm(
    arrays: Iterable[NDArray], max_norm: float, check_isfinite: bool = True
) -> Any:
    """Scale `arrays` in place so that their joint 2-norm is at most `max_norm`.

    Returns the norm before scaling. With `check_isfinite` it is a number, and if it is not
    finite there is a warning and the arrays stay as they are. Without, it is an NDArray of
    shape (1,), and nothing waits for the device. 16-bit arrays are summed and scaled in float32.

    >>> gradients = [nd.array([3.0]), nd.array([4.0])]
    >>> float(clip_global_norm(gradients, 2.5)), gradients[1].asnumpy().tolist()
    (5.0, [2.0])
    """
    max_norm = number("clip_global_norm", "max_norm", max_norm, low=0)
    arrays = list(arrays)
    if not arrays:
        refuse("clip_global_norm", "arrays", "a list of at least one NDArray", arrays)
    tape = traced_tape()
    for index, array in enumerate(arrays):
        is_array = isinstance(array, NDArray if tape is None else Array)
        if not is_array or as_dtype(array.dtype) not in FLOATS:
            arrived = as_dtype(array.dtype) if is_array else type(array)
            refuse("clip_global_norm", f"arrays[{index}]", "an NDArray of floats", arrived)
    dtype = float64 if any(array.dtype == float64 for array in arrays) else float32
    with autograd.pause():
        norms = [
            widened(array).norm().astype(dtype, copy=False).as_in_context(arrays[0].context)
            for array in arrays
        ]
        norm: Any = nd.concat(*norms, dim=0).norm()  # A tracer, inside a hybridized step.
        if not check_isfinite:
            _scale(arrays, _shrinking(norm, max_norm))
            return norm
        if tape is not None:
            clips = (norm > max_norm) * (norm < math.inf)
            _scale(arrays, nd.where(clips, _shrinking(norm, max_norm), nd.ones_like(norm)))
            tape.add(_FiniteNorm(), [norm])
            return tape.as_number(norm)
        result = norm.asscalar()
        if _is_finite(result) and result > max_norm:
            _scale(arrays, _shrinking(norm, max_norm))
    return result


def _shrinking(norm: NDArray, max_norm: float) -> NDArray:
    return nd.minimum(max_norm / (norm + 1e-8), 1.0)


def _scale(arrays: list[NDArray], factor: NDArray) -> None:
    for array in arrays:
        wide = widened(array)
        wide *= factor.astype(wide.dtype, copy=False).as_in_context(array.context)
        if wide is not array:
            wide.astype(array.dtype).copyto(array)


def _is_finite(norm: float) -> bool:
    """Tell whether `norm` is finite, and warn if not."""
    if not math.isfinite(norm):
        warnings.warn(f"clip_global_norm: the norm is {norm}; nothing was clipped", stacklevel=3)
    return math.isfinite(norm)


class _FiniteNorm(Effect):
    """Gives that warning after each run of a trace."""

    label = "the norm of the gradients"

    def after(self, reported: Sequence[NDArray]) -> None:
        _is_finite(reported[0].asscalar())


def widened(array: NDArray) -> NDArray:
    """Return `array` in a dtype that can hold a norm or a loss scale, which float16 cannot."""
    dtype = computing_dtype(as_dtype(array.dtype))
    return array if array.dtype == dtype else array.astype(dtype)


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Tell whether `shape` has at least one axis, and a size for each of them.

    Under `np_shape`, a shape may have no axes, and a size may be 0.
    """
    if dialects.switches.shape:
        return shape is not None and all(size >= 0 for size in shape)
    return shape is not None and len(shape) > 0 and all(size > 0 for size in shape)


class HookHandle:
    """What registering a hook returns. `detach`, or leaving a `with`, removes the hook."""

    def __init__(self) -> None:
        self._hooks: Hooks = {}
        self._key = object()

    def attach(self, hooks_dict: Hooks, hook: Callable[..., object]) -> None:
        """Put `hook` in `hooks_dict`, in place of any hook that this handle held."""
        self.detach()
        self._hooks = hooks_dict
        hooks_dict[self._key] = hook

    def detach(self) -> None:
        """Remove the hook. A second call does nothing."""
        self._hooks.pop(self._key, None)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()
