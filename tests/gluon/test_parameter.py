"""A parameter's life: shape, initialization, contexts, gradients and dtype."""

import threading
import time

import numpy as np
import pytest
from shorthands import values

import minigluon as mx
from minigluon import autograd, gluon, nd

TWO = [mx.cpu(0), mx.cpu(1)]


def ready(shape=(2,), ctx=None, **kwargs):
    parameter = gluon.Parameter("weight", shape=shape, **{"init": "ones", **kwargs})
    parameter.initialize(ctx=ctx)
    return parameter


def waiting(**kwargs):
    return ready((2, 0), allow_deferred_init=True, **kwargs)


def backpropagate(parameter):
    with autograd.record():
        loss = parameter.data() * 3
    loss.backward()


def test_every_context_gets_its_own_copy_of_one_draw():
    parameter = ready((8,), TWO, init="normal")
    first, second = parameter.list_data()
    assert [first.context, second.context] == parameter.list_ctx() == TWO
    assert [gradient.context for gradient in parameter.list_grad()] == TWO
    assert values(first) == values(second)
    first[:] = 0
    assert second.asnumpy().all()
    with mx.cpu(1):
        assert parameter.data() is second


def test_a_missing_context_is_named():
    with pytest.raises(mx.MXNetError, match=r"'weight' is on \[cpu\(0\)\].*cpu\(1\)"):
        ready().data(mx.cpu(1))


@pytest.mark.parametrize("method", ["data", "grad", "list_data", "list_grad", "list_ctx"])
def test_reading_before_initialize_says_what_to_call(method):
    with pytest.raises(mx.MXNetError, match=r"'weight' has not been initialized.*initialize\(\)"):
        getattr(gluon.Parameter("weight", shape=2), method)()


def test_initializer_precedence_is_argument_then_own_then_default():
    def first_value(own, **kwargs):
        parameter = gluon.Parameter("bias", shape=1, init=own)
        parameter.initialize(default_init=mx.init.Constant(3), **kwargs)
        return parameter.data().asscalar()

    assert first_value("ones", init=mx.init.Constant(2)) == 2
    assert first_value("ones") == 1
    assert first_value(None) == 3


def test_second_initialize_warns_unless_forced():
    parameter = ready()
    with pytest.warns(UserWarning, match="force_reinit"):
        parameter.initialize("zeros")
    assert values(parameter.data()) == [1, 1]
    parameter.initialize("zeros", force_reinit=True)
    assert values(parameter.data()) == [0, 0]


def test_a_failing_initializer_keeps_the_old_values():
    parameter = ready()
    with pytest.raises(mx.MXNetError, match="Xavier"):
        parameter.initialize(mx.init.Xavier(), force_reinit=True)
    assert values(parameter.data()) == [1, 1]


def test_unknown_shape_needs_permission_to_wait():
    with pytest.raises(mx.MXNetError, match="allow_deferred_init"):
        ready((2, 0))


def test_deferred_initialization_keeps_later_changes_of_context_and_dtype():
    parameter = waiting()
    with pytest.raises(gluon.DeferredInitializationError, match=r"\(2, 0\)"):
        parameter.data()
    parameter.reset_ctx(TWO)
    parameter.cast("float64")
    parameter.shape = (0, 3)
    parameter._finish_deferred_init()
    assert not parameter._deferred_init
    assert [(a.shape, a.dtype, a.context) for a in parameter.list_data()] == [
        ((2, 3), np.float64, context) for context in TWO
    ]


