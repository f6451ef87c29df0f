"""Times one token through a large weight in each dtype. Memory bounds that, as it does decoding."""

from __future__ import annotations

import argparse
import time
from typing import Any

from benchmark import report
from minigluon import nd
from minigluon.gluon import nn

_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1}
_WIDTH = 1024


def product(F: Any, x: Any, weight: Any) -> Any:
    return F.dot(x, weight.astype("float32"), transpose_b=True)


def bytes_a_second(dtype: str, megabytes: int) -> float:
    """Return the best of several runs, over a weight of that size whatever its dtype."""
    weight = nd.ones((megabytes * 10**6 // (_WIDTH * _BYTES[dtype]), _WIDTH), dtype=dtype)
    x, block = nd.ones((1, _WIDTH)), nn.HybridLambda(product)
    block.hybridize()
    seconds = []
    for _ in range(10):
        start = time.perf_counter()
        block(x, weight)
        seconds.append(time.perf_counter() - start)
    return weight.size * _BYTES[dtype] / min(seconds)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("tools/benchmark weights", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500, help="of weights (default: 500)")
    megabytes = parser.parse_args(arguments).megabytes
    if megabytes < 1:
        parser.error("--megabytes must be 1 or more")
    rates = {dtype: bytes_a_second(dtype, megabytes) for dtype in _BYTES}
    lines = [
        [dtype, report.number(rate / 1e9), f"{rate / rates['float32']:.0%}"]
        for dtype, rate in rates.items()
    ]
    heading = f"One float32 token through {megabytes} MB of weights."
    print(report.table(heading, ["GB/s", "Of float32's"], lines))
