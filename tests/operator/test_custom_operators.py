"""Operators that users write in Python, called on arrays, in blocks and in graphs."""

import gc
import json
import weakref

import numpy as np
import pytest
from shorthands import block_of, values

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd, sym
from minigluon.operator import CustomOp, CustomOpProp, register

pytestmark = pytest.mark.usefixtures("on_reference")

X = np.array([[1, -2, 3], [0.5, 2, -1]], "float32")
calls, instances = [], weakref.WeakSet()


class Square(CustomOp):
    """Its gradient uses what `forward` left on the instance."""

    def __init__(self, scale):
        self.scale = scale
        instances.add(self)

    def forward(self, is_train, req, in_data, out_data, aux):
        calls.append((is_train, in_data[0].context))
        self.slope = 2 * self.scale * in_data[0]
        self.assign(out_data[0], req[0], self.scale * in_data[0] ** 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], self.slope * out_grad[0])


@register("square")
class SquareProp(CustomOpProp):
    def __init__(self, scale="1"):
        super().__init__()
        assert isinstance(scale, str)
        self.scale = float(scale)

    def create_operator(self, ctx, shapes, dtypes):
        return Square(self.scale)


class Loss(CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0].asnumpy() * 2)
        self.assign(out_data[1], req[1], in_data[0].argmax(1).astype("int32"))
        self.assign(aux[0], "add", 1)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_data[0] - in_data[1].reshape(-1, 1) + aux[0])


@register("loss")
class LossProp(CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_arguments(self):
        return ["data", "label"]

    def list_outputs(self):
        return ["output", "best"]

    def list_auxiliary_states(self):
        return ["count"]

    def infer_shape(self, in_shape):
        rows = in_shape[0][:1]
        return [in_shape[0], rows], [in_shape[0], rows], [[1]]

    def infer_type(self, in_type):
        return in_type, [in_type[0], np.int32], [in_type[0]]

    def create_operator(self, ctx, shapes, dtypes):
        return Loss()


def tracked(data=X, ctx=None):
    x = nd.array(data, ctx)
    x.attach_grad()
    return x


@pytest.mark.parametrize("ctx", [mx.cpu(), pytest.param(mx.gpu(), marks=pytest.mark.gpu)])
@pytest.mark.parametrize("hybridized", [False, True])
def test_each_call_runs_once_and_keeps_its_own_state(hybridized, ctx):
    block = block_of(lambda F, x: F.Custom(x + 1, scale=3, op_type="square") * 2, hybridized)
    first, second = tracked(X, ctx), tracked(-X, ctx)
    calls.clear()
    with autograd.record():
        results = [block(first), block(second)]
    gc.collect()
    autograd.backward(results)
    block(first)
    assert calls == [(True, ctx), (True, ctx), (False, ctx)]
    np.testing.assert_allclose(results[0].asnumpy(), 6 * (X + 1) ** 2)
    np.testing.assert_allclose(first.grad.asnumpy(), 12 * (X + 1))
    np.testing.assert_allclose(second.grad.asnumpy(), 12 * (1 - X))


def test_instances_do_not_pile_up():
    block, x = block_of(lambda F, x: F.Custom(x, op_type="square")), tracked()
    gc.collect()
    before = len(instances)
    for _ in range(5):
        with autograd.record():
            block(x), nd.Custom(x, op_type="square")
    gc.collect()
    assert len(instances) <= before + 1


def test_each_step_of_a_loop_keeps_its_own_state():
    def function(F, x):
        return F.contrib.foreach(lambda row, _: (F.Custom(row, op_type="square"), []), x, [])[0]

    x = tracked()
    with autograd.record():
        y = block_of(function)(x)
    gc.collect()
    y.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), 2 * X)


def test_inputs_come_by_name_and_states_are_updated():
    x, count = tracked(), nd.zeros(1)
    with autograd.record():
        y, best = nd.Custom(x, count=count, label=nd.array([1, 2]), op_type="loss")
    y.backward()
    assert (count.asscalar(), best.dtype, best.asnumpy().tolist()) == (1, np.int32, [2, 1])
    np.testing.assert_allclose(x.grad.asnumpy(), 2 * X - [[1], [2]] + 1)


def test_a_graph_names_infers_saves_and_runs():
    built = sym.Custom(data=sym.var("x"), op_type="loss", name="l")
    assert json.loads(built.tojson())["nodes"][-1]["attrs"] == {"op_type": "loss"}
    for net in (built, sym.load_json(built.tojson())):
        assert net.list_arguments() == ["x", "l_label"]
        assert net.list_auxiliary_states() == ["l_count"]
        assert net.list_outputs() == ["l_output", "l_best"]
        assert net.infer_shape(x=(2, 3)) == ([(2, 3), (2,)], [(2, 3), (2,)], [(1,)])
        assert net.infer_type(x="float64")[1:] == ([np.float64, np.int32], [np.float64])
        executor = net.simple_bind(mx.cpu(), x=(2, 3))
        for step in (1, 2):
            executor.forward(is_train=True, x=nd.array(X))
            executor.backward()
            np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), 2 * X + step)


def test_an_executor_keeps_its_instance_and_a_file_the_options():
    text = sym.Custom(sym.var("x"), op_type="square", scale=0.5).tojson()
    assert sym.load_json(text).list_attr() == {"op_type": "square", "scale": "0.5"}
    executor, seen = sym.load_json(text).simple_bind(mx.cpu(), x=(2, 3)), set(instances)
    for _ in range(3):
        executor.forward(is_train=True, x=nd.array(X))
        executor.backward(nd.ones((2, 3)))
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), X)
    assert len(set(instances) - seen) == 1


