"""Rows for the operators that users reach only through indexing, losses or control flow."""

import numpy as np
from op_records import EVERY, NUMBERS, B, Call, Data, Fixed, Given, Index, Row

from minigluon.core.tracing.control_flow import recomputed
from minigluon.ops.subscript import ARRAY, Span

NO_ARRAY = {"must be an NDArray": Call("text")}
EDGES = Given([[1, np.inf], [np.nan, 2]]), Given([[0.5, 0], [0, 0]])
UNFIT_WEIGHT = {"broadcast": Call(Data(2, 3), Data(4))}


def subscript(name):
    def reference(x, *indices, key):
        return x[indices[0].astype(int)] if indices else x[:, 1:]

    samples = [
        Call(Data(B, 4), key=(Span(), Span(1))),
        Call(Data(4, 2), Index(B, high=4, dtype="int32"), key=(ARRAY,)),
    ]
    return Row(name, reference, samples, {"out of": Call(Data(2), key=(5,))}, NUMBERS)


def assigned(x, value, *indices, key):
    result = x.copy()
    result[indices[0].astype(int) if indices else (slice(None), slice(1, None))] = value
    return result


def running_sums(F, rows, start):
    return list(F.contrib.foreach(lambda row, total: (total + row, total + row), rows, start))


def doubled_twice(F, x):
    def step(count, x):
        return [], [count + 1, x * 2]

    return F.contrib.while_loop(lambda count, x: count < 2, step, [F.zeros(1), x], 3)[1][1]


def either(F, chosen, x):
    return F.contrib.cond(chosen, lambda: x * 2, lambda: -x)


def squared_again(F, x):
    return recomputed(lambda: x * x) if getattr(x, "_trace", None) else x * x


ROWS = [
    *map(subscript, ("_subscript", "np._subscript")),
    *(
        Row(name, lambda x: x, [Call(Fixed(B, 2))], NO_ARRAY, slopes=False)
        for name in ("_detach", "np._detach")
    ),
    Row(
        "_assign_part",
        assigned,
        [
            Call(Data(B, 4), Data(3), key=(Span(), Span(1))),
            Call(Data(4, 2), Data(5, 2), Index(5, high=4, dtype="int32"), key=(ARRAY,)),
        ],
        {"does not broadcast": Call(Data(3), Data(2), key=(0,))},
        NUMBERS,
    ),
    Row(
        "_overwritten",
        lambda old, new: new,
        [Call(Data(B, 2), Data(B, 2))],
        {"new is required": Call(Data(2))},
        slopes=False,
    ),
    *(
        Row(
            name,
            function,
            [Call(Given([[0, 1, 1], [0, 0, 1]]), Given([0, 1, 0])), Call(Given([0, 1]), 1)],
            {"broadcast": Call(Data(2), Data(3))},
            NUMBERS,
        )
        for name, function in (
            ("_and", np.logical_and),
            ("_or", np.logical_or),
            ("_xor", np.logical_xor),
        )
    ),
    Row(
        "_not",
        np.logical_not,
        [Call(Given([[0, 1], [1, 0]]))],
        {"mask of 0 and 1": Call(Index(3, low=2, high=4, dtype="int32"))},
        EVERY,
    ),
    Row(
        "_weighted",
        lambda x, weight: np.where(weight == 0, 0, x * weight),
        [Call(Data(B, 2), Data(B, 1)), Call(*EDGES)],
        UNFIT_WEIGHT,
    ),
    Row(
        "_finite_where_weightless",
        lambda x, weight: np.where(np.isfinite(x) | (weight != 0), x, 0),
        [Call(Data(B, 2), Fixed(B, 1)), Call(*EDGES)],
        UNFIT_WEIGHT,
    ),
    Row(
        "_sparse_cross_entropy",
        lambda x, label: -np.take_along_axis(x, label.astype(int)[:, None], 1),
        [Call(Data(B, 4), Index(B, high=4))],
        {"label": Call(Data(3, 4), Index(2, high=4))},
    ),
    Row(
        "_rnn_param_concat",
        lambda *parts, dim: np.concatenate(parts, dim),
        [Call(Data(4), Data(2), dim=0)],
        {"num_args": Call(Data(4), dim=0, num_args=2)},
    ),
    Row(
        "_histogram",
        lambda x, bins=None, bin_cnt=None, range=None: list(
            np.histogram(x, bin_cnt or bins, range)
        ),
        [
            Call(Fixed(B, 4), bin_cnt=2, range=(-2, 2), gives=["int64", None]),
            Call(Fixed(B, 4), Given([-2, 0, 2]), gives=["int64", None]),
        ],
        {"bins is required": Call(Data(3))},
        slopes=False,
    ),
    Row(
        "_sample_unique_zipfian",
        lambda range_max, shape: [np.zeros(shape), np.ones(shape[0])],
        [Call(range_max=1, shape=(2, 1), gives="int64")],
        {"shape must be": Call(range_max=2, shape=(1, 3))},
    ),
    Row(
        "_foreach",
        lambda rows, start: [start + rows.cumsum(0), start + rows.sum(0)],
        [Call(Data(3, 2), Data(2))],
        {},
        through=running_sums,
    ),
    Row("_while_loop", lambda x: x * 4, [Call(Data(2))], {}, through=doubled_twice),
    Row(
        "_cond",
        lambda chosen, x: x * 2 if chosen else -x,
        [Call(Index(1, low=side, high=side + 1), Data(2)) for side in (0, 1)],
        {},
        through=either,
    ),
    Row("_recomputed", lambda x: x * x, [Call(Data(B, 2))], {}, through=squared_again),
]
