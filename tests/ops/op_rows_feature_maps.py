"""Rows for the operators that resize, warp and pool feature maps. The references are loops."""

import itertools
import math

import numpy as np
from op_records import B, Call, Data, Index, Row, State
from op_rows_networks import batch_norm
from scipy import ndimage


def read(maps, y, x):
    """Interpolate (..., height, width) at one place, with zeros all around."""
    rows, columns = (
        np.maximum(1 - abs(np.arange(n) - p), 0) for n, p in zip(maps.shape[-2:], (y, x))
    )
    return maps @ columns @ rows


def read_clamped(maps, y, x):
    return read(maps, *np.clip((y, x), 0, np.array(maps.shape[-2:]) - 1))


def filled(lead, size, function):
    """Return (*lead, *size), with `function(i, j)` at each pixel."""
    result = np.zeros((*lead, *size))
    for i, j in np.ndindex(*size):
        result[..., i, j] = function(i, j)
    return result


def resize(
    x,
    like=None,
    height=1,
    width=1,
    scale_height=None,
    scale_width=None,
    mode="size",
    align_corners=True,
):
    old = np.array(x.shape[2:])
    size = {
        "size": (old * (scale_height, scale_width)).astype(int)
        if scale_height
        else (height, width),
        "odd_scale": (old - old % 2) * (scale_height or 0) + old % 2,
        "like": np.shape(like)[2:],
        "to_even_up": old + old % 2,
        "to_odd_down": old - 1 + old % 2,
    }[mode]
    size = np.array(size)
    if align_corners:
        return filled(
            x.shape[:2], size, lambda *at: read(x, *(at * (old - 1) / np.maximum(size - 1, 1)))
        )
    return filled(
        x.shape[:2], size, lambda *at: read_clamped(x, *((np.add(at, 0.5)) * old / size - 0.5))
    )


def adaptive(x, output_size=1):
    size = np.broadcast_to(output_size, 2)

    def mean(*at):
        parts = (slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in zip(at, x.shape[2:], size))
        return x[(..., *parts)].mean((2, 3))

    return filled(x.shape[:2], size, mean)


