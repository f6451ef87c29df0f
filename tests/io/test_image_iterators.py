import colorsys
import random

import numpy as np
import pytest
from PIL import Image

from minigluon import MXNetError, gluon, nd
from minigluon.image import ImageDetIter, ImageIter
from minigluon.io import (
    ImageDetRecordIter,
    ImageRecordInt8Iter,
    ImageRecordIter,
    image_records,
    image_warps,
)

SHAPE = (3, 4, 6)
WHOLE = [([0, 1, 2], 0), ([3, 4, 5], 0)]


def boxes(i):
    return [2, 5, *[i, 0.125, 0.25, 0.5, 0.75] * (1 + i % 3)]


def first(kind, path, **options):
    batch = kind(**{"path_imgrec": path, "data_shape": SHAPE, "batch_size": 7, **options}).next()
    return batch.data[0].asnumpy(), batch.label[0].asnumpy()


@pytest.mark.parametrize("kind", [ImageIter, ImageRecordIter])
def test_records_give_their_middles_and_a_list_overrides_their_labels(album, kind):
    path = album.records()
    images, labels = first(kind, path)
    np.testing.assert_array_equal(images, [album.middle(i) for i in range(7)])
    assert labels.tolist() == list(range(7))
    for index in (None, path.with_suffix(".idx")):
        listing = album.listing(lambda i: [i, -i])
        labels = first(kind, path, path_imgidx=index, path_imglist=listing, label_width=2)[1]
        assert labels.tolist() == [[i, -i] for i in range(7)]


@pytest.mark.parametrize(
    ("handle", "due"),
    [
        ("pad", [[*WHOLE, ([6, 0, 1], 2)]] * 2),
        ("discard", [WHOLE] * 2),
        ("roll_over", [WHOLE, [([6, 0, 1], 2), ([2, 3, 4], 0)]]),
    ],
)
def test_the_short_last_batch_of_images(album, passes, handle, due):
    files = {"path_imglist": album.listing(), "path_root": album.folder}
    assert passes(ImageIter(3, SHAPE, **files, last_batch_handle=handle), 2) == due


def test_pythons_seed_gives_mxnets_shuffle(album, passes):
    random.seed(1)
    due = [([3, 6, 5], 0), ([2, 0, 4], 0), ([1, 3, 6], 2)]
    assert passes(ImageIter(3, SHAPE, path_imgrec=album.records(), shuffle=True)) == [due]


def test_images_of_every_kind_read_as_rgb(tmp_path):
    grey = Image.fromarray(np.full((4, 6), 90, "uint8"))
    kinds = {mode: grey.convert(mode) for mode in ("L", "LA", "P", "RGBA")}
    kinds["deep"] = Image.fromarray(np.full((4, 6), 90 * 257, "uint16"))
    for name, picture in kinds.items():
        picture.save(tmp_path / f"{name}.PNG")
    rows = [[0, f"{name}.PNG"] for name in kinds]
    images = ImageIter(5, SHAPE, imglist=rows, path_root=tmp_path).next().data[0]
    np.testing.assert_array_equal(images.asnumpy(), np.full((5, *SHAPE), 90))


@pytest.mark.parametrize(("name", "cause"), [("gone.png", "cannot open"), ("album.lst", "image")])
def test_a_bad_image_is_named(album, name, cause):
    album.listing()
    with pytest.raises(MXNetError, match=f"{name}.*{cause}"):
        ImageIter(1, SHAPE, imglist=[[0, name]], path_root=album.folder).next()


def test_options_mirror_and_normalize(album):
    options = {"mirror": True, "mean_r": 10, "mean_b": 30, "std_g": 4, "scale": 0.5}
    due = (album.middle(0)[..., ::-1] - np.c_[[10, 0, 30]][..., None]) / np.c_[[2, 8, 2]][..., None]
    np.testing.assert_array_equal(first(ImageRecordIter, album.records(), **options)[0][0], due)
    small = first(ImageRecordInt8Iter, album.records(), mean_r=100)[0]
    np.testing.assert_array_equal(small[0, 0], (album.middle(0)[0].astype(int) - 100).clip(max=127))


