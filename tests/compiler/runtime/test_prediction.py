"""In prediction, the work on parameters is done once, and again after any write to one."""

import copy
import gc
import threading
from pathlib import Path

import numpy as np
import pytest
from native_harness import needs_compiler, output_of, python

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.compiler.backend.cpu import native
from minigluon.compiler.runtime.program import Program
from minigluon.gluon import nn

pytestmark = needs_compiler


class Normalized(gluon.HybridBlock):
    """One weight is read as it is, and the other through a value that is hoisted."""

    def __init__(self):
        super().__init__()
        self.plain = gluon.Parameter("plain", shape=(96, 128))
        self.direction = gluon.Parameter("direction", shape=(128, 96))

    def forward(self, x):
        direction = self.direction.data()
        weight = direction / nd.norm(direction, axis=1, keepdims=True)
        return nd.dot(nd.dot(x, self.plain.data(), transpose_b=True), weight, transpose_b=True)


def expected(net, x):
    plain, direction = (p.data().asnumpy() for p in (net.plain, net.direction))
    return x.asnumpy() @ plain.T @ (direction / np.linalg.norm(direction, axis=1)[:, None]).T


def settled(ctx=None):
    net = Normalized()
    net.initialize(mx.init.Normal(0.1), ctx=ctx)
    net.hybridize()
    x = nd.random.normal(shape=(40, 128), ctx=ctx)
    check(net, x)
    return net, x


def check(net, x):
    for _ in range(4):
        np.testing.assert_allclose(net(x).asnumpy(), expected(net, x), 1e-4, 1e-4)


@pytest.fixture(autouse=True)
def no_memos():
    mx.cpu().empty_cache()


def train(net, parameter, as_one_call=lambda step: step):
    trainer = gluon.Trainer([parameter], "sgd", {"learning_rate": 0.1})

    @as_one_call
    def step(x):
        with autograd.record():
            loss = net(x).square().mean()
        loss.backward()
        trainer.step(1)

    x = nd.random.normal(shape=(40, 128), ctx=parameter.data().context)
    for _ in range(3):  # Later steps take shortcuts.
        step(x)
        check(net, x)


def pull(parameter):
    store = mx.kv.create()
    store.init(0, nd.random.normal(shape=parameter.shape))
    store.pull(0, parameter.data())


def sparse_update(parameter):
    rows = nd.ones((2, parameter.shape[1]))
    grad = nd.sparse.row_sparse_array((rows, [1, 5]), shape=parameter.shape)
    nd.sgd_update(parameter.data(), grad, lr=0.5, out=parameter.data())


def write_in_a_trace(parameter):
    @mx.hybridize
    def write(x):
        parameter.data()[3] = x

    write(nd.ones(parameter.shape[1]))


def write_after_a_custom_operator_predicts(net, parameter):
    class Predict(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            check(net, nd.ones((40, 128)))
            self.assign(out_data[0], req[0], in_data[0])

    @mx.operator.register("predict")
    class Properties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Predict()

    @mx.hybridize
    def write(x):
        parameter.data()[3] = nd.Custom(x, op_type="predict")

    write(nd.ones(parameter.shape[1]))


WRITES = {
    "set_data": lambda net, p: p.set_data(nd.random.normal(shape=p.shape)),
    "element": lambda net, p: p.data().__setitem__((3, 4), 7),
    "view": lambda net, p: p.data().reshape(-1)[100:200].__iadd__(1),
    "out": lambda net, p: nd.random.normal(shape=p.shape, out=p.data()),
    "copyto": lambda net, p: nd.ones(p.shape).copyto(p.data()),
    "initialize": lambda net, p: p.initialize(mx.init.Normal(1), force_reinit=True),
    "trainer": train,
    "traced step": lambda net, p: train(net, p, mx.hybridize),
    "traced write": lambda net, p: write_in_a_trace(p),
    "after a custom operator": write_after_a_custom_operator_predicts,
    "kvstore": lambda net, p: pull(p),
    "sparse update": lambda net, p: sparse_update(p),
}


@pytest.mark.parametrize("name", ["plain", "direction"])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_prediction_sees_each_kind_of_write(write, name):
    net, x = settled()
    before = expected(net, x)
    assert native.memo_bytes()
    write(net, getattr(net, name))
    assert not np.allclose(expected(net, x), before, 1e-4, 1e-4)
    check(net, x)


@pytest.mark.gpu
@pytest.mark.parametrize("write", ["set_data", "element", "trainer", "traced step"])
def test_a_prediction_on_a_gpu_sees_writes(write):
    net, x = settled(mx.gpu())
    WRITES[write](net, net.direction)
    check(net, x)


@pytest.mark.parametrize("name", ["plain", "direction"])
def test_nothing_is_kept_of_memory_that_another_library_can_write(name):
    torch = pytest.importorskip("torch")
    net, x = settled()
    shared = torch.from_dlpack(getattr(net, name).data())
    check(net, x)
    shared[2] += 1
    check(net, x)


def test_nothing_is_kept_while_another_thread_may_be_writing():
    net, x = settled()
    announced, may_write = threading.Event(), threading.Event()

    def write_slowly():
        mx.core.tape.before_write(net.plain.data()._data)
        announced.set()
        may_write.wait()
        net.plain.data()._data[...] = 0.5

    writer = threading.Thread(target=write_slowly)
    writer.start()
    announced.wait()
    try:
        check(net, x)
    finally:
        may_write.set()
        writer.join()
    check(net, x)
    assert native.memo_bytes()


def test_a_first_prediction_during_another_threads_update_keeps_nothing(monkeypatch):
    net, x = settled()
    mx.cpu().empty_cache()
    weight, run = net.plain.data(), Program.run
    others = [nd.ones(weight.shape), nd.ones(weight.shape), nd.zeros(weight.shape)]
    is_at_it, may_go_on = threading.Event(), threading.Event()

    def run_slowly(program, *arguments):
        if threading.current_thread() is writer:
            is_at_it.set()
            may_go_on.wait()
        return run(program, *arguments)

    monkeypatch.setattr(Program, "run", run_slowly)
    options = {"lr": 0.5, "momentum": 0.9, "out": weight}
    writer = threading.Thread(target=nd.sgd_mom_update, args=others, kwargs=options)
    writer.start()
    try:
        assert is_at_it.wait(60)
        check(net, x)
    finally:
        may_go_on.set()
        writer.join()
    check(net, x)


@pytest.mark.parametrize("name", ["plain", "direction"])
def test_a_write_that_ctrl_c_stopped_can_be_made_again(monkeypatch, name):
    def interrupt(number):
        raise KeyboardInterrupt

    net, x = settled()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native, "unpin", interrupt)
        getattr(net, name).data()[3] = 1
    getattr(net, name).data()[3] = 1
    check(net, x)


