"""The double of cuDNN's convolutions: strict descriptors, and NumPy on raw pointers."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import math
import struct
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from simulated_gpu import Fault, machine, memory, streams
from simulated_gpu.libraries import Library, Refusal

library = Library("cudnn", "cudnnGetErrorString")
_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 9: ml_dtypes.bfloat16}
_WORKSPACE_BYTES = 1000
# For each direction: its operands, then its ranking as (algorithm, is deterministic). The first
# are those that minigluon must pass over.
_DIRECTIONS = {
    "Forward": ("xwy", [(7, 1), (1, 1)]),
    "BackwardData": ("wyx", [(5, 1), (0, 0), (1, 1)]),
    "BackwardFilter": ("xyw", [(3, 0), (1, 1)]),
}
_objects: dict[int, Any] = {}


@dataclasses.dataclass
class _Handle:
    device: int
    stream: int = 0


@dataclasses.dataclass
class _Tensor:
    shape: tuple[int, ...] = ()
    kind: int = -1
    channels_last: bool = False

    def at(self, address: int, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the elements at `address` with channels first, and their bytes' stamps."""
        dtype = np.dtype(_DTYPES[self.kind])
        if address % 16:
            raise Fault(f"operand {name} of a convolution is at a misaligned address")
        size = math.prod(self.shape) * dtype.itemsize
        span = memory.span(address, size, machine.current(), f"operand {name} of a convolution")
        elements, (first, channels, *space) = memory.data[span].view(dtype), self.shape
        if self.channels_last:
            return np.moveaxis(elements.reshape(first, *space, channels), -1, 1), memory.stamps[
                span
            ]
        return elements.reshape(self.shape), memory.stamps[span]


@dataclasses.dataclass
class _Sliding:
    pad: tuple[int, ...] = ()
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    kind: int = -1
    groups: int = 1


def _require(holds: bool) -> None:
    if not holds:
        raise Refusal(2000, "CUDNN_STATUS_BAD_PARAM")


def _integers(address: int, count: int) -> tuple[int, ...]:
    return tuple((ctypes.c_int * count).from_address(address))


def _create(make: Any, address: int) -> None:
    handle = ctypes.c_size_t.from_address(address).value = streams.new_handle()
    _objects[handle] = make()


def _destroy(handle: int) -> None:
    del _objects[handle]


def _set_stream(handle: int, stream: int) -> None:
    _objects[handle].stream = stream


def _set_tensor(handle: int, order: int, kind: int, rank: int, sizes: int) -> None:
    shape = _integers(sizes, rank)
    _require(order in (0, 1) and kind in _DTYPES and rank in (4, 5) and min(shape) > 0)
    _objects[handle] = _Tensor(shape, kind, bool(order))


def _set_sliding(handle: int, rank: int, *rest: int) -> None:
    (pad, stride, dilate), (mode, kind) = (_integers(at, rank) for at in rest[:3]), rest[3:]
    _require(min(pad) >= 0 and min(*stride, *dilate) > 0 and mode == 1 and kind in (0, 1))
    _objects[handle] = _Sliding(pad, stride, dilate, kind)


def _set_groups(handle: int, groups: int) -> None:
    _objects[handle].groups = groups


def _set_math(handle: int, arithmetic: int) -> None:
    if arithmetic not in (1, 3):
        raise Fault("cuDNN's default arithmetic would round float32 to TF32 unasked")


