"""Convolutions, through cuDNN where it is installed.

Only algorithms that multiply and add the taps as they are get used, and only deterministic ones.
Winograd's and Fourier's would let a masked pixel leak through a tap of zero.
"""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from minigluon.base import HALVES, DType, MXNetError, Shape, bfloat16, float16, float32, float64
from minigluon.compiler.backend.cuda import driver, loading, transfers
from minigluon.compiler.codegen.cuda.source import VECTOR_BYTES
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.convolution import Sliding, shapes_of
from minigluon.support.config import settings

_MAJOR_VERSION = 9
_LIMIT = 2**31  # Of the elements in an operand.
_DATA_TYPES = {float32: 0, float64: 1, float16: 2, bfloat16: 9}
_CROSS_CORRELATION = 1
_TENSOR_CORES, _NO_TENSOR_CORES = 1, 3  # With the first, float32 becomes TF32.
_MOST_WORKSPACE = 1 << 30


class _Direction(NamedTuple):
    name: str
    operands: str  # Which of x, w and y it takes, and then gives.
    algorithms: tuple[int, ...]


_DIRECTIONS = {
    "convolution": _Direction("Forward", "xwy", (0, 1, 2)),
    "convolution_data": _Direction("BackwardData", "wyx", (1,)),
    "convolution_weight": _Direction("BackwardFilter", "xyw", (1,)),
}


