"""Rows for the operators of `mx.np` that reduce, multiply, factorize or move elements."""

import dataclasses

import numpy as np
import op_rows_linear_algebra
import op_rows_pointwise
import op_rows_shapes
from op_records import EVERY, FLOATS, NUMBERS, B, Call, Data, Given, Index, Row
from op_rows_numpy_elementwise import NO_ARRAY, real

VECTOR, MATRIX, CUBE, SQUARES = Data(5), Data(B, 5), Data(B, 2, 4), Data(2, 3, 3)
BAD_AXIS = {"axis must be from": Call(MATRIX, axis=2)}


def summed(dtype):
    return dtype if dtype in FLOATS else "int64"


def row(name, samples, bad, reference=None, dtypes=EVERY):
    return Row(f"np.{name}", reference or getattr(np, name), samples, bad, dtypes)


def reduction(name, gives=None, dtypes=EVERY, **more):
    samples = [
        Call(CUBE, axis=-1, gives=gives, **more),
        Call(Data(3, 2), gives=gives),
        Call(CUBE, axis=1, keepdims=True, gives=gives),
    ]
    return row(name, samples, BAD_AXIS, dtypes=dtypes)


def joining(name, *samples):
    def reference(*arrays, **options):
        return getattr(np, name)(arrays, **options)

    return row(name, list(samples), {"may differ only": Call(MATRIX, Data(2, 2))}, reference)


def at_least(name):
    return row(name, [Call(VECTOR), Call(MATRIX)], {"one array at a time": Call(VECTOR, VECTOR)})


def product(name, *samples, reference=None):
    bad = {"must match": Call(MATRIX, Data(4, 2))}
    return row(name, list(samples), bad, reference, NUMBERS)


def pad(x, pad_width, mode="constant", constant_value=0):
    options = {"constant_values": constant_value} if mode == "constant" else {}
    return np.pad(x, pad_width, mode, **options)


def signed_svd(a):
    u, values, v = np.linalg.svd(a, full_matrices=False)
    signs = np.sign(np.take_along_axis(v, abs(v).argmax(-1)[..., None], -1))
    return [u * signs.swapaxes(-1, -2), values, v * signs]


class Triangular(Data):
    """Nearly triangular matrices with a spread diagonal: their eigenvalues are real and apart."""

    def draw(self, rng, shape, dtype):
        noise = rng.uniform(-1, 1, shape)
        return np.triu(noise) + noise / 20 + np.diag(4.0 * np.arange(1, shape[-1] + 1))


