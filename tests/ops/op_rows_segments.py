"""Rows for the operators that combine the slices which share an index."""

import numpy as np
from op_records import NUMBERS, B, Call, Data, Given, Index, Row


def index_add(data, indices, updates, axis=0):
    result = data.copy()
    np.add.at(result, (*[slice(None)] * (axis % data.ndim), indices.astype(int)), updates)
    return result


def by_segment(reduce):
    def reference(data, segment_ids, num_segments):
        result = np.zeros((num_segments, *data.shape[1:]))
        for segment in np.unique(segment_ids):
            result[int(segment)] = reduce(data[segment_ids == segment], axis=0)
        return result

    return reference


def segment_row(name, reduce):
    samples = [
        Call(Data(B, 4), Index(B, high=2), num_segments=3),
        Call(Data(7, 2, 3), Index(7, high=4, dtype="int32"), num_segments=4),
        Call(Data(6), Index(6, low=1, high=3, dtype="int64"), num_segments=5),
    ]
    bad = {
        "outside the range from 0 to 1": Call(Data(2, 3), Given([0, 2]), num_segments=2),
        "outside the range from 0 to 2": Call(Data(2, 3), Given([-1, 0]), num_segments=3),
        "segment_ids must have shape": Call(Data(2, 3), Given([0]), num_segments=2),
        "segment_ids must be empty": Call(Data(1, 3), Given([0]), num_segments=0),
        "num_segments": Call(Data(1, 3), Given([0]), num_segments=-1),
    }
    return Row(name, by_segment(reduce), samples, bad, NUMBERS)


ROWS = [
    Row(
        "index_add",
        index_add,
        [
            Call(Data(2, 4), Index(B, high=2), Data(B, 4)),
            Call(Data(B, 4, 2), Index(2, 3, high=4, dtype="int32"), Data(B, 2, 3, 2), axis=-2),
        ],
        {
            "outside the range": Call(Data(2, 3), Given([2]), Data(1, 3)),
            "updates must have shape": Call(Data(2, 3), Given([1]), Data(2, 3)),
            "dtype of data": Call(Data(2), Given([1]), Index(1, high=2, dtype="int32")),
        },
        NUMBERS,
    ),
    segment_row("segment_sum", np.sum),
    segment_row("segment_max", np.max),
]
