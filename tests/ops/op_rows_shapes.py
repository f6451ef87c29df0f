"""Rows for the operators that move elements without changing them, and those that make arrays."""

import itertools

import numpy as np
from op_records import EVERY, NUMBERS, B, Call, Data, Fixed, Given, Index, Row

CUBE, MATRIX, IMAGE = Data(B, 4, 2), Data(4, 5), Data(B, 2, 4, 6)
NO_ARRAY = {"must be an NDArray": Call("x")}


def row(name, reference, samples, bad):
    return Row(name, reference, samples, bad, EVERY)


def reshape(x, shape=(), reverse=False, target_shape=(), keep_highest=False):
    by_hand = {
        (0, -1): (len(x), 8),
        (-3, -2): (len(x) * 4, 2),
        (0, -4, -1, 2, 0): (len(x), 2, 2, 2),
        (-1, 0): (len(x) * 4, 2) if reverse else (len(x) * 2, 4),
        (9, 0, 4): (len(x), 2, 4),
    }
    return x.reshape(by_hand[shape or target_shape])


def reshape_like(a, b, lhs_begin=0, lhs_end=99, rhs_begin=0, rhs_end=99):
    return a.reshape(a.shape[:lhs_begin] + b.shape[rhs_begin:rhs_end] + a.shape[lhs_end:])


def broadcast_axis(x, axis, size):
    for each, count in zip(axis, size):
        x = np.repeat(x, count, each)
    return x


def broadcast_like(a, b, lhs_axes=None, rhs_axes=None):
    if lhs_axes is None:
        return np.broadcast_to(a, b.shape)
    return broadcast_axis(a, lhs_axes, [b.shape[axis] for axis in rhs_axes])


def space_to_depth(x, block_size):
    offsets = itertools.product(range(block_size), repeat=2)
    return np.concatenate([x[:, :, i::block_size, j::block_size] for i, j in offsets], 1)


