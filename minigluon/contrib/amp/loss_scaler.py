"""Dynamic loss scaling: the largest factor at which the gradients do not overflow."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.context import Context
from minigluon.gluon.utils import widened
from minigluon.ndarray import NDArray
from minigluon.optimizer import Optimizer
from minigluon.symbol.compiled import TraceCache

# Powers of two, so that scaling and unscaling round nothing.
_FIRST, _LARGEST, _SMALLEST = 2.0**16, 2.0**24, 2.0**-8


class LossScaler:
    """A trainer's `loss_scale`, and the count of its `skipped_steps`. `init_trainer` makes one.

    A step with an infinity or NaN in any gradient is skipped, and halves the scale. After
    `growth_interval` good steps in a row, the scale doubles. Both settings may be assigned to.
    """

    def __init__(self) -> None:
        self.loss_scale, self.growth_interval, self.skipped_steps = _FIRST, 2000, 0
        self._good_steps = 0
        self._carried = 1.0  # The factor that is in the gradients now.
        self._unscaled = False  # Whether `unscale` has run since the last step.
        self._traces = TraceCache()

    def _progress(self) -> tuple[float, int, int, int]:
        """Return what a trainer saves, so that a resumed run equals the unbroken one."""
        counts = int(self.growth_interval), int(self.skipped_steps), self._good_steps
        return float(self.loss_scale), *counts

    def _resume(self, progress: tuple[float, int, int, int]) -> None:
        self.loss_scale, self.growth_interval, self.skipped_steps, self._good_steps = progress

    def _unscale(self, grads: Sequence[NDArray]) -> None:
        """Take the scale out of the gradients, with one program for each context."""
        if self._carried != 1:
            with autograd.pause():
                for ctx, arrays in _by_context(grads).items():
                    factor = nd.array([1 / self._carried], ctx=ctx)
                    self._traces.run("amp.unscale", _multiply, (arrays, factor), {})
            self._carried, self._unscaled = 1.0, True

    def _admit(self, optimizer: Optimizer, copies: Sequence[Sequence[NDArray]]) -> bool:
        """Tell whether to step with these gradients. If so, `optimizer` takes the scale out."""
        optimizer.rescale_grad /= self._carried
        self._carried, self._unscaled = 1.0, False
        groups = _by_context([grad for copy in copies for grad in copy]).values()
        with autograd.pause():
            verdicts = [nd.multi_all_finite(*arrays) for arrays in groups]
        finite = all(verdicts)
        self._adapt(finite)
        return finite

    def _adapt(self, finite: bool) -> None:
        self._good_steps = self._good_steps + 1 if finite else 0
        if not finite:
            if self.loss_scale <= _SMALLEST:
                warnings.warn(
                    f"amp: gradients are not finite even at a loss scale of {self.loss_scale}, so "
                    "steps are being skipped. Check the loss, and zero_grad() after each step if "
                    "gradients accumulate. If the forward pass overflows float16, use bfloat16.",
                    stacklevel=5,
                )
            self.skipped_steps += 1
            self.loss_scale = max(self.loss_scale / 2, _SMALLEST)
        elif self._good_steps >= self.growth_interval:
            self.loss_scale, self._good_steps = min(self.loss_scale * 2, _LARGEST), 0


def _multiply(arrays: list[NDArray], factor: NDArray) -> None:
    for array in arrays:
        wide = widened(array)
        array[:] = wide * factor.astype(wide.dtype)


def _by_context(arrays: Sequence[NDArray]) -> dict[Context, list[NDArray]]:
    groups: dict[Context, list[NDArray]] = {}
    for array in arrays:
        groups.setdefault(array.context, []).append(array)
    return groups