def test_racing_threads_initialize_once():
    calls = []

    class Slow(mx.init.Initializer):
        def _init_weight(self, name, array):
            calls.append(name)
            time.sleep(0.02)

    parameter = waiting(init=Slow())
    parameter.shape = (2, 3)
    threads = [threading.Thread(target=parameter._finish_deferred_init) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert calls == ["weight"]


@pytest.mark.parametrize("shape", [(3, 3), (2,), (2, 3, 1)])
def test_known_sizes_cannot_change(shape):
    parameter = waiting()
    with pytest.raises(mx.MXNetError, match=r"\(2, 0\)"):
        parameter.shape = shape
    assert parameter.shape == (2, 0)


def test_set_data_writes_every_copy_in_place_in_the_parameters_dtype():
    parameter = ready(ctx=TWO)
    arrays = parameter.list_data()
    parameter.set_data(nd.array([4, 5], dtype="float64"))
    assert [(values(array), array.dtype) for array in arrays] == [([4, 5], np.float32)] * 2


def test_set_data_ends_the_wait_and_does_not_alias():
    parameter, source = waiting(), nd.full((2, 1), 7)
    parameter.set_data(source)
    source[:] = 0
    assert values(parameter.data()) == [[7], [7]]
    assert parameter.grad().shape == (2, 1)


def test_set_data_keeps_float64_digits_of_numpy_input():
    parameter = ready((1,), dtype="float64")
    parameter.set_data(np.array([0.1]))
    assert values(parameter.data()) == [0.1]


@pytest.mark.parametrize("shape", [(1,), (0,), (2, 1)])
def test_set_data_does_not_broadcast(shape):
    with pytest.raises(mx.MXNetError, match="set_data got"):
        ready().set_data(nd.zeros(shape))


@pytest.mark.parametrize(("request_", "expected"), [("write", 3), ("add", 6)])
def test_gradients_are_written_or_added_until_zeroed(request_, expected):
    parameter = ready(grad_req=request_)
    backpropagate(parameter)
    backpropagate(parameter)
    assert values(parameter.grad()) == [expected] * 2
    parameter.zero_grad()
    assert values(parameter.grad()) == [0, 0]


def test_freezing_and_thawing_keep_the_array():
    parameter = ready()
    array = parameter.data()
    parameter.grad_req = "null"
    with pytest.raises(mx.MXNetError, match="grad_req is 'null'"):
        parameter.grad()
    parameter.grad_req = "write"
    backpropagate(parameter)
    assert parameter.data() is array
    assert values(parameter.grad()) == [3, 3]


def test_a_parameter_that_is_not_differentiable_stays_frozen():
    parameter = ready(differentiable=False)
    parameter.grad_req = "write"
    assert parameter.grad_req == "null"
    assert parameter.data().grad is None


def test_cast_converts_values_and_accumulated_gradients():
    parameter = ready(grad_req="add")
    backpropagate(parameter)
    parameter.cast("float16")
    backpropagate(parameter)
    assert parameter.dtype == parameter.data().dtype == parameter.grad().dtype == np.float16
    assert values(parameter.grad()) == [6, 6]


def test_reset_ctx_moves_the_values():
    parameter = ready()
    parameter.reset_ctx(mx.cpu(1))
    assert parameter.data().context == parameter.grad().context == mx.cpu(1)
    assert values(parameter.data()) == [1, 1]


def test_constant_ignores_initializers_and_gradients():
    constant = gluon.Constant("table", nd.array([1, 2], dtype="int32"))
    constant.initialize("zeros")
    with pytest.warns(UserWarning, match="grad_req"):
        constant.grad_req = "write"
    assert values(constant.data()) == [1, 2]
    assert (constant.data().dtype, constant.grad_req) == (np.int32, "null")


@pytest.mark.parametrize(
    "wrong",
    [
        {"stype": "coo"},
        {"grad_stype": "coo"},
        {"grad_req": "sum"},
        {"shape": (2, 1.5)},
        {"shape": (-2,)},
        {"dtype": "complex64"},
    ],
    ids=str,
)
def test_wrong_arguments_are_named(wrong):
    with pytest.raises(mx.MXNetError, match=next(iter(wrong))):
        gluon.Parameter("weight", **wrong)


@pytest.mark.parametrize("ctx", ["cpu", [], [mx.cpu(), 0]], ids=str)
def test_wrong_contexts_are_refused_before_any_wait(ctx):
    with pytest.raises(mx.MXNetError, match="ctx must be"):
        waiting(ctx=ctx)


def test_get_merges_what_two_callers_know():
    params = gluon.ParameterDict("net_")
    first = params.get("weight", shape=(2, 0))
    assert params.get("weight", shape=(0, 3), init="ones", dtype="float32") is first
    assert params.get("weight", init=mx.init.One()) is first
    assert (first.name, first.shape, first.init) == ("net_weight", (2, 3), "ones")


@pytest.mark.parametrize(
    "conflict",
    [{"dtype": "float16"}, {"lr_mult": 2}, {"init": "zeros"}, {"grad_req": "add"}],
    ids=str,
)
def test_get_refuses_a_conflict_and_changes_nothing(conflict):
    params = gluon.ParameterDict()
    weight = params.get("weight", shape=(2, 0), init="ones")
    with pytest.raises(mx.MXNetError, match=next(iter(conflict))):
        params.get("weight", shape=(2, 3), **conflict)
    assert weight.shape == (2, 0)


def test_get_constant_creates_finds_and_refuses():
    params = gluon.ParameterDict()
    params.get("weight")
    table = params.get_constant("table", [1, 2])
    assert params.get_constant("table") is params.get_constant("table", [1, 2]) is table
    for arguments, message in [
        (("table", [1, 3]), "another value"),
        (("weight", [1]), "not a Constant"),
        (("absent",), "no constant"),
    ]:
        with pytest.raises(mx.MXNetError, match=message):
            params.get_constant(*arguments)


def test_update_refuses_two_parameters_of_one_name():
    first, second = gluon.ParameterDict(), gluon.ParameterDict()
    first.get("weight")
    second.get("bias")
    second.get("weight")
    with pytest.raises(mx.MXNetError, match="named 'weight'"):
        first.update(second)
    assert list(first) == ["weight"]


def test_dict_methods_reach_every_parameter():
    params = gluon.ParameterDict()
    weight, bias = params.get("weight", shape=1), params.get("bias", shape=1, init="zeros")
    params.initialize(mx.init.Constant(2))
    params.setattr("lr_mult", 0.5)
    params.reset_ctx(mx.cpu(1))
    backpropagate(bias)
    params.zero_grad()
    assert [values(weight.data()), values(bias.data()), values(bias.grad())] == [[2], [0], [0]]
    assert (weight.lr_mult, bias.lr_mult, params.list_ctx()) == (0.5, 0.5, [mx.cpu(1)])


def test_verbose_initialization_logs_each_name(caplog):
    layer = gluon.nn.Dense(1, in_units=1, prefix="layer_")
    with caplog.at_level("INFO"):
        layer.initialize(verbose=True)
    assert "layer_weight" in caplog.text
    assert "layer_bias" in caplog.text
