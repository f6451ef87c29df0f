"""The random crops and colors of `ImageDetRecordIter`."""

import colorsys

import numpy as np
import pytest

from minigluon import MXNetError
from minigluon.io import ImageDetRecordIter

OBJECTS = np.array([[0, 0.1, 0.1, 0.4, 0.4], [1, 0.6, 0.6, 0.9, 0.9]])
SIZE = np.array([80, 40])
SMALL = {"rand_crop_prob": 1, "min_crop_scales": 0.3, "max_crop_scales": 0.6}


@pytest.fixture
def samples(album):
    def read(image, **options):
        album.images = [np.uint8(image)] * 60
        path = album.records(lambda i: [2, 5, *OBJECTS.flat])
        shape = image.shape[2], *image.shape[:2]
        batch = ImageDetRecordIter(
            path_imgrec=path, data_shape=shape, batch_size=60, inter_method=0, **options
        ).next()
        return batch.data[0].asnumpy(), batch.label[0].asnumpy()

    return read


@pytest.fixture
def crops(samples):
    """Gives the edges of each crop, which its pixels tell, and its objects."""

    def read(**options):
        rows, columns = np.indices(SIZE[::-1])
        for image, label in zip(*samples(np.dstack([columns, rows, rows]), **options)):
            edges = np.r_[image[:2].min((1, 2)) / SIZE, (image[:2].max((1, 2)) + 1) / SIZE]
            end = 4 + int(label[3])
            assert (label[end:] == -1).all()
            yield edges, label[6:end].reshape(-1, 5)

    return read


def area(edges):
    return (edges[..., 2:] - edges[..., :2]).clip(0).prod(-1)


def shared(edges):
    corners = OBJECTS[:, 1:]
    return area(np.c_[np.maximum(corners, edges)[:, :2], np.minimum(corners, edges)[:, 2:]])


def test_a_crop_keeps_the_objects_whose_centers_it_holds_and_moves_them(crops):
    ratios = []
    for edges, objects in crops(**SMALL, min_crop_aspect_ratios=0.75, max_crop_aspect_ratios=2):
        extent = edges[2:] - edges[:2]
        moved = (OBJECTS[:, 1:] - np.tile(edges[:2], 2)) / np.tile(extent, 2)
        centers = (moved[:, :2] + moved[:, 2:]) / 2
        kept = (abs(centers - 0.5) <= 0.5 + 1e-6).all(1)
        on_the_edge = np.isclose(abs(centers - 0.5), 0.5).any()
        if not on_the_edge:
            np.testing.assert_allclose(
                objects, np.c_[OBJECTS[:, 0], moved.clip(0, 1)][kept], 0, 1e-6
            )
        assert len(objects) and 0.28 < area(edges) ** 0.5 < 0.62
        ratios.append(2 * extent[0] / extent[1])
    assert 0.7 < min(ratios) < 1 and 1.7 < max(ratios) < 2.2


@pytest.mark.parametrize(
    "name, whole",
    [
        ("overlaps", lambda edges: area(edges) + 0.09 - shared(edges)),
        ("sample_coverages", area),
        ("object_coverages", lambda edges: 0.09),
    ],
)
def test_a_crop_is_within_its_limits_for_some_object(crops, name, whole):
    limits = {f"min_crop_{name}": 0.3, f"max_crop_{name}": 0.5, "max_crop_trials": 500}
    for edges, _ in crops(**SMALL, **limits):
        assert (abs(shared(edges) / whole(edges) - 0.4) < 0.1001).any()


def test_objects_may_be_kept_by_the_share_that_is_inside(crops):
    for edges, objects in crops(**SMALL, crop_emit_mode="overlap", emit_overlap_thresh=0.71):
        assert objects[:, 0].tolist() == OBJECTS[shared(edges) / 0.09 > 0.71, 0].tolist()


def test_another_sampler_steps_in_and_without_one_the_image_stays_whole(crops):
    two = {"num_crop_sampler": 2, "min_crop_overlaps": (1, 0), "max_crop_trials": [1, 100]}
    assert all(area(edges) < 1 for edges, _ in crops(**SMALL, **two))
    assert all(area(x) == 1 for x, _ in crops(**SMALL, min_crop_overlaps=1, max_crop_trials=2))
    assert 15 < sum(area(x) == 1 for x, _ in crops(**SMALL | {"rand_crop_prob": 0.5})) < 45


@pytest.mark.parametrize(
    "name, most, changed", [("hue", 10, 0), ("illumination", 32, 1), ("saturation", 32, 2)]
)
def test_each_color_change_moves_its_own_value(samples, name, most, changed):
    def hls(pixel):
        return np.multiply(colorsys.rgb_to_hls(*pixel / 255), (180, 255, 255))

    color = np.array([160, 100, 60])
    options = {f"random_{name}_prob": 1, f"max_random_{name}": most}
    images = samples(np.tile(color, (2, 2, 1)), **options)[0]
    shifts = np.array([hls(image[:, 0, 0]) - hls(color) for image in images])
    assert shifts[:, changed].min() < -0.7 * most and shifts[:, changed].max() > 0.7 * most
    assert (abs(shifts).max(0) < np.eye(3)[changed] * most + 2).all()


def test_contrast_scales_the_colors_and_leaves_alpha(samples):
    image = np.tile([200, 100, 50, 77], (2, 2, 1))
    pixels = samples(image, random_contrast_prob=1, max_random_contrast=0.5)[0][:, :, 0, 0]
    gains = pixels[:, 1] / 100
    assert 0.5 <= gains.min() < 0.65 and 1.35 < gains.max() <= 1.5 and (pixels[:, 3] == 77).all()
    np.testing.assert_allclose(pixels[:, 0], (200 * gains).clip(0, 255), atol=1.5)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"min_crop_scales": (0.1, 0.2)}, "one for each of 1 samplers"),
        ({"min_crop_overlaps": 0.6, "max_crop_overlaps": 0.5}, "min_crop_overlaps must be"),
        ({"max_crop_scales": 2}, "max_crop_scales must be"),
        ({"random_hue_prob": 2}, "random_hue_prob must be"),
    ],
)
def test_impossible_settings_are_refused(samples, options, message):
    with pytest.raises(MXNetError, match=message):
        samples(np.zeros((2, 2, 3)), rand_crop_prob=1, **options)
