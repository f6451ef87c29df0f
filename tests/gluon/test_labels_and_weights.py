"""Labels outside the classes, tokens outside a table, and weights of 0 beside infinities."""

import math

import numpy as np
import pytest
from shorthands import block_of, tracked, values

import minigluon as mx
from minigluon import autograd, gluon, nd, sym
from minigluon.gluon import loss as losses

pytestmark = pytest.mark.usefixtures("on_reference")
both = pytest.mark.parametrize("hybridized", [False, True])
INF, LOG2 = math.inf, math.log(2)


def value_and_gradient(loss, hybridized, pred, *others):
    loss.hybridize(hybridized)
    pred = tracked(pred)
    with autograd.record():
        value = loss(pred, *(x if x is None else nd.array(x) for x in others))
    value.backward()
    return value.asnumpy(), pred.grad.asnumpy()


@both
@pytest.mark.parametrize(
    ("loss", "arguments", "due"),
    [
        (losses.SoftmaxCELoss(sparse_label=False), ([[0, 0, -INF]], [[0.5, 0.5, 0]]), LOG2),
        (losses.KLDivLoss(), ([[0, -INF]], [[1, 0]]), 0),
        (losses.KLDivLoss(from_logits=False), ([[0, 0, -INF]], [[1, 0, 0]]), LOG2),
        (losses.SigmoidBCELoss(), ([[INF, -INF]], [[1, 0]]), 0),
        (losses.SigmoidBCELoss(), ([[-INF]], [[1]], None, [0]), 0),
        (losses.LogisticLoss(), ([[INF, -INF]], [[1, -1]]), 0),
        (losses.HingeLoss(), ([[INF, INF]], [[1, 0]]), 0.5),
        (losses.PoissonNLLLoss(), ([[-INF]], [[0]]), 0),
        (losses.L1Loss(weight=0), ([[INF]], [[0]]), 0),
    ],
    ids=lambda x: type(x).__name__,
)
def test_zero_times_an_infinite_logit_is_zero(loss, arguments, due, hybridized):
    value, gradient = value_and_gradient(loss, hybridized, *arguments)
    np.testing.assert_allclose(value, [due], atol=1e-6)
    assert np.isfinite(gradient).all()


WEIGHTED = "L1 L2 Huber SigmoidBCE Logistic KLDiv Hinge SquaredHinge PoissonNLL"


@both
@pytest.mark.parametrize("filler", [INF, -INF])
@pytest.mark.parametrize("name", [*WEIGHTED.split(), "SoftmaxCE"])
def test_a_sample_of_weight_zero_adds_nothing(name, filler, hybridized):
    loss = getattr(losses, f"{name}Loss")()
    label = [1, 1] if name == "SoftmaxCE" else [[1, 1], [1, 1]]
    got = value_and_gradient(loss, hybridized, [[0.5, 0.2], [filler] * 2], label, [[1], [0]])
    due = value_and_gradient(loss, hybridized, [[0.5, 0.2], [0.3, 0.3]], label, [[1], [0]])
    assert [x.tolist() for x in got] == [x.tolist() for x in due]


@both
@pytest.mark.parametrize("name", WEIGHTED.split())
def test_a_missing_label_of_weight_zero_leaves_the_gradient_finite(name, hybridized):
    loss, pred = getattr(losses, f"{name}Loss")(), [[0.5, 0.2]]
    got = value_and_gradient(loss, hybridized, pred, [[1, math.nan]], [[1, 0]])
    due = value_and_gradient(loss, hybridized, pred, [[1, 1]], [[1, 0]])
    assert [x.tolist() for x in got] == [x.tolist() for x in due]


