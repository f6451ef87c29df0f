"""Dynamic loss scaling: the largest factor at which the gradients do not overflow."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.context import Context
from minigluon.core.internals import is_numpy
from minigluon.gluon import device_steps
from minigluon.gluon.device_steps import LARGEST_SCALE, SMALLEST_SCALE, DeviceSteps
from minigluon.gluon.utils import widened
from minigluon.ndarray import NDArray
from minigluon.optimizer import Optimizer
from minigluon.optimizer.fused import FusedStep
from minigluon.support.arguments import number
from minigluon.support.settled import Settled
from minigluon.symbol.compiled import TraceCache

_FIRST_SCALE = 2.0**16
Gradients = Sequence[Sequence[NDArray]]  # Of each copy of the parameters.
ScalerState = tuple[float, int, int, int]  # See `LossScaler._progress`.


class LossScaler:
    """A trainer's `loss_scale`, and the count of its `skipped_steps`. `init_trainer` makes one.

    A step with an infinity or NaN in any gradient is skipped, and halves the scale. After
    `growth_interval` good steps in a row, the scale doubles. Both settings may be assigned to.
    A GPU decides by itself, so there reading the scale or the count waits for it.
    """

    _pending: DeviceSteps | None = None
    loss_scale = Settled()
    skipped_steps = Settled()

    def __init__(self) -> None:
        self.loss_scale, self.growth_interval, self.skipped_steps = _FIRST_SCALE, 2000, 0
        self._good_steps = 0
        # The factor that is in the gradients now, if any. It is an array while steps are pending.
        self._carried: NDArray | float | None = None
        self._unscaled = False  # Whether `unscale` has run since the last step.
        self._traces = TraceCache()

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)

    def _progress(self) -> ScalerState:
        """Return what a trainer saves, so that a resumed run equals the unbroken one."""
        self._settle()
        counts = int(self.growth_interval), int(self.skipped_steps), self._good_steps
        return float(self.loss_scale), *counts

    def _resume(self, progress: ScalerState) -> None:
        self.loss_scale, self.growth_interval, self.skipped_steps, self._good_steps = progress

    def _scaled(self, losses: Sequence[NDArray]) -> list[NDArray]:
        """Return `losses` times the scale, which their gradients will carry."""
        losses, scale = [widened(loss) for loss in losses], self._put_in()
        if isinstance(scale, NDArray):
            return [loss * like(loss, scale) for loss in losses]
        return [loss * scale for loss in losses]

    def _put_in(self) -> NDArray | float:
        """Return the scale, and note that the gradients will carry it."""
        if self._pending is None:
            self._carried = number(
                "amp.scale_loss", "loss_scale", self.loss_scale, 2.0**-64, 2.0**64
            )
        else:
            self._carried = self._pending.scale
        return self._carried

    def _take_out(self) -> NDArray | float | None:
        """Return the factor in the gradients, if any, and note that they are to lose it."""
        carried = self._carried
        if carried is not None:
            self._carried, self._unscaled = None, True
        return carried

    def _unscale(self, grads: Sequence[NDArray]) -> None:
        """Take the scale out of the gradients, with one program for each context."""
        if (carried := self._take_out()) is None:
            return
        with autograd.pause():
            for ctx, arrays in _by_context(grads).items():
                factor = nd.array(1 / carried, ctx, "float32").reshape(1)
                self._traces.run("amp.unscale", multiply, (arrays, factor), {})

    def _take_carried(self) -> Any:
        carried, self._carried, self._unscaled = self._carried, None, False
        return 1.0 if carried is None else carried

    def _admit(self, optimizer: Optimizer, copies: Gradients) -> bool:
        """Tell whether to step with these gradients. If so, `optimizer` takes the scale out."""
        self._settle()
        optimizer.rescale_grad /= self._take_carried()
        groups = _by_context([grad for copy in copies for grad in copy]).values()
        with autograd.pause():
            verdicts = [nd.multi_all_finite(*arrays) for arrays in groups]
        finite = all(verdicts)
        self._adapt(finite)
        return finite

    def _adapt(self, finite: bool) -> None:
        self._good_steps = self._good_steps + 1 if finite else 0
        if not finite:
            if self.loss_scale <= SMALLEST_SCALE:
                _warn_of_skipping()
            self.skipped_steps += 1
            self.loss_scale = max(self.loss_scale / 2, SMALLEST_SCALE)
        elif self._good_steps >= self.growth_interval:
            self.loss_scale, self._good_steps = min(self.loss_scale * 2, LARGEST_SCALE), 0

    def _leave_to_device(
        self, steps: list[FusedStep], indices: list[list[int]], copies: Gradients
    ) -> bool:
        """Start `steps` so that the device takes or skips them, and tell whether that could be."""
        if (pending := self._pending_for(steps, indices)) is None:
            return False
        with autograd.pause():
            pending.start(copies, self._take_carried(), self.growth_interval)
        return True

    def _pending_for(self, steps: list[FusedStep], indices: list[list[int]]) -> DeviceSteps | None:
        """Return the pending steps that `steps` can follow, or None if the host must decide."""
        if not device_steps.can_run(steps[0].optimizer):
            return None
        if self._pending is None or not self._pending.serves(steps):
            self._settle()
            if not device_steps.count_alike(steps[0].optimizer, indices):
                return None
            self._pending = DeviceSteps(steps, indices[0], self.loss_scale, self._good_steps)
            self._pending.optimizer._pending = self
        return self._pending

    def _settle(self) -> None:
        """Wait for the steps that were left to the device, and take over its counts."""
        if self._pending is None:
            return
        if isinstance(self._carried, NDArray):
            self._carried = float(self._carried)
        tally, started = self._pending.finish(), self._pending.started
        self._pending = None
        self.loss_scale, self._good_steps = tally.scale, tally.good_steps
        self.skipped_steps += started - tally.taken
        if tally.skipped_at_smallest_scale:
            _warn_of_skipping()


def _warn_of_skipping() -> None:
    warnings.warn(
        f"amp: gradients are not finite even at a loss scale of {SMALLEST_SCALE}, so steps are "
        "being skipped. Check the loss, and zero_grad() after each step if gradients accumulate. "
        "If the forward pass overflows float16, use bfloat16.",
        stacklevel=2,
    )


def like(loss: NDArray, scale: NDArray) -> NDArray:
    """Return `scale` as an array that `loss` can be multiplied by."""
    factor = scale.astype(loss.dtype).as_in_context(loss.context)
    return factor.as_np_ndarray() if is_numpy(loss) else factor


def multiply(arrays: list[NDArray], factor: NDArray) -> None:
    """Multiply `arrays` in place, in float32 at least."""
    for array in arrays:
        wide = widened(array)
        array[:] = wide * factor.astype(wide.dtype)


def _by_context(arrays: Sequence[NDArray]) -> dict[Context, list[NDArray]]:
    groups: dict[Context, list[NDArray]] = {}
    for array in arrays:
        groups.setdefault(array.context, []).append(array)
    return groups
