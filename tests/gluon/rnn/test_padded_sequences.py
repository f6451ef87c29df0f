"""Lengths of every dtype and size, and integer inputs beside a backward pass."""

import numpy as np
import pytest
from sequence_tools import Around, assert_close, normal, randomized

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.base import DTYPES
from minigluon.gluon import nn
from minigluon.support import config

ON = {"use_sequence_length": True}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length_dtype", DTYPES)
def test_every_pair_of_data_and_length_dtypes_works(length_dtype, axis):
    rows = np.array([[1, 2, 3], [4, 0, 6], [7, 8, 9]])
    counts = [1, 0, 1] if length_dtype == "bool" else [2, 0, 100]
    lengths = nd.array(counts, dtype=length_dtype)
    kept = [row[:count].tolist() for row, count in zip(rows, counts)]
    due = {
        nd.SequenceLast: [part[-1] if part else 0 for part in kept],
        nd.SequenceMask: [part + [0] * (3 - len(part)) for part in kept],
        nd.SequenceReverse: [[*part[::-1], *row[len(part) :]] for part, row in zip(kept, rows)],
    }
    with config.override(backend="reference"):
        for dtype in DTYPES:
            data = nd.array(rows if axis else rows.T, dtype=dtype)
            for function, values in due.items():
                result = function(data, lengths, axis=axis, **ON).asnumpy()
                assert result.dtype.name == dtype
                assert_close(result if axis else result.T, np.array(values).astype(dtype), 0)


def test_wild_lengths_are_clipped():
    data = nd.arange(1, 19).reshape(3, 6)
    lengths = nd.array([-5, np.nan, np.inf, -np.inf, 1e30, 2.9])
    assert_close(nd.SequenceLast(data, lengths, **ON), [0, 0, 15, 0, 17, 12])
    wide = nd.array(np.array([2**32 + 1, -(2**63), 2**63 - 1, 0, 1, 2]), dtype="int64")
    assert_close(nd.SequenceLast(data, wide, **ON), [13, 0, 15, 0, 5, 12])


def test_narrow_lengths_reach_no_further_than_they_say():
    data = nd.arange(600).reshape(300, 2)
    assert_close(nd.SequenceLast(data, nd.array([255, 1], dtype="uint8"), **ON), [508, 1])


def test_sequences_without_steps_give_zeros():
    data, lengths = nd.zeros((0, 2, 3)), nd.array([0, 4])
    assert_close(nd.SequenceLast(data, lengths, **ON), np.zeros((2, 3)))
    assert nd.SequenceReverse(data, lengths, **ON).shape == (0, 2, 3)
    layer, states = randomized(gluon.rnn.LSTM(4)), [normal(i, 1, 2, 4) for i in range(2)]
    outputs, finals = layer(data, states)
    assert outputs.shape == (0, 2, 4)
    assert_close(finals, states)
    assert_close(nd.ctc_loss(data, nd.zeros((2, 0))), [0, 0])


def test_softmax_over_no_elements_gives_zeros_and_no_gradient():
    x = nd.array([[np.nan, 1], [3, np.nan]])
    x.attach_grad()
    with autograd.record():
        y = nd.softmax(x, nd.array([0, 1], dtype="int32"), use_length=True)
    y.backward(normal(0, 2, 2))
    assert_close([y, x.grad], [[[0, 0], [1, 0]], np.zeros((2, 2))])


@pytest.mark.parametrize("naive", [False, True])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float32"])
def test_last_tags_index_a_hybridized_model_in_an_imperative_loss(dtype, naive):
    x, lengths = normal(0, 4, 3, 2), np.array([4, 1, 3])
    tags = np.random.randint(0, 5, (4, 3))
    model = randomized(nn.Dense(5, flatten=False, use_bias=False))
    # The tags and lengths pass through the hybridized block too, so that they are on the tape.
    net = Around(model, lambda F, model, x, tags, lengths: (model(x), tags + 0, lengths + 0))
    with config.override(naive=naive):
        with autograd.record():
            scores, *integers = net(x, nd.array(tags, dtype=dtype), nd.array(lengths, dtype=dtype))
            last = nd.SequenceLast(*integers, **ON)
            loss = nd.pick(nd.SequenceLast(scores, integers[1], **ON), last)
        loss.backward()
    ends = lengths - 1, np.arange(3)
    assert last.dtype == np.dtype(dtype)
    assert_close(model.weight.grad(), np.eye(5)[tags[ends]].T @ x.asnumpy()[ends])


def test_ctc_loss_takes_each_layout_and_weights():
    pred, label = normal(0, 2, 5, 4), nd.array([[0, 0, -1], [2, 1, 0]])
    due = nd.ctc_loss(pred.swapaxes(0, 1), label, blank_label="last")
    with config.override(backend="reference"):
        assert_close(gluon.loss.CTCLoss()(pred, label), due)
        loss = gluon.loss.CTCLoss("TNC", "TN", weight=2)
        loss.hybridize()
        lengths, weights = (nd.array([5, 5]), nd.array([2, 3])), nd.array([1, 3])
        assert_close(
            loss(pred.swapaxes(0, 1), label.T.relu(), *lengths, weights), due * weights * 2
        )
    with pytest.raises(mx.MXNetError, match="CTCLoss: layout"):
        gluon.loss.CTCLoss("NCT")


def test_ctc_gradients_survive_impossible_classes_and_nan_padding():
    scores = normal(0, 6, 2, 4).asnumpy()
    scores[:, :, 3], scores[4:, 0] = -np.inf, np.nan
    x, label = nd.array(scores), nd.array([[1, 2], [2, 2]])
    x.attach_grad()
    with config.override(backend="reference"):
        with autograd.record():
            loss = nd.ctc_loss(x, label, nd.array([4, 6]), use_data_lengths=True)
        loss.backward()
        assert_close(loss[0], nd.ctc_loss(x[:4, :1, :3], label[:1]))
    grad = x.grad.asnumpy()
    assert np.isfinite(grad).all() and grad[:4, :, :3].all() and not grad[4:, 0].any()


def test_ctc_loss_stays_exact_on_a_long_sequence():
    # One label has steps * (steps + 1) / 2 paths, each with a probability of 4 ** -steps.
    steps = 500
    due = steps * np.log(4) - np.log(steps * (steps + 1) / 2)
    with config.override(backend="reference"):
        assert_close(nd.ctc_loss(nd.zeros((steps, 1, 4)), nd.array([[2]])), [due], 1e-4)
