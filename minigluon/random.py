"""`mx.random`: the seed, and the samplers of `nd.random`."""

import numbers
from typing import Any

from minigluon.base import MXNetValueError
from minigluon.context import Context
from minigluon.core import streams
from minigluon.core.tracing.active import refuse_to_trace
from minigluon.ndarray import random as _samplers


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Fix the random numbers to come, on all contexts or on one. NumPy's own are apart."""
    if not isinstance(seed_state, numbers.Integral):
        raise MXNetValueError(f"seed: seed_state must be an integer, got {seed_state!r}")
    if not isinstance(ctx, Context) and ctx != "all":
        raise MXNetValueError(f"seed: ctx must be a Context or 'all', got {ctx!r}")
    refuse_to_trace("it calls mx.random.seed")
    streams.seed(int(seed_state), ctx if isinstance(ctx, Context) else None)


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return ["seed", *_samplers.__all__]
    if name.startswith("_") or not hasattr(_samplers, name):
        raise AttributeError(f"mx.random has no function {name!r}")
    return getattr(_samplers, name)
