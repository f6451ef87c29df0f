"""Recurrent layers and the CTC loss agree with PyTorch's, in values and gradients."""

import itertools

import numpy as np
import pytest
from sequence_tools import assert_close, normal, randomized, values_and_gradients

import minigluon as mx
from minigluon import nd
from minigluon.gluon import rnn

pytestmark = pytest.mark.slow

STEPS, BATCH, CHANNELS, HIDDEN, LENGTHS = 5, 3, 4, 6, [3, 5, 1]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tensor(torch, array):
    return torch.tensor(array.asnumpy().astype(float), requires_grad=True)


def differentiate(torch, results, inputs):
    """Return what `values_and_gradients` does."""
    heads = [tensor(torch, normal(i, *y.shape, dtype="float64")) for i, y in enumerate(results)]
    return [y.detach().numpy() for y in (*results, *torch.autograd.grad(results, inputs, heads))]


def torch_name(name):
    unit, source, kind = name.split("_")
    source = {"i2h": "ih", "h2h": "hh", "h2r": "hr"}[source]
    return f"{kind}_{source}_l{unit[1:]}" + "_reverse" * (unit[0] == "r")


def twin(torch, module, layer):
    """Copy the layer's parameters into `module`, and return them in the layer's order."""
    ours = {torch_name(name): p.data() for name, p in layer.collect_params().items()}
    module.double().load_state_dict({name: tensor(torch, x) for name, x in ours.items()})
    return [getattr(module, name) for name in ours]


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-11), ("float32", 1e-5)])
@pytest.mark.parametrize(
    "layers, bidirectional, padded, layout",
    list(itertools.product([1, 3], [False, True], [False, True], ["TNC", "NTC"])),
)
@pytest.mark.parametrize(
    "kind, ours, theirs",
    [
        ("LSTM", {}, {}),
        ("LSTM", {"projection_size": 2}, {"proj_size": 2}),
        ("GRU", {}, {}),
        ("RNN", {"activation": "relu"}, {"nonlinearity": "relu"}),
        ("RNN", {"activation": "tanh"}, {"nonlinearity": "tanh"}),
    ],
    ids=["lstm", "projected", "gru", "relu", "tanh"],
)
def test_layers_agree(
    torch, kind, ours, theirs, layers, bidirectional, padded, layout, dtype, tolerance
):
    first = layout == "NTC"
    layer = getattr(rnn, kind)(
        HIDDEN, layers, layout=layout, bidirectional=bidirectional, use_sequence_length=padded,
        dtype=dtype, prefix="", **ours,
    )  # fmt: skip
    randomized(layer).hybridize(first)
    shape = (BATCH, STEPS, CHANNELS) if first else (STEPS, BATCH, CHANNELS)
    arrays = [normal(7, *shape, dtype=dtype), *layer.begin_state(BATCH, func=nd.random.normal)]
    lengths = nd.array(LENGTHS) if padded else None
    found = values_and_gradients(lambda x, *states: layer(x, states, lengths), layer, *arrays)

    module = getattr(torch.nn, kind)(
        CHANNELS, HIDDEN, layers, batch_first=first, bidirectional=bidirectional, **theirs
    )
    parameters, packing = twin(torch, module, layer), torch.nn.utils.rnn
    x, *states = (tensor(torch, array) for array in arrays)
    given = packing.pack_padded_sequence(x, LENGTHS, first, enforce_sorted=False) if padded else x
    y, finals = module(given, states if kind == "LSTM" else states[0])
    y = packing.pad_packed_sequence(y, first)[0] if padded else y
    results = [y, *finals] if kind == "LSTM" else [y, finals]
    assert_close(found, differentiate(torch, results, [x, *states, *parameters]), tolerance)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_dropout_agrees_under_the_same_mask(torch, kind):
    layer = randomized(getattr(rnn, kind)(HIDDEN, 2, dropout=0.4, dtype="float64", prefix=""))
    x = normal(7, STEPS, BATCH, CHANNELS, dtype="float64")
    layer(x)
    mx.random.seed(5)
    found = values_and_gradients(layer, layer, x)
    mx.random.seed(5)
    mask = nd.Dropout(nd.ones((STEPS, BATCH, HIDDEN), dtype="float64"), p=0.4, mode="always")

    parameters = twin(torch, getattr(torch.nn, kind)(CHANNELS, HIDDEN, 2), layer)
    lower, upper = (getattr(torch.nn, kind)(size, HIDDEN).double() for size in (CHANNELS, HIDDEN))
    for module, part in ((lower, parameters[:4]), (upper, parameters[4:])):
        module.load_state_dict(dict(zip(module.state_dict(), part)))
    x = tensor(torch, x)
    y = upper(lower(x)[0] * tensor(torch, mask))[0]
    inputs = [x, *lower.parameters(), *upper.parameters()]
    assert_close(found, differentiate(torch, [y], inputs), 1e-11)


def test_clipping_agrees_with_a_clamped_cell(torch):
    layer = rnn.LSTM(HIDDEN, state_clip_min=-0.2, state_clip_max=0.3, dtype="float64", prefix="")
    x = normal(7, STEPS, BATCH, CHANNELS, dtype="float64")
    found = values_and_gradients(randomized(layer), layer, x)

    cell = torch.nn.LSTMCell(CHANNELS, HIDDEN).double()
    ours = (tensor(torch, parameter.data()) for parameter in layer.collect_params().values())
    cell.load_state_dict(dict(zip(cell.state_dict(), ours)))
    x, outputs = tensor(torch, x), []
    h = c = torch.zeros(BATCH, HIDDEN).double()
    for step in x:
        unclipped_h, unclipped_c = cell(step, (h, c))
        c = unclipped_c.clamp(-0.2, 0.3)
        h = unclipped_h / unclipped_c.tanh() * c.tanh()
        outputs.append(h)
    assert (c == 0.3).any() and (c == -0.2).any()
    due = differentiate(torch, [torch.stack(outputs)], [x, *cell.parameters()])
    assert_close(found, due, 1e-9)


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-11), ("float32", 2e-5)])
def test_ctc_loss_agrees(torch, dtype, tolerance):
    x, labels = normal(7, 4, 60, 7, dtype=dtype), np.random.randint(0, 6, (4, 20))
    steps, counts, loss = [60, 45, 9, 30], [20, 11, 20, 0], mx.gluon.loss.CTCLoss()
    others = [nd.array(given) for given in (labels, steps, counts)]
    found = values_and_gradients(lambda x: loss(x, *others), loss, x)
    x = tensor(torch, x)
    due = torch.nn.functional.ctc_loss(
        x.log_softmax(2).swapaxes(0, 1), torch.tensor(labels), steps, counts, 6, "none", True
    )
    assert found[0][2] == np.inf  # Its 20 labels do not fit into 9 steps. PyTorch is asked for 0.
    found[0][2] = 0
    assert_close(found, differentiate(torch, [due], [x]), tolerance)
