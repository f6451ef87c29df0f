"""Measures one workload on one framework in this process, and prints the figures as JSON."""

from __future__ import annotations

import importlib
import json
import resource
import statistics
import sys
import time
from typing import Any

from benchmark.workloads import WORKLOADS

_FEWEST_STEPS = 3


def measure(
    module: str,
    options: dict[str, Any],
    workload: str,
    size: str,
    batch: int | None,
    training: bool,
    seconds: float,
) -> dict[str, Any]:
    """Time the first step, let a second one pass, then time steps for `seconds`."""
    framework = importlib.import_module(f"benchmark.{module}")
    sizes = getattr(WORKLOADS[workload], size)
    if batch:
        sizes = sizes._replace(shape=(batch, *sizes.shape[1:]))
    case = framework.prepare(WORKLOADS[workload], sizes, training, **options)

    def timed() -> float:
        start = time.perf_counter()
        case.step()
        return time.perf_counter() - start

    first, shape = timed(), list(case.step().shape)
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _FEWEST_STEPS or time.perf_counter() < end:
        times.append(timed())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Bytes on macOS, else KiB.
    return {
        "step_ms": 1e3 * statistics.median(times),
        "first_step_s": first,
        "peak_mib": peak / (2**20 if sys.platform == "darwin" else 2**10),
        "output_shape": shape,
        "parameters": case.parameters(),
        "version": framework.VERSION,
    }


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))))
