"""Rows for `linalg`. Gradients that assume a symmetric input have tests of their own."""

import functools

import numpy as np
from op_records import B, Call, Data, Row, positive


def regular(*shape):
    """Matrices whose diagonal dominates, so that they and their triangles are well conditioned."""
    data = Data(*shape)
    data.draw = lambda rng, shape, dtype: rng.uniform(-0.5, 0.5, shape) + 2 * np.eye(*shape[-2:])
    return data


class Definite(Data):
    def draw(self, rng, shape, dtype):
        root = rng.uniform(-0.5, 0.5, shape)
        return root @ T(root) + np.diag(np.arange(1, shape[-1] + 1))


def T(x, really=True):
    return x.swapaxes(-1, -2) if really else x


def gemm(a, b, c, transpose_a=False, transpose_b=False, alpha=1, beta=1, axis=-2):
    a, b = (np.moveaxis(x, axis, -2) for x in (a, b))
    return alpha * np.moveaxis(T(a, transpose_a) @ T(b, transpose_b), -2, axis) + beta * c


def triangular(a, b, transpose=False, rightside=False, lower=True, alpha=1, how=np.asarray):
    factor = how(T(np.tril(a) if lower else np.triu(a), transpose))
    return alpha * (b @ factor if rightside else factor @ b)


def places(size, offset, lower):
    rows, columns = np.tril_indices(size, -abs(offset))
    return (..., rows, columns) if offset < 0 or (lower and not offset) else (..., columns, rows)


def maketrian(x, offset=0, lower=True):
    size = int(np.sqrt(2 * x.shape[-1])) + abs(offset)
    result = np.zeros((*x.shape[:-1], size, size))
    result[places(size, offset, lower)] = x
    return result


def makediag(x, offset=0):
    size = x.shape[-1] + abs(offset)
    rows, columns = np.nonzero(np.eye(size, k=offset))
    result = np.zeros((*x.shape[:-1], size, size))
    result[..., rows, columns] = x
    return result


def potri(a, lower=True):
    factor = np.tril(T(a, not lower))
    return np.linalg.inv(factor @ T(factor))


def syevd(a):
    values, vectors = np.linalg.eigh(a)
    sign = np.where(vectors.max(-2) > -vectors.min(-2), 1, -1)
    return [T(vectors) * sign[..., None], values]


def khatri_rao(*matrices):
    columns = zip(*(x.T for x in matrices))
    return np.stack([functools.reduce(np.kron, each) for each in columns], 1)


NOT_SQUARE = {"square matrices": Call(Data(2, 3))}
TRIANGULAR = [
    Call(regular(B, 3, 3), Data(B, 3, 2)),
    Call(regular(3, 3), Data(2, 3), rightside=True, alpha=0.5),
    Call(regular(5, 5), Data(5, 2), transpose=True),
    Call(regular(2, 2), Data(3, 2), transpose=True, rightside=True, lower=False),
]
CUTS = [{}, {"offset": 1}, {"offset": -2, "lower": False}, {"lower": False}]
ONE_MATRIX = [Call(regular(B, 3, 3)), Call(regular(2, 2))]


def row(name, reference, samples, bad=NOT_SQUARE):
    return Row(f"linalg_{name}", reference, samples, bad)


ROWS = [
    row(
        "gemm",
        gemm,
        [
            Call(Data(B, 2, 4), Data(B, 4, 3), Data(B, 2, 3), alpha=0.5, beta=-1),
            Call(Data(4, 2, 3), Data(4, 2, 1), Data(3, 2, 1), transpose_a=True, axis=0),
        ],
        {"C must have shape": Call(Data(2, 2), Data(2, 2), Data(2, 3))},
    ),
    row(
        "syrk",
        lambda a, transpose=False, alpha=1: alpha * T(a, transpose) @ T(a, not transpose),
        [Call(Data(B, 2, 3)), Call(Data(2, 3), transpose=True, alpha=2)],
        {"2 or more axes": Call(Data(3))},
    ),
    row("trmm", triangular, TRIANGULAR, {"square": Call(Data(2, 3), Data(3, 2))}),
    row(
        "trsm",
        functools.partial(triangular, how=np.linalg.inv),
        TRIANGULAR,
        {"the size of A": Call(Data(2, 2), Data(3, 2))},
    ),
    row(
        "extractdiag",
        lambda a, offset=0: np.diagonal(a, offset, -2, -1),
        [Call(Data(B, 3, 3), offset=offset) for offset in (0, 1, -2)],
        {**NOT_SQUARE, "offset must be smaller": Call(Data(2, 2), offset=2)},
    ),
    row(
        "makediag",
        makediag,
        [Call(Data(B, 2), offset=offset) for offset in (0, 1, -2)],
        {"past the limit": Call(Data(2), offset=2**31)},
    ),
    row(
        "extracttrian",
        lambda a, offset=0, lower=True: a[places(a.shape[-1], offset, lower)],
        [Call(Data(B, 4, 4), **cut) for cut in CUTS],
    ),
    row(
        "maketrian",
        maketrian,
        [Call(Data(B, 6), **cut) for cut in CUTS],
        {"n * (n + 1) / 2": Call(Data(4))},
    ),
    row(
        "sumlogdiag",
        lambda a: np.log(np.diagonal(a, 0, -2, -1)).sum(-1),
        [Call(positive(B, 3, 3)), Call(positive(2, 2))],
    ),
    row(
        "potrf",
        lambda a, lower=True: T(np.linalg.cholesky(a), not lower),
        [Call(Definite(B, 3, 3)), Call(Definite(2, 2), lower=False)],
        {**NOT_SQUARE, "not positive definite": Call(Data(2, 2, high=-1))},
    ),
    row("potri", potri, [*ONE_MATRIX, Call(regular(3, 3), lower=False)]),
    row(
        "inverse",
        np.linalg.inv,
        ONE_MATRIX,
        {**NOT_SQUARE, "singular": Call(Data(2, 2, low=1, high=1))},
    ),
    row("det", np.linalg.det, ONE_MATRIX),
    row("slogdet", lambda a: list(np.linalg.slogdet(a)), ONE_MATRIX),
    row(
        "gelqf",
        lambda a: [T(x) for x in np.linalg.qr(T(a))],
        [Call(regular(B, 2, 3)), Call(regular(3, 3))],
        {"no more rows": Call(Data(3, 2))},
    ),
    row("syevd", syevd, [Call(Definite(B, 3, 3))]),
    Row(
        "khatri_rao",
        khatri_rao,
        [Call(Data(2, 3), Data(4, 3)), Call(Data(2, 2), Data(1, 2), Data(3, 2))],
        {"3 columns": Call(Data(2, 3), Data(2, 2))},
    ),
]
