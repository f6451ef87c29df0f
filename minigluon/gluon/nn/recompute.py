"""Trading time for memory."""

from __future__ import annotations

from typing import Any

from minigluon.base import MXNetError
from minigluon.core.modes import modes
from minigluon.core.tracing.compiled import NOT_COMPILED
from minigluon.core.tracing.control_flow import recomputed
from minigluon.gluon.hybrid import HybridBlock
from minigluon.support.config import settings


class Recompute(HybridBlock):
    """Runs `block` again in the backward pass, so that only its inputs are kept until then.

    Values, gradients, dropout masks and running statistics are those of the block alone, and so
    are the keys in a parameter file. While recording, the block is compiled, hybridized or not.
    """

    _is_wrapper = True

    def __init__(self, block: HybridBlock, prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        if not isinstance(block, HybridBlock):
            raise MXNetError(f"Recompute: block must be a HybridBlock, got {type(block).__name__}")
        self.block = block

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not modes.recording or settings.naive:
            return self.block(*args, **kwargs)
        if modes.trace is None:
            result = self._own_traces().attempt(self.name, self._traced, args, kwargs, insist=True)
            return self.block(*args, **kwargs) if result is NOT_COMPILED else result
        return recomputed(lambda: self.block(*args, **kwargs))
