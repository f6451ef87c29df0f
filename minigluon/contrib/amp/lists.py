"""Which operators run in which precision, and how users' lists become a policy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from minigluon.base import HALVES, DType, MXNetError, as_dtype
from minigluon.ops import precision
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.support.arguments import refuse

Names = Iterable[str]
Conditions = Iterable[tuple[str, str, Iterable[Any]]]

# Products: 16 bits save the most here, and the sums inside them stay float32.
_NARROW = """
    FullyConnected Convolution Deconvolution RNN dot batch_dot linalg_gemm2
    contrib.interleaved_matmul_selfatt_qk contrib.interleaved_matmul_selfatt_valatt
    contrib.interleaved_matmul_encdec_qk contrib.interleaved_matmul_encdec_valatt
"""
# Results that outgrow float16's range, or that need more digits: sums, losses and positions.
_WIDE = """
    exp expm1 log log1p log2 log10 power broadcast_power square reciprocal rsqrt rcbrt
    hypot broadcast_hypot sinh cosh tan arcsin arccos arctanh erfinv gamma gammaln
    sum mean prod nansum nanprod norm moments cumsum contrib.arange_like
    softmax softmin log_softmax SoftmaxActivation softmax_cross_entropy smooth_l1 make_loss
    CTCLoss SoftmaxOutput LayerNorm GroupNorm InstanceNorm L2Normalization
    MakeLoss LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput SVMOutput
    linalg_potrf linalg_potri linalg_trsm linalg_inverse linalg_det linalg_slogdet linalg_gelqf
    linalg_syevd linalg_syrk linalg_sumlogdiag
"""
# An operator of `mx.np` runs in float32 when its classic namesake does. These have other names.
_IN_NUMPY = {
    "moments": ("var", "std"),
    "norm": ("linalg.vector_norm",),
    "cumsum": ("cumsum", "cumprod"),
    "linalg_det": ("linalg.det",),
    "linalg_slogdet": ("linalg.slogdet",),
}


def list_lp16_ops(target_dtype: Any = "float16") -> list[str]:
    """Return the operators that run in `target_dtype` by default."""
    _half("list_lp16_ops", target_dtype)
    return _NARROW.split()


def list_fp32_ops(target_dtype: Any = "float16") -> list[str]:
    """Return the operators that run in float32 by default."""
    _half("list_fp32_ops", target_dtype)
    return _WIDE.split()


def list_conditional_fp32_ops(target_dtype: Any = "float16") -> list[tuple[str, str, list[str]]]:
    """Return (operator, attribute, values) for the calls that run in float32 by default."""
    _half("list_conditional_fp32_ops", target_dtype)
    return [("Activation", "act_type", ["softrelu"]), ("LeakyReLU", "act_type", ["elu", "selu"])]


def policy_from(
    who: str,
    target_dtype: Any,
    narrow: Names | None,
    wide: Names | None,
    conditions: Conditions | None,
    excluded: Names | None = None,
) -> precision.Policy:
    """Return the policy for the arguments of `who`. A given list replaces its default.

    Where a given list and the other, default one name the same operator, the given one wins.
    """
    target = _half(who, target_dtype)
    narrowed = _first_names(who, "the target dtype's operators", narrow)
    widened = _first_names(who, "fp32_ops", wide)
    if both := sorted(narrowed & widened):
        raise MXNetError(f"{who}: {both} cannot run in both {target} and float32. Choose one list.")
    in_float32 = frozenset(list_fp32_ops()) - narrowed if wide is None else widened
    twins = {f"np.{twin}" for name in in_float32 for twin in _IN_NUMPY.get(name, [name])}
    return precision.Policy(
        target,
        frozenset(list_lp16_ops()) - widened if narrow is None else narrowed,
        in_float32 | (twins - narrowed),
        tuple(_conditions(who, list_conditional_fp32_ops() if conditions is None else conditions)),
        frozenset(_strings(who, "excluded_sym_names", excluded)),
    )


def _half(who: str, spelling: Any) -> DType:
    try:
        if (dtype := as_dtype(spelling)) in HALVES:
            return dtype
    except MXNetError:
        pass
    refuse(who, "target_dtype", "'float16' or 'bfloat16'", spelling)


def _listed(who: str, argument: str, given: Any) -> list[Any]:
    if given is not None and (isinstance(given, str) or not isinstance(given, Iterable)):
        refuse(who, argument, "a list", given)
    return [] if given is None else list(given)


def _strings(who: str, argument: str, given: Names | None) -> list[str]:
    names = _listed(who, argument, given)
    if not all(isinstance(name, str) for name in names):
        refuse(who, argument, "a list of names", names)
    return names


def _first_names(who: str, argument: str, given: Names | None) -> frozenset[str]:
    return frozenset(_operator(who, argument, name).name for name in _strings(who, argument, given))


def _operator(who: str, argument: str, name: Any) -> Operator:
    op = OPERATORS.get(str(name).replace("_contrib_", "contrib."))
    if op is None or not precision.governs(op):
        refuse(who, f"each of {argument}", "an operator that can be cast, such as 'dot'", name)
    return op


def _conditions(who: str, given: Conditions) -> Iterator[tuple[str, str, Any]]:
    argument = "conditional_fp32_ops"
    for entry in _listed(who, argument, given):
        if not isinstance(entry, list | tuple) or len(entry) != 3:
            refuse(who, f"each of {argument}", "(operator, attribute, [values])", entry)
        op, attribute = _operator(who, argument, entry[0]), str(entry[1])
        if attribute not in op.parameters or attribute in op.arrays:
            raise MXNetError(f"{who}: {argument}: {op.name} has no attribute {attribute!r}")
        for value in _listed(who, f"the values in {argument}", entry[2]):
            yield op.name, attribute, op._read(attribute, value)
