"""Binding a symbol to arrays, and running it."""

from unittest import mock

import numpy as np
import pytest
from shorthands import values

import minigluon as mx
from minigluon import autograd, cpu, nd, sym
from minigluon.base import MXNetError
from minigluon.support import config

a, b = sym.var("a"), sym.var("b")


def normalized():
    dense = sym.FullyConnected(sym.var("data"), num_hidden=2, name="fc")
    return sym.SoftmaxOutput(sym.BatchNorm(dense, name="bn"), name="softmax")


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_passes_read_and_write_the_bound_arrays(backend):
    x, y, grad = nd.array([1, 2]), nd.array([3, 4]), nd.zeros(2)
    with config.override(backend=backend):
        executor = (a * b).bind(cpu(), {"a": x, "b": y}, {"a": grad})
        (output,) = executor.outputs
        y[:] = 5
        executor.forward(is_train=True)
        executor.backward(nd.array([1, 10]))
    assert (values(output), values(grad)) == ([5, 10], [5, 50])
    assert executor.grad_arrays[1] is None and executor.arg_dict["a"] is x


@pytest.mark.parametrize("requests", [["add", "null"], {"a": "add"}])
def test_gradients_follow_their_requests(requests):
    grads = [nd.ones(1), nd.ones(1)]
    executor = (a * b).bind(cpu(), [nd.array([2]), nd.array([3])], grads, requests)
    executor.forward()
    executor.backward()
    executor.backward({executor._symbol.list_outputs()[0]: nd.array([2])})
    assert list(map(values, grads)) == [[10], [1]]


def test_a_gradient_that_nothing_reaches_is_zeroed():
    grads = [nd.ones(1), nd.ones(1)]
    executor = (a + sym.BlockGrad(b)).bind(cpu(), [nd.ones(1), nd.ones(1)], grads)
    executor.forward(True)
    executor.backward(grads[1])
    assert list(map(values, grads)) == [[1], [0]]


def test_variables_of_one_name_sum_their_gradients():
    executor = (a * sym.var("a")).simple_bind(cpu(), a=(1,))
    executor.forward(True, a=np.array([3]))
    executor.backward()
    assert values(executor.grad_dict["a"]) == [6]


def test_backward_uses_the_dropout_mask_of_forward():
    executor = sym.Dropout(a, p=0.5).simple_bind(cpu(), a=(64,))
    (kept,) = executor.forward(True, a=nd.ones(64))
    executor.backward()
    assert set(values(kept)) == {0, 2} and values(executor.grad_dict["a"]) == values(kept)


def test_statistics_move_once_for_each_training_pass():
    executor = sym.BatchNorm(a, momentum=0.5, name="bn").simple_bind(cpu(), a=(2, 1))
    executor.forward(a=nd.array([[2], [6]]))
    executor.backward()
    assert values(executor.aux_dict["bn_moving_mean"]) == [0]
    with autograd.record():
        executor.forward(True)
        executor.backward()
    assert values(executor.aux_dict["bn_moving_mean"]) == [2]


def test_reshaping_shares_memory_and_asks_before_it_changes_more():
    executor = normalized().simple_bind(cpu(), data=(4, 3))
    small = executor.reshape(data=(2, 3), softmax_label=(2,))
    small.arg_dict["data"][:] = 1
    assert values(executor.arg_dict["data"].sum(axis=1)) == [3, 3, 0, 0]
    assert small.arg_dict["fc_weight"] is executor.arg_dict["fc_weight"]
    with pytest.raises(MXNetError, match="partial_shaping"):
        executor.reshape(data=(2, 3))
    with pytest.raises(MXNetError, match="allow_up_sizing"):
        executor.reshape(data=(5, 3), softmax_label=(5,))
    assert executor.reshape(True, True, data=(5, 3)).forward()[0].shape == (5, 2)


def test_simple_bind_shares_what_it_is_told_to():
    net, buffer = normalized(), {}
    first = net.simple_bind(cpu(), shared_buffer=buffer, data=(4, 3))
    sharing = {"shared_arg_names": ["fc_weight"], "shared_exec": first, "shared_buffer": buffer}
    second = net.simple_bind(cpu(), data=(2, 3), **sharing)
    second.arg_dict["data"][:] = 1
    assert second.grad_dict["fc_weight"] is first.grad_dict["fc_weight"]
    assert second.aux_arrays[0] is first.aux_arrays[0]
    assert values(first.arg_dict["data"].sum()) == [6]


def test_context_groups_place_the_arrays():
    with mx.AttrScope(ctx_group="far"):
        far = sym.var("far")
    executor = (a * far).simple_bind(cpu(), group2ctx={"far": cpu(1)}, a=(1,))
    executor.forward(True, a=nd.array([2]), far=nd.array([3]))
    executor.backward()
    assert executor.grad_dict["far"].context == cpu(1) and values(executor.grad_dict["far"]) == [2]


def test_copying_parameters_is_all_or_nothing():
    executor = (a + b).simple_bind(cpu(), a=(1,))
    with pytest.raises(ValueError, match="allow_extra_params"):
        executor.copy_params_from({"a": nd.ones(1), "c": nd.ones(1)})
    assert values(executor.arg_dict["a"]) == [0]
    executor.copy_params_from({"a": nd.ones(1), "c": nd.ones(1)}, allow_extra_params=True)
    assert values(executor.forward()[0]) == [1]


