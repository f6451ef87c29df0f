"""Losses: blocks that compare predictions with labels.

Unless its docstring says otherwise, a loss gives one value per sample: the mean over every axis
but `batch_axis`. Labels may have any shape with as many elements as the predictions. `weight`
is a number that scales the loss. `sample_weight` is an array that multiplies the elements
before the mean. It broadcasts, so (batch, 1) weights the whole samples of a (batch, size).
A weight, a label or a probability of 0 makes its term 0, even beside an infinite prediction.
A loss of 16-bit predictions is computed in float32, and only its result is rounded.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from minigluon.base import HALVES, MAX_AXES, DType, float32
from minigluon.core.dispatch import invoke
from minigluon.core.internals import type_of
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.active import in_untyped_trace
from minigluon.gluon.hybrid import HybridBlock
from minigluon.ops import precision
from minigluon.support.arguments import choice, integer, number, refuse
from minigluon.symbol.symbol import Symbol, composing

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_EPSILON = 1e-12
_LEAST_FLOAT16 = 2.0**-24


def _invoke(name: str, x: Any, *others: Any) -> Any:
    """Call one of the operators in `ops.losses`, which `F` does not offer."""
    return (composing(invoke) if isinstance(x, Symbol) else invoke)(name, x, *others)


def _in_float32(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Make a `hybrid_forward` widen 16-bit arrays: in float16, the square of 256 is infinite.

    Under mixed precision the result stays in float32. A symbol from `sym.var` has no dtype to ask.
    """

    @functools.wraps(formula)
    def hybrid_forward(self: Loss, F: Any, *args: Any, **kwargs: Any) -> Any:
        dtype = _narrow_dtype(args[0]) if args else None
        if dtype is None:
            return formula(self, F, *args, **kwargs)
        kwargs = {name: _widened(x) for name, x in kwargs.items()}
        loss = formula(self, F, *map(_widened, args), **kwargs)
        return loss.astype(dtype) if precision.current.policy is None else loss

    return hybrid_forward


def _narrow_dtype(x: Any) -> DType | None:
    if isinstance(x, NDArray):
        dtype = type_of(x).dtype
    elif isinstance(x, Symbol) and not in_untyped_trace():
        dtype = x._without_sizes().dtype
    else:
        return None
    return dtype if dtype in HALVES else None


def _widened(x: Any) -> Any:
    return x if _narrow_dtype(x) is None else x.astype(float32)


def _apply_weighting(
    F: Any, loss: Any, weight: Any = None, sample_weight: Any = None, batch_axis: int | None = 0
) -> Any:
    """Return `loss * sample_weight * weight`, leaving out a factor that is None."""
    if sample_weight is not None:
        loss = _times(_aligned(F, sample_weight, loss, batch_axis), loss)
    if weight is None or weight == 1:
        return loss
    return _times(F.zeros_like(loss), loss) if weight == 0 else loss * weight


def _times(weight: Any, x: Any) -> Any:
    """Return `weight * x`, which is 0 where `weight` is, even if `x` is infinite."""
    return _invoke("_weighted", x, weight)


def _aligned(F: Any, sample_weight: Any, loss: Any, batch_axis: int | None) -> Any:
    """Give weights the axes that they lack, where broadcasting would pair all with all.

    So (n,) serves losses (n, 1) and (n, t, 1), and (n, t) serves (n, t, 1).
    """
    if not hasattr(sample_weight, "reshape_like"):
        refuse("Loss", "sample_weight", "an NDArray", type(sample_weight))
    # Sizes are read only where ranks differ, since that fixes them in an export.
    if getattr(sample_weight, "ndim", None) == getattr(loss, "ndim", None):
        return sample_weight
    if _long_axes(sample_weight) == _long_axes(loss):
        return _reshape_like(F, sample_weight, loss)
    if sample_weight.ndim == 1 and loss.shape[-1] == 1 and batch_axis is not None:
        axis = batch_axis % loss.ndim
        if sample_weight.shape == (loss.shape[axis],):
            return F.reshape(sample_weight, [-1 if i == axis else 1 for i in range(loss.ndim)])
    return sample_weight


def _long_axes(x: Any) -> list[int]:
    return [size for size in x.shape if size != 1]


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    """Return `x` in the shape of `y`."""
    return F.reshape_like(x, y)


