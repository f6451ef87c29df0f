"""Random models of sequences, compiled and partly hybridized, equal the imperative reference."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sequence_tools import Around, assert_close, randomized, values_and_gradients

import minigluon as mx
from minigluon import nd
from minigluon.gluon import nn, rnn
from minigluon.support import config

ON = {"use_sequence_length": True}
WIDTH = 4  # Every stage maps (time, batch, WIDTH) to the same shape.
TOLERANCES = {"float64": 1e-10, "float32": 2e-5, "float16": 1e-2, "bfloat16": 6e-2}


def layer_stage(kind, padded, bidirectional, layers):
    size = WIDTH // (1 + bidirectional)
    options = {"bidirectional": bidirectional, "dropout": 0.25, "use_sequence_length": padded}
    return (
        kind(size, layers, input_size=WIDTH, **options),
        lambda F, layer, x, tags, lengths: layer(x, None, lengths if padded else None),
    )


def cell_stage(steps):
    cell = rnn.ResidualCell(rnn.ZoneoutCell(rnn.GRUCell(WIDTH, input_size=WIDTH), 0.25, 0.25))
    return cell, lambda F, cell, x, tags, n: cell.unroll(steps, x, None, "TNC", True, n)[0]


def attend(F, dense, x, tags, lengths):
    mixed = dense(x)
    scores = F.contrib.interleaved_matmul_selfatt_qk(mixed, heads=1)
    ends = F.broadcast_axis(lengths.reshape(-1, 1), axis=1, size=x.shape[0])
    weights = F.softmax(scores, ends, use_length=True)
    return F.contrib.interleaved_matmul_selfatt_valatt(mixed, weights, heads=1)


def add_reversed_tags(F, table, x, tags, lengths):
    return x + table(F.SequenceReverse(tags, lengths, **ON))


def scale_by_last_tag(F, _, x, tags, lengths):
    chosen = F.pick(F.SequenceLast(x, lengths, **ON), F.SequenceLast(tags, lengths, **ON))
    return x * F.sigmoid(chosen).reshape(1, -1, 1)


def mask(F, _, x, tags, lengths):
    return F.SequenceMask(x.swapaxes(0, 1), lengths, value=0.5, axis=1, **ON).swapaxes(0, 1)


def reverse(F, _, x, tags, lengths):
    return F.SequenceReverse(x, lengths, **ON)


def add_ctc_loss(F, _, x, tags, lengths):
    loss = F.ctc_loss(x, tags.T[:, :2], lengths, use_data_lengths=True)
    return x + F.tanh(loss * 0.25).reshape(1, -1, 1)


FLAG = st.booleans()
STAGES = st.one_of(
    st.tuples(st.sampled_from([rnn.LSTM, rnn.GRU, rnn.RNN]), FLAG, FLAG, st.integers(1, 2)).map(
        lambda options: lambda steps: layer_stage(*options)
    ),
    st.sampled_from(
        [
            lambda steps: (nn.Embedding(WIDTH, WIDTH), add_reversed_tags),
            lambda steps: (None, scale_by_last_tag),
            lambda steps: (None, mask),
            lambda steps: (None, reverse),
            lambda steps: (None, add_ctc_loss),
            lambda steps: (nn.Dense(3 * WIDTH, flatten=False, in_units=WIDTH), attend),
            cell_stage,
        ]
    ),
)
INDEX_DTYPES = st.sampled_from(["int32", "int64", "uint8", "float32"])


def chained(F, stages, x, tags, lengths):
    for stage in stages:
        x = stage(x, tags, lengths)
    return x


def run(groups, dtype, inputs, hybridize):
    """Build the model, the same each time, and return its values and gradients."""
    np.random.seed(0)
    model = nn.Sequential()
    for makers, compiled in groups:
        stages = nn.HybridSequential()
        stages.add(*(Around(*make(len(inputs[0])), hybridize=False) for make in makers))
        model.add(Around(stages, chained, hybridize and compiled))
    model.cast(dtype)
    randomized(model)
    x, tags, lengths = (nd.array(given, dtype=given.dtype) for given in inputs)
    mx.random.seed(0)
    return values_and_gradients(lambda x: chained(nd, model, x, tags, lengths), model, x)


@settings(max_examples=max(settings().max_examples // 10, 1))
@given(
    groups=st.lists(
        st.tuples(st.lists(STAGES, min_size=1, max_size=2), FLAG), min_size=2, max_size=3
    ),
    dtype=st.sampled_from(list(TOLERANCES)),
    tag_dtype=INDEX_DTYPES,
    length_dtype=INDEX_DTYPES,
    steps=st.sampled_from([3, 1, 5]),
    lengths=st.lists(st.sampled_from([2, 0, 1, 3, 6]), min_size=1, max_size=3),
)
def test_mixed_models_equal_the_reference(groups, dtype, tag_dtype, length_dtype, steps, lengths):
    rng = np.random.RandomState(0)
    inputs = (
        rng.standard_normal((steps, len(lengths), WIDTH)).astype(dtype),
        rng.randint(0, WIDTH, (steps, len(lengths))).astype(tag_dtype),
        np.array(lengths, length_dtype),
    )
    with config.override(backend="reference"):
        due = run(groups, dtype, inputs, hybridize=False)
    found = run(groups, dtype, inputs, hybridize=True)
    assert {np.dtype(array.dtype).name for array in found} == {dtype}
    assert_close(found, due, TOLERANCES[dtype])
