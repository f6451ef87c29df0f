"""Rows for the operators of mixed precision. tests/contrib/amp gives them mixed dtypes."""

import numpy as np
from op_records import EVERY, B, Call, Data, Fixed, Given, Index, Row

FINITE, INTEGERS = Fixed(B, 4), Index(2, high=3, dtype="int32")
SPOILED = [Given([[1, 2], [flaw, 0]]) for flaw in (np.inf, -np.inf, np.nan)]


def all_finite(*arrays, **_):
    return np.array([all(np.isfinite(x).all() for x in arrays)], float)


ROWS = [
    Row(
        "amp_multicast",
        lambda *arrays, **_: list(arrays),
        [Call(Data(B, 2), Data(4), num_outputs=2), Call(Data(2), Data(3), cast_narrow=True)],
        {"num_outputs is 3": Call(Data(2), Data(2), num_outputs=3)},
        EVERY,
    ),
    Row(
        "all_finite",
        all_finite,
        [Call(x, gives="float32") for x in (FINITE, Given([6e4, 6e4]), *SPOILED)],
        {"floating dtype": Call(INTEGERS), "init_output": Call(FINITE, init_output=False)},
        slopes=False,
    ),
    Row(
        "multi_all_finite",
        all_finite,
        [Call(FINITE, x, Fixed(1), num_arrays=3, gives="float32") for x in (Fixed(5), *SPOILED)],
        {"num_arrays is 2": Call(FINITE, num_arrays=2)},
        slopes=False,
    ),
]
