"""Rows for the rarer output operators, those on positions, small formulas, and `Custom`."""

import numpy as np
from op_records import NUMBERS, B, Call, Data, Fixed, Given, Index, Row, State, positive
from scipy import special

import minigluon as mx


@mx.operator.register("table_product")
class ProductProp(mx.operator.CustomOpProp):
    def list_arguments(self):
        return ["lhs", "rhs"]

    def infer_shape(self, in_shape):
        return [in_shape[0]] * 2, [in_shape[0]]

    def create_operator(self, ctx, shapes, dtypes):
        return Product()


class Product(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * in_data[1])


def same(x, *others, **_):
    return x


def output(name, reference=same):
    samples = [
        Call(Data(B, 2), Index(B, 2, high=2), grad_scale=2),
        Call(Data(B, 1), Index(B, high=2)),
    ]
    return Row(name, reference, samples, {"label must": Call(Data(3, 2), Data(6))}, slopes=False)


def own_gradient(name, reference, **attributes):
    bad = {"floating dtype": Call(Index(2, high=2, dtype="int32"))}
    return Row(name, reference, [Call(Data(B, 4), **attributes)], bad, slopes=False)


def written(x, key, values):
    x = x.copy()
    x[key] = values
    return x


def index_array(x, axes=None):
    return np.stack([np.indices(x.shape)[axis] for axis in axes or range(x.ndim)], -1)


def count_sketch(x, h, s, out_dim):
    return (x * s) @ np.eye(out_dim)[h.ravel().astype(int)]


def fft(x):
    spectrum = np.fft.fft(x)
    return np.stack([spectrum.real, spectrum.imag], -1).reshape(*x.shape[:-1], 2 * x.shape[-1])


def hawkes(lda, alpha, beta, state, lags, marks, valid_length, max_time):
    totals, ends = np.zeros(len(lda)), np.zeros(lda.shape)
    for i, count in enumerate(valid_length.astype(int)):
        times, kinds = lags[i, :count].cumsum(), marks[i, :count].astype(int)

        def excited(t, i=i, times=times, kinds=kinds):
            past = [np.eye(len(beta))[k] * np.exp(beta * (s - t)) for s, k in zip(times, kinds)]
            return state[i] * np.exp(-beta * t) + sum(past[: (times < t).sum()])

        ends[i] = excited(max_time[i])
        spent = state[i] + np.bincount(kinds, minlength=len(beta)) - ends[i]
        totals[i] = sum(np.log(lda[i] + alpha * beta * excited(t))[k] for t, k in zip(times, kinds))
        totals[i] -= (lda[i] * max_time[i] + alpha * spent).sum()
    return [totals, ends]


