"""One framework's side of `gpu_compare`, for one workload, in a process of its own.

It prepares and warms up, prints a line, and waits for one. Then it has the machine to itself,
times its steps, and prints the figures as JSON.
"""

from __future__ import annotations

import importlib
import json
import statistics
import sys
import time
from typing import Any

from benchmark.workloads import GPU_WORKLOADS, Setup

_ROUNDS = 7
_WARM_STEPS = 12  # Enough for each framework to have captured its CUDA graphs.


def measure(
    module: str, options: dict[str, Any], workload: str, size: str, precision: str, seconds: float
) -> dict[str, Any]:
    """Return the median time of a step, in rounds that end when the device is idle."""
    framework, chosen = importlib.import_module(f"benchmark.{module}"), GPU_WORKLOADS[workload]
    setup = Setup("gpu", precision)
    case = framework.prepare(chosen, getattr(chosen, size), True, setup, **options)

    def timed(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            case.step()
        framework.wait()
        return (time.perf_counter() - start) / steps

    first, shape = timed(1), list(case.step().shape)
    framework.release_memory()  # Other processes are warming up too.
    print("ready", flush=True)
    sys.stdin.readline()
    if seconds:
        timed(_WARM_STEPS)
    steps = max(1, round(seconds / _ROUNDS / timed(1)))
    times = [timed(steps) for _ in range(_ROUNDS if seconds else 1)]
    return {
        "step_ms": 1e3 * statistics.median(times),
        "first_step_s": first,
        "output_shape": shape,
        "parameters": case.parameters(),
        "version": framework.VERSION,
    }


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))), flush=True)
