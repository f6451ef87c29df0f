"""`tools/benchmark`: the comparison with the peers, or one of the reports on minigluon alone."""

import importlib
import sys

from benchmark import compare

_REPORTS = {"planning": "planning", "weights": "weights", "gpu-counts": "gpu_counts"}

if sys.argv[1:2] == ["gpu"]:
    sys.exit(importlib.import_module("benchmark.gpu_compare").main(sys.argv[2:]))
elif sys.argv[1:] and sys.argv[1] in _REPORTS:
    importlib.import_module(f"benchmark.{_REPORTS[sys.argv[1]]}").main(sys.argv[2:])
else:
    sys.exit(compare.main())
