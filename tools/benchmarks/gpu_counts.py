"""Counts what a forward and backward pass asks of a GPU, from its plans. It needs no GPU."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import minigluon as mx
from benchmarks import on_minigluon, report
from benchmarks.workloads import SIZES, WORKLOADS
from minigluon import autograd, config
from minigluon.backend import storage
from minigluon.backend.cuda.products import Product
from minigluon.backend.cuda.steps import work_of
from minigluon.fuse.plan import Plan, Repeats
from minigluon.ir.access import Access
from minigluon.ndarray.backward import entries_behind
from minigluon.runtime.lowering import plan_for
from minigluon.runtime.program import Program


class Counts(NamedTuple):
    unfused_launches: int  # With one kernel for each operator.
    launches: int
    imperative_bytes: int  # What the tape keeps for backward, inputs and parameters aside.
    saved_bytes: int


def launches_in(plan: Plan) -> int:
    total = 0
    for step in plan.steps:
        if isinstance(step, Repeats):
            total += sum(loop.times * launches_in(loop.body) for loop in step.loops)
        else:
            work = work_of(step)
            total += 1 if isinstance(work, Product) else len(work.launches)
    return total


def launches_of(programs: Iterable[Program], fusion: bool) -> int:
    total = 0
    for program in programs:
        graph = program.simplified
        dense = [Access.dense(value.size) for value in graph.inputs]
        with config.override(fusion=fusion):
            total += launches_in(plan_for(graph, program.updates, dense, mx.gpu()))
    return total


def bytes_on_the_tape(output: mx.nd.NDArray, given: Iterable[mx.nd.NDArray]) -> int:
    """The tape keeps the same arrays on every device, so this looks at the CPU's."""
    kept: dict[int, np.ndarray] = {}
    for entry in entries_behind([output]):
        kept |= {storage.owner(array): array for array in entry.kept}
    for array in given:
        kept.pop(storage.owner(array._data), None)
    return sum(array.nbytes for array in kept.values())


def count(name: str, size: str) -> Counts:
    workload = WORKLOADS[name]
    model = on_minigluon.MODELS[workload.model](getattr(workload, size))
    model.initialize(mx.init.Zero())
    inputs, _ = on_minigluon.arrays_of(workload, getattr(workload, size))
    kept = []
    for hybridize in (False, True):
        model.hybridize(hybridize)
        with autograd.record():
            output = model(*inputs)
        weights = [parameter.data() for parameter in model.collect_params().values()]
        kept.append(bytes_on_the_tape(output, [*inputs, *weights]))
    derivative = output._source.entry.derivative
    programs = derivative.forward, derivative.backward(derivative.differentiable, False)[0]
    return Counts(launches_of(programs, False), launches_of(programs, True), *kept)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("tools/benchmark gpu-counts", description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="standard")
    size, lines = parser.parse_args(arguments).size, []
    for name in (name for name, workload in WORKLOADS.items() if not workload.eager):
        counts = count(name, size)
        mebibytes = [report.number(amount / 2**20) for amount in counts[2:]]
        lines.append([name, *(f"{launches:,}" for launches in counts[:2]), *mebibytes])
    columns = ["Launches, unfused", "Launches", "MiB kept, imperative", "MiB kept"]
    print(report.table("A forward and backward pass on a GPU, as planned.", columns, lines))
