"""Rows for the storage operators, on dense arrays. tests/ndarray/sparse has sparse ones."""

import numpy as np
from op_records import EVERY, Call, Data, Given, Index, Row

TABLE, ROWS_KEPT = Data(4, 3), Index(2, high=4)
HOLES = Given([[0, 1, 2], [0, 0, 0], [3, 0, 4]])

ROWS = [
    Row(
        "cast_storage",
        lambda x, stype: x,
        [Call(TABLE, stype=stype) for stype in ("default", "row_sparse", "csr")],
        {"stype must be": Call(TABLE, stype="coo")},
        EVERY,
    ),
    Row(
        "sparse.retain",
        lambda x, rows: x * np.isin(np.arange(4), rows)[:, None],
        [Call(TABLE, ROWS_KEPT), Call(TABLE, Index(5, low=-2, high=7, dtype="int64"))],
        {"indices is required": Call(TABLE)},
    ),
    Row(
        "contrib.getnnz",
        lambda x, axis=None: np.count_nonzero(x, axis),
        [Call(HOLES, axis=axis, gives="int64") for axis in (None, 0, 1)],
        {"axis must be": Call(HOLES, axis=2)},
        slopes=False,
    ),
]