def _nonzero(x: Any) -> Any:
    """Lift zeros off zero. An epsilon does that, but not in a graph that is run in float16."""
    return x + (x == 0) * _LEAST_FLOAT16


def _log(F: Any, x: Any, epsilon: float = _EPSILON) -> Any:
    """Return log(x + epsilon), finite at 0."""
    return F.log(_nonzero(x + epsilon))


def _softplus(F: Any, x: Any) -> Any:
    """Return log(1 + exp(x)), which is -log(sigmoid(-x)), without overflow."""
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    """The base of all losses. Subclasses define `hybrid_forward`."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight = None if weight is None else number(self, "weight", weight)
        # Libraries pass None from losses that have no use for the axis.
        self._batch_axis = (
            None if batch_axis is None else integer(self, "batch_axis", batch_axis, low=-MAX_AXES)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _per_sample(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        loss = _apply_weighting(F, loss, self._weight, sample_weight, self._batch_axis)
        return F.mean(loss, axis=self._batch_axis, exclude=True)

    def _masked(self, F: Any, x: Any, sample_weight: Any) -> Any:
        """Return `x`, but finite where its weight is 0, so that its gradient there is 0 too."""
        if sample_weight is None:
            return x
        weight = _aligned(F, sample_weight, x, self._batch_axis)
        return _invoke("_finite_where_weightless", x, weight)


class L2Loss(Loss):
    """Half the squared error: (pred - label)² / 2.

    >>> from minigluon import nd
    >>> L2Loss()(nd.array([[1, 3], [0, 0]]), nd.zeros((2, 2))).asnumpy().tolist()
    [2.5, 0.0]
    """

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        error = self._masked(F, pred - _reshape_like(F, label, pred), sample_weight)
        return self._per_sample(F, F.square(error) * 0.5, sample_weight)


class L1Loss(Loss):
    """The absolute error: |pred - label|."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        error = self._masked(F, pred - _reshape_like(F, label, pred), sample_weight)
        return self._per_sample(F, F.abs(error), sample_weight)


