"""Literal numbers are those of MXNet 1.9.1."""

import json
import random

import numpy as np
import pytest

import minigluon as mx
from minigluon import MXNetError, image, nd
from minigluon.gluon.data.vision import transforms

PHOTO = np.random.RandomState(0).randint(0, 256, (6, 8, 3)).astype("uint8")


@pytest.mark.parametrize(
    ("augmenter", "red"),
    [
        (image.BrightnessJitterAug(0.5), [0.73796, 0, 0]),
        (image.ContrastJitterAug(0.5), [0.82531, 0.08735, 0.08735]),
        (image.SaturationJitterAug(0.5), [0.81631, 0.07835, 0.07835]),
        (image.HueJitterAug(0.5), [0.65197, 0.33666, -0.82146]),
        (image.RandomGrayAug(1), [0.21, 0.21, 0.21]),
        (image.LightingAug(1, np.array([1, 10, 100]), np.eye(3)), [2.78863, 4.3651, 9.64975]),
        (image.ColorNormalizeAug([1, 2, 3], [1, 2, 6]), [0, -1, -0.5]),
    ],
)
def test_seeded_augmenters_give_mxnets_colors(augmenter, red):
    random.seed(3), np.random.seed(3)
    primaries = nd.array(np.eye(3)[None])
    np.testing.assert_allclose(augmenter(primaries).asnumpy()[0, 0], red, atol=1e-5)
    np.testing.assert_array_equal(primaries.asnumpy()[0], np.eye(3))


def test_the_usual_augmenters_come_in_mxnets_order():
    steps = image.CreateAugmenter((3, 4, 5), 6, True, True, True, True, True, hue=0.1, pca_noise=1)
    names = "resize randomsizedcrop horizontalflip cast huejitter lighting colornormalize"
    assert [json.loads(step.dumps())[0] for step in steps] == [f"{n}aug" for n in names.split()]
    result = image.SequentialAug(steps)(nd.array(PHOTO, dtype="uint8"))
    assert (result.shape, result.dtype) == ((4, 5, 3), np.float32)


def test_boxes_stay_on_their_objects():
    scene = np.zeros((40, 60, 3), "uint8")
    scene[10:30, 15:30] = 255
    steps = image.CreateDetAugmenter(
        (3, 50, 50), rand_crop=0.7, rand_pad=0.7, rand_mirror=True, pad_val=0, inter_method=1
    )
    random.seed(0)
    seen = set()
    for _ in range(30):
        picture, label = nd.array(scene), np.array([[7, 0.25, 0.25, 0.5, 0.75]])
        for step in steps:
            picture, label = step(picture, label)
        rows, columns = np.nonzero(picture.asnumpy()[..., 0] > 127)
        found = [7 * 50, columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(label[0] * 50, found, atol=1)
        seen.add(tuple(found))
    assert len(seen) > 20


@pytest.mark.parametrize(
    ("given", "due"),
    [([(0.1, 1), (0.3, 2)], [(1, 1), (1, 2)]), ([0.1, 2], [(1, 2)]), (3, [(1, 3)])],
)
def test_each_range_of_areas_makes_a_pad(given, due):
    choice = image.CreateDetAugmenter((3, 8, 8), rand_pad=1, area_range=given)[0]
    assert [tuple(pad.area_range) for pad in choice.aug_list] == due


@pytest.mark.parametrize(
    ("given", "message"), [([(0, 2), (1, 3)], "differ in length"), ((0, "all"), "area_range")]
)
def test_bad_ranges_of_areas_are_refused(given, message):
    with pytest.raises(MXNetError, match=message):
        image.CreateDetAugmenter((3, 8, 8), rand_pad=1, area_range=given, max_attempts=[1, 2, 3])


@pytest.mark.parametrize(
    ("kind", "due"),
    list(
        enumerate(
            [
                [9, 9, 1, 2, 3, 9],
                [1, 1, 1, 2, 3, 3],
                [2, 1, 1, 2, 3, 3],
                [2, 3, 1, 2, 3, 1],
                [3, 2, 1, 2, 3, 2],
            ]
        )
    ),
)
def test_borders(kind, due):
    row = nd.array([[[1], [2], [3]]], dtype="uint8")
    assert image.copyMakeBorder(row, 0, 0, 2, 1, kind, 9).asnumpy().ravel().tolist() == due


def test_rotation_is_counterclockwise_and_passes_gradients():
    square = np.arange(18, dtype="float32").reshape(2, 1, 3, 3)
    batch = nd.array(square)
    batch.attach_grad()
    with mx.autograd.record():
        turned = image.imrotate(batch, nd.array([90, 180]))
    turned.backward()
    due = [np.rot90(picture, turns, (1, 2)) for turns, picture in enumerate(square, 1)]
    np.testing.assert_allclose(turned.asnumpy(), due, atol=1e-5)
    np.testing.assert_allclose(batch.grad.asnumpy(), 1, atol=1e-5)


def test_zooming_in_leaves_no_corner_empty():
    ones = nd.ones((1, 9, 15))
    assert transforms.Rotate(30)(ones).min() == 0
    assert transforms.RandomRotation((20, 70), zoom_in=True)(ones).min() > 0.5
    assert transforms.Rotate(30, zoom_out=True)(ones).sum() < 0.6 * ones.size
    with pytest.raises(TypeError, match="needs float32"):
        transforms.Rotate(30)(ones.astype("uint8"))


def test_crop_resize_and_random_apply():
    photo = nd.array(PHOTO, dtype="uint8")
    doubled = transforms.CropResize(1, 2, 3, 2, (6, 4), 0)
    due = PHOTO[2:4, 1:4].repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(transforms.RandomApply(doubled, 1)(photo).asnumpy(), due)
    assert transforms.RandomApply([doubled], 0)(photo) is photo
    with pytest.raises(MXNetError, match="CropResize: w, at x0=7"):
        transforms.CropResize(7, 0, 2, 2)(photo)


@pytest.mark.parametrize(
    ("operator", "transform"),
    [
        (lambda x: nd.image.resize(x, (19, 5), interp=2), transforms.Resize((19, 5), False, 2)),
        (lambda x: nd.image.random_color_jitter(x, 0.9, 0, 0, 0), transforms.RandomBrightness(0.9)),
        (nd.image.random_flip_left_right, transforms.RandomFlipLeftRight()),
    ],
)
def test_operators_and_transforms_agree_on_bytes(operator, transform):
    results = []
    for function in (operator, transform):
        mx.random.seed(1)
        results.append(function(nd.array([PHOTO] * 8, dtype="uint8")).asnumpy().astype(int))
    assert abs(results[0] - results[1]).max() <= 1
    assert results[0].shape != (8, *PHOTO.shape) or (results[0] != PHOTO).any()


def test_image_operators_have_mxnets_names_in_files():
    text = mx.sym.image.to_tensor(mx.sym.var("x")).tojson()
    assert '"_image_to_tensor"' in text
    assert mx.sym.load_json(text).eval(x=nd.ones((1, 2, 3)))[0].shape == (3, 1, 2)


def test_images_keep_the_kind_of_their_array():
    steps = [transforms.CenterCrop(4), transforms.Resize(2), transforms.ToTensor()]
    result = transforms.Compose(steps)(mx.np.array(PHOTO, dtype="uint8"))
    assert (type(result), result.shape) == (mx.np.ndarray, (3, 2, 2))
