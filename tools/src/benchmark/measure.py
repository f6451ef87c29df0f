"""Measures one workload on one framework in this process, and prints the figures as JSON.

It times another round for each line that it then reads.
"""

from __future__ import annotations

import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

from benchmark import workloads

_FEWEST_STEPS = 3


def peak_bytes() -> int:
    """Return the most memory that this process has held so far."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def measure(
    module: str,
    options: dict[str, Any],
    workload: str,
    size: str,
    batch: int | None,
    training: bool,
    seconds: float,
) -> Iterator[dict[str, Any]]:
    """Time the first step and let a second one pass. Then yield rounds of `seconds` each."""
    framework = importlib.import_module(f"benchmark.{module}")
    case = framework.prepare(*workloads.sized(workload, size, batch), training, **options)

    def timed() -> float:
        start = time.perf_counter()
        case.step()
        return time.perf_counter() - start

    first, shape = timed(), list(case.step().shape)
    while True:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < _FEWEST_STEPS or time.perf_counter() < end:
            times.append(timed())
        yield {
            "step_ms": 1e3 * statistics.median(times),
            "first_step_s": first,
            "peak_mib": peak_bytes() / 2**20,
            "output_shape": shape,
            "parameters": case.parameters(),
            "version": framework.VERSION,
        }


if __name__ == "__main__":
    results, sys.stdout = sys.stdout, sys.stderr
    for figures in measure(**json.loads(sys.argv[1])):
        print(json.dumps(figures), file=results, flush=True)
        if not sys.stdin.readline():
            break
