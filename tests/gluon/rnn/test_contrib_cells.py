"""`gluon.contrib.rnn`, held against the plain cells."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd, sym
from minigluon.gluon import rnn
from minigluon.gluon.contrib import rnn as more


class Unrolled(gluon.HybridBlock):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def hybrid_forward(self, F, x):
        return self.cell.unroll(3, x, merge_outputs=True)[0]


def unrolled(cell, x, hybrid=False):
    net = Unrolled(cell)
    net.hybridize(hybrid)
    return net(x).asnumpy()


def plain_cell(kind):
    cell = getattr(rnn, f"{kind}Cell")(4, input_size=2)
    cell.initialize()
    for parameter in cell.collect_params().values():
        parameter.set_data(nd.random.normal(shape=parameter.shape))
    return cell


@pytest.mark.parametrize("hybrid", [False, True])
def test_lstmp_with_the_identity_is_an_lstm(hybrid):
    plain, x = plain_cell("LSTM"), nd.random.normal(shape=(5, 3, 2))
    cell = more.LSTMPCell(4, 4, h2r_weight_initializer=mx.init.Constant(np.eye(4)))
    cell.initialize()
    for name, parameter in plain._reg_params.items():
        getattr(cell, name).set_data(parameter.data())
    assert_allclose(unrolled(cell, x, hybrid), unrolled(plain, x), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "layout"), [("RNN", "NCDHW"), ("LSTM", "NCHW"), ("GRU", "NCW"), ("LSTM", "NWC")]
)
def test_a_convolutional_cell_on_one_pixel_is_the_plain_cell(kind, layout):
    plain, x = plain_cell(kind), nd.random.normal(shape=(5, 3, 2))
    shape = [2 if axis == "C" else 1 for axis in layout[1:]]
    cell = getattr(more, f"Conv{len(layout) - 2}D{kind}Cell")(shape, 4, 1, 1, conv_layout=layout)
    cell.initialize()
    for name, parameter in cell._reg_params.items():
        parameter.set_data(getattr(plain, name).data().reshape(parameter.shape))
    got = unrolled(cell, x.reshape(5, 3, *shape), hybrid=kind == "LSTM")
    assert_allclose(got.reshape(5, 3, 4), unrolled(plain, x), atol=1e-5)


def test_a_convolutional_state_has_the_size_of_the_input_convolution():
    cell = more.Conv2DGRUCell((2, 9, 8), 4, 3, (3, 5), i2h_pad=(1, 0), i2h_dilate=2, h2h_dilate=2)
    cell.initialize()
    assert unrolled(cell, nd.ones((1, 3, 2, 9, 8))).shape == (1, 3, 4, 7, 4)
    with pytest.raises(MXNetError, match="h2h_kernel must be odd"):
        more.Conv1DRNNCell((2, 5), 4, 3, 2)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("rates", [(0.5, 0, 0), (0, 0.1, 0.5)])
def test_variational_masks_last_for_one_sequence(rates, hybrid):
    net = Unrolled(more.VariationalDropoutCell(rnn.DropoutCell(0), *rates))
    net.hybridize(hybrid)
    x = nd.ones((4, 3, 16))
    with autograd.train_mode():
        first, second = net(x).asnumpy(), net(x).asnumpy()
    assert set(first.flat) == {0, 2} and (first == first[:, :1]).all() and (first != second).any()
    assert (net(x).asnumpy() == 1).all()


def test_variational_state_dropout_masks_the_first_state():
    plain, x = plain_cell("LSTM"), nd.ones((5, 2))
    cell, (h, c) = more.VariationalDropoutCell(plain, drop_states=0.5), nd.ones((2, 5, 4))
    with autograd.train_mode():
        got = cell(x, [h, c])[0]
    assert_allclose(got.asnumpy(), plain(x, [cell.drop_states_mask, c])[0].asnumpy())


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_dynamic_unroll_is_unroll(dtype):
    cell, x = plain_cell("LSTM"), nd.random.normal(shape=(2, 3, 2))
    x[0, 1:] = np.nan
    options = {"layout": "NTC", "valid_length": nd.array([1.5, 3]).astype(dtype)}
    with autograd.record():
        outputs, states = more.rnn_cell.dynamic_unroll(cell, x, cell.begin_state(2), **options)
    outputs.backward()
    assert np.isfinite(cell.i2h_weight.grad().asnumpy()).all()
    due_outputs, due_states = cell.unroll(3, x, **options)
    for got, due in zip([outputs, *states], [due_outputs, *due_states], strict=True):
        assert_allclose(got.asnumpy(), due.asnumpy(), atol=1e-6)


def test_dynamic_unroll_draws_new_masks_for_each_sequence():
    cell, masks = more.VariationalDropoutCell(plain_cell("GRU"), drop_inputs=0.5), []
    mx.random.seed(0)
    for _ in range(2):
        with autograd.train_mode():
            more.rnn_cell.dynamic_unroll(cell, nd.ones((2, 16, 2)), cell.begin_state(16))
        masks.append(cell.drop_inputs_mask.asnumpy().tolist())
    assert masks[0] != masks[1]


def test_contrib_cells_name_their_outputs_by_step():
    cells = gluon.contrib.rnn
    for cell in (
        cells.LSTMPCell(4, 2, prefix="r_"),
        cells.Conv1DGRUCell((3, 8), 4, 3, 3, prefix="r_"),
    ):
        outputs, _ = cell.unroll(2, [sym.var("a"), sym.var("b")])
        assert sym.Group(outputs).list_outputs() == ["r_t0_out_output", "r_t1_out_output"]


def test_dynamic_unroll_takes_any_function_and_any_sequence_of_states():
    def step(x, states):
        return x + states[0], [x + states[0]]

    outputs, _ = more.rnn_cell.dynamic_unroll(step, nd.ones((2, 1, 1)), nd.ones((1, 1, 1)))
    assert outputs.asnumpy().ravel().tolist() == [2, 3]
    with pytest.raises(mx.MXNetError, match="begin_state must be a list"):
        more.rnn_cell.dynamic_unroll(step, nd.ones((2, 1, 1)), None)
