"""Mixed precision for one block, whatever the rest of the process does."""

from __future__ import annotations

import copy
from typing import Any

from minigluon.base import MXNetError, as_dtype, float32
from minigluon.contrib.amp.lists import Conditions, Names, policy_from
from minigluon.core.modes import modes
from minigluon.core.tracing.active import open_trace
from minigluon.core.tracing.compiled import NOT_COMPILED
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.parameter import Contexts
from minigluon.ndarray.files import Path
from minigluon.ops import precision
from minigluon.support.arguments import refuse

_WHO = "amp.convert_hybrid_block"


def convert_hybrid_block(
    block: HybridBlock,
    target_dtype: Any = "float16",
    target_dtype_ops: Names | None = None,
    fp32_ops: Names | None = None,
    conditional_fp32_ops: Conditions | None = None,
    excluded_sym_names: Names | None = None,
    ctx: Contexts | None = None,
    cast_optional_params: bool = False,
) -> HybridBlock:
    """Return a hybridized copy of `block` that runs in mixed precision. It needs no `init`.

    The lists are those of `init`. `excluded_sym_names` keeps single calls, such as "dense0_fwd",
    in float32. `ctx` moves the copy, which by default stays where `block` is (MXNet: `gpu(0)`).
    `cast_optional_params` stores every parameter with two or more axes in `target_dtype`.
    """
    if not isinstance(block, HybridBlock):
        refuse(_WHO, "block", "a HybridBlock", type(block))
    policy = policy_from(
        _WHO, target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    )
    converted = _Converted(copy.deepcopy(block), policy)
    if ctx is not None:
        converted.collect_params().reset_ctx(ctx)
    if cast_optional_params:
        for parameter in converted.collect_params().values():
            if len(parameter.shape or ()) > 1 and as_dtype(parameter.dtype) == float32:
                parameter.cast(policy.target)
    return converted


class _Converted(HybridBlock):
    """`block` under `policy`. To exclude calls it must be traced, which gives them names."""

    _is_wrapper = True  # So that it and the original read each other's files.

    def __init__(self, block: HybridBlock, policy: precision.Policy) -> None:
        super().__init__(prefix=block.prefix)
        self.block, self._policy = block, policy

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if modes.trace is None and self._policy.excluded:
            return self._own_traces().run(self.name, self._traced, args, kwargs)
        if modes.trace is None:
            outputs = self._own_traces().attempt(self.name, self._traced, args, kwargs)
            if outputs is not NOT_COMPILED:
                return outputs
        with precision.following(self._policy):
            outputs = self.block(*args, **kwargs)
        names = {node.name for node in open_trace().nodes} if self._policy.excluded else set()
        if unknown := sorted(self._policy.excluded - names):
            layers = sorted(name for name in names if name.endswith("_fwd"))
            raise MXNetError(
                f"{_WHO}: excluded_sym_names has {unknown}, but the block makes no such call. "
                f"Its layers' calls are {layers!r:.500}"
            )
        return outputs

    def export(self, path: Path, epoch: int = 0, remove_amp_cast: bool = False) -> None:
        """Export with the casts, by default: without them, this is the original block."""
        super().export(path, epoch, remove_amp_cast)
