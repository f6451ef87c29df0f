"""`tools/benchmark`: the comparison on the CPU, or the report that the first argument names."""

import importlib
import sys

from benchmark import compare

_MODULES = {
    "generate": "generate",
    "gpu": "gpu_compare",
    "gpu-counts": "gpu_counts",
    "planning": "planning",
    "weights": "weights",
}

if sys.argv[1:] and sys.argv[1] in _MODULES:
    sys.exit(importlib.import_module(f"benchmark.{_MODULES[sys.argv[1]]}").main(sys.argv[2:]))
sys.exit(compare.main())