ROWS = [
    *(reduction(name, summed) for name in ("sum", "prod")),
    *map(reduction, ("max", "min")),
    reduction("mean", real),
    *(reduction(name, real, ddof=1) for name in ("var", "std")),
    *(reduction(name, "bool") for name in ("all", "any")),
    *(reduction(name, "int64") for name in ("argmax", "argmin")),
    *(
        row(name, [Call(CUBE, axis=1, gives=summed), Call(MATRIX, gives=summed)], BAD_AXIS)
        for name in ("cumsum", "cumprod")
    ),
    row("diff", [Call(MATRIX), Call(CUBE, n=2, axis=2)], BAD_AXIS, dtypes=NUMBERS),
    row(
        "trace",
        [Call(CUBE, axis1=1, axis2=2, gives=summed), Call(Data(3, 4), offset=1, gives=summed)],
        {"two axes": Call(VECTOR)},
    ),
    row(
        "constraint_check",
        [Call(Index(B, low=1, high=3), gives="bool")],
        {"too small": Call(Given([1, 0]), msg="too small")},
        np.all,
        ("float32",),
    ),
    # Moving elements
    row(
        "reshape",
        [Call(CUBE, newshape=(-1, 4))],
        {"cannot reshape": Call(MATRIX, newshape=(4,))},
        lambda a, newshape: a.reshape(newshape),
    ),
    row(
        "coded_reshape",
        [Call(CUBE, newshape=(-2, -5))],
        {"codes go from": Call(MATRIX, newshape=(-7,))},
        lambda a, newshape: a.reshape(len(a), 8),
    ),
    row(
        "broadcast_to",
        [Call(VECTOR, shape=(2, 5))],
        {"cannot broadcast": Call(VECTOR, shape=(4,))},
    ),
    row("flip", [Call(CUBE), Call(CUBE, axis=(0, -1))], BAD_AXIS),
    row(
        "roll",
        [Call(MATRIX, shift=2), Call(CUBE, shift=(1, -1), axis=(1, 2))],
        {"equally many": Call(CUBE, shift=(1, 2), axis=(0, 1, 2))},
    ),
    row(
        "rot90",
        [Call(MATRIX), Call(CUBE, k=3, axes=(2, 1))],
        {"two different axes": Call(MATRIX, axes=(0, 0))},
    ),
    row("tril", [Call(CUBE), Call(VECTOR, k=1)], NO_ARRAY),
    row("diagflat", [Call(Data(2, 2), k=-1)], NO_ARRAY),
    row(
        "pad",
        [
            Call(MATRIX, pad_width=((0, 0), (1, 2)), constant_value=1),
            *(
                Call(Data(2, 3), pad_width=((1, 4),), mode=mode)
                for mode in ("edge", "reflect", "symmetric", "maximum", "minimum")
            ),
        ],
        {"two counts": Call(MATRIX, pad_width=((1,),))},
        pad,
        NUMBERS,
    ),
    joining("concatenate", Call(MATRIX, Data(B, 2), axis=1), Call(MATRIX, VECTOR, axis=None)),
    joining("stack", Call(MATRIX, MATRIX, axis=-1)),
    joining("vstack", Call(MATRIX, VECTOR)),
    joining("hstack", Call(MATRIX, Data(B, 2)), Call(VECTOR, VECTOR)),
    joining("dstack", Call(MATRIX, MATRIX)),
    joining("column_stack", Call(MATRIX, Data(B))),
    *map(at_least, ("atleast_1d", "atleast_2d", "atleast_3d")),
    row(
        "take",
        [
            Call(MATRIX, Index(2, 2, low=-5, high=5), axis=1),
            Call(VECTOR, Index(B, low=-9, high=9, dtype="int64"), mode="wrap"),
        ],
        {"outside the range": Call(VECTOR, Given([-6]))},
        lambda a, indices, **options: np.take(a, indices.astype(int), **options),
    ),
    row(
        "take_along_axis",
        [Call(MATRIX, Index(B, 7, low=-5, high=5, dtype="int32"), axis=1)],
        {"out of range": Call(VECTOR, Given([5]), axis=0)},
        lambda a, indices, axis: np.take_along_axis(a, indices.astype(int), axis),
    ),
    row(
        "add_at",
        [
            Call(
                VECTOR,
                Index(5, high=3),
                length=4,
                gives=lambda x: "float32" if "16" in x else summed(x),
            )
        ],
        {"out of range": Call(Data(1), Given([4]), length=4)},
        lambda weights, indices, length: np.bincount(indices.astype(int), weights, length),
    ),
    row(
        "count_up_to",
        [Call(Given([-1, 0, 0, 1]), Given([[-2, 0], [0.5, 1]]), gives="int64")],
        {"must have 1 axes": Call(MATRIX, VECTOR)},
        lambda ordered, x: (ordered <= x[..., None]).sum(-1),
        FLOATS,
    ),
    # Products
    product("dot", Call(MATRIX, Data(5, 2)), Call(VECTOR, VECTOR), Call(VECTOR, Data(2, 5, 3))),
    product("matmul", Call(CUBE, Data(1, 4, 3)), Call(MATRIX, VECTOR)),
    row(
        "tensordot",
        [Call(CUBE, Data(4, 3, 2), a_axes_summed=(1, 2), b_axes_summed=(2, 0))],
        {"equally many": Call(CUBE, CUBE, a_axes_summed=(1, 2), b_axes_summed=(1,))},
        lambda a, b, **axes: np.tensordot(a, b, list(axes.values())),
        NUMBERS,
    ),
    row(
        "einsum",
        [Call(CUBE, Data(B, 4), subscripts="bij,bj->bi"), Call(SQUARES, subscripts="...ii")],
        {"do not suit": Call(CUBE, subscripts="ij")},
        lambda *arrays, subscripts: np.einsum(subscripts, *arrays),
        NUMBERS,
    ),
    row(
        "correlate",
        [
            Call(VECTOR, Data(2)),
            Call(Data(2), VECTOR, mode="same"),
            Call(VECTOR, VECTOR, mode="full"),
        ],
        {"must be vectors": Call(MATRIX, VECTOR)},
        dtypes=NUMBERS,
    ),
    # Linear algebra
    row(
        "linalg.vector_norm",
        [
            Call(MATRIX, axis=1),
            Call(VECTOR, order=3),
            Call(MATRIX, order=-1, axis=1, keepdims=True),
        ],
        {"order must be": Call(VECTOR, order=0)},
        lambda x, order=2, **options: np.linalg.norm(x, order, **options),
        FLOATS,
    ),
    row(
        "linalg.solve",
        [Call(Triangular(2, 3, 3), Data(3, 2)), Call(Triangular(3, 3), Data(3))],
        {"as many rows": Call(SQUARES, Data(4, 2))},
        np.linalg.solve,
        FLOATS,
    ),
    row(
        "linalg.pinv",
        [Call(Data(B, 4, 2), 1e-9), Call(Triangular(3, 3), 0.45), Call(Data(2, 4), 1e-9)],
        {"2 or more axes": Call(VECTOR, 0.1)},
        np.linalg.pinv,
        FLOATS,
    ),
    row(
        "linalg.svd",
        [Call(Triangular(B, 3, 3)), Call(Data(4, 2)), Call(Data(2, 4))],
        {"2 or more axes": Call(VECTOR)},
        signed_svd,
        FLOATS,
    ),
    row(
        "linalg.eig",
        [Call(Triangular(2, 3, 3))],
        {"square": Call(MATRIX)},
        lambda a: list(np.linalg.eig(a)),
        FLOATS,
    ),
]

# These are the classic operators under another name, but that a result may have no axes.
TWINS = """
BlockGrad Cast SwapAxis erf erfinv full gamma gammaln gather_nd identity moveaxis ones pick
relu repeat reshape_like sigmoid smooth_l1 squeeze tile transpose zeros linalg_det linalg_slogdet
"""
_CLASSIC = {
    each.name: each
    for topic in (op_rows_linear_algebra, op_rows_pointwise, op_rows_shapes)
    for each in topic.ROWS
}
ROWS += [
    dataclasses.replace(_CLASSIC[name], name=f"np.{name}".replace("linalg_", "linalg."))
    for name in TWINS.split()
]