def upsampling(*arrays, scale, sample_type, multi_input_mode="concat", **_):
    x, height, width = arrays[0], *(n * scale for n in arrays[0].shape[2:])
    if sample_type == "nearest":
        parts = [a.repeat(height // a.shape[2], 2).repeat(width // a.shape[3], 3) for a in arrays]
        return np.concatenate(parts, 1) if multi_input_mode == "concat" else sum(parts)
    k, cut = arrays[1].shape[-1], scale // 2
    spread = np.zeros((*x.shape[:2], height + k, width + k))
    for i, j in np.ndindex(x.shape[2:]):
        spread[..., i * scale :, j * scale :][..., :k, :k] += (
            x[..., i, j, None, None] * arrays[1][:, 0]
        )
    return spread[..., cut : cut + height, cut : cut + width]


def crop(x, like=None, h_w=None, offset=(0, 0), center_crop=False):
    h, w = h_w or like.shape[2:]
    top, left = ((x.shape[2] - h) // 2, (x.shape[3] - w) // 2) if center_crop else offset
    return x[..., top : top + h, left : left + w]


def lrn(x, nsize, alpha=1e-4, beta=0.75, knorm=2):
    return x / (knorm + alpha * ndimage.uniform_filter1d(x * x, nsize, 1, mode="constant")) ** beta


def taps_of(size, kernel, stride=(1, 1), dilate=(1, 1), pad=(0, 0), **_):
    """Return y and x of each tap at each position, as (2, taps, rows, columns)."""
    counts = [
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, d, p in zip(size, kernel, stride, dilate, pad)
    ]
    grid = np.indices((*kernel, *counts))
    return np.reshape(
        [grid[i] * dilate[i] + grid[i + 2] * stride[i] - pad[i] for i in (0, 1)], (2, -1, *counts)
    )


def selection(size, **sliding):
    """Return (taps, positions, height, width), with a 1 at the pixel that each tap reads."""
    y, x = taps_of(size, **sliding).reshape(2, math.prod(sliding["kernel"]), -1, 1, 1)
    return (y == np.arange(size[0])[:, None]) * (x == np.arange(size[1])) * 1.0


def im2col(x, **sliding):
    columns = np.einsum("ncyx,tpyx->nctp", x, selection(x.shape[2:], **sliding))
    return columns.reshape(len(x), math.prod(columns.shape[1:3]), columns.shape[3])


def col2im(x, output_size, **sliding):
    picks = selection(output_size, **sliding)
    return np.einsum(
        "nctp,tpyx->ncyx", x.reshape(len(x), x.shape[1] // len(picks), *picks.shape[:2]), picks
    )


def correlation(
    a, b, kernel_size=1, max_displacement=1, stride1=1, stride2=1, pad_size=0, is_multiply=True
):
    a, b = (np.pad(x, [(0, 0)] * 2 + [(pad_size,) * 2] * 2) for x in (a, b))
    reach = max_displacement // stride2
    moves = list(itertools.product(stride2 * np.arange(-reach, reach + 1), repeat=2))
    size = [(n - 2 * max_displacement - kernel_size) // stride1 + 1 for n in a.shape[2:]]

    def scores(i, j):
        def patch(x, dy, dx):
            top, left = i * stride1 + max_displacement + dy, j * stride1 + max_displacement + dx
            return x[..., top : top + kernel_size, left : left + kernel_size]

        here, others = patch(a, 0, 0)[:, None], np.stack([patch(b, *move) for move in moves], 1)
        return (here * others if is_multiply else abs(here - others)).mean((2, 3, 4))

    return filled((len(a), len(moves)), size, scores)


def sampler(x, grid):
    result = np.zeros((*x.shape[:2], *grid.shape[2:]))
    for n, i, j in np.ndindex(len(x), *grid.shape[2:]):
        result[n, :, i, j] = read(
            x[n], *((grid[n, ::-1, i, j] + 1) * (np.array(x.shape[2:]) - 1) / 2)
        )
    return result


def grid(x, transform_type, target_shape=None):
    height, width = target_shape or x.shape[2:]
    even = np.array(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))
    if transform_type == "warp":
        return even + x * 2 / (np.array([width, height]) - 1)[:, None, None]
    return np.einsum("nij,jyx->niyx", x.reshape(-1, 2, 3), [*even, np.ones((height, width))])


def deformable(x, offset, mask, weight, bias=None, num_group=1, num_deformable_group=1, **sliding):
    plain = taps_of(x.shape[2:], **sliding)
    columns = np.zeros((*x.shape[:2], *plain.shape[1:]))
    for n, c, tap, i, j in np.ndindex(columns.shape):
        k = c * num_deformable_group // x.shape[1] * plain.shape[1] + tap
        place = plain[:, tap, i, j] + offset[n, 2 * k : 2 * k + 2, i, j]
        if mask is not None:
            columns[n, c, tap, i, j] = read(x[n, c], *place) * mask[n, k, i, j]
        elif (place >= 0).all() and (place < x.shape[2:]).all():
            columns[n, c, tap, i, j] = read_clamped(x[n, c], *place)
    parts = zip(np.split(columns, num_group, 1), np.split(weight, num_group))
    result = np.concatenate(
        [np.einsum("nctyx,fct->nfyx", a, w.reshape(*w.shape[:2], -1)) for a, w in parts], 1
    )
    return result if bias is None else result + bias[:, None, None]


class Regions(Index):
    def __init__(self, *rows):
        self.rows, self.shape, self.dtype = np.array(rows), np.shape(rows), "float32"

    def draw(self, rng, shape, dtype):
        return self.rows


class Offsets(Data):
    """Stay away from whole numbers, where slopes jump and 16 bits would cross the jump."""

    def draw(self, rng, shape, dtype):
        return rng.randint(-2, 2, shape) + rng.uniform(0.2, 0.8, shape)


def over_regions(x, rois, channels, size, function):
    """Apply `function(maps, coordinates, i, j)` to each bin of each region that is in use."""
    result = np.zeros((len(rois), channels, *size))
    for r, i, j in np.ndindex(len(rois), *size):
        if rois[r, 0] >= 0:
            result[r, :, i, j] = function(x[int(rois[r, 0])], rois[r, 1:], i, j)
    return result


def covered(maps, start, extent, at, size):
    low, high = start + at * extent / size, start + np.add(at, 1) * extent / size
    return maps[
        (..., *(slice(max(math.floor(a), 0), max(math.ceil(b), 0)) for a, b in zip(low, high)))
    ]


def roi_pooling(x, rois, pooled_size, spatial_scale):
    def largest(maps, box, *at):
        start, stop = (np.sign(box) * np.floor(abs(box) * spatial_scale + 0.5)).reshape(2, 2)[
            :, ::-1
        ]
        part = covered(maps, start, np.maximum(stop - start + 1, 1), at, pooled_size)
        return part.max((1, 2)) if part.size else 0

    return over_regions(x, rois, x.shape[1], pooled_size, largest)


def mean_of_samples(maps, extent, at, size, ratio, to_image):
    counts = [ratio] * 2 if ratio > 0 else np.ceil(extent / size).astype(int)
    total = 0
    for step in np.ndindex(*counts):
        place = to_image((np.add(step, 0.5) / counts + at) * extent / size)
        if (place >= -1).all() and (place <= maps.shape[1:]).all():
            total = total + read_clamped(maps, *place) / math.prod(counts)
    return total


def roi_align(
    x, rois, pooled_size, spatial_scale, sample_ratio=-1, position_sensitive=False, aligned=False
):
    members = math.prod(pooled_size) if position_sensitive else 1

    def mean(maps, box, i, j):
        start, stop = (box * spatial_scale - aligned / 2).reshape(2, 2)[:, ::-1]
        extent = np.maximum(stop - start, 0 if aligned else 1)
        own = maps[(i * pooled_size[1] + j) % members :: members]
        return mean_of_samples(own, extent, (i, j), pooled_size, sample_ratio, lambda p: p + start)

    return over_regions(x, rois, x.shape[1] // members, pooled_size, mean)


def rotated_align(x, rois, pooled_size, spatial_scale, sampling_ratio=-1):
    def mean(maps, box, *at):
        center, extent = box[:4].reshape(2, 2)[:, ::-1] * spatial_scale
        cos, sin = np.cos(np.radians(box[4])), np.sin(np.radians(box[4]))
        turn = np.array([[cos, -sin], [sin, cos]])
        return mean_of_samples(
            maps,
            extent,
            at,
            pooled_size,
            sampling_ratio,
            lambda p: center + turn @ (p - extent / 2),
        )

    return over_regions(x, rois, x.shape[1], pooled_size, mean)


def sensitive(x, rois, spatial_scale, output_dim, pooled_size):
    def mean(maps, box, i, j):
        start, stop = (box + np.array([0, 0, 1, 1])).reshape(2, 2)[:, ::-1] * spatial_scale
        part = covered(
            maps[i * pooled_size + j :: pooled_size**2], start, stop - start, (i, j), pooled_size
        )
        return part.mean((1, 2)) if part.size else 0

    return over_regions(x, rois, output_dim, (pooled_size,) * 2, mean)


def deformable_pooling(
    x,
    rois,
    trans=None,
    *,
    spatial_scale,
    output_dim,
    pooled_size,
    sample_per_part=1,
    trans_std=0,
    **_,
):
    def mean(maps, box, i, j):
        start, stop = (box[:4] + np.array([0, 0, 1, 1])).reshape(2, 2)[
            :, ::-1
        ] * spatial_scale - 0.5
        shift = 0 if trans is None else trans[int(box[4]), ::-1, i, j] * trans_std
        steps = np.array(list(np.ndindex(sample_per_part, sample_per_part))) / sample_per_part
        places = start + ((steps + np.array([i, j])) / pooled_size + shift) * (stop - start)
        places = places[((places >= -0.5) & (places <= np.array(maps.shape[1:]) - 0.5)).all(1)]
        own = maps[i * pooled_size + j :: pooled_size**2]
        return sum(read_clamped(own, *place) for place in places) / max(len(places), 1)

    return over_regions(x, np.c_[rois, range(len(rois))], output_dim, (pooled_size,) * 2, mean)


MAPS, FLAT, FOUR = Data(B, 2, 3, 4), Data(3, 4), Data(2, 4, 4, 4)
NOT_MAPS = "must have 4 axes"
ROIS = Regions([1, 1, 0, 6, 5], [0, -3, 2, 12, 9], [-1, 0, 0, 4, 4], [0, 2, 2, 2, 2])
WITH_IMAGES = Regions([1, 1, 0, 6, 5], [0, -3, 2, 12, 9], [1, 0, 0, 4, 4], [0, 2, 2, 2, 2])
HALVED = {"pooled_size": (2, 2), "spatial_scale": 0.5}
SETS = {"pooled_size": 2, "spatial_scale": 0.5, "output_dim": 1}
SLIDING = {"kernel": (2, 2), "stride": (1, 2), "pad": (0, 1), "dilate": (2, 1)}
GROUPED = {**SLIDING, "num_filter": 2, "num_group": 2, "num_deformable_group": 2}
NORM = Data(4, 2), Data(2), Data(2), State(2), State(2, low=0.5)
NORMS = [Call(*NORM, fix_gamma=False), Call(*NORM, fix_gamma=False, training=True)]
NORMS.append(Call(Data(2, 2, 3, 2), *NORM[1:], fix_gamma=False, training=True))

ROWS = [
    Row(
        "contrib.BilinearResize2D",
        resize,
        [
            Call(MAPS, height=5, width=3),
            Call(MAPS, height=1, width=7, align_corners=False),
            Call(MAPS, scale_height=1.5, scale_width=0.25),
            Call(MAPS, scale_height=2, scale_width=2, mode="odd_scale"),
            Call(MAPS, Index(1, 1, 2, 5, high=2), mode="like"),
            Call(MAPS, mode="to_even_up"),
            Call(MAPS, mode="to_odd_down"),
        ],
        {
            NOT_MAPS: Call(FLAT),
            "like is required": Call(MAPS, mode="like"),
            "together": Call(MAPS, scale_height=2),
            "height must be": Call(MAPS, height=0),
        },
    ),
    Row(
        "contrib.AdaptiveAvgPooling2D",
        adaptive,
        [Call(MAPS, output_size=(2, 3)), Call(MAPS), Call(MAPS, output_size=(4, 2))],
        {NOT_MAPS: Call(FLAT), "output_size must be": Call(MAPS, output_size=0)},
    ),
    Row(
        "UpSampling",
        upsampling,
        [
            Call(MAPS, scale=2, sample_type="nearest"),
            Call(Data(1, 2, 1, 2), Data(1, 1, 2, 4), scale=2, sample_type="nearest"),
            Call(
                Data(1, 2, 1, 2),
                Data(1, 2, 2, 4),
                scale=2,
                sample_type="nearest",
                multi_input_mode="sum",
            ),
            Call(MAPS, Data(2, 1, 4, 4), scale=2, sample_type="bilinear", num_filter=2),
        ],
        {
            "must divide": Call(MAPS, Data(3, 2, 4, 4), scale=2, sample_type="nearest"),
            "a weight": Call(MAPS, scale=2, sample_type="bilinear"),
        },
    ),
    Row(
        "Crop",
        crop,
        [
            Call(MAPS, h_w=(2, 2), offset=(1, 1)),
            Call(MAPS, Index(1, 1, 1, 3, high=2), center_crop=True),
        ],
        {"does not fit": Call(MAPS, h_w=(2, 2), offset=(2, 0)), "h_w must be": Call(MAPS)},
    ),
    Row(
        "LRN",
        lrn,
        [
            Call(Data(B, 4, 1, 2), nsize=3, alpha=0.5),
            Call(MAPS, nsize=2, alpha=1, knorm=1, beta=0.5),
        ],
        {"nsize must be": Call(MAPS, nsize=0)},
    ),
    Row("im2col", im2col, [Call(MAPS, **SLIDING)], {"is larger than": Call(MAPS, kernel=(4, 4))}),
    Row(
        "col2im",
        col2im,
        [Call(Data(B, 8, 3), output_size=(3, 4), **SLIDING)],
        {"data must have shape": Call(Data(1, 8, 4), output_size=(3, 4), **SLIDING)},
    ),
    Row(
        "Correlation",
        correlation,
        [
            Call(MAPS, MAPS, pad_size=1),
            Call(
                Data(1, 2, 4, 4),
                Data(1, 2, 4, 4),
                kernel_size=3,
                max_displacement=3,
                stride1=2,
                stride2=2,
                pad_size=4,
                is_multiply=False,
            ),
        ],
        {"must be odd": Call(MAPS, MAPS, kernel_size=2), "data2 must have shape": Call(MAPS, FOUR)},
    ),
    Row(
        "BilinearSampler",
        sampler,
        [Call(MAPS, Data(B, 2, 2, 2, low=-1.3, high=1.3))],
        {"grid must have shape": Call(MAPS, Data(3, 3, 2, 2))},
    ),
    Row(
        "GridGenerator",
        grid,
        [
            Call(Data(B, 6), transform_type="affine", target_shape=(2, 3)),
            Call(MAPS, transform_type="warp"),
        ],
        {"target_shape must be": Call(Data(2, 6), transform_type="affine")},
    ),
    Row(
        "SpatialTransformer",
        lambda x, loc, target_shape, **_: sampler(x, grid(loc, "affine", target_shape)),
        [
            Call(
                MAPS,
                Data(B, 6, low=-0.7, high=0.7),
                target_shape=(2, 2),
                transform_type="affine",
                sampler_type="bilinear",
            )
        ],
        {"loc must have shape": Call(MAPS, FLAT, target_shape=(2, 2))},
    ),
    Row(
        "contrib.DeformableConvolution",
        lambda x, offset, *weights, **settings: deformable(x, offset, None, *weights, **settings),
        [Call(Data(1, 2, 3, 3), Offsets(1, 16, 1, 2), Data(2, 1, 2, 2), Data(2), **GROUPED)],
        {"offset must have shape": Call(MAPS, MAPS, Data(2, 1, 2, 2), Data(2), **GROUPED)},
    ),
    Row(
        "contrib.ModulatedDeformableConvolution",
        deformable,
        [
            Call(
                Data(1, 2, 3, 3),
                Offsets(1, 8, 1, 2),
                Data(1, 4, 1, 2),
                Data(3, 2, 2, 2),
                num_filter=3,
                no_bias=True,
                **SLIDING,
            )
        ],
        {
            "mask must have shape": Call(
                MAPS, Data(3, 16, 1, 3), MAPS, Data(2, 1, 2, 2), Data(2), **GROUPED
            )
        },
    ),
    Row(
        "contrib.SyncBatchNorm",
        batch_norm,
        NORMS,
        {"num_devices=1": Call(*NORM, ndev=2, training=True)},
    ),
    Row(
        "contrib.BatchNormWithReLU",
        lambda *arrays, **settings: np.maximum(batch_norm(*arrays, **settings), 0),
        NORMS,
        {"axis must be": Call(*NORM, axis=2)},
    ),
    Row(
        "ROIPooling",
        roi_pooling,
        [Call(Data(2, 2, 4, 4), ROIS, **HALVED)],
        {
            "rois must have shape": Call(MAPS, FLAT, **HALVED),
            "names image 1": Call(Data(1, 1, 2, 2), ROIS, **HALVED),
        },
    ),
    Row(
        "contrib.ROIAlign",
        roi_align,
        [
            Call(Data(2, 2, 4, 4), ROIS, **HALVED, sample_ratio=2),
            Call(Data(2, 1, 4, 4), WITH_IMAGES, **HALVED, aligned=True),
            Call(Data(2, 4, 2, 3), WITH_IMAGES, **HALVED, position_sensitive=True),
        ],
        {
            "a multiple of 2 * 2 channels": Call(MAPS, ROIS, **HALVED, position_sensitive=True),
            "too many samples": Call(MAPS, Regions([0, 0, 0, 1e9, 1e9]), **HALVED),
        },
    ),
    Row(
        "contrib.RROIAlign",
        rotated_align,
        [Call(Data(2, 1, 4, 4), Regions([1, 3, 4, 6, 3, 30], [0, 1, 6, 4, 9, -100]), **HALVED)],
        {"rois must have shape": Call(MAPS, ROIS, **HALVED)},
    ),
    Row(
        "contrib.PSROIPooling",
        sensitive,
        [Call(Data(2, 4, 3, 3), regions, **SETS) for regions in (ROIS, WITH_IMAGES)],
        {"1 times 2 * 2 channels": Call(MAPS, ROIS, **SETS)},
    ),
    Row(
        "contrib.DeformablePSROIPooling",
        deformable_pooling,
        [
            Call(
                Data(2, 4, 3, 3),
                WITH_IMAGES,
                Data(4, 2, 2, 2),
                **SETS,
                group_size=2,
                sample_per_part=2,
                trans_std=0.1,
            ),
            Call(Data(2, 4, 3, 3), ROIS, **SETS, group_size=2, no_trans=True),
        ],
        {"trans is required": Call(FOUR, ROIS, **SETS, group_size=2)},
    ),
]