class HuberLoss(Loss):
    """With e = |pred - label|: e² / (2 rho) up to `rho`, and e - rho / 2 beyond it."""

    def __init__(
        self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = number(self, "rho", rho)
        if self._rho <= 0:
            refuse(self, "rho", "a positive number", rho)

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        error = F.abs(self._masked(F, pred - _reshape_like(F, label, pred), sample_weight))
        # One formula for both pieces, which never squares a large error.
        near = F.minimum(error, self._rho)
        return self._per_sample(F, near / self._rho * (error - near * 0.5), sample_weight)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """With p = sigmoid(pred): -pos_weight * label * log(p) - (1 - label) * log(1 - p).

    With `from_sigmoid`, `pred` is p itself, which is less accurate near 0 and 1.
    `pos_weight` broadcasts; it usually has one value for each class.
    """

    def __init__(
        self,
        from_sigmoid: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    @_in_float32
    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = self._masked(F, _reshape_like(F, label, pred), sample_weight)
        pred = self._masked(F, pred, sample_weight)
        if self._from_sigmoid:
            if_positive, if_negative = -_log(F, pred), -_log(F, 1 - pred)
        else:
            if_positive, if_negative = _softplus(F, -pred), _softplus(F, pred)
        if pos_weight is not None:
            if_positive = _times(pos_weight, if_positive)
        loss = _times(label, if_positive) + _times(1 - label, if_negative)
        return self._per_sample(F, loss, sample_weight)


class LogisticLoss(Loss):
    """log(1 + exp(-pred * label)) for "signed" labels, -1 and 1. "binary" labels are 0 and 1."""

    def __init__(
        self,
        weight: float | None = None,
        batch_axis: int = 0,
        label_format: str = "signed",
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = choice(self, "label_format", label_format, ("signed", "binary"))

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        label = self._masked(F, _reshape_like(F, label, pred), sample_weight)
        pred = self._masked(F, pred, sample_weight)
        if self._label_format == "signed":
            label = (label + 1) * 0.5
        loss = _times(label, _softplus(F, -pred)) + _times(1 - label, _softplus(F, pred))
        return self._per_sample(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """-log(softmax(pred))[label], with the classes along `axis`.

    `label` holds class numbers of any dtype, in the shape of `pred` without `axis`. With
    `sparse_label=False` it holds a distribution, in the shape of `pred`. `from_logits` means,
    as in MXNet, that `pred` holds log-probabilities already.

    A negative class number is padding: it adds 0, and still counts in the mean. One past the
    classes is an error, unless its `sample_weight` is 0. `label_smoothing` moves that share of
    each label's probability to all the classes alike.
    """

    _smoothing = 0.0

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        label_smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis = integer(self, "axis", axis, low=-MAX_AXES)
        self._sparse_label = sparse_label
        self._smoothing = number(self, "label_smoothing", label_smoothing, 0, 1)
        self._from_logits = from_logits

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        log_probability = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._smoothing:  # Smoothing these is the same as smoothing the labels.
            average = F.mean(log_probability, axis=self._axis, keepdims=True)
            log_probability = F.broadcast_add(
                log_probability * (1 - self._smoothing), average * self._smoothing
            )
        if not self._sparse_label:
            terms = _times(_reshape_like(F, label, pred), log_probability)
            return self._per_sample(F, -F.sum(terms, axis=self._axis, keepdims=True), sample_weight)
        if sample_weight is not None:
            one_class = F.slice_axis(pred, axis=self._axis, begin=0, end=1)
            sample_weight = _aligned(F, sample_weight, one_class, self._batch_axis)
        loss = _invoke("_sparse_cross_entropy", log_probability, label, sample_weight, self._axis)
        return self._per_sample(F, loss, sample_weight)


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence: label * (log(label) - pred), summed for each sample.

    `pred` holds log-probabilities; with `from_logits=False`, scores that go through a
    log-softmax along `axis` first.
    """

    def __init__(
        self,
        from_logits: bool = True,
        axis: int = -1,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits = from_logits
        self._axis = integer(self, "axis", axis, low=-MAX_AXES)

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        label = self._masked(F, _reshape_like(F, label, pred), sample_weight)
        log_probability = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        loss = _times(label, _log(F, label) - log_probability)
        loss = _apply_weighting(F, loss, self._weight, sample_weight, self._batch_axis)
        return F.sum(loss, axis=self._batch_axis, exclude=True)


class _MarginLoss(Loss):
    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = number(self, "margin", margin)

    def _shortfall(self, F: Any, pred: Any, label: Any, sample_weight: Any) -> Any:
        label = self._masked(F, _reshape_like(F, label, pred), sample_weight)
        agreement = _times(label, pred)
        return F.relu(self._margin - self._masked(F, agreement, sample_weight))


class HingeLoss(_MarginLoss):
    """max(0, margin - pred * label), for labels -1 and 1."""

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        shortfall = self._shortfall(F, pred, label, sample_weight)
        return self._per_sample(F, shortfall, sample_weight)


class SquaredHingeLoss(_MarginLoss):
    """max(0, margin - pred * label)², for labels -1 and 1."""

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        shortfall = self._shortfall(F, pred, label, sample_weight)
        return self._per_sample(F, F.square(shortfall), sample_weight)


class TripletLoss(_MarginLoss):
    """max(0, ‖pred - positive‖² - ‖pred - negative‖² + margin) for each sample."""

    @_in_float32
    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near = F.square(pred - _reshape_like(F, positive, pred))
        far = F.square(pred - _reshape_like(F, negative, pred))
        gap = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(gap + self._margin), self._weight)


class PoissonNLLLoss(Loss):
    """rate - target * log(rate), as one mean over all elements, of shape (1,).

    `pred` is log(rate), or with `from_logits=False` the rate. `compute_full` adds Stirling's
    approximation of log(target!) where target > 1.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits = from_logits
        self._compute_full = compute_full

    @_in_float32
    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-08
    ) -> Any:
        target = self._masked(F, _reshape_like(F, target, pred), sample_weight)
        pred = self._masked(F, pred, sample_weight)
        if self._from_logits:
            loss = F.exp(pred) - _times(target, pred)
        else:
            loss = pred - _times(target, _log(F, pred, epsilon))
        if self._compute_full:
            count = F.maximum(target, 1)  # Masking afterwards would leave the NaN of 0 * log(0).
            stirling = (count + 0.5) * F.log(count) - count + 0.5 * math.log(2 * math.pi)
            loss = loss + stirling * (target > 1)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight, self._batch_axis))


class CosineEmbeddingLoss(Loss):
    """1 - cos(input1, input2) where label is 1, and max(0, cos - margin) where it is -1.

    The vectors lie along the last axis. The result has one row for each pair: (pairs, 1).
    """

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = number(self, "margin", margin)

    @_in_float32
    def hybrid_forward(
        self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None
    ) -> Any:
        products = _direction(F, _reshape_like(F, input1, input2)) * _direction(F, input2)
        cosine = F.reshape(F.sum(products, axis=-1), shape=(-1, 1))
        label = _reshape_like(F, label, cosine)
        zero = F.zeros_like(cosine)
        loss = F.where(label == 1, 1 - cosine, zero)
        loss = F.where(label == -1, F.relu(cosine - self._margin), loss)
        return _apply_weighting(F, loss, self._weight, sample_weight)


def _direction(F: Any, x: Any) -> Any:
    """Scale the vectors along the last axis to length 1. A zero vector stays as it is."""
    # Dividing by the largest element first keeps the squares in range, even in float16.
    largest = F.stop_gradient(F.max(F.abs(x), axis=-1, keepdims=True))
    is_zero = largest == 0
    x = F.broadcast_div(x, largest + is_zero)
    return F.broadcast_div(x, F.sqrt(F.sum(F.square(x), axis=-1, keepdims=True) + is_zero))


class SDMLLoss(Loss):
    """Smoothed deep metric learning: row i of `x1` should be nearest to row i of `x2`.

    Both are (batch, features). For each row of `x1`, a softmax over the negated squared
    distances to the rows of `x2` is compared, by Kullback-Leibler divergence, with a target
    that gives its own pair 1 - `smoothing_parameter` and spreads the rest evenly.
    """

    def __init__(
        self,
        smoothing_parameter: float = 0.3,
        weight: float | None = 1.0,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if batch_axis != 0:
            refuse(self, "batch_axis", "0", batch_axis)
        self.smoothing_parameter = number(self, "smoothing_parameter", smoothing_parameter, 0, 1)
        self.kl_loss = KLDivLoss(from_logits=False, prefix=self.prefix + "kldivloss0_")

    @_in_float32
    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        if x1.shape != x2.shape or len(x1.shape) != 2 or x1.shape[0] < 2:
            wanted = "of one shape (batch, features), with a batch of 2 or more"
            refuse(self, "x1 and x2", wanted, (x1.shape, x2.shape))
        batch = x1.shape[0]
        gaps = F.broadcast_sub(F.expand_dims(x1, axis=1), F.expand_dims(x2, axis=0))
        distances = F.sum(F.square(gaps), axis=2)
        rows = F.arange(batch, ctx=x1.context, dtype="int32")
        own, other = 1 - self.smoothing_parameter, self.smoothing_parameter / (batch - 1)
        target = F.one_hot(rows, depth=batch, on_value=own, off_value=other, dtype=x1.dtype)
        return _apply_weighting(F, self.kl_loss(-distances, target), self._weight)


class CTCLoss(Loss):
    """Connectionist temporal classification: -log of the probability that `pred` spells `label`.

    `pred` holds scores before the softmax, as "NTC" or "TNC". Its last class is the blank.
    `label` is "NT" or "TN", and padded with -1 unless `label_lengths` is given. The result and
    `sample_weight` are (batch,). See `nd.CTCLoss`.

    >>> from minigluon import nd
    >>> loss = CTCLoss()(nd.zeros((1, 2, 2)), nd.array([[0, -1]]))  # Three of four paths spell "0".
    >>> round(float(nd.exp(-loss).asscalar()), 4)
    0.75
    """

    def __init__(
        self,
        layout: str = "NTC",
        label_layout: str = "NT",
        weight: float | None = None,
        **kwargs: Any,
    ) -> None:
        choice(self, "label_layout", label_layout, ("NT", "TN"))
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout = choice(self, "layout", layout, ("NTC", "TNC"))

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        loss = F.CTCLoss(
            F.swapaxes(pred, dim1=0, dim2=1) if self._layout == "NTC" else pred,
            F.swapaxes(label, dim1=0, dim2=1) if self._batch_axis == 1 else label,
            pred_lengths,
            label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss
