"""Cells: against the layers, against one sample at a time, and hybridized against imperative."""

import copy
import pickle

import numpy as np
import pytest
from sequence_tools import Around, assert_close, flat, normal, randomized, values_and_gradients
from shorthands import times_traced

import minigluon as mx
from minigluon import autograd, nd, sym
from minigluon.gluon import nn, rnn
from minigluon.support import config

pytestmark = pytest.mark.usefixtures("on_reference")


def stack(kind, *cells):
    made = kind()
    for cell in cells:
        made.add(cell)
    return made


def both_ways(size):
    return rnn.BidirectionalCell(rnn.GRUCell(size), rnn.LSTMCell(size))


CELLS = {
    "rnn": lambda: rnn.RNNCell(3),
    "lstm": lambda: rnn.LSTMCell(3, activation=nn.Swish(), recurrent_activation="softsign"),
    "gru": lambda: rnn.GRUCell(3),
    "dropout": lambda: rnn.DropoutCell(0.5),
    "zoneout": lambda: rnn.ZoneoutCell(rnn.LSTMCell(3), 0.3, 0.3),
    "residual": lambda: rnn.ResidualCell(rnn.GRUCell(4)),
    "stack": lambda: stack(rnn.SequentialRNNCell, rnn.LSTMCell(2), rnn.RNNCell(3)),
    "hybrid stack": lambda: stack(
        rnn.HybridSequentialRNNCell,
        rnn.ResidualCell(rnn.ZoneoutCell(rnn.GRUCell(4), 0.5)),
        rnn.DropoutCell(0.2),
        rnn.LSTMCell(3),
    ),
    "two ways": lambda: both_ways(3),
    "deep two ways": lambda: stack(
        rnn.SequentialRNNCell, rnn.ResidualCell(both_ways(2)), both_ways(3)
    ),
}
over_cells = pytest.mark.parametrize("name", CELLS)


@pytest.mark.parametrize("backend", ["reference", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "kind, make",
    [
        (rnn.LSTM, rnn.LSTMCell),
        (rnn.GRU, rnn.GRUCell),
        (rnn.RNN, lambda size, **names: rnn.RNNCell(size, "relu", **names)),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_cells_compute_what_layers_do(kind, make, backend):
    layer = randomized(kind(3, bidirectional=True, use_sequence_length=True, prefix="a_"))
    with layer.name_scope():
        shared = mx.gluon.Block(params=layer.collect_params())
    with shared.name_scope():
        cell = rnn.BidirectionalCell(make(3, prefix="l0_"), make(3, prefix="r0_"))
    x, lengths = normal(0, 3, 4, 2), nd.array([3, 0, 1, 7])

    def unrolled(F, cell, x, lengths):
        outputs, states = cell.unroll(3, x, layout="TNC", valid_length=lengths)
        half = len(states) // 2
        return outputs, [F.stack(*pair) for pair in zip(states[:half], states[half:])]

    due = values_and_gradients(lambda x: layer(x, layer.begin_state(4), lengths), layer, x)
    net = Around(cell, unrolled)
    with config.override(backend=backend):
        assert_close(values_and_gradients(lambda x: net(x, lengths), layer, x), due)


@over_cells
def test_valid_length_equals_unrolling_each_sample_alone(name):
    cell, x, lengths = randomized(CELLS[name]()), normal(0, 3, 5, 4), [2, 0, 5]
    x[0, 2:] = np.nan
    begin = cell.begin_state(3, func=nd.random.uniform)
    outputs, states = cell.unroll(5, x, begin, valid_length=nd.array(lengths, dtype="uint8"))
    for row, length in enumerate(lengths):
        due = [state[row : row + 1] for state in begin]
        if length:
            alone, due = cell.unroll(length, x[row : row + 1, :length], due, merge_outputs=True)
            assert_close(outputs[row, :length], alone[0])
        assert_close([state[row : row + 1] for state in states], due)
        assert not outputs.asnumpy()[row, length:].any()


@over_cells
def test_every_form_of_inputs_and_outputs_agrees(name):
    cell, x = randomized(CELLS[name]()), normal(0, 2, 3, 4)
    merged, states = cell.unroll(3, x, merge_outputs=True)
    steps = [x[:, step] for step in range(3)]
    listed, same = cell.unroll(3, steps)
    assert isinstance(listed, list)
    assert_close([nd.stack(*listed, axis=1), *same], [merged, *states])
    assert_close(cell.unroll(3, x.swapaxes(0, 1), layout="TNC", merge_outputs=False)[0], listed)
    assert_close(cell.unroll(3, steps, layout="TNC", merge_outputs=True)[0].swapaxes(0, 1), merged)
    if "two ways" not in name:
        carried = cell.begin_state(2)
        for step, due in zip(steps, listed):
            output, carried = cell(step, carried)
            assert_close(output, due)
        assert_close(carried, states)


@over_cells
@pytest.mark.parametrize("padded", [False, True])
def test_hybridizing_changes_nothing_in_training(name, padded):
    cell, x = randomized(CELLS[name]()), normal(0, 2, 3, 4)
    lengths = nd.array([3, 1]) if padded else None
    cell.unroll(3, x)

    def unrolled(F, cell, x, lengths):
        return cell.unroll(3, x, merge_outputs=True, valid_length=lengths)

    def run(net):
        mx.random.seed(1)
        return values_and_gradients(lambda x: net(x, lengths), cell, x)

    due = run(Around(cell, unrolled, hybridize=False))
    assert_close(run(Around(cell, unrolled)), due)
    assert_close(run(lambda *arrays: unrolled(nd, cell, *arrays)), due)  # Each step is compiled.


@over_cells
@pytest.mark.parametrize("hybridize", [False, True])
def test_states_follow_cast_and_the_device_of_the_data(name, hybridize):
    cell, ctx = CELLS[name](), mx.cpu(1)
    cell.cast("float16")
    cell.initialize(ctx=ctx)
    net = Around(cell, lambda F, cell, x: cell.unroll(2, x), hybridize)
    results = flat(net(nd.ones((3, 2, 4), ctx=ctx, dtype="float16")))
    assert {(y.dtype, y.context) for y in results} == {(np.float16, ctx)}
    assert all(state.dtype == np.float16 for state in cell.begin_state(3))


def test_a_traced_unroll_serves_every_batch_size():
    cell = randomized(CELLS["stack"]())

    def unrolled(F, cell, x):
        return cell.unroll(2, x, cell.begin_state(func=F.zeros), merge_outputs=True)[0]

    net = Around(cell, unrolled)
    for x in (normal(0, 3, 2, 4), normal(1, 5, 2, 4)):
        assert_close(net(x), cell.unroll(2, x, merge_outputs=True)[0])
    assert times_traced(net) == 1


class Counting(rnn.HybridRecurrentCell):
    """Adds 1 to its state, and outputs it."""

    def state_info(self, batch_size=0):
        return [{"shape": (batch_size, 500), "__layout__": "NC"}]

    def hybrid_forward(self, F, inputs, states):
        return states[0] + 1, [states[0] + 1]


def test_a_cell_of_ones_own_on_integer_inputs_has_a_floating_state():
    outputs, (state,) = Counting().unroll(3, nd.zeros((2, 3), dtype="int32"))
    assert state.dtype == np.float32
    assert_close(outputs, [np.full((2, 500), count) for count in (1, 2, 3)])


@pytest.mark.parametrize("hybridize", [False, True])
def test_zoneout_keeps_earlier_values_in_training(hybridize):
    x = nd.zeros((8, 2, 1))
    on_outputs = stack(rnn.HybridSequentialRNNCell, rnn.ZoneoutCell(Counting(), 0.25))
    on_states = rnn.ZoneoutCell(Counting(), zoneout_states=0.25)
    on_outputs.hybridize(hybridize)
    on_states.hybridize(hybridize)
    assert_close(on_outputs.unroll(2, x)[0][1], np.full((8, 500), 2))
    with autograd.train_mode():
        second = on_outputs.unroll(2, x)[0][1].asnumpy()
        state = on_states.unroll(2, x)[1][0].asnumpy()
    assert_close(np.array([np.mean(second == n) for n in range(3)]), [1 / 16, 3 / 16, 3 / 4], 0.03)
    assert_close(np.array([np.mean(state == n) for n in range(3)]), [1 / 16, 6 / 16, 9 / 16], 0.03)


def test_a_traced_zoneout_cell_can_be_copied_and_stepped():
    cell, x = randomized(CELLS["zoneout"]()), normal(0, 2, 3, 4)
    first = Around(cell, lambda F, cell, x: cell.unroll(3, x)[0])(x)[0]
    for each in (pickle.loads(pickle.dumps(cell)), copy.deepcopy(cell), cell):
        assert_close(each(x[:, 0], each.begin_state(2))[0], first)


def test_merged_dropout_shares_its_draw_along_the_sequences_axes():
    with autograd.train_mode():
        outputs, _ = rnn.DropoutCell(0.5, axes=(1,)).unroll(3, nd.ones((4, 3, 50)))
    assert_close(outputs[:, 0], outputs[:, 2])
    assert set(outputs.asnumpy().ravel()) == {0, 2}


def test_cells_have_the_names_of_mxnet():
    cell = rnn.ZoneoutCell(rnn.GRUCell(3, input_size=2, prefix="a_"), 0.1, 0.2)
    assert repr(cell) == "ZoneoutCell(p_out=0.1, p_state=0.2, GRUCell(2 -> 9))"
    assert list(cell.params) == ["a_i2h_weight", "a_h2h_weight", "a_i2h_bias", "a_h2h_bias"]
    cells = stack(rnn.SequentialRNNCell, cell, both_ways(2))
    paths = cells._collect_params_with_prefix()
    assert {"0.base_cell.i2h_weight", "1.r_cell.h2h_bias"} <= paths.keys()
    assert len(cells) == 2 and cells[0] is cell
    assert [info["shape"] for info in cells.state_info(5)] == [(5, 3), (5, 2), (5, 2), (5, 2)]


def gru():
    return randomized(rnn.GRUCell(3))


@pytest.mark.parametrize(
    "complaint, call",
    [
        ("5 steps long", lambda x: gru().unroll(5, x)),
        ("the number of inputs, 2", lambda x: gru().unroll(3, list(x))),
        ("GRUCell: length", lambda x: gru().unroll(0, x)),
        ("GRUCell: layout", lambda x: gru().unroll(3, x, layout="NC")),
        ("GRUCell: inputs", lambda x: gru().unroll(3, x.asnumpy())),
        ("valid_length must be of shape", lambda x: gru().unroll(3, x, valid_length=nd.ones(3))),
        ("valid_length must be an NDArray", lambda x: gru().unroll(3, x, valid_length=[1, 2])),
        (r"states\[0\] must be of shape \(2, 3\)", lambda x: gru().unroll(3, x, [nd.ones((1, 3))])),
        (
            r"states\[0\] is float16\[2, 3\] but the input is float32",
            lambda x: gru().unroll(3, x, [nd.ones((2, 3), dtype="float16")]),
        ),
        ("a list of 3", lambda x: both_ways(2).unroll(3, x, [x])),
        ("Use unroll", lambda x: both_ways(2)(x, [])),
        ("able to step", lambda x: rnn.ZoneoutCell(both_ways(2))),
        ("must be a RecurrentCell", lambda x: rnn.SequentialRNNCell().add(nn.Dense(2))),
        ("RNNCell: activation", lambda x: rnn.RNNCell(2, "gelu")),
    ],
)
def test_wrong_arguments_to_cells_are_named(complaint, call):
    with pytest.raises(mx.MXNetError, match=complaint):
        call(nd.ones((2, 3, 4)))


@over_cells
def test_unroll_builds_a_graph_without_shapes(name):
    cell, x = randomized(CELLS[name]()), normal(0, 2, 3, 4)
    due = cell.unroll(3, x, merge_outputs=True)[0].shape
    graph, _ = cell.unroll(3, mx.sym.var("x"), valid_length=mx.sym.var("lengths"))
    assert graph.infer_shape(x=x.shape, lengths=(2,))[1] == [due]


@pytest.mark.parametrize("kind", [rnn.RNNCell, rnn.LSTMCell, rnn.GRUCell])
def test_a_cells_outputs_are_named_by_step(kind):
    outputs, _ = kind(4, prefix="r_").unroll(2, [sym.var("a"), sym.var("b")])
    assert sym.Group(outputs).list_outputs() == ["r_t0_out_output", "r_t1_out_output"]