def test_padding_comes_before_the_crop(album):
    options = {"pad": 1, "fill_value": 7, "data_shape": (3, 10, 14)}
    due = np.pad(album.middle(0, 8, 12), [(0, 0), (1, 1), (1, 1)], constant_values=7)
    np.testing.assert_array_equal(first(ImageRecordIter, album.records(), **options)[0][0], due)


def test_warps_and_shifts_at_their_defaults_change_nothing(album):
    idle = dict.fromkeys(["max_rotate_angle", "max_shear_ratio", "max_aspect_ratio"], 0)
    idle |= {"random_h": 0, "random_s": 0, "random_l": 0, "rotate": -1, "rotate_list": ""}
    images = first(ImageRecordIter, album.records(), **idle)[0]
    np.testing.assert_array_equal(images[0], album.middle(0))


def test_rotation_is_counterclockwise_about_mxnets_middle(album):
    images = first(ImageRecordIter, album.records(), rotate=90, data_shape=(3, 8, 12))[0]
    due = np.full((3, 8, 12), 255)
    due[..., 2:10] = np.rot90(album.middle(0, 8, 12), axes=(1, 2))[:, 1:9]
    np.testing.assert_allclose(images[0], due, atol=1)


def test_a_negative_angle_turns_clockwise(album):
    turned = [first(ImageRecordIter, album.records(), rotate=angle)[0] for angle in (-90, 270)]
    np.testing.assert_allclose(*turned, atol=1)


def test_a_repeated_key_in_an_index_loses_no_record(album):
    path = album.records()
    index = path.with_suffix(".idx")
    index.write_text(index.read_text().replace("11\t", "10\t"))
    for kind in (ImageIter, ImageRecordIter):
        assert first(kind, path, path_imgidx=index)[1].tolist() == list(range(7))
    assert len(gluon.data.RecordFileDataset(path)) == 7


def test_hsl_shifts_agree_with_colorsys():
    pixels = np.random.RandomState(0).randint(0, 256, (1, 50, 3)).astype("uint8")
    pixels[0, :3] = [[0], [90], [255]]
    for old, new in zip(pixels[0], image_warps.shifted(pixels, 20, -30, 25)[0]):
        hue, *others = np.add(colorsys.rgb_to_hls(*old / 255), (20 / 180, 25 / 255, -30 / 255))
        due = colorsys.hls_to_rgb(hue % 1, *np.clip(others, 0, 1))
        np.testing.assert_allclose(new, np.multiply(due, 255), atol=0.6)


def test_the_mean_image_is_made_once(album):
    path, mean = album.records(), album.folder / "mean.bin"
    assert abs(first(ImageRecordIter, path, mean_img=mean)[0].mean(0)).max() < 1e-4
    nd.save(mean, {"mean_img": nd.ones(SHAPE)})
    np.testing.assert_array_equal(
        first(ImageRecordIter, path, mean_img=mean)[0][0], album.middle(0) - 1.0
    )


@pytest.mark.parametrize(
    "options",
    [
        {"rand_crop": True},
        {"rand_mirror": True},
        {"shuffle": True},
        {"resize": 5, "inter_method": 10},
        {"random_resized_crop": True, "min_random_area": 0.3, "max_aspect_ratio": 0.2},
        {"min_random_scale": 0.5, "max_aspect_ratio": 0.2},
        {"rotate_list": "90, 180,-45"},
        {"max_shear_ratio": 0.3},
        *({name: 30} for name in ("max_rotate_angle", "random_h", "random_s", "random_l")),
        {"min_crop_size": 3, "max_crop_size": 9},
        *({name: 0.4} for name in ("brightness", "contrast", "saturation", "pca_noise")),
        *({name: 0.4} for name in ("max_random_contrast", "max_random_illumination")),
    ],
    ids=lambda options: next(iter(options)),
)
def test_each_random_option_follows_the_seed_alone(album, options):
    path = album.records()
    one, same, other = (
        first(ImageRecordIter, path, seed=seed, preprocess_threads=threads, **options)[0]
        for seed, threads in ((1, 1), (1, 3), (2, 1))
    )
    assert (one == same).all() and (one != other).any()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (ImageRecordIter, {"max_rotate_angle": -1}, "max_rotate_angle must be"),
        (ImageRecordIter, {"rotate_list": "left"}, "rotate_list must be whole degrees"),
        (ImageRecordIter, {"label_width": 2}, "album.rec, record at byte 0: it has 1 labels"),
        (ImageRecordIter, {"dtype": "uint8", "mean_r": 1}, "a float, to take a mean"),
        (ImageRecordIter, {"rand_crop": "often"}, "rand_crop must be True or False"),
        (ImageDetRecordIter, {"aug_seq": "mine"}, "aug_seq='mine' is not supported"),
        (ImageDetIter, {}, "byte 0 of .*album.rec.*a label for detection"),
        (ImageIter, {"aug_list": []}, r"augmenters give \(3, 8, 12\)"),
    ],
)
def test_what_cannot_be_honoured_is_refused(album, kind, options, message):
    with pytest.raises(MXNetError, match=message):
        first(kind, album.records(), **options)