PROCESS = [positive(B, 2), positive(2), positive(2), positive(B, 2), Data(B, 4, low=0.1, high=0.5)]
TIMES = [Index(B, low=2, high=5), Data(B, low=2.1, high=3)]
ROWS = [
    Row(
        "Custom",
        lambda a, b, op_type: a * b,
        [Call(Data(B, 2), Data(B, 2), op_type="table_product")],
        {
            "no operator is registered": Call(Data(2), op_type="unknown"),
            "needs the input rhs": Call(Data(2), op_type="table_product"),
            "rhs must be float32[2]": Call(Data(2), Data(3), op_type="table_product"),
        },
        slopes=False,
    ),
    output("LinearRegressionOutput"),
    output("LogisticRegressionOutput", lambda x, label, **_: special.expit(x)),
    output("MAERegressionOutput"),
    Row(
        "SVMOutput",
        same,
        [Call(Data(B, 4), Index(B, high=4))],
        {"label must have shape": Call(Data(3, 4), Data(4))},
        slopes=False,
    ),
    Row(
        "IdentityAttachKLSparseReg",
        same,
        [Call(Data(B, 4), State(4, low=0.2, high=0.8))],
        {"moving_avg must have shape": Call(Data(3, 4), State(3))},
        slopes=False,
    ),
    own_gradient("MakeLoss", same, normalization="valid"),
    own_gradient("contrib.gradientmultiplier", same, scalar=-1),
    own_gradient("contrib.round_ste", np.round),
    own_gradient("contrib.sign_ste", np.sign),
    Row(
        "contrib.quadratic",
        lambda x, a=0, b=0, c=0: a * x * x + b * x + c,
        [Call(Data(B, 2), a=2, b=1, c=3)],
        {"must hold numbers": Call(Index(2, high=2, dtype="bool"))},
        NUMBERS,
    ),
    Row(
        "contrib.allclose",
        lambda a, b, equal_nan=True, **given: np.allclose(a, b, equal_nan=equal_nan, **given),
        [
            Call(Given([1, np.nan, np.inf]), Given([1, np.nan, np.inf]), gives="uint8"),
            Call(Given([np.nan]), Given([np.nan]), equal_nan=False, gives="uint8"),
            Call(Given([1, 2]), Given([1, np.inf]), gives="uint8"),
            Call(Given([1, 2]), Given([1, 2.5]), rtol=0.25, gives="uint8"),
            Call(Given([1, 2]), Given([1, 2.5]), atol=0.25, gives="uint8"),
        ],
        {"one shape": Call(Data(2), Data(3))},
    ),
    Row(
        "multi_sum_sq",
        lambda *arrays, num_arrays: np.array([(x * x).sum() for x in arrays]),
        [Call(Data(B, 2), Data(4), num_arrays=2, gives="float32")],
        {"arrays were given": Call(Data(2), num_arrays=2)},
        slopes=False,
    ),
    Row(
        "ravel_multi_index",
        lambda x, shape: np.ravel_multi_index(x.astype(int), (9, *shape[1:])),
        [Call(Index(3, B, high=3), shape=(n, 4, 3), gives="float32") for n in (3, -1)],
        {"one row for each axis": Call(Data(2, 2), shape=(2,))},
    ),
    Row(
        "unravel_index",
        lambda x, shape: np.array(np.unravel_index(x.astype(int), (9, *shape[1:]))),
        [
            Call(Index(*sizes, high=36), shape=(n, 4, 3), gives="float32")
            for n, sizes in ((3, [B]), (-1, [B, 2]))
        ],
        {"positive sizes": Call(Data(2), shape=(2, 0))},
    ),
    Row(
        "fill_element_0index",
        lambda x, values, at: written(x, (np.arange(len(x)), at.astype(int)), values),
        [Call(Data(B, 4), Data(B), Index(B, high=4))],
        {"rhs must have shape": Call(Data(2, 2), Data(2), Data(3))},
        NUMBERS,
    ),
    Row(
        "contrib.index_copy",
        lambda x, at, rows: written(x, at.astype(int), rows),
        [Call(Data(5, B), Index(4, high=4), Data(4, B))],
        {"new_tensor must have shape": Call(Data(4, 2), Index(2, high=2), Data(3, 2))},
        NUMBERS,
    ),
    Row(
        "contrib.index_array",
        index_array,
        [Call(Fixed(B, 2), gives="int64"), Call(Fixed(2, 3, 2), axes=(-1, 0, 2), gives="int64")],
        {"axes must be from": Call(Data(2), axes=(1,))},
        slopes=False,
    ),
    Row(
        "contrib.count_sketch",
        count_sketch,
        [Call(Data(B, 5), Index(1, 5, high=3), Fixed(1, 5), out_dim=3)],
        {"h must be from 0": Call(Data(2, 2), Given([0, 3]), Data(2), out_dim=3)},
    ),
    Row("contrib.fft", fft, [Call(Data(B, 3))], {"floating": Call(Index(2, high=2, dtype="int8"))}),
    Row(
        "contrib.ifft",
        lambda x: np.fft.ifft(x[..., ::2] + 1j * x[..., 1::2]).real * (x.shape[-1] // 2),
        [Call(Data(B, 6))],
        {"must hold pairs": Call(Data(3))},
    ),
    Row(
        "contrib.hawkesll",
        hawkes,
        [Call(*PROCESS, Index(B, 4, high=2, dtype="int32"), *TIMES)],
        {"a mark is out of range": Call(*PROCESS, Index(B, 4, low=2, high=3), *TIMES)},
    ),
]
