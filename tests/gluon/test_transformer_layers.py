"""The layers and options that transformers and U-Nets use, beside PyTorch's where it has them."""

import numpy as np
import pytest
from hub_support import SIZES, TINY_GPT2, TINY_LLAMA, relative_error, tiny

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn

pytestmark = pytest.mark.usefixtures("on_reference")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="the `peers` extra is not installed")


def normal(*shape):
    return np.random.normal(size=shape).astype("float32")


def test_attention_over_a_padded_memory_is_pytorchs(torch):
    theirs = torch.nn.MultiheadAttention(8, 2, kdim=6, vdim=6, bias=False, batch_first=True)
    names = {"query": "q_proj_weight", "key": "k_proj_weight", "value": "v_proj_weight"}
    weights = theirs.state_dict()
    arrays = {f"{ours}.weight": weights[name].numpy() for ours, name in names.items()}
    layer = nn.MultiHeadAttention(8, 2, memory_units=6, use_bias=False)
    layer.load_parameters(arrays | {"mix.weight": weights["out_proj.weight"].numpy()})

    x, memory, bias = normal(2, 3, 8), normal(2, 4, 6), normal(3, 4)
    mask = np.array([[1, 1, 1, 1], [1, 0, 1, 0]])
    hidden = torch.tensor(np.where(mask, 0, -np.inf), dtype=torch.float32)
    expected, _ = theirs(*map(torch.tensor, (x, memory, memory)), hidden, False, torch.tensor(bias))
    assert relative_error(layer(*map(nd.array, (x, mask, memory, bias))), expected.detach()) < 1e-5


def test_attention_drops_weights_only_in_training():
    ones = nd.ones((1, 1, 200, 1))
    with autograd.train_mode():
        dropped = nd.attention(ones, ones[:, :, :2], ones[:, :, :2], dropout=0.5)
    assert set(dropped.reshape(-1).tolist()) == {0, 1, 2}
    assert set(nd.attention(ones, ones, ones, dropout=0.5).round().reshape(-1).tolist()) == {1}


def test_a_query_that_sees_no_key_gives_and_sends_zeros():
    x = nd.array(normal(1, 1, 2, 3))
    x.attach_grad()
    with autograd.record():
        y = nd.attention(x, x, x, bias=nd.full((2, 2), -np.inf))
    y.backward()
    assert not y.asnumpy().any() and not x.grad.asnumpy().any()


@pytest.mark.parametrize("kind", [nd, mx.np])
def test_a_hybridized_cache_takes_several_tokens_and_refuses_too_many(kind):
    layer = nn.MultiHeadAttention(8, 4, num_key_heads=2, causal=True, rotary=True)
    layer.initialize(mx.init.Normal(0.5))
    layer.hybridize()
    x, cache = kind.array(normal(2, 5, 8)), layer.new_cache(2, 5)
    parts = [layer(x[:, a:b], cache=cache, offset=nd.array([a])) for a, b in ((0, 2), (2, 5))]
    assert (
        relative_error(np.concatenate([y.asnumpy() for y in parts], 1), layer(x).asnumpy()) < 1e-5
    )
    with pytest.raises(mx.MXNetError, match="does not fit"):
        layer(x[:, :1], cache=cache, offset=nd.array([5]))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: nn.MultiHeadAttention(8, 3), "divisor of units"),
        (lambda: nn.MultiHeadAttention(6, 2, rotary=True), "head_size must be even"),
        (lambda: nn.MultiHeadAttention(8, 2, rotary=1e4), "RotaryPositions"),
        (lambda: nn.MultiHeadAttention(8, 2)(nd.ones((1, 1, 8)), offset=nd.ones(1)), "go together"),
        (lambda: nn.GELU(approximation="cubic"), "approximation"),
        (lambda: nn.GroupNorm(8, 64), "pass in_channels=64"),
        (lambda: nn.Embedding(4, 2, padding_idx=4), "padding_idx"),
        (lambda: gluon.loss.SoftmaxCELoss(label_smoothing=2), "label_smoothing"),
    ],
)
def test_wrong_settings_are_named(make, complaint):
    with pytest.raises(mx.MXNetError, match=complaint):
        make()


def test_norms_and_activations_are_pytorchs(torch):
    x, gamma, beta = normal(2, 4, 4), normal(4), normal(4)
    functions, (tx, tgamma, tbeta) = torch.nn.functional, map(torch.tensor, (x, gamma, beta))
    by_channel = functions.group_norm(tx, 2, tgamma, tbeta)
    for layer, expected in (
        (nn.GroupNorm(2, in_channels=4), by_channel),
        (nn.GroupNorm(2, per_channel=True), by_channel),
        (nn.RMSNorm(), functions.rms_norm(tx, [4], tgamma, 1e-6)),
        (nn.GELU(approximation="tanh"), functions.gelu(tx, approximate="tanh")),
        (nn.Activation("silu"), functions.silu(tx)),
    ):
        layer.initialize()
        layer(nd.array(x))  # Deferred shapes are learned.
        layer.load_parameters({"gamma": gamma, "beta": beta}, ignore_extra=True)
        assert relative_error(layer(nd.array(x)), expected) < 1e-6


@pytest.mark.parametrize("sparse_grad", [False, True])
def test_the_padding_row_starts_at_zero_and_gets_no_gradient(sparse_grad):
    layer = nn.Embedding(3, 1, sparse_grad=sparse_grad, padding_idx=-2)
    layer.initialize("ones")
    with autograd.record():
        rows = layer(nd.array([[0, 1], [1, 0]]))
    rows.backward()
    assert rows.reshape(-1).tolist() == [1, 0, 0, 1]
    assert layer.weight.grad().tolist() == [[2], [0], [0]]


def test_label_smoothing_is_pytorchs_and_leaves_padding_out(torch):
    scores, labels = normal(4, 5), np.array([0, 3, -100, 4])
    expected = torch.nn.functional.cross_entropy(
        torch.tensor(scores), torch.tensor(labels), reduction="none", label_smoothing=0.2
    )
    sparse = gluon.loss.SoftmaxCELoss(label_smoothing=0.2)
    dense = gluon.loss.SoftmaxCELoss(sparse_label=False, label_smoothing=0.2)
    assert relative_error(sparse(nd.array(scores), nd.array(labels)), expected) < 1e-6
    assert relative_error(dense(nd.array(scores), nd.array(labels).one_hot(5)), expected) < 1e-6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [TINY_GPT2, TINY_LLAMA, {"model_type": "roberta", **SIZES}])
def test_an_exported_transformer_has_free_sizes(settings, tmp_path):
    model = tiny(settings)
    model(nd.ones((1, 2)), mask=nd.ones((1, 2)))
    model.export(tmp_path / "net")
    files = tmp_path / "net-symbol.json", ["data0", "data1"], tmp_path / "net-0000.params"
    tokens, mask = nd.array([[4, 5, 6], [7, 8, 0]]), nd.array([[1, 1, 1], [1, 1, 0]])
    imported, expected = gluon.SymbolBlock.imports(*files)(tokens, mask), model(tokens, mask=mask)
    assert relative_error(imported[0], expected[0]) < 1e-5


def test_a_decoder_generates_in_mixed_precision():
    model = tiny()
    expected = model(nd.array([[1, 2, 3]]))
    mx.contrib.amp.init("float16")
    assert 1e-5 < relative_error(model(nd.array([[1, 2, 3]])), expected) < 2e-2
    assert model.generate([[1, 2, 3]], 2)[0, 3].item() == expected[0, 2].argmax(axis=0).item()