def test_a_block_with_one_is_exported_and_imported(tmp_path):
    block = block_of(lambda F, x: F.Custom(x, op_type="square", scale=2) + 1)
    block(nd.array(X))
    block.export(str(tmp_path / "net"))
    loaded = gluon.SymbolBlock.imports(str(tmp_path / "net-symbol.json"), ["data"])
    np.testing.assert_allclose(loaded(nd.array(X)).asnumpy(), 2 * X**2 + 1)


def test_registering_again_replaces_an_operator_and_none_needs_inputs():
    for number in (1, 2):

        @register("constant")
        class Constant(CustomOp, CustomOpProp):
            def list_arguments(self):
                return []

            def infer_shape(self, in_shape):
                return [], [(2,)], []

            def create_operator(self, ctx, shapes, dtypes):
                return self

            def forward(self, is_train, req, in_data, out_data, aux, number=number):
                out_data[0][:] = number

        assert nd.Custom(op_type="constant").asnumpy().tolist() == [number] * 2


def test_errors_name_the_operator_and_keep_their_cause():
    @register("broken")
    class Broken(CustomOp, CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return self

        def backward(self, **arguments):
            raise KeyError("oops")

    with autograd.record():
        y = nd.Custom(tracked(), op_type="broken")
    with pytest.raises(MXNetError, match=r"Custom\(broken\): backward raised KeyError") as caught:
        y.backward()
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(MXNetError, match="unexpected keyword argument 'size'"):
        nd.Custom(tracked(), op_type="square", size=2)
    with pytest.raises(MXNetError, match=r"takes the inputs \['data'\]"):
        nd.Custom(label=tracked(), op_type="square")


def test_explain_shows_the_call_between_fused_kernels():
    block = block_of(lambda F, x: F.relu(F.Custom(x * 2 + 1, op_type="square") - 1))
    steps = mx.explain(block, nd.array(X)).forward
    assert [x.operators for x in steps] == [["multiply", "add"], ["Custom"], ["subtract", "relu"]]
    assert steps[1].kind == "host"


@pytest.mark.parametrize("base", [mx.operator.NumpyOp, mx.operator.NDArrayOp])
def test_the_oldest_operators_work(base):
    class Cube(base):
        def forward(self, in_data, out_data):
            assert isinstance(in_data[0], np.ndarray) == (base is mx.operator.NumpyOp)
            out_data[0][:] = in_data[0] ** 3

        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = 3 * in_data[0] ** 2 * out_grad[0]

    executor = Cube()(data=sym.var("x"), name="cube").simple_bind(mx.cpu(), x=(2, 3))
    np.testing.assert_allclose(executor.forward(True, x=nd.array(X))[0].asnumpy(), X**3)
    executor.backward(nd.ones((2, 3)))
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), 3 * X**2)


def test_built_in_operators_describe_themselves():
    names = mx.operator.get_all_registered_operators()
    assert {"Activation", "_contrib_quadratic", "_linalg_potrf", "_random_gamma"} <= set(names)
    assert all(mx.operator.get_operator_arguments(name).narg >= 0 for name in names)
    count, arguments, types = mx.operator.get_operator_arguments("Activation")
    assert (count, arguments, types[0]) == (2, ["data", "act_type"], "NDArray-or-Symbol")
    assert {"NDArray", "symbol", "register", "ctypes"} <= set(mx.operator.__all__)


@pytest.mark.parametrize("training", [False, True])
def test_an_executor_runs_forward_once_and_follows_each_grad_req(training):
    total = sym.Custom(sym.var("x"), op_type="square") + sym.Custom(sym.var("y"), op_type="square")
    executor = total.simple_bind(mx.cpu(), {"x": "add", "y": "null"}, x=X.shape, y=X.shape)
    calls.clear()
    for _ in range(2):
        executor.forward(training, x=X, y=X)
        executor.backward()
    assert calls == [(training, mx.cpu())] * 4
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), 4 * X)
    assert executor.grad_dict["y"] is None


class Summing(mx.operator.CustomOp):
    """Its state is the sum of the gradients so far."""

    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0])
        aux[0][:] += out_grad[0].sum()


@mx.operator.register("summing_backward")
class SummingProp(mx.operator.CustomOpProp):
    def list_auxiliary_states(self):
        return ["total"]

    def infer_shape(self, in_shape):
        return in_shape, in_shape, [(1,)]

    def create_operator(self, ctx, shapes, dtypes):
        return Summing()


def summed(F, x, total):
    return F.Custom(x, total, op_type="summing_backward") * 3


@pytest.mark.parametrize("hybridized", [False, True])
def test_backward_may_write_a_state(hybridized):
    block, x, total = block_of(summed, hybridized), tracked([1, 1]), nd.zeros(1)
    for expected in (6, 12):
        with autograd.record():
            y, scaled = block(x, total), x * total
        y.backward()
        scaled.backward()
        assert values(total) == [expected] and values(x.grad) == [expected - 6] * 2


def test_backward_may_write_a_state_of_an_executor():
    net = mx.sym.Custom(mx.sym.var("x"), op_type="summing_backward")
    executor = net.simple_bind(mx.cpu(), x=(2,))
    for expected in (2, 4):
        executor.forward(is_train=True)
        executor.backward()
        assert values(executor.aux_arrays[0]) == [expected]


def summed_twice(F, x, total):
    return summed(F, summed(F, x, total), total)


def summed_in_a_loop(F, x, total):
    return F.contrib.foreach(lambda row, _: (summed(F, row, total), []), x, [])[0]


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("function", [summed_twice, summed_in_a_loop])
def test_a_write_in_backward_that_would_be_lost_is_refused(function, hybridized):
    with autograd.record():
        y = block_of(function, hybridized)(tracked([1, 1]), nd.zeros(1))
    with pytest.raises(mx.MXNetError, match="cannot write the state total"):
        y.backward()