@both
@pytest.mark.parametrize(
    ("loss", "arguments"),
    [
        (losses.L2Loss(), ([[300, 0]], [[0, 0]])),
        (losses.L2Loss(weight=1e6), ([[2**-13]], [[0]])),
        (losses.L1Loss(), ([[60000, 0]], [[-60000, 0]])),
        (losses.HuberLoss(), ([[60000, 0]], [[-60000, 0]])),
        (losses.SquaredHingeLoss(), ([[-300, 2]], [[1, 1]])),
        (losses.TripletLoss(), ([[300, 0]], [[0, 0]], [[1, 0]])),
        (losses.PoissonNLLLoss(compute_full=True), ([[9.25]], [[10000]])),
        (losses.SDMLLoss(), ([[300, 0], [300, 1]], [[0, 0], [0, 1]])),
        (losses.SigmoidBCELoss(), ([[-60000, 0]], [[1, 0]], [[2, 2]])),
        (losses.SoftmaxCELoss(sparse_label=False), ([[60000, -60000]], [[0.75, 0.25]])),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_float16_loss_overflows_only_if_its_result_does(loss, arguments, hybridized):
    loss.hybridize(hybridized)
    got, due = (loss(*(nd.array(x, dtype=t) for x in arguments)) for t in ("float16", "float64"))
    assert got.dtype == np.float16
    np.testing.assert_allclose(got.asnumpy(), due.asnumpy(), 2e-3)


def test_a_label_of_zero_still_has_its_gradient():
    label = tracked([[1, 0]])
    with autograd.record():
        value = losses.SoftmaxCELoss(sparse_label=False)(nd.zeros((1, 2)), label)
    value.backward()
    np.testing.assert_allclose(label.grad.asnumpy(), [[LOG2, LOG2]])


@both
def test_a_negative_label_adds_zero_and_keeps_the_divisor(hybridized):
    pred = [[[0, 0], [-INF, -INF], [0, 5], [0, 0]]]
    value, gradient = value_and_gradient(
        losses.SoftmaxCELoss(), hybridized, pred, [[0, -1, -100, 1]]
    )
    np.testing.assert_allclose(value, [LOG2 / 2])
    assert gradient.tolist() == [[[-0.125, 0.125], [0, 0], [0, 0], [0.125, -0.125]]]
    total = block_of(lambda F, x, y: F.softmax_cross_entropy(x, y), hybridized)
    np.testing.assert_allclose(total(nd.zeros((2, 2)), nd.array([1, -1])).asnumpy(), [LOG2])


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("label", [2, 1e20, math.nan])
def test_a_label_past_the_classes_raises_unless_its_weight_is_zero(label, backend):
    loss, arguments = losses.SoftmaxCELoss(), (np.zeros((2, 2)), [0, label])
    with mx.config.override(backend=backend):
        for weight in (None, [1, 0.5]):
            with pytest.raises(mx.MXNetError, match="past the last class, 1"):
                value_and_gradient(loss, True, *arguments, weight)
        value, gradient = value_and_gradient(loss, True, *arguments, [1, 0])
    np.testing.assert_allclose(value, [LOG2, 0])
    assert gradient.tolist() == [[-0.5, 0.5], [0, 0]]


def test_narrow_labels_serve_many_classes():
    label = nd.array([255], dtype="uint8")
    np.testing.assert_allclose(
        losses.SoftmaxCELoss()(nd.zeros((1, 256)), label).asnumpy(), 8 * LOG2
    )


def test_softmax_output_follows_the_same_rules():
    def gradient(labels, **options):
        x = tracked(np.zeros((2, 2)))
        with autograd.record():
            y = nd.SoftmaxOutput(x, nd.array(labels), normalization="valid", **options)
        y.backward()
        return values(x.grad)

    assert gradient([0, -7]) == [[-0.25, 0.25], [0, 0]]
    assert gradient([0, 255], use_ignore=True, ignore_label=255) == [[-0.5, 0.5], [0, 0]]
    with pytest.raises(mx.MXNetError, match="past the last class"):
        gradient([0, 2], use_ignore=True, ignore_label=255)


def test_an_exported_loss_keeps_padding_and_zero_weights():
    graph = losses.SoftmaxCELoss(from_logits=True)(*map(sym.var, ("x", "y", "w")))
    given = {"x": [[-1, -2], [-3, -4], [-INF, 0]], "y": [1, -1, 0], "w": [[1], [1], [0]]}
    (got,) = sym.load_json(graph.tojson()).eval(**{k: nd.array(x) for k, x in given.items()})
    assert values(got) == [2, 0, 0]


@both
@pytest.mark.parametrize("batch_axis", [0, 1])
def test_a_vector_of_weights_gives_one_to_each_sample(batch_axis, hybridized):
    loss = losses.SoftmaxCELoss(batch_axis=batch_axis)
    value, _ = value_and_gradient(
        loss, hybridized, np.zeros((3, 3, 2)), np.zeros((3, 3)), [1, 0, 2]
    )
    np.testing.assert_allclose(value, [LOG2, 0, 2 * LOG2], 1e-6)


@pytest.mark.parametrize("shape", [(1, 3), (4,)])
def test_weights_make_no_outer_product(shape):
    with pytest.raises(mx.MXNetError, match="Reshape the weights"):
        losses.SoftmaxCELoss()(nd.zeros((3, 2)), nd.zeros(3), nd.ones(shape))


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("token", [3, -2, 1e20, math.nan])
def test_a_token_outside_the_table_raises(token, backend):
    dense, sparse = gluon.nn.Embedding(3, 1), gluon.contrib.nn.SparseEmbedding(3, 1)
    for layer in (dense, sparse):
        layer.initialize(mx.init.Constant([[5], [6], [7]]))
        layer.hybridize()
        with mx.config.override(backend=backend):
            assert values(layer(nd.array([-1, 2]))) == [[5], [7]]
            with pytest.raises(mx.MXNetError, match="rows are 0 to 2"):
                layer(nd.array([0, token]))


@pytest.mark.parametrize(
    "text",
    [
        "nd.ones(2)[nd.array([math.nan])]",
        "nd.ones(2).__setitem__(nd.array([math.nan]), 0)",
        "nd.gather_nd(nd.ones(2), nd.array([[math.nan]]))",
        "nd.take(nd.ones(2), nd.array([math.nan]), mode='raise')",
        "nd.unravel_index(nd.array([6]), shape=(2, 3))",
        "nd.unravel_index(nd.array([-1]), shape=(-1, 3))",
        "nd.ravel_multi_index(nd.array([[0], [3]]), shape=(2, 3))",
        "nd.ravel_multi_index(nd.array([[5000], [1]]), shape=(5001, 5000))",
        "nd.fill_element_0index(nd.ones((1, 2)), nd.ones(1), nd.array([2]))",
    ],
)
def test_a_position_outside_its_shape_raises(text):
    with pytest.raises(
        mx.MXNetError, match=r"out of range|outside the range|too large for float32"
    ):
        eval(text)
