"""Rows for reductions, sorting and matrix products."""

import numpy as np
from op_records import EVERY, FLOATS, NUMBERS, B, Call, Data, Given, Index, Row

CUBE, MATRIX = Data(B, 4, 2), Data(4, 5)
TIES = Given([[1, 3, 3, 0], [2, 2, -1, -1]])
HOLES = Given([[1, np.nan, 3, np.nan], [2, 0.5, -1, 4]])
INTEGERS = Index(4, 4, high=3, dtype="int32")


def reduction(name, function, dtypes=EVERY):
    def reference(x, axis=None, keepdims=False, exclude=False):
        if exclude:
            axis = tuple(np.delete(np.arange(x.ndim), axis))
        return function(x, axis=axis, keepdims=keepdims)

    samples = [
        Call(CUBE, axis=1),
        Call(Data(2, 3)),
        Call(Data(2, 3, 2), axis=(-1, 0), keepdims=True),
        Call(CUBE, axis=(0, 2), exclude=True),
        Call(HOLES, axis=1),
    ]
    bad = {"axis must be from -3 to 2": Call(CUBE, axis=3), "twice": Call(CUBE, axis=(0, -3))}
    if name in ("max", "min"):
        bad["an empty axis"] = Call(Data(2, 0), axis=1)
    return Row(name, reference, samples, bad, dtypes)


def position(name, function):
    samples = [
        Call(CUBE, axis=1),
        Call(MATRIX),
        Call(TIES, axis=-1, keepdims=True),
        Call(HOLES, axis=1),
    ]
    bad = {"axis must be an integer": Call(CUBE, axis=(0, 1)), "an empty axis": Call(Data(0))}
    return Row(name, function, samples, bad, NUMBERS)


def norm(x, ord=2, axis=None, out_dtype=None, keepdims=False):
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def argsort(x, axis=-1, is_ascend=True, dtype=None):
    return np.argsort(x if is_ascend else -x, axis, kind="stable")


def sort(x, axis=-1, is_ascend=True):
    return np.sort(x, axis) if is_ascend else -np.sort(-x, axis)


def topk(x, axis=-1, k=1, ret_typ="indices", is_ascend=False, dtype=None):
    order = argsort(x, axis, is_ascend)
    if ret_typ == "mask":
        return (np.argsort(order, axis) < k).reshape(x.shape)
    values, indices = (np.take(y, range(k), axis) for y in (sort(x, axis, is_ascend), order))
    return {"value": values, "indices": indices, "both": [values, indices]}[ret_typ]


def dot(a, b, transpose_a=False, transpose_b=False):
    return np.tensordot(a, b, (0 if transpose_a else -1, -1 if transpose_b else 0))


def gemm(a, b, transpose_a=False, transpose_b=False, alpha=1, axis=-2):
    a, b = np.moveaxis(a, axis, -2), np.moveaxis(b, axis, -2)
    formula = f"...{'ki' if transpose_a else 'ik'},...{'jk' if transpose_b else 'kj'}->...ij"
    return alpha * np.moveaxis(np.einsum(formula, a, b), -2, axis)


def dense(x, weight, bias=0, num_hidden=None, no_bias=False, flatten=True):
    return (x.reshape(len(x), weight.shape[1]) if flatten else x) @ weight.T + bias


