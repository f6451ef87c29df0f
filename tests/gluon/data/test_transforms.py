import colorsys
import random

import numpy as np
import pytest

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.compiler.runtime.program import Program
from minigluon.gluon.data.vision import transforms as T

PIXELS = np.random.RandomState(0).randint(0, 256, (6, 9, 3)).astype("uint8")
LUMA = np.array([[0.299], [0.587], [0.114]])


def picture(dtype="uint8"):
    return nd.array(PIXELS, dtype=dtype)


def first_draw(low, high):
    """Return the next uniform number, and leave it to be drawn again."""
    mx.random.seed(5)
    number = nd.random.uniform(low, high).asscalar()
    mx.random.seed(5)
    return number


def test_to_tensor_and_normalize_follow_their_formulas():
    mean, std = np.array([0.1, 0.2, 0.3]), np.array([0.5, 1, 2])
    result = T.Compose([T.ToTensor(), T.Normalize(tuple(mean), list(std))])(picture())
    assert result.dtype == np.float32
    expected = ((PIXELS / 255 - mean) / std).transpose(2, 0, 1)
    np.testing.assert_allclose(result.asnumpy(), expected, atol=1e-6)


def test_normalized_integers_become_floats():
    result = T.Normalize(128, 2)(nd.array([[[1]]], dtype="uint8"))
    assert (result.dtype, result.asscalar()) == (np.float32, -63.5)


def test_cast_copies_any_shape():
    x = nd.array([1.5, 2.5])
    assert T.Cast("int32")(x).asnumpy().tolist() == [1, 2]
    T.Cast()(x)[:] = 0
    assert x.asnumpy().tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("transform", "shape"),
    [
        (T.Resize(4), (4, 4, 3)),
        (T.Resize((4, 5)), (5, 4, 3)),
        (T.Resize(4, keep_ratio=True), (4, 6, 3)),
        (T.CenterCrop((20, 3)), (3, 20, 3)),
        (T.RandomResizedCrop((5, 4)), (4, 5, 3)),
    ],
)
def test_sizes_are_width_then_height(transform, shape):
    result = transform(picture())
    assert (result.shape, result.dtype) == (shape, np.uint8)


def test_center_crop_takes_the_middle():
    np.testing.assert_array_equal(T.CenterCrop((3, 2))(picture()).asnumpy(), PIXELS[2:4, 3:6])


@pytest.mark.parametrize(("flip", "axis"), [(T.RandomFlipLeftRight, 1), (T.RandomFlipTopBottom, 0)])
def test_half_of_the_images_are_flipped(flip, axis):
    singly = np.stack([flip()(picture()).asnumpy() for _ in range(200)])
    in_a_batch = flip()(nd.array([PIXELS] * 200, dtype="uint8")).asnumpy()
    for results in (singly, in_a_batch):
        flipped = (results == np.flip(PIXELS, axis)).all(axis=(1, 2, 3))
        assert 70 < flipped.sum() < 130
        assert (results[~flipped] == PIXELS).all()


@pytest.mark.parametrize(
    ("jitter", "anchor"),
    [
        (T.RandomBrightness, 0),
        (T.RandomContrast, (PIXELS @ LUMA).mean()),
        (T.RandomSaturation, PIXELS @ LUMA),
    ],
)
def test_jitters_scale_the_distance_from_their_anchor(jitter, anchor):
    expected = anchor + float(first_draw(0.1, 1.9)) * (PIXELS.astype(float) - anchor)
    np.testing.assert_allclose(jitter(0.9)(picture("float32")).asnumpy(), expected, atol=1e-3)
    mx.random.seed(5)
    np.testing.assert_allclose(jitter(0.9)(picture()).asnumpy(), expected.clip(0, 255), atol=0.501)


def test_hue_turns_the_color_wheel():
    colors = np.concatenate([PIXELS.reshape(-1, 3), [[7, 7, 7], [0, 0, 0], [9, 9, 0]]])
    turn = first_draw(0.6, 1.4)
    wheel = [colorsys.rgb_to_hsv(*color) for color in colors.astype(float)]
    expected = [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in wheel]
    result = T.RandomHue(0.4)(nd.array([colors]))
    np.testing.assert_allclose(result.asnumpy()[0], expected, atol=1e-3)


