"""Counts what a training step asks of a GPU, on a simulated one whose kernels do nothing.

The host's time is that of minigluon and of the simulator's stand-ins, with none of a real driver's.
"""

from __future__ import annotations

import argparse
import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import minigluon as mx
from benchmark import on_minigluon, report
from benchmark.workloads import SIZES, WORKLOADS, Setup
from minigluon.compiler.backend.cuda.executable import Executable
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Plan, Repeats

_WARM_STEPS = 12  # By then every graph has been captured.


class Counts(NamedTuple):
    plain_calls: int  # Into CUDA and its libraries, without graphs.
    calls: int
    moved_bytes: int
    peak_bytes: int
    plain_seconds: float
    seconds: float


def bytes_moved(plan: Plan) -> int:
    """Return what a plan reads and writes if each step touches each of its operands once."""
    total = 0
    for step in plan.steps:
        if isinstance(step, Repeats):
            total += sum(loop.times * bytes_moved(loop.body) for loop in step.loops)
        elif isinstance(step, LibraryCall):
            total += sum(math.prod(x.shape) * x.dtype.itemsize for x in (*step.inputs, step.result))
        else:
            total += sum(_bytes_of_each_access(step))
    return total


def _bytes_of_each_access(kernel: Kernel) -> Iterator[int]:
    for line in kernel.instructions:
        if line.op in ("load", "store"):
            position, sizes = kernel.instructions[line.operands[0]], list(kernel.sizes)
            if position.op == "position":
                sizes = [size for size, stride in zip(sizes, position.strides) if stride]
            yield math.prod(sizes) * line.dtype.itemsize


def _plans_of(step: Callable[[], Any]) -> list[Plan]:
    with mock.patch.object(Executable, "_start", autospec=True) as start:
        step()
    return [call.args[0].plan for call in start.call_args_list]


def _calls_and_seconds(step: Callable[[], Any], graphs: bool) -> tuple[int, float]:
    from simulated_gpu.machine import counts

    times = []
    with mx.config.override(cuda_graphs=graphs):
        for _ in range(2 * _WARM_STEPS):
            before, start = counts.total(), time.process_time()
            step()
            times.append(time.process_time() - start)
    return counts.total() - before, statistics.median(times[_WARM_STEPS:])


def count(name: str, size: str) -> Counts:
    from simulated_gpu import machine, memory

    workload = WORKLOADS[name]
    with machine.idle(), mx.config.override(cudnn=True):
        gc.collect()
        mx.gpu().empty_cache()
        before = memory.used[0]
        step = on_minigluon.prepare(workload, getattr(workload, size), True, Setup("gpu")).step
        memory.peaks[0] = 0
        plain_calls, plain_seconds = _calls_and_seconds(step, graphs=False)
        peak = memory.peaks[0] - before
        calls, seconds = _calls_and_seconds(step, graphs=True)
        moved = sum(map(bytes_moved, _plans_of(step)))
    return Counts(plain_calls, calls, moved, peak, plain_seconds, seconds)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("tools/benchmark gpu-counts", description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="standard")
    size, lines = parser.parse_args(arguments).size, []
    count("mlp", "tiny")  # Which makes the handles that all workloads share.
    for name, workload in WORKLOADS.items():
        if workload.forward_only:
            continue
        counts = count(name, size)
        mebibytes = [report.number(x / 2**20) for x in (counts.moved_bytes, counts.peak_bytes)]
        times = [report.number(x * 1e3) for x in (counts.plain_seconds, counts.seconds)]
        lines.append([name, f"{counts.plain_calls:,}", f"{counts.calls:,}", *mebibytes, *times])
    columns = ["Calls", "With graphs", "MiB moved", "Peak MiB", "Host, ms", "With graphs"]
    print(report.table("A training step on a simulated GPU.", columns, lines))