def _problem(name: str, handle: int, *described: int) -> tuple[dict[str, _Tensor], _Sliding]:
    if _objects[handle].device != machine.current():
        raise Fault("the cuDNN handle is not the current device's")
    first, second, how, result = (_objects[number] for number in described)
    tensors = dict(zip(_DIRECTIONS[name][0], (first, second, result)))
    x, w, y = (tensors[letter] for letter in "xwy")
    _require(x.kind == w.kind == y.kind and how.kind == (x.kind == 1))
    _require(x.channels_last == w.channels_last == y.channels_last)
    _require(x.shape[1] == w.shape[1] * how.groups and w.shape[0] % how.groups == 0)
    axes = zip(x.shape[2:], w.shape[2:], how.pad, how.stride, how.dilate, strict=True)
    positions = [(n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, p, s, d in axes]
    _require(y.shape == (x.shape[0], w.shape[0], *positions))
    return tensors, how


def _rank(name: str, *arguments: int) -> None:
    *described, most, count, rankings = arguments
    _problem(name, *described)
    ranked = _DIRECTIONS[name][1][:most]
    rows = b"".join(struct.pack("iifNii3i0N", x, 0, -1, 0, same, 0, 0, 0, 0) for x, same in ranked)
    ctypes.memmove(rankings, rows, len(rows))
    ctypes.c_int.from_address(count).value = len(ranked)


def _measure(name: str, *arguments: int) -> None:
    _problem(name, *arguments[:5])
    ctypes.c_size_t.from_address(arguments[-1]).value = _WORKSPACE_BYTES


def _convolve(
    name: str, handle: int, alpha: int, first: int, first_at: int, second: int, second_at: int,
    sliding: int, algorithm: int, workspace: int, room: int, beta: int, result: int, result_at: int,
) -> None:  # fmt: skip
    if streams.skips(_objects[handle].stream, "convolutions"):
        return
    tensors, how = _problem(name, handle, first, second, sliding, result)
    scalar = ctypes.c_double if how.kind else ctypes.c_float
    factors = scalar.from_address(alpha).value, scalar.from_address(beta).value
    if algorithm != _DIRECTIONS[name][1][-1][0] or factors != (1, 0):
        raise Fault("only the plain, deterministic algorithm is simulated, with factors of 1 and 0")
    _require(room >= _WORKSPACE_BYTES)
    places = dict(zip(_DIRECTIONS[name][0], (first_at, second_at, result_at)))

    def work() -> None:
        views = {letter: tensors[letter].at(at, letter) for letter, at in places.items()}
        *read, (target, stamps) = views.values()
        span = memory.span(workspace, room, machine.current(), "the workspace of a convolution")
        memory.stamps[span] = stamps[...] = memory.UNSET
        if any((theirs == memory.UNSET).any() for _, theirs in read):
            raise Fault("a convolution reads unset memory, or memory that it writes")
        arrays = {letter: view.astype(scalar) for letter, (view, _) in list(views.items())[:2]}
        with np.errstate(all="ignore"):
            target[...] = _computed(name, arrays, target.shape, how)
        stamps[...] = memory.SET

    streams.submit(_objects[handle].stream, "convolutions", work)


def _taps(kernel: tuple[int, ...], positions: tuple[int, ...], how: _Sliding) -> Iterator[Any]:
    """Yield the index of each tap in the weight, and of what it meets in the padded data."""
    for tap in np.ndindex(kernel):
        axes = zip(tap, positions, how.stride, how.dilate)
        yield (..., *tap), (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes))


def _computed(
    name: str, arrays: dict[str, np.ndarray], shape: tuple[int, ...], how: _Sliding
) -> np.ndarray:
    wanted = _DIRECTIONS[name][0][-1]
    arrays[wanted] = np.zeros(shape, next(iter(arrays.values())).dtype)
    space = arrays["x"].shape[2:]
    padded = np.pad(arrays["x"], [(0, 0), (0, 0), *((p, p) for p in how.pad)])
    x, y = (a.reshape(len(a), how.groups, -1, *a.shape[2:]) for a in (padded, arrays["y"]))
    w = arrays["w"].reshape(how.groups, -1, *arrays["w"].shape[1:])
    axes = "uvt"[: len(space)]
    for tap, met in _taps(w.shape[3:], y.shape[3:], how):
        if wanted == "y":
            y += np.einsum(f"ngc{axes},gfc->ngf{axes}", x[met], w[tap])
        elif wanted == "x":
            x[met] += np.einsum(f"ngf{axes},gfc->ngc{axes}", y, w[tap])
        else:
            w[tap] = np.einsum(f"ngc{axes},ngf{axes}->gfc", x[met], y)
    unpadded: Any = (..., *(slice(p, p + n) for p, n in zip(how.pad, space)))
    return {"x": x[unpadded], "w": w, "y": y}[wanted].reshape(shape)


library.export("cudnnGetVersion", "", lambda: 91900)
library.export("cudnnCreate", "p", functools.partial(_create, lambda: _Handle(machine.current())))
library.export("cudnnSetStream", "pp", _set_stream)
for _kind, _make in (("Tensor", _Tensor), ("Filter", _Tensor), ("Convolution", _Sliding)):
    library.export(f"cudnnCreate{_kind}Descriptor", "p", functools.partial(_create, _make))
    library.export(f"cudnnDestroy{_kind}Descriptor", "p", _destroy)
library.export("cudnnSetTensorNdDescriptorEx", "piiip", _set_tensor)
library.export(
    "cudnnSetFilterNdDescriptor",
    "piiip",
    lambda handle, kind, order, rank, sizes: _set_tensor(handle, order, kind, rank, sizes),
)
library.export("cudnnSetConvolutionNdDescriptor", "pipppii", _set_sliding)
library.export("cudnnSetConvolutionGroupCount", "pi", _set_groups)
library.export("cudnnSetConvolutionMathType", "pi", _set_math)
for _name in _DIRECTIONS:
    _get = f"cudnnGetConvolution{_name}"
    library.export(f"{_get}Algorithm_v7", "pppppipp", functools.partial(_rank, _name))
    library.export(f"{_get}WorkspaceSize", "pppppip", functools.partial(_measure, _name))
    library.export(f"cudnnConvolution{_name}", "pppppppippppp", functools.partial(_convolve, _name))