def depth_to_space(x, block_size):
    n, depth, h, w = x.shape
    out = np.zeros((n, depth // block_size**2, h * block_size, w * block_size))
    for k, part in enumerate(np.split(x, block_size**2, 1)):
        out[:, :, k // block_size :: block_size, k % block_size :: block_size] = part
    return out


def slice_like(x, like, axes=None):
    return x[tuple(slice(like.shape[i] if not axes or i in axes else None) for i in range(x.ndim))]


def split(x, num_outputs=None, indices_or_sections=None, axis=1, squeeze_axis=False):
    parts = np.split(x, num_outputs or indices_or_sections, axis)
    parts = [part.squeeze(axis) if squeeze_axis else part for part in parts]
    return parts if len(parts) > 1 else parts[0]


def pad(x, mode, pad_width, constant_value=0):
    options = {"constant_values": constant_value} if mode == "constant" else {}
    return np.pad(x, np.reshape(pad_width, (-1, 2)), mode, **options)


def pick(x, index, axis=-1, keepdims=False, mode="clip"):
    length = x.shape[axis]
    index = index.astype(int) % length if mode == "wrap" else index.astype(int).clip(0, length - 1)
    picked = np.take_along_axis(
        x, index if index.ndim == x.ndim else np.expand_dims(index, axis), axis
    )
    return picked if keepdims else picked.squeeze(axis)


def take(x, indices, axis=0, mode="clip"):
    return np.take(x, indices.astype(int), axis, mode=mode)


def one_hot(indices, depth, on_value=1, off_value=0, dtype=None):
    return np.where(np.trunc(indices)[..., None] == np.arange(depth), on_value, off_value)


def scatter_nd(x, indices, shape):
    out = np.zeros(shape)
    for place in np.ndindex(indices.shape[1:]):
        out[tuple(int(index[place]) for index in indices)] = x[place]
    return out


def arange(start, stop=None, step=1, repeat=1, dtype=None):
    return np.arange(start, stop, step).repeat(repeat)


def arange_like(x, start=0, step=1, repeat=1, axis=None):
    shape = x.shape if axis is None else x.shape[axis]
    return (start + np.arange(np.prod(shape)) // repeat * step).reshape(shape)


def typed(dtype, **attributes):
    return Call(**attributes, dtype=dtype, gives=dtype)


def filler(name, reference, **value):
    samples = [
        Call(shape=(2, 3), **value),
        *(typed(d, shape=n, **value) for d, n in zip(EVERY, range(9))),
    ]
    bad = {
        "negative": Call(shape=(2, -1), **value),
        "shape must be": Call(shape=1.5, **value),
        "past the limit": Call(shape=(2**30, 2**30), **value),
    }
    return Row(name, reference, samples, bad, ("float32",))


ROWS = [
    row(
        "Reshape",
        reshape,
        [
            *(Call(CUBE, shape=codes) for codes in [(0, -1), (-3, -2), (0, -4, -1, 2, 0), (-1, 0)]),
            Call(CUBE, shape=(-1, 0), reverse=True),
            Call(CUBE, target_shape=(9, 0, 4), keep_highest=True),
        ],
        {
            "multiply to 24": Call(CUBE, shape=(5, -1)),
            "only one size": Call(CUBE, shape=(-1, -1)),
            "past the last": Call(CUBE, shape=(0, 0, -3)),
            "-4 needs two": Call(CUBE, shape=(-4, 3)),
            "-5 is neither": Call(CUBE, shape=(-5,)),
        },
    ),
    row(
        "reshape_like",
        reshape_like,
        [
            Call(CUBE, Fixed(8, B)),
            Call(CUBE, Fixed(5, 2, 2), lhs_begin=1, lhs_end=-1, rhs_begin=-2),
        ],
        {"cannot reshape": Call(CUBE, MATRIX), "lhs_begin": Call(CUBE, CUBE, lhs_begin=4)},
    ),
    row("Flatten", lambda x: x.reshape(len(x), x.shape[1] * x.shape[2]), [Call(CUBE)], NO_ARRAY),
    row(
        "expand_dims",
        np.expand_dims,
        [Call(CUBE, axis=-1), Call(CUBE, axis=1)],
        {"from -4 to 3": Call(CUBE, axis=4)},
    ),
    row(
        "squeeze",
        np.squeeze,
        [Call(Data(1, B, 1)), Call(Data(1, B, 1), axis=-1), Call(Data(1, 1))],
        {"axes of size 1": Call(CUBE, axis=0)},
    ),
    row(
        "transpose",
        np.transpose,
        [Call(CUBE), Call(CUBE, axes=(1, 2, 0))],
        {"each axis": Call(CUBE, axes=(1, 0))},
    ),
    row(
        "SwapAxis",
        lambda x, dim1, dim2: x.swapaxes(dim1, dim2),
        [Call(CUBE, dim1=0, dim2=-2)],
        {"dim2 must be": Call(CUBE, dim2=3)},
    ),
    row(
        "moveaxis",
        np.moveaxis,
        [Call(CUBE, source=0, destination=-1), Call(IMAGE, source=(0, 3), destination=(2, 1))],
        {"equally many": Call(CUBE, source=(0, 1), destination=0)},
    ),
    row(
        "broadcast_to",
        lambda x, shape: np.broadcast_to(x, [n or len(x) for n in shape]),
        [Call(Data(B, 1), shape=(0, 4)), Call(Data(2), shape=(3, 2))],
        {
            "cannot broadcast": Call(MATRIX, shape=(4, 6)),
            "at least the axes": Call(MATRIX, shape=5),
        },
    ),
    row(
        "broadcast_axis",
        broadcast_axis,
        [Call(Data(1, B, 1), axis=(0, 2), size=(2, 4))],
        {
            "one size for each": Call(CUBE, axis=(0, 1), size=2),
            "cannot": Call(CUBE, axis=1, size=8),
        },
    ),
    row(
        "broadcast_like",
        broadcast_like,
        [
            Call(Data(1, 4, 1), Fixed(B, 4, 2)),
            Call(Data(1, 2), Fixed(5, B), lhs_axes=(0,), rhs_axes=(-1,)),
        ],
        {"cannot broadcast": Call(MATRIX, CUBE), "equally many": Call(CUBE, CUBE, lhs_axes=0)},
    ),
    row(
        "depth_to_space",
        depth_to_space,
        [Call(Data(B, 8, 1, 3), block_size=2)],
        {"must divide": Call(IMAGE, block_size=2)},
    ),
    row(
        "space_to_depth",
        space_to_depth,
        [Call(IMAGE, block_size=2)],
        {"must divide": Call(IMAGE, block_size=3), "4 axes": Call(CUBE, block_size=1)},
    ),
    row("shape_array", lambda x: np.array(x.shape), [Call(CUBE, gives="int64")], NO_ARRAY),
    row("size_array", np.size, [Call(CUBE, gives="int64")], NO_ARRAY),
    row(
        "slice",
        lambda x, begin, end, step=(): x[
            tuple(slice(*p) for p in itertools.zip_longest(begin, end, step))
        ],
        [
            Call(CUBE, begin=(None, 1), end=(9, -1)),
            Call(MATRIX, begin=(-1, None), end=(0, None), step=(-2, 3)),
        ],
        {
            "one length": Call(CUBE, begin=(0, 0), end=1),
            "step must not": Call(CUBE, begin=0, end=1, step=0),
        },
    ),
    row(
        "slice_axis",
        lambda x, axis, begin, end: np.take(x, range(x.shape[axis])[begin:end], axis),
        [Call(CUBE, axis=1, begin=1, end=-1), Call(MATRIX, axis=-1, begin=-2, end=None)],
        {
            "within 4": Call(CUBE, axis=1, begin=0, end=5),
            "in order": Call(CUBE, axis=1, begin=2, end=1),
        },
    ),
    row(
        "slice_like",
        slice_like,
        [Call(CUBE, Fixed(B, 2, 1)), Call(CUBE, Fixed(9, 2), axes=(1,))],
        {"larger than data": Call(MATRIX, Data(5, 5)), "without axes": Call(CUBE, MATRIX)},
    ),
    row(
        "reverse",
        np.flip,
        [Call(CUBE, axis=(0, 2)), Call(CUBE, axis=1)],
        {"axis is required": Call(CUBE)},
    ),
    row(
        "SliceChannel",
        split,
        [
            Call(CUBE, num_outputs=2),
            Call(CUBE, num_outputs=2, axis=-1, squeeze_axis=True),
            Call(CUBE, num_outputs=1),
        ],
        {
            "must divide": Call(CUBE, num_outputs=3),
            "size 1": Call(CUBE, num_outputs=2, squeeze_axis=True),
        },
    ),
    row(
        "split_v2",
        split,
        [Call(CUBE, indices_or_sections=cuts, axis=1) for cuts in [(1, 3), 2, (2,)]],
        {"must rise": Call(MATRIX, indices_or_sections=(3, 1))},
    ),
    row(
        "diag",
        lambda x, k=0, axis1=0, axis2=1: (
            np.diag(x, k) if x.ndim == 1 else x.diagonal(k, axis1, axis2)
        ),
        [
            Call(Data(B), k=-1),
            Call(MATRIX, k=2),
            Call(MATRIX, k=-5),
            Call(CUBE, k=1, axis1=2, axis2=1),
        ],
        {"twice": Call(MATRIX, axis1=1)},
    ),
    row(
        "Concat",
        lambda *parts, dim=1: np.concatenate(parts, dim),
        [Call(CUBE, Data(B, 1, 2), CUBE), Call(Data(B), Data(2), dim=0)],
        {
            "may differ only": Call(CUBE, MATRIX),
            "at least one": Call(),
            "dtypes": Call(MATRIX, Index(4, 5, high=2, dtype="int32")),
        },
    ),
    row(
        "stack",
        lambda *parts, axis=0: np.stack(parts, axis),
        [Call(CUBE, CUBE), Call(Data(B), Data(B), axis=-1)],
        {"data[1] must have shape": Call(CUBE, MATRIX)},
    ),
    row(
        "tile",
        lambda x, reps: np.tile(x, reps),
        [Call(CUBE, reps=(2, 3)), Call(Data(B), reps=(2, 1, 2))],
        {"reps": Call(CUBE, reps=-1)},
    ),
    row(
        "repeat",
        np.repeat,
        [Call(CUBE, repeats=2, axis=1), Call(CUBE, repeats=3)],
        {"repeats": Call(CUBE, repeats=-1)},
    ),
    row(
        "Pad",
        pad,
        [
            Call(IMAGE, mode="constant", pad_width=(0, 0, 0, 0, 1, 2, 0, 3), constant_value=1),
            Call(IMAGE, mode="edge", pad_width=(0, 0, 0, 0, 1, 5, 0, 3)),
            Call(IMAGE, mode="reflect", pad_width=(0, 0, 0, 0, 1, 3, 2, 0)),
        ],
        {
            "pad_width must be 4": Call(MATRIX, mode="edge", pad_width=(1, 1)),
            "too short": Call(MATRIX, mode="reflect", pad_width=(4, 0, 0, 0)),
        },
    ),
    row(
        "take",
        take,
        [
            Call(MATRIX, Index(B, 2, low=-2, high=7)),
            Call(CUBE, Index(5, low=-9, high=9, dtype="int64"), axis=1, mode="wrap"),
            Call(MATRIX, Index(B, high=5, dtype="uint8"), axis=-1, mode="raise"),
            Call(MATRIX, Given([0.9, 2.5, -0.5])),
        ],
        {
            "outside the range": Call(MATRIX, Given([4]), mode="raise"),
            "empty axis": Call(Data(0), Given([0])),
        },
    ),
    row(
        "Embedding",
        lambda indices, weight, **_: take(weight, indices),
        [Call(Index(B, 6, low=-1, high=4), MATRIX, input_dim=4, output_dim=5)],
        {
            "weight must have shape": Call(Given([0]), MATRIX, input_dim=5, output_dim=4),
            "sparse_grad": Call(Given([0]), MATRIX, input_dim=4, output_dim=5, sparse_grad=2),
        },
    ),
    row(
        "pick",
        pick,
        [
            Call(CUBE, Index(B, 2, low=-2, high=6), axis=1),
            Call(MATRIX, Index(4, 1, low=-9, high=9, dtype="int32"), keepdims=True, mode="wrap"),
            Call(Given([[np.inf, 1], [2, np.nan]]), Given([1, 0])),
        ],
        {"index must have shape (4,)": Call(MATRIX, Data(5))},
    ),
    row(
        "batch_take",
        pick,
        [Call(Data(B, 4), Index(B, high=4, dtype="int32"))],
        {"2 axes": Call(CUBE, Data(3)), "indices must have shape": Call(MATRIX, Data(5))},
    ),
    row(
        "dynamic_slice",
        lambda x, offset, length, axis=0: x.take(int(offset[0]) + np.arange(length), axis),
        [Call(Data(B, 5), Index(1, high=3, dtype="int32"), length=3, axis=1)],
        {
            "one integer": Call(Data(4), Data(2), length=1),
            "does not fit": Call(Data(4), Index(1, high=1), length=5),
        },
    ),
    row(
        "one_hot",
        one_hot,
        [
            Call(Index(B, 2, low=-1, high=5), depth=4, gives="float32"),
            Call(Fixed(B), depth=3, on_value=5, off_value=-1, dtype="int32", gives="int32"),
        ],
        {"depth": Call(Data(3), depth=-1)},
    ),
    row(
        "gather_nd",
        lambda x, indices: x[tuple(indices.astype(int))],
        [
            Call(Data(4, 5, 2), Index(2, B, 2, low=-4, high=4)),
            Call(MATRIX, Index(1, B, high=4, dtype="int32")),
        ],
        {
            "out of range for axis 1": Call(MATRIX, Given([[0], [5]])),
            "1 to 2 rows": Call(MATRIX, Data(3, 1)),
        },
    ),
    row(
        "scatter_nd",
        scatter_nd,
        [Call(Data(B, 4, 2), Index(2, B, 4, high=3), shape=(3, 4, 2))],
        {
            "out of range": Call(Data(1), Given([[3]]), shape=3),
            "data must have shape": Call(Data(2), Given([[0]]), shape=3),
        },
    ),
    filler("zeros", lambda shape, dtype=None: np.zeros(shape)),
    filler("ones", lambda shape, dtype=None: np.ones(shape)),
    filler("full", lambda shape, val, dtype=None: np.full(shape, val), val=2.5),
    Row(
        "arange",
        arange,
        [
            Call(start=5),
            Call(start=2, stop=-1, step=-0.75, repeat=2),
            typed("int64", start=2**60, stop=2**60 + 3),
            Call(start=3, stop=3),
        ],
        {
            "cannot count": Call(start=0, stop=1, step=0),
            "infer_range": Call(start=1, infer_range=True),
        },
        ("float32",),
    ),
    Row(
        "linspace",
        lambda dtype=None, **rest: np.linspace(**rest),
        [
            Call(start=-1, stop=2, num=7),
            typed("int32", start=0, stop=9, num=4, endpoint=False),
            Call(start=3, stop=4, num=1),
        ],
        {"num must be": Call(start=0, stop=1, num=-1)},
        ("float32",),
    ),
    Row(
        "eye",
        lambda N, M=0, k=0, dtype=None: np.eye(N, M or N, k),
        [Call(N=3), typed("uint8", N=2, M=4, k=1), Call(N=4, k=-2), Call(N=0)],
        {"N must be": Call(N=-1)},
        ("float32",),
    ),
    Row(
        "contrib.arange_like",
        arange_like,
        [Call(CUBE), Call(CUBE, start=1, step=2, repeat=2, axis=1)],
        {"repeat must be": Call(CUBE, repeat=0)},
        NUMBERS,
    ),
]