def test_lighting_adds_one_tint_to_each_image():
    tints = T.RandomLighting(0.1)(nd.zeros((2000, 1, 2, 3))).asnumpy()
    np.testing.assert_array_equal(tints[:, 0, 0], tints[:, 0, 1])
    np.testing.assert_allclose(tints.std(axis=(0, 1, 2)), [3.17, 3.22, 3.25], rtol=0.06)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        lambda: [T.Resize((4, 5)), T.ToTensor(), T.Normalize((0.1, 0.2, 0.3), 0.5)],
        lambda: [T.Resize((12, 3), interpolation=0), T.Cast("float16")],
        lambda: [T.RandomFlipLeftRight()],
        lambda: [T.Cast(), T.RandomColorJitter(0.3, 0.3, 0.3, 0.3)],
        lambda: [T.Cast(), T.RandomLighting(0.1)],
    ],
)
def test_inside_a_hybridized_model_the_results_are_the_same(steps, batched):
    x = nd.array([PIXELS, PIXELS[::-1]], dtype="uint8") if batched else picture()
    net = gluon.nn.HybridSequential()
    net.add(*steps())
    results = []
    for hybridized in (False, True):
        net.hybridize(hybridized)
        mx.random.seed(3)
        results.append(np.stack([net(x).asnumpy() for _ in range(6)]))
    assert results[0].dtype == results[1].dtype
    np.testing.assert_allclose(*results, atol=1e-3)


def test_gradients_flow_through_transforms():
    x = picture("float32")
    x.attach_grad()
    with autograd.record():
        y = T.Compose([T.CenterCrop(4), T.Resize(2), T.ToTensor(), T.Normalize(0, 0.5)])(x)
    y.backward()
    expected = np.zeros(PIXELS.shape)
    expected[1:5, 2:6] = 0.25 / 255 / 0.5
    np.testing.assert_allclose(x.grad.asnumpy(), expected, rtol=1e-5)


@pytest.mark.filterwarnings("error")
def test_new_sizes_build_no_programs(monkeypatch):
    prepare = T.Compose(
        [
            T.RandomFlipLeftRight(),
            T.RandomColorJitter(0.2, 0.2, 0.2, 0.2),
            T.Resize(9, keep_ratio=True),
            T.RandomResizedCrop(8),
            T.ToTensor(),
            T.Normalize(0.5, 0.2),
        ]
    )
    prepare.hybridize()
    prepare(picture())
    monkeypatch.setattr(Program, "__init__", lambda *_, **__: pytest.fail("built a program"))
    for size in range(7, 20):
        assert prepare(nd.array(np.ones((size, 31 - size, 3)), dtype="uint8")).shape == (3, 8, 8)


def test_a_loader_with_workers_augments_repeatably():
    steps = [T.RandomResizedCrop(4), T.RandomFlipLeftRight(), T.ToTensor(), lambda x: x * 2]
    data = gluon.data.SimpleDataset([(picture(), 1)] * 4).transform_first(T.Compose(steps))
    passes = []
    for _ in range(2):
        random.seed(0)
        mx.random.seed(0)
        loader = gluon.data.DataLoader(data, 2, num_workers=2)
        passes.append([images.asnumpy() for images, _ in loader])
    np.testing.assert_array_equal(*passes)
    assert passes[0][0].shape == (2, 3, 4, 4)
    assert not np.array_equal(*passes[0])


def test_a_subclass_may_extend_hybrid_forward():
    class Centered(T.ToTensor):
        def hybrid_forward(self, F, x):
            return F.relu(super().hybrid_forward(F, x) - 0.5)

    block = Centered()
    for hybridized in (False, True):
        block.hybridize(hybridized)
        expected = (PIXELS.transpose(2, 0, 1) / 255 - 0.5).clip(0)
        np.testing.assert_allclose(block(picture()).asnumpy(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Normalize((1, 2, 3))(picture()), "ToTensor must come first"),
        (lambda: T.Normalize(0, (1, 0, 1)), "std must be other than zero"),
        (lambda: T.Normalize("grey"), "mean must be a number"),
        (lambda: T.RandomHue(0.1)(T.ToTensor()(picture())), "before ToTensor"),
        (lambda: T.RandomBrightness(-1), "RandomBrightness: brightness"),
        (lambda: T.Compose([T.ToTensor]), r"transforms\[0\]"),
        (lambda: T.Resize((1, 2, 3)), "Resize: size"),
        (lambda: T.RandomResizedCrop(4, scale=(0.9, 0.1)), "scale must"),
        (lambda: T.ToTensor()(PIXELS), "ToTensor: the image must be an NDArray"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(MXNetError, match=message):
        call()
