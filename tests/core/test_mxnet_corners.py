"""Corners in which programs that were written for MXNet once failed."""

import pytest

from minigluon import autograd, gluon, nd, np, npx, sym


def test_a_target_shape_replaces_pad_and_adj():
    options = {"kernel": (3, 3), "stride": (2, 2), "num_filter": 1, "target_shape": (8, 8)}
    x, w = nd.ones((1, 1, 4, 4)), nd.ones((1, 1, 3, 3))
    y = nd.Deconvolution(x, w, pad=(99, 99), adj=(101, 101), **options)
    assert (y == nd.Deconvolution(x, w, **options)).min().asscalar() == 1


def test_scalars_and_empty_arrays_of_np():
    x = np.array(3.0)
    assert npx.shape_array(x).shape == (0,)
    assert [npx.softmax(x).tolist(), npx.log_softmax(data=x, axis=0).tolist()] == [1, 0]
    empty = np.ones((0, 2))
    empty.attach_grad()
    with autograd.record():
        y = np.resize(empty, (2,))
    y.backward()
    assert y.tolist() == [0, 0]
    with pytest.raises(ValueError, match="different axes"):
        np.rot90(empty, 2, (0, 0))


@pytest.mark.parametrize(("name", "value"), [("broadcast_mul", 2), ("broadcast_div", 0.5)])
def test_scaling_the_columns_of_a_csr_matrix_keeps_it_sparse(name, value):
    y = getattr(nd, name)(nd.eye(2).tostype("csr"), nd.array([[1, 2]]))
    assert y.stype == "csr" and y.data.asnumpy().tolist() == [1, value]


def test_contrib_cells_name_their_outputs_by_step():
    cells = gluon.contrib.rnn
    for cell in (
        cells.LSTMPCell(4, 2, prefix="r_"),
        cells.Conv1DGRUCell((3, 8), 4, 3, 3, prefix="r_"),
    ):
        outputs, _ = cell.unroll(2, [sym.var("a"), sym.var("b")])
        assert sym.Group(outputs).list_outputs() == ["r_t0_out_output", "r_t1_out_output"]


def test_wrong_arguments_are_value_errors():
    block = gluon.nn.Activation("relu")
    block.hybridize()
    for call in (lambda: sym.var("a", attr={"x": 1}), lambda: block(nd.ones(1).asnumpy())):
        with pytest.raises(ValueError):
            call()


def test_functions_that_numpy_has_dropped():
    x = np.array([[4, 1], [2, 3], [0, 7]])
    assert np.msort(x).tolist() == [[0, 1], [2, 3], [4, 7]]
    assert np.in1d(x[:2], [1, 2]).tolist() == [False, True, True, False]
    assert np.trapz(x, dx=2).tolist() == [5, 5, 7]
    assert np.trapz(x, [0, 1, 3], axis=0).tolist() == [5, 12]


def test_np_functions_on_variables_are_right_or_refused():
    a = sym.var("a").as_np_ndarray()
    assert sym.np.trace(a).eval(a=nd.eye(3))[0].asscalar() == 3
    with pytest.raises(AttributeError, match="no shape"):
        sym.np.polyval(a, a)


def test_an_out_grad_may_differ_in_axes_of_size_one():
    x = nd.ones((2, 3))
    x.attach_grad()
    with autograd.record():
        y = x.sum(1)
    with pytest.raises(RuntimeError, match="out_grad must be like"):
        y.backward(nd.ones((3, 1)))
    y.backward(nd.array([[2], [3]]))
    assert x.grad.asnumpy().tolist() == [[2] * 3, [3] * 3]


def test_reshape_like_takes_scalars():
    assert npx.reshape_like(np.ones(1), np.ones(())).shape == ()
    assert npx.reshape_like(np.ones(()), np.ones((1, 1))).shape == (1, 1)