ROWS = [
    reduction("sum", np.sum),
    reduction("mean", np.mean, NUMBERS),
    reduction("prod", np.prod),
    reduction("nansum", np.nansum),
    reduction("nanprod", np.nanprod),
    reduction("max", np.max),
    reduction("min", np.min),
    position("argmax", np.argmax),
    position("argmin", np.argmin),
    Row("argmax_channel", lambda x: x.argmax(1), [Call(CUBE)], {"2 or more axes": Call(Data(3))}),
    Row(
        "norm",
        norm,
        [
            Call(CUBE),
            Call(CUBE, ord=1, axis=1, keepdims=True),
            Call(CUBE, axis=(1, 2), out_dtype="float64", gives="float64"),
        ],
        {"ord must be 1 or 2": Call(CUBE, ord=3)},
    ),
    Row(
        "moments",
        lambda x, axes=None, keepdims=False: [
            f(x, axes, keepdims=keepdims) for f in (np.mean, np.var)
        ],
        [Call(CUBE, axes=(1, 2)), Call(MATRIX, keepdims=True)],
        {"floating dtype": Call(INTEGERS)},
    ),
    Row(
        "cumsum",
        lambda x, axis=None, dtype=None: np.cumsum(x, axis),
        [Call(CUBE, axis=1), Call(CUBE), Call(CUBE, axis=0, dtype="float64", gives="float64")],
        {"axis must be from": Call(CUBE, axis=-4)},
        NUMBERS,
    ),
    Row(
        "sort",
        sort,
        [Call(CUBE, axis=1), Call(CUBE, axis=None, is_ascend=False), Call(HOLES)],
        {"axis must be from": Call(CUBE, axis=3)},
        EVERY,
    ),
    Row(
        "argsort",
        argsort,
        [
            Call(CUBE, axis=1, gives="float32"),
            Call(TIES, is_ascend=False, dtype="int32", gives="int32"),
        ],
        {"int8 cannot hold": Call(Data(200), dtype="int8")},
        EVERY,
    ),
    Row(
        "topk",
        topk,
        [
            Call(CUBE, axis=1, k=2, ret_typ="both", dtype="int64", gives=[None, "int64"]),
            Call(CUBE, gives="float32"),
            Call(MATRIX, axis=None, k=3, ret_typ="value", is_ascend=True),
            Call(CUBE, axis=1, k=3, ret_typ="mask"),
            Call(TIES, axis=None, k=3, ret_typ="mask"),
        ],
        {"k must be at most": Call(CUBE, k=3), "ret_typ must be one of": Call(CUBE, ret_typ="all")},
        EVERY,
    ),
    Row(
        "dot",
        dot,
        [
            Call(Data(B, 4), MATRIX),
            Call(Data(B), Data(B)),
            Call(CUBE, Data(2)),
            Call(CUBE, Data(2, 5, B), transpose_a=True, transpose_b=True),
        ],
        {
            "got 5 and 4": Call(MATRIX, MATRIX),
            "dtypes must match": Call(Data(4, 4), INTEGERS),
            "forward_stype": Call(Data(4), Data(4), forward_stype="coo"),
        },
        FLOATS,
    ),
    Row(
        "batch_dot",
        gemm,
        [
            Call(CUBE, Data(B, 2, 5)),
            Call(Data(2, B, 4, 2), Data(2, B, 5, 4), transpose_a=True, transpose_b=True),
        ],
        {"equal batch axes": Call(CUBE, Data(1, 2, 5)), "floating": Call(INTEGERS, INTEGERS)},
    ),
    Row(
        "linalg_gemm2",
        gemm,
        [
            Call(Data(B, 5), MATRIX, transpose_b=True, alpha=0.5),
            Call(Data(4, B, 2), Data(2, B, 5), axis=0),
        ],
        {"axis must not be the last": Call(MATRIX, MATRIX, axis=1)},
    ),
    Row(
        "FullyConnected",
        dense,
        [
            Call(CUBE, Data(5, 8), Data(5), num_hidden=5),
            Call(CUBE, Data(5, 2), num_hidden=5, no_bias=True, flatten=False),
        ],
        {
            "weight must have shape (5, 8)": Call(CUBE, Data(5, 2), Data(5), num_hidden=5),
            "bias must have shape (5,)": Call(CUBE, Data(5, 8), Data(4), num_hidden=5),
            "bias is required": Call(CUBE, Data(5, 8), num_hidden=5),
            "bias must be left out": Call(CUBE, Data(5, 8), Data(5), num_hidden=5, no_bias=True),
            "num_hidden": Call(CUBE, Data(5, 8), Data(5)),
        },
    ),
]
