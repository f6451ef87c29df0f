"""Rows for the output operators. Their own gradients are tested with the symbols."""

from op_records import B, Call, Data, Index, Row
from scipy import special


def softmax_output(x, label, multi_output=False, preserve_shape=False, **_):
    axis = 1 if multi_output else -1 if preserve_shape else tuple(range(1, x.ndim))
    return special.softmax(x, axis) if x.size else x


ROWS = [
    Row(
        "SoftmaxOutput",
        softmax_output,
        [
            Call(Data(B, 4), Index(B, high=4), grad_scale=2, normalization="batch"),
            Call(Data(B, 4, 2), Index(B, 2, high=4), multi_output=True),
            Call(Data(B, 4, 2), Index(B, 4, high=2), preserve_shape=True, use_ignore=True),
        ],
        {"label must have shape": Call(Data(3, 4), Index(2, high=4))},
        slopes=False,
    )
]