def test_detection_records_have_a_header_and_move_their_boxes(album):
    path = album.records(boxes)
    labels = first(ImageDetRecordIter, path, rand_mirror_prob=1, min_crop_scales=(0.3,))[1]
    assert labels[0].tolist() == [*SHAPE, 7, 2, 5, 0, 0.5, 0.25, 0.875, 0.75, *[-1] * 10]
    images, labels = first(ImageDetRecordIter, path, resize_mode="fit")
    assert labels[6, :3].tolist() == [3, 4, 3] and not images[6, :, :, 3:].any()


def test_detection_labels_are_padded_to_the_most_objects(album):
    batches = ImageDetIter(2, SHAPE, album.records(boxes))
    assert batches.provide_label == [("label", (2, 3, 5))]
    assert batches.next().label[0].asnumpy()[0].tolist() == [boxes(0)[2:], [-1] * 5, [-1] * 5]
    fewer = ImageDetIter(1, SHAPE, imglist=[[boxes(0), "0.png"]], path_root=album.folder)
    assert batches.sync_label_shape(fewer).next().label[0].shape == (1, 3, 5)
    with pytest.raises(MXNetError, match=r"\(3 or more, 5\)"):
        batches.reshape(label_shape=(2, 5))


def test_boxes_are_drawn(album):
    batches = ImageDetIter(2, (3, 16, 16), album.records(boxes))
    pictures = list(batches.draw_next(color=(1, 2, 3), thickness=1))
    assert len(pictures) == 7 and (pictures[0][4, 2:9] == (1, 2, 3)).all()


def test_parts_are_equal_and_leave_no_image_out(album, passes):
    parts = [ImageIter(3, SHAPE, 1, album.records(), num_parts=3, part_index=i) for i in range(3)]
    assert [passes(part)[0] for part in parts] == [WHOLE[:1], WHOLE[1:], [([6, 0, 1], 0)]]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ImageRecordIter, {"pad": 2, "rand_crop": True, "rand_mirror": True, "mean_r": 9}),
        (ImageRecordIter, {"resize": 9, "max_rotate_angle": 20, "random_h": 9, "contrast": 0.3}),
        (ImageDetRecordIter, {"rand_mirror_prob": 0.5, "rand_pad_prob": 0.5, "max_pad_scale": 2}),
    ],
)
def test_images_that_are_kept_decoded_give_the_same_passes(album, monkeypatch, kind, options):
    path = album.records(boxes) if kind is ImageDetRecordIter else album.records()
    decoded, decode = [], image_records.pixels_in
    monkeypatch.setattr(image_records, "pixels_in", lambda *a: decoded.append(1) or decode(*a))

    def three_passes():
        batches = kind(path_imgrec=path, data_shape=SHAPE, batch_size=7, shuffle=True, **options)
        found = []
        for _ in range(3):
            found += [(x.data[0].asnumpy(), x.label[0].asnumpy()) for x in batches]
            batches.reset()
        return found

    kept = three_passes()
    assert len(decoded) == 7
    monkeypatch.setattr(image_records, "_MOST_KEPT_BYTES", 0)
    np.testing.assert_equal(kept, three_passes())
    assert len(decoded) > 4 * 7
