"""Hybridized blocks among threads and processes, and over a long run."""

import concurrent.futures
import copy
import gc
import itertools
import multiprocessing
import pickle
import sys
import threading
import time

import numpy as np
import pytest
from safety_tools import network, step

from minigluon import gluon, init, nd


def hybridized():
    net = network()
    net.hybridize()
    return net


class Slow(init.Uniform):
    """It lets other threads arrive while the first call sets the parameters up."""

    def _init_weight(self, name, array):
        time.sleep(0.02)
        super()._init_weight(name, array)


def test_threads_may_share_a_block_from_its_first_call_on():
    net, start = hybridized(), threading.Barrier(4)
    net.initialize(Slow(), force_reinit=True)
    inputs = [nd.random.normal(shape=(rows, 2)) for rows in (2, 3, 4, 5)]

    def serve(first):
        start.wait()
        turns = [(first + turn) % 4 for turn in range(100)]
        return {(at, net(inputs[at]).asnumpy().tobytes()) for at in turns}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(serve, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert answers == [{(at, net(x).asnumpy().tobytes()) for at, x in enumerate(inputs)}] * 4


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_answers_alike_and_trains_on_its_own(clone):
    net, x = hybridized(), nd.random.normal(shape=(4, 2))
    step(net, gluon.Trainer(net.collect_params(), "sgd"), x)
    expected, twin = net(x).asnumpy(), clone(net)
    assert twin._active and np.array_equal(twin(x).asnumpy(), expected)
    step(twin, gluon.Trainer(twin.collect_params(), "sgd"), x)
    assert not np.array_equal(twin(x).asnumpy(), expected)
    assert np.array_equal(net(x).asnumpy(), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_may_trace_though_it_was_forked_during_another_threads_trace():
    inside, forked = threading.Event(), threading.Event()

    def waiting(F, x):
        inside.set()
        forked.wait(60)
        return x

    slow, net, x = gluon.nn.HybridLambda(waiting), hybridized(), nd.random.normal(shape=(4, 2))
    slow.hybridize()
    expected = net(x).asnumpy()

    def check():
        assert np.array_equal(net(x).asnumpy(), expected)
        np.testing.assert_allclose(net(x[:2]).asnumpy(), expected[:2], atol=1e-6)

    tracer = threading.Thread(target=slow, args=(x,))
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    tracer.start()
    inside.wait(60)
    child.start()
    forked.set()
    tracer.join()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("hybrid, least", [(True, 2), (False, 2), (False, 129)])
def test_memory_is_flat_over_ten_thousand_steps_of_changing_shapes(hybrid, least):
    """A run stays on NumPy or on kernels throughout, since a kernel's entry is the larger."""
    net = gluon.nn.Dense(1, "tanh", flatten=False)
    net.initialize()
    net.hybridize(hybrid)
    trainer, rows = gluon.Trainer(net.collect_params(), "adam"), itertools.count(2)

    def after(steps):
        for count in itertools.islice(rows, steps):  # No shape comes twice.
            step(net, trainer, nd.ones((count % 100 + least, count // 100 + least, 1)))
        gc.collect()
        with open("/proc/self/statm") as figures:
            return len(gc.get_objects()), int(figures.read().split()[1]) * 4096

    (objects, resident), (later_objects, later_resident) = after(5000), after(5000)
    assert later_objects - objects < 2500
    assert later_resident - resident < 16 << 20