class _Ranking(ctypes.Structure):
    """`cudnnConvolutionFwdAlgoPerf_t`, and its like for the other directions."""

    _fields_ = (
        ("algorithm", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("math", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


@functools.cache
def _library() -> loading.SharedLibrary:
    library = loading.SharedLibrary("cuDNN", "cudnn", "cudnnGetErrorString")
    version = library.function("cudnnGetVersion")()
    if version // 10_000 != _MAJOR_VERSION:
        raise driver.missing(f"cuDNN {_MAJOR_VERSION}", f"its version is {version}")
    return library


@functools.cache
def absence() -> str:
    """Return why cuDNN cannot be used, or nothing if it can."""
    try:
        _library()
    except MXNetError as error:
        return str(error)
    return ""


def version() -> int:
    return int(_library().function("cudnnGetVersion")())


class Handle:
    """cuDNN on the current device."""

    def __init__(self) -> None:
        self.pointer, self._stream = _library().create("cudnnCreate"), 0

    def move_to(self, stream: int) -> None:
        if stream != self._stream:
            _library().call("cudnnSetStream", self.pointer, ctypes.c_void_p(stream))
            self._stream = stream


class Problem(NamedTuple):
    """All that decides how a named node runs."""

    op: str
    shapes: tuple[Shape, Shape, Shape]  # Of x, w and y.
    dtype: DType
    how: Sliding
    tensor_cores: bool

    @staticmethod
    def of(node: Value) -> Problem:
        tensor_cores = node.dtype in HALVES or (node.dtype == float32 and settings.tf32)
        return Problem(node.op, shapes_of(node), node.dtype, node.attrs, tensor_cores)

    @property
    def channels_last(self) -> bool:
        """Whether its operands lie with axis 1 innermost, as tensor cores want them."""
        return self.tensor_cores

    @property
    def fits(self) -> bool:
        numbers = *map(math.prod, self.shapes), *self.how.stride, *self.how.dilate, *self.how.pad
        return max(numbers) < _LIMIT


class Descriptors:
    """A problem in cuDNN's terms. Making these needs no GPU."""

    def __init__(self, problem: Problem) -> None:
        library, kind = _library(), _DATA_TYPES[problem.dtype]
        # cuDNN wants two spatial axes at the least.
        extra = 1 if len(problem.how.stride) == 1 else 0
        x, w, y = (loading.integers(*shape, *[1] * extra) for shape in problem.shapes)
        order, rank = int(problem.channels_last), len(x)
        self.x, self.w, self.y = map(self._create, ("Tensor", "Filter", "Tensor"))
        library.call("cudnnSetTensorNdDescriptorEx", self.x, order, kind, rank, x)
        library.call("cudnnSetFilterNdDescriptor", self.w, kind, order, rank, w)
        library.call("cudnnSetTensorNdDescriptorEx", self.y, order, kind, rank, y)

        self.sliding, (groups, stride, dilate, pad) = self._create("Convolution"), problem.how
        library.call(
            "cudnnSetConvolutionNdDescriptor",
            self.sliding,
            rank - 2,
            loading.integers(*pad, *[0] * extra),
            loading.integers(*stride, *[1] * extra),
            loading.integers(*dilate, *[1] * extra),
            _CROSS_CORRELATION,
            _DATA_TYPES[float64 if problem.dtype == float64 else float32],
        )
        library.call("cudnnSetConvolutionGroupCount", self.sliding, groups)
        arithmetic = _TENSOR_CORES if problem.tensor_cores else _NO_TENSOR_CORES
        library.call("cudnnSetConvolutionMathType", self.sliding, arithmetic)

    def _create(self, kind: str) -> ctypes.c_void_p:
        descriptor = _library().create(f"cudnnCreate{kind}Descriptor")
        destroyer = _library().function(f"cudnnDestroy{kind}Descriptor")
        weakref.finalize(self, driver.destroy, destroyer, descriptor)
        return descriptor


class Routine:
    """A problem, with the algorithm that cuDNN expects to be fastest among those that we take.

    That is chosen by its rules and never by timing, so that each run gives the same bits.
    """

    def __init__(self, problem: Problem, handle: Handle) -> None:
        self.problem, self.direction = problem, _DIRECTIONS[problem.op]
        self.algorithm, self.workspace_bytes = -1, 0
        self._descriptors = Descriptors(problem)
        self._first, self._second, self._result = (
            getattr(self._descriptors, name) for name in self.direction.operands
        )
        self._one, self._zero = loading.factors(problem.dtype == float64)
        library, name = _library(), self.direction.name
        described = (
            handle.pointer,
            self._first,
            self._second,
            self._descriptors.sliding,
            self._result,
        )
        rankings, count = (_Ranking * 16)(), ctypes.c_int()
        ask = library.function(f"cudnnGetConvolution{name}Algorithm_v7")
        if ask(*described, len(rankings), ctypes.byref(count), rankings):
            return
        for ranking in rankings[: count.value]:
            if ranking.status or not ranking.determinism:
                continue
            if ranking.algorithm not in self.direction.algorithms:
                continue
            size = ctypes.c_size_t()
            measure = library.function(f"cudnnGetConvolution{name}WorkspaceSize")
            failed = measure(*described, ranking.algorithm, ctypes.byref(size))
            if not failed and size.value <= _MOST_WORKSPACE:
                self.algorithm, self.workspace_bytes = ranking.algorithm, size.value
                return

    def run(self, handle: Handle, first: int, second: int, result: int, workspace: int) -> None:
        """Start it on the node's operands."""
        if self.problem.op == "convolution_data":
            first, second = second, first
        pointer = ctypes.c_void_p
        _library().call(
            f"cudnnConvolution{self.direction.name}", handle.pointer,
            self._one, self._first, pointer(first), self._second, pointer(second),
            self._descriptors.sliding, self.algorithm,
            pointer(workspace), ctypes.c_size_t(self.workspace_bytes),
            self._zero, self._result, pointer(result),
        )  # fmt: skip


class Convolution:
    """A step of a plan. An operand that may be misaligned passes through scratch memory."""

    def __init__(self, routine: Routine, node: Value, aligned: Sequence[bool]) -> None:
        self._routine = routine
        sizes = [value.size * value.dtype.itemsize for value in (*node.inputs, node)]
        self._moved = {position: sizes[position] for position in range(3) if not aligned[position]}
        self.scratch = [max(routine.workspace_bytes, VECTOR_BYTES), *self._moved.values()]

    def run(self, handle: Handle, addresses: Sequence[int], device: int, stream: int) -> None:
        operands, workspace, stand_ins = list(addresses[:3]), addresses[3], addresses[4:]
        for (position, size), stand_in in zip(self._moved.items(), stand_ins):
            operands[position] = stand_in
            if position < 2:
                transfers.copy([(stand_in, addresses[position], size)], device, stream)
        self._routine.run(handle, operands[0], operands[1], operands[2], workspace)
        if 2 in self._moved:
            transfers.copy([(addresses[2], operands[2], self._moved[2])], device, stream)

    @property
    def source(self) -> str:
        problem, name = self._routine.problem, self._routine.direction.name
        x, w, y = problem.shapes
        order = "last" if problem.channels_last else "first"
        return (
            f"// cuDNN's {name}, {problem.dtype.name}, channels {order}: x {x}, w {w}, y {y}; "
            f"algorithm {self._routine.algorithm}\n"
        )
