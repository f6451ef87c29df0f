"""Ctrl-C ends a step wherever it is, and what is left can go on training."""

import copy
import functools
import gc
import inspect
import os
import shlex
import signal
import sys
import threading

import numpy as np
import pytest
from safety_tools import bits, network, step

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.compiler.backend.cpu import compiler, native
from minigluon.gluon import nn

needs_compiler = pytest.mark.skipif(not compiler.available(), reason="needs a C compiler")

# Each task counts itself, and the tenth presses Ctrl-C.
PRESSING = """
#include <signal.h>
#include "abi.h"
static void task(const void *context, int64_t index) {
    if (++*(int64_t *)context == 10) raise(SIGINT);
}
void step(const mg_call *call) { call->runtime->parallel(100, task, call->data[0]); }
"""


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def run_two_steps(count, writes_state=False):
    (function,) = compiler.load([PRESSING])
    table = native.Table.of([native.Step(function, [(0, 0)], [], writes_state)] * 2, 1, [], 0)
    with mx.config.override(threads=1):
        table.run_until_interrupted((count,))


@needs_compiler
@pytest.mark.parametrize(("writes_state", "tasks"), [(False, 10), (True, 100)])
def test_a_run_ends_at_its_next_task_unless_that_would_tear_a_state(writes_state, tasks):
    count = np.zeros(1, np.int64)
    with pytest.raises(KeyboardInterrupt):
        run_two_steps(count, writes_state)
    assert count == tasks


@needs_compiler
def test_a_handler_of_the_users_gets_a_finished_run():
    count, seen = np.zeros(1, np.int64), []
    signal.signal(signal.SIGINT, lambda *_: seen.append(count[0]))
    run_two_steps(count)
    assert seen == [200]


@needs_compiler
@pytest.mark.parametrize("victim", ["fault = 0", "tanh"], ids=["the trial", "a kernel"])
def test_a_compiler_that_ctrl_c_ends_is_run_again(victim, tmp_path):
    """Python goes on under a handler of the user's, and in threads other than the main one."""
    usual = compiler._toolchain(mx.config.settings.compiler, mx.config.settings.cache_dir).command
    real = compiler.in_use()
    wrapper, ended = tmp_path / "cc", tmp_path / "ended"
    wrapper.write_text(
        f"""#!/bin/sh
        {shlex.join(real)} "$@" || exit
        if grep -q '{victim}' "$TMPDIR/kernel.c" && mkdir {ended}; then kill -INT $$; fi
        """
    )
    wrapper.chmod(0o700)
    block = nn.HybridLambda("tanh")
    block.hybridize()
    with mx.config.override(compiler=str(wrapper), cache_dir=tmp_path / "cache", backend="native"):
        assert block(nd.array([0])).asscalar() == 0
        chosen = compiler._toolchain(str(wrapper), tmp_path / "cache").command
    assert ended.exists() and chosen[-3:] == usual[-3:]


def endless_sum(F, x):
    return F.sin(F.broadcast_add(F.reshape(x, (-1, 1)), F.reshape(x, (1, -1)))).sum(axis=1)


def endless_loops(F, x):
    def outer(row, state):
        return [], F.contrib.foreach(lambda y, total: ([], F.sin(total + y)), x, state)[1]

    return F.contrib.foreach(outer, x, x[0])[1]


@needs_compiler
@pytest.mark.parametrize("function", [endless_sum, endless_loops])
def test_a_call_that_of_a_trillion_sines_ends(function, monkeypatch):
    block, run = nn.HybridLambda(function), native.Table.run
    block.hybridize()
    small = nd.arange(8)

    def press_soon(table, *arguments):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        return run(table, *arguments)

    huge = nd.ones(1_000_000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native.Table, "run", press_soon)
        block(huge)
    assert np.allclose(block(small).asnumpy(), function(nd, small).asnumpy(), 1e-3, 1e-4)


@needs_compiler
def test_an_optimizers_update_is_never_cut_short(monkeypatch):
    monkeypatch.setattr("minigluon.compiler.backend.cpu.executable._LONG_WORK", 0)
    watched, run = [], native.Table.run

    def noting(table, arrays, stoppable=False):
        watched.append(stoppable)
        return run(table, arrays, stoppable)

    monkeypatch.setattr(native.Table, "run", noting)
    net = network(units=29)
    net.hybridize()
    step(net, gluon.Trainer(net.collect_params(), "sgd"), nd.ones((4, 2)))
    assert watched == [True, True, False]  # Forward, backward, update.
    trainer, x = gluon.Trainer(net.collect_params(), "sgd"), nd.ones((4, 2))

    @mx.hybridize
    def whole_step():
        with autograd.record():
            loss = net(x)
        loss.backward()
        trainer.step(4)
        return loss

    whole_step()
    assert watched[3:] == [False]


def interrupted_at(call, function):
    """Raise KeyboardInterrupt as the package's `call`th function starts. Say whether one did."""
    package, left = os.path.dirname(mx.__file__), [call]

    def count(frame, event, argument):
        code = frame.f_code
        # Python itself cannot shield a `with` block's own ends.
        if code.co_filename.startswith(package) and code.co_name not in ("__enter__", "__exit__"):
            left[0] -= not code.co_flags & inspect.CO_GENERATOR
            if not left[0]:
                raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(count)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("first", [False, True], ids=["later step", "first step"])
@pytest.mark.parametrize("growth", [1.6, pytest.param(1.02, marks=pytest.mark.slow)])
def test_training_goes_on_after_an_interrupt_at_any_point(hybridize, first, growth):
    x, call = nd.array(np.arange(8).reshape(4, 2)), 0

    def next_step(net, trainer):
        mx.random.seed(1)
        step(net, trainer, x)
        return bits(net)

    while True:
        call = int(call * growth) + 1
        net = network()
        net.hybridize(hybridize)
        trainer = gluon.Trainer(net.collect_params(), "sgd")
        if not first:
            step(net, trainer, x)
        if not interrupted_at(call, functools.partial(step, net, trainer, x)):
            break
        assert not autograd.is_recording() and not autograd.is_training() and gc.isenabled(), call
        net(x)
        twin = copy.deepcopy(net)
        assert next_step(net, trainer) == next_step(
            twin, gluon.Trainer(twin.collect_params(), "sgd")
        )
    assert call > 20