def test_a_monitor_sees_inside_and_leaves_the_gradients_alone():
    executor = sym.square(sym.relu(a, name="r"), name="s").simple_bind(cpu(), a=(1,))
    monitor = mx.mon.Monitor(2, lambda x: x.sum())
    monitor.install(executor)
    seen = []
    for _ in range(2):
        monitor.tic()
        executor.forward(True, a=nd.array([3]))
        executor.backward()
        seen.append(monitor.toc())
    assert seen == [[(1, "r_output", "3.0\t"), (1, "s_output", "9.0\t"), (1, "a", "3.0\t")], []]
    assert values(executor.grad_dict["a"]) == [6]
    assert "Op:relu, Name=r" in executor.debug_str()


def test_sparse_arrays_stay_sparse():
    rows = nd.sparse.csr_matrix(([2.0], [7], [0, 1]), shape=(1, 10**6))
    net = sym.dot(sym.var("x", stype="csr"), sym.var("w", shape=(10**6, 1)))
    executor = net.simple_bind(cpu(), ["null", "write"], x=rows.shape)
    executor.arg_dict["w"][:] = 3
    for _ in range(2):
        assert values(executor.forward(True, x=rows)[0]) == [[6]]
        executor.backward()
    grad = executor.grad_dict["w"]
    assert (grad.stype, values(grad.indices), values(grad.data)) == ("row_sparse", [7], [[2]])


def test_a_second_backward_pass_on_sparse_arrays_belongs_to_the_same_forward_pass():
    product = sym.dot(sym.var("x", stype="csr"), sym.var("w", shape=(2, 32)))
    net = sym.Dropout(sym.BatchNorm(product, name="norm"))
    executor = net.simple_bind(cpu(), x=(2, 2))
    executor.forward(True, x=nd.eye(2).tostype("csr"), w=nd.ones((2, 32)), norm_beta=nd.ones(32))
    for _ in range(2):
        executor.backward()
        assert values(executor.grad_dict["norm_beta"]) == values(executor.outputs[0].sum(0))
        assert values(executor.aux_dict["norm_moving_mean"]) == pytest.approx([0.1] * 32)


def test_an_update_after_a_sparse_backward_pass_copies_no_table(monkeypatch):
    net = sym.Embedding(sym.var("x"), sym.var("w"), 10**6, 1, sparse_grad=True)
    executor = net.simple_bind(cpu(), ["null", "write"], x=(1,))
    executor.forward(True)
    executor.backward()
    copy = mock.Mock(wraps=cpu().device.copy_of)
    monkeypatch.setattr(type(cpu().device), "copy_of", copy)
    executor.arg_dict["w"][0] = 1
    assert all(call.args[0].size < 10**6 for call in copy.call_args_list)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: a.bind(None, [nd.ones(1)]), TypeError, "Context"),
        (lambda: a.bind(cpu(), [np.ones(1)]), TypeError, "NDArrays"),
        (lambda: (a + b).bind(cpu(), {"a": nd.ones(1)}), ValueError, "no array for b"),
        (lambda: a.bind(cpu(1), [nd.ones(1)]), MXNetError, "as_in_context"),
        (lambda: a.bind(cpu(), [nd.ones(1)], [nd.ones(2)]), MXNetError, "its gradient"),
        (lambda: a.simple_bind(cpu(), "sum", a=(1,)), ValueError, "grad_req"),
        (lambda: a.simple_bind(cpu()), MXNetError, "do not settle"),
        (lambda: a.simple_bind(cpu(), a=(1,)).forward(a=nd.ones(2)), ValueError, "shape"),
        (lambda: a.simple_bind(cpu(), a=(1,)).forward(c=nd.ones(1)), TypeError, "'c'"),
        (lambda: a.simple_bind(cpu(), a=(1,)).backward(nd.ones(2)), ValueError, "shape"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_reshape_keeps_variables_of_one_name_one_input():
    executor = (sym.var("x") * sym.var("x")).simple_bind(cpu(), x=(3,)).reshape(x=(2,))
    executor.forward(True, x=nd.array([3, 4]))
    executor.backward()
    assert values(executor.grad_dict["x"]) == [6, 8]


def test_reshape_leaves_an_array_without_axes_as_it_is():
    with mx.np_shape():
        executor = sym.broadcast_mul(a, b).simple_bind(cpu(), a=(3,), b=()).reshape(a=(2,))
    assert [x.shape for x in executor.arg_arrays] == [(2,), ()]


@pytest.mark.parametrize(
    ("shapes", "message", "due"),
    [({"c": None}, "no input 'c'", (3, 2)), ({"a": (0, 1)}, "unknown sizes", (0, 1))],
)
def test_reshape_warns_of_what_it_cannot_follow(shapes, message, due):
    executor = sym.relu(a).simple_bind(cpu(), a=(3, 2))
    with pytest.warns(UserWarning, match=message):
        assert executor.reshape(**shapes).forward()[0].shape == due
    with pytest.raises(MXNetError, match="of sizes"):
        executor.reshape(a="x")
    with pytest.raises(MXNetError, match="unknown sizes"):
        executor.reshape(a=(-1, 2))
