"""Times what stands between a user and a running model: the import, and planning a new length."""

from __future__ import annotations

import argparse
import gc
import random
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from itertools import product

import minigluon as mx
from benchmark import on_minigluon, report
from benchmark.workloads import WORKLOADS, Size
from minigluon import autograd

_LENGTHS = range(24, 64)  # The first compiles the kernels, and the second makes the axis free.
_BATCHES = range(2, 27)
_IMPORT = """
import time, numpy
start = time.perf_counter()
import minigluon
print(time.perf_counter() - start)
"""


def import_seconds() -> float:
    """Return what `import minigluon` adds to NumPy's import."""
    command = [sys.executable, "-c", _IMPORT]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(5))


def _timer(name: str, layers: int, trains: bool = True) -> Callable[[int, int], float]:
    """Return the function that times a pass of a new, narrow model, for a batch and a length."""
    workload = WORKLOADS[name]
    width = () if workload.model == "bert" else (32,)
    model = on_minigluon.MODELS[workload.model](Size((2, max(_LENGTHS), *width), 32, layers, 4, 99))
    model.initialize(mx.init.Normal(0.02))
    model.hybridize()

    def timed(batch: int, length: int) -> float:
        inputs, _ = on_minigluon.arrays_of(workload, Size((batch, length, *width), 32, words=99))
        start = time.perf_counter()
        if trains:
            with autograd.record():
                output = model(*inputs)
            output.backward()
        else:
            model(*inputs)
        return time.perf_counter() - start

    return timed


def new_length_seconds(name: str, layers: int) -> list[float]:
    """Return the time of a training pass at each new length, less that of the pass after it."""
    timed = _timer(name, layers)
    return [timed(2, length) - timed(2, length) for length in _LENGTHS][2:]


def bytes_kept_for_shapes(layers: int, trains: bool) -> int:
    """Return the plans and tables that a BERT keeps for many shapes. Pooled arrays do not count."""
    timed, shapes = _timer("bert_base", layers, trains), list(product(_BATCHES, _LENGTHS))
    random.Random(0).shuffle(shapes)
    for shape in shapes[:2]:
        timed(*shape)
    tracemalloc.start()
    try:
        for shape in shapes:
            timed(*shape)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("tools/benchmark planning", description=__doc__)
    parser.add_argument("--layers", type=int, default=12, help="also timed at ten times this")
    layers = parser.parse_args(arguments).layers
    depths = layers, 10 * layers
    lines = []
    for title, name in (("bert", "bert_base"), ("bilstm", "bilstm")):
        costs = [new_length_seconds(name, depth) for depth in depths]
        for label, summary in (("median", statistics.median), ("mean", statistics.mean)):
            lines.append([f"{title}, {label}", *(report.number(1e3 * summary(x)) for x in costs)])
    print(report.table("A new sequence length, in ms.", [f"{n} layers" for n in depths], lines))
    predicting, training = (bytes_kept_for_shapes(layers, trains) / 1e6 for trains in (False, True))
    shapes = f"{len(_BATCHES) * len(_LENGTHS):,} shapes"
    print(f"\n{shapes} keep {predicting:.1f} MB in prediction, and {training:.1f} MB in training.")
    print(f"\n`import minigluon` adds {import_seconds():.2f} s to NumPy's import.")
