"""A plan as launches on one GPU, over raw memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from minigluon.backend.cuda import compiler, driver, faults
from minigluon.backend.cuda.products import Product, uses_cublas
from minigluon.base import int64
from minigluon.codegen import cuda, cuda_library
from minigluon.codegen.cuda_source import FAULT, THREADS, Launch, Work
from minigluon.fuse.plan import Kernel, LibraryCall, Plan, Pointer, Repeat, Repeats
from minigluon.ir.primitives import complaint_of

_BLOCK = (THREADS,)


def work_of(step: Kernel | LibraryCall) -> Work | Product:
    """Return what a GPU does for `step`. This needs neither a GPU nor CuPy."""
    if isinstance(step, Kernel):
        return cuda.generate(step, [faults.number_of(complaint_of(node)) for node in step.checks])
    return Product.of(step) if uses_cublas(step.node) else cuda_library.generate(step)


class _Launches:
    """A step's kernels, loaded, with the arguments that are the same in every run."""

    def __init__(
        self, work: Work, functions: dict[str, dict[str, compiler.Function]], device: int
    ) -> None:
        self._scratch, self._device = work.scratch, device
        self._checks = any(FAULT in launch.pointers for launch in work.launches)
        self._launches = [self._bind(x, functions[x.source][x.entry]) for x in work.launches]

    @staticmethod
    def _bind(
        launch: Launch, function: compiler.Function
    ) -> tuple[driver.Function, tuple[int], list[int], np.ndarray]:
        struct = np.array([(launch.arguments,)], [("words", int64, (len(launch.arguments),))])
        widths = [8] * len(launch.pointers) + [struct.nbytes]
        if widths != function.widths:  # CuPy would launch it anyway, on garbage.
            raise AssertionError(f"{launch.entry} takes bytes {function.widths}, not {widths}")
        return function.handle, (launch.blocks,), launch.pointers, struct

    def run(self, memory: list[driver.Memory]) -> None:
        memory += map(driver.allocate, self._scratch)
        if self._checks:
            memory.append(faults.flag(self._device))  # Last, where `FAULT` finds it.
        for function, grid, pointers, struct in self._launches:
            driver.launch(function, grid, _BLOCK, (*[memory[i] for i in pointers], struct))
        if self._checks:
            faults.note_launch(self._device)


_Ready = Mapping[int, "_Launches | Product"]  # By the `id` of the step.


class _Sequence:
    """A plan's steps, with the (buffer, byte) of each operand. The last buffer is the arena."""

    def __init__(self, plan: Plan, ready: _Ready) -> None:
        external = plan.inputs + len(plan.results)

        def place_of(pointer: Pointer) -> tuple[int, int]:
            offset = pointer.offset * pointer.dtype.itemsize
            if pointer.buffer < external:
                return pointer.buffer, offset
            return external, plan.temporaries[pointer.buffer - external] + offset

        self._steps = [
            (
                _Loop(x, ready) if isinstance(x, Repeat) else ready[id(x)],
                [*map(place_of, x.pointers)],
            )
            for step in plan.steps
            for x in (step.loops if isinstance(step, Repeats) else [step])
        ]

    def run(self, buffers: Sequence[driver.Memory]) -> None:
        for step, places in self._steps:
            step.run([buffers[i] + offset if offset else buffers[i] for i, offset in places])


class _Loop:
    def __init__(self, loop: Repeat, ready: _Ready) -> None:
        self._body, self._count, self._guarded = _Sequence(loop.body, ready), loop.times, loop.guard
        self._moves = [(x.stride * x.pointer.dtype.itemsize, x.alternates) for x in loop.bindings]

    def run(self, memory: list[driver.Memory]) -> None:
        if self._guarded and not driver.download(memory[-1], 1)[0]:
            return
        for t in range(self._count):
            offsets = (stride * (t % 2 if alternates else t) for stride, alternates in self._moves)
            self._body.run([x + offset if offset else x for x, offset in zip(memory, offsets)])


class Steps:
    """Compiles a plan for `device`. `sources` pairs each step that has code with its source."""

    def __init__(self, plan: Plan, device: int) -> None:
        leaves = plan.leaves
        works = [work_of(step) for step in leaves]
        self.sources = [(step, work.source) for step, work in zip(leaves, works)]
        launches = [x for work in works if isinstance(work, Work) for x in work.launches]
        functions = compiler.load([launch.source for launch in launches], device)
        ready = {
            id(step): _Launches(work, functions, device) if isinstance(work, Work) else work
            for step, work in zip(leaves, works)
        }
        self._sequence, self._arena_bytes = _Sequence(plan, ready), plan.arena_bytes

    def run(self, buffers: Sequence[driver.Memory]) -> None:
        """Start every step on the inputs and results `buffers`. The device must be current.

        Temporaries go back to the pool at once: whatever gets them next is later in the stream.
        """
        if self._arena_bytes:
            buffers = [*buffers, driver.allocate(self._arena_bytes)]
        self._sequence.run(buffers)
