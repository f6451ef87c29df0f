"""What differs between kinds of device, behind one interface. Each `Context` has a `device`."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from minigluon.base import DType, Shape
from minigluon.compiler.backend.cpu import memory
from minigluon.compiler.backend.cuda import driver
from minigluon.compiler.backend.cuda.array import DeviceArray
from minigluon.compiler.backend.cuda.executable import wait_for
from minigluon.compiler.backend.cuda.library import GpuLibrary
from minigluon.compiler.fuse.attention import with_attention_named
from minigluon.compiler.fuse.attention_blocks import in_blocks_of_queries
from minigluon.compiler.fuse.channels_last import with_channels_last
from minigluon.compiler.fuse.checked_writes import with_writes_checked
from minigluon.compiler.fuse.layout import Options
from minigluon.compiler.fuse.library import PLAIN
from minigluon.compiler.fuse.loop_batching import with_loops_batched
from minigluon.compiler.fuse.operands import with_operands_copied
from minigluon.compiler.fuse.widening import without_widening
from minigluon.compiler.ir import Graph
from minigluon.compiler.ir.convolution import CONVOLUTIONS
from minigluon.compiler.ir.named import decompose

# An array's memory. A `DeviceArray` has as much of NumPy's interface as the front ends use.
Buffer = np.ndarray | DeviceArray


class Device(abc.ABC):
    # Whether its buffers are NumPy's. Reading any other means a wait and a copy.
    is_host: ClassVar[bool]

    @abc.abstractmethod
    def check(self) -> None:
        """Raise unless it is there and can be used."""

    @abc.abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> Buffer:
        """Return dense, row-major memory."""

    def zeros(self, shape: Shape, dtype: DType) -> Buffer:
        """Return such memory, filled with zeros."""
        data = self.empty(shape, dtype)
        data.fill(0)
        return data

    @abc.abstractmethod
    def copy_of(self, data: Buffer) -> Buffer:
        """Return a dense, row-major copy of `data`, which may be on any device."""

    def copies_of(self, arrays: Sequence[Buffer]) -> Sequence[Buffer]:
        """Return such a copy of each of its own arrays."""
        return list(map(self.copy_of, arrays))

    @abc.abstractmethod
    def wait(self) -> None:
        """Wait for the work that was started on it."""

    @abc.abstractmethod
    def empty_cache(self) -> None:
        """Give back the memory that is being kept for future arrays."""

    @abc.abstractmethod
    def prepare(self, graph: Graph) -> Graph:
        """Run its passes that come before differentiation, since they decide what is saved."""

    def for_prediction(self, graph: Graph) -> Graph:
        """Run its passes, before those, that suit only a graph whose parameters seldom change."""
        return graph

    @abc.abstractmethod
    def plan_options(self, fuses: bool, saved: int) -> Options:
        """Return how to plan a graph whose last `saved` results only a backward pass reads."""


class Cpu(Device):
    is_host = True

    def check(self) -> None:
        """It is always there."""

    def empty(self, shape: Shape, dtype: DType) -> np.ndarray:
        return memory.empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: DType) -> np.ndarray:
        return memory.empty(shape, dtype, zeroed=True)

    def copy_of(self, data: Buffer) -> np.ndarray:
        result = memory.empty(data.shape, data.dtype)
        result[...] = data
        return result

    def wait(self) -> None:
        """Its work is done when a call returns."""

    def empty_cache(self) -> None:
        memory.empty_cache()

    def prepare(self, graph: Graph) -> Graph:
        return decompose(without_widening(with_attention_named(graph)), PLAIN.has_routine)

    def for_prediction(self, graph: Graph) -> Graph:
        return with_channels_last(graph)

    def plan_options(self, fuses: bool, saved: int) -> Options:
        return Options(fuses, epilogues=fuses)


@dataclasses.dataclass(frozen=True)
class Cuda(Device):
    index: int
    is_host = False

    def check(self) -> None:
        driver.check(self.index)

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        return DeviceArray.empty(shape, dtype, self.index)

    def copy_of(self, data: Buffer) -> DeviceArray:
        return DeviceArray.copy_of(data, self.index)

    def copies_of(self, arrays: Sequence[Buffer]) -> Sequence[DeviceArray]:
        return DeviceArray.copies_of(arrays, self.index)

    def wait(self) -> None:
        wait_for([self.index])

    def empty_cache(self) -> None:
        driver.empty_cache(self.index)

    def prepare(self, graph: Graph) -> Graph:
        # Whether cuDNN takes a convolution is settled when it is planned.
        graph = decompose(graph, keeps=lambda node: node.op in CONVOLUTIONS)
        return in_blocks_of_queries(with_operands_copied(graph, GpuLibrary(self.index)))

    def plan_options(self, fuses: bool, saved: int) -> Options:
        passes = [with_loops_batched, with_writes_checked] if fuses else [with_writes_checked]
        return Options(fuses, GpuLibrary(self.index), saved, passes)


HOST = Cpu()