def test_a_write_is_seen_while_python_exits():
    script = f"""
        import atexit, sys

        @atexit.register  # First, so that it runs after finalizers have been turned off.
        def write_and_predict():
            net.plain.data()[3] = 1
            check(net, x)
            print("seen")

        sys.path.append({str(Path(__file__).parent)!r})
        from test_prediction import check, settled
        net, x = settled()
    """
    assert output_of(python(script)) == "seen"


def test_memos_go_with_their_block_and_with_empty_cache():
    net, x = settled()
    mx.cpu().empty_cache()
    assert native.memo_bytes() == 0
    check(net, x)
    assert native.memo_bytes()
    del net
    gc.collect()
    assert native.memo_bytes() == 0


def test_weights_that_keep_changing_soon_get_no_memos():
    net, x = settled()
    for _ in range(5):
        net.plain.data()[0] += 1
        check(net, x)
    assert native.memo_bytes() == 0


def test_explain_shows_what_runs_once():
    net, x = settled()
    report = mx.explain(net, x)
    assert "norm" in [name for step in report.once for name in step.operators]
    assert [step.kind for step in report.forward] == ["library", "library"]
    with autograd.record():
        assert mx.explain(net, x).once == []


def test_a_widened_weight_is_not_kept():
    weight = nd.ones((64, 64), dtype="float16")
    block = nn.HybridLambda(lambda F, x: x * weight.astype("float32"))
    assert mx.explain(block, nd.ones((64, 64))).once == []


def convolutions():
    net = nn.HybridSequential()
    for channels, kernel, stride in [(40, 3, 1), (72, 3, 1), (130, 1, 1), (70, 3, 2)]:
        net.add(nn.Conv2D(channels, kernel, stride, 1), nn.BatchNorm(), nn.Activation("relu"))
    return net, [(1, 5, 20, 21), (2, 5, 9, 30), (3, 5, 14, 14)]


def dense_layers():
    net = nn.HybridSequential()
    net.add(*[nn.Dense(units, "tanh") for units in (2100, 70, 333, 129)])
    return net, [(13, 90), (64, 90), (200, 90), (31, 90)]


@pytest.mark.parametrize("make", [convolutions, dense_layers])
def test_kept_work_changes_no_bit(make):
    net, shapes = make()
    net.initialize(mx.init.Xavier())
    inputs = [nd.random.normal(shape=shape) for shape in shapes]
    imperative = [net(x).asnumpy() for x in inputs]
    net.hybridize()
    for x, wanted in zip(inputs, imperative):
        first = copy.deepcopy(net)(x).asnumpy()
        np.testing.assert_allclose(first, wanted, 1e-4, 1e-4)
        for _ in range(3):
            np.testing.assert_array_equal(net(x).asnumpy(), first)
    assert native.memo_bytes()
