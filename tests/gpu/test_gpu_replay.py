"""CUDA graphs give what plain launches give, bit for bit, wherever the arrays lie."""

import gc

import numpy as np
import pytest
from gpu_harness import GPU, needs_simulator, randn
from test_gpu_training import MODELS, training

import minigluon as mx
from minigluon import gluon
from minigluon.compiler.backend.cuda import driver, graphs, loading
from minigluon.gluon import nn
from minigluon.support import config

CALLS = 12


@pytest.fixture
def replays(monkeypatch):
    """Return a list that grows by one for each graph that is started."""
    started, launch = [], driver.Graph.launch
    monkeypatch.setattr(driver.Graph, "launch", lambda *a: started.append(launch(*a)))
    return started


def deep(layers=4):
    net = nn.HybridSequential()
    net.add(*(nn.Dense(7, "tanh", in_units=7) for _ in range(layers)))
    net.initialize(mx.init.Xavier(), GPU)
    net.hybridize()
    return net


def plainly(function, *arguments):
    with config.override(cuda_graphs=False):
        return function(*arguments).asnumpy()


@pytest.mark.parametrize("model", MODELS)
def test_training_is_the_same_with_and_without(model, replays):
    def losses():
        _, step = training(model, [GPU])
        return mx.nd.stack(*(step()[0] for _ in range(CALLS)))

    expected = plainly(losses)
    assert not replays
    np.testing.assert_array_equal(losses().asnumpy(), expected)
    assert len(replays) >= 4


def test_results_that_are_kept_and_inputs_that_move(replays):
    net, batches = deep(), [randn(3, 7) for _ in range(CALLS)]
    results = [net(x) for x in batches]
    assert len(replays) >= 3
    for x, y in zip(batches, results):
        np.testing.assert_array_equal(y.asnumpy(), plainly(net, x))


def test_plans_of_free_sizes_are_replayed(replays):
    net = deep()
    for rows in (3, 40, 9):
        x = randn(rows, 7)
        expected, before = plainly(net, x), len(replays)
        for _ in range(CALLS):
            np.testing.assert_array_equal(net(x).asnumpy(), expected)
        assert len(replays) > before


def test_slices_at_every_alignment(replays):
    net, data = deep(), randn(4 * CALLS, 7)
    for row in range(4 * CALLS):
        x = data[row : row + 1]
        np.testing.assert_array_equal(net(x).asnumpy(), plainly(net, x))
    assert replays


def test_a_graph_follows_parameters_that_change_or_move(replays):
    net, x = deep(), randn(3, 7)
    for call in range(2 * CALLS):
        net[1].weight.set_data(randn(7, 7))
        if call == CALLS:
            net.collect_params().reset_ctx(mx.cpu())
            net.collect_params().reset_ctx(GPU)
        np.testing.assert_array_equal(net(x).asnumpy(), plainly(net, x))
    assert replays


def test_each_replay_draws_anew(replays):
    net, x = deep(), randn(3, 7)
    net.add(nn.Dropout(0.5))

    def draws():
        mx.random.seed(3)
        with mx.autograd.train_mode():
            return mx.nd.stack(*(net(x) for _ in range(CALLS)))

    got = draws().asnumpy()
    assert replays and len({row.tobytes() for row in got}) == CALLS
    np.testing.assert_array_equal(got, plainly(draws))


def test_both_directions_of_a_recurrent_layer_and_their_gradients(replays):
    net = gluon.rnn.LSTM(4, 2, bidirectional=True, input_size=3)
    net.initialize(mx.init.Xavier(), GPU)
    net.hybridize()

    def gradient(x):
        x.attach_grad()
        with mx.autograd.record():
            y = net(x)
        y.backward(y)
        return x.grad

    for _ in range(CALLS):
        x = randn(5, 2, 3)
        np.testing.assert_array_equal(gradient(x).asnumpy(), plainly(gradient, x))
    assert len(replays) >= 4


def test_a_failed_check_in_a_graph_is_raised(replays):
    class Lookup(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.net = deep()

        def hybrid_forward(self, F, x, index):
            return self.net(x).take(index, mode="raise")

    net, x, index = Lookup(), randn(3, 7), mx.nd.zeros(1, GPU)
    net.hybridize()
    for _ in range(CALLS):
        net(x, index).asnumpy()
    before, index[:] = len(replays), 5
    with pytest.raises(IndexError):
        net(x, index).asnumpy()
    assert len(replays) == before + 1


def test_graphs_are_bounded_and_can_be_dropped(replays, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_LAUNCHES", 20)
    GPU.empty_cache()
    nets, x = [deep() for _ in range(4)], randn(3, 7)
    for net in nets:
        for _ in range(CALLS):
            net(x)
    recorders = [each for queue, each in graphs._recorders.items() if queue.device == 0]
    assert 0 < sum(len(each._graphs) for each in recorders) <= 2
    GPU.empty_cache()
    assert not any(each._graphs or each._arena for each in recorders)
    for _ in range(CALLS):
        np.testing.assert_array_equal(nets[0](x).asnumpy(), plainly(nets[0], x))


@needs_simulator
def test_a_long_loop_takes_a_few_calls():
    from simulated_gpu.machine import counts

    net, x = gluon.rnn.GRU(2, input_size=2), randn(30, 1, 2)
    net.initialize(ctx=GPU)
    net.hybridize()
    for _ in range(CALLS):
        before = counts.total()
        net(x)
    assert counts.total() - before <= 3


def test_without_memory_for_a_graph_plain_launches_go_on(replays, monkeypatch):
    def refuse(*_):
        raise loading.LibraryError(3, "CUBLAS_STATUS_ALLOC_FAILED in cublasCreate_v2")

    monkeypatch.setattr(graphs.Recorder, "capture", refuse)
    net, x = deep(), randn(3, 7)
    for _ in range(CALLS):
        np.testing.assert_array_equal(net(x).asnumpy(), plainly(net, x))
    assert not replays


@needs_simulator
@pytest.mark.parametrize("make", [lambda x: mx.nd.zeros(x.shape, GPU), lambda x: x.copyto(GPU)])
def test_graphs_give_their_memory_to_an_array_that_needs_it(make, monkeypatch):
    from simulated_gpu import memory

    net, x = deep(), randn(3, 7)
    for _ in range(CALLS):
        net(x)
    gc.collect()
    monkeypatch.setattr(memory, "limit", memory.used[0])
    assert not make(mx.nd.zeros(4)).asnumpy().any()
