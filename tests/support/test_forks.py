"""A child may be forked whatever the other threads are doing."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import sys
import threading
import time

import numpy as np
import pytest
from shorthands import block_of

import minigluon as mx
from minigluon import nd
from minigluon.compiler.backend.cuda import driver, faults
from minigluon.compiler.runtime import program
from minigluon.profiler import record
from minigluon.support import forking

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
    pytest.mark.usefixtures("on_reference"),
]


def assert_a_child_can(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@contextlib.contextmanager
def another_thread_inside(work):
    """Run `work(stop)` in a thread, which stays in `stop()` for as long as this lasts."""
    stopped, go_on = threading.Event(), threading.Event()
    thread = threading.Thread(target=work, args=[lambda: (stopped.set(), go_on.wait())])
    thread.start()
    try:
        assert stopped.wait(60)
        yield
    finally:
        go_on.set()
        thread.join()


def test_a_child_plans_although_a_thread_was_planning(monkeypatch):
    parent, simplify = os.getpid(), program.simplify

    def plan(stop):
        def slowly(graph):
            if os.getpid() == parent:
                stop()
            return simplify(graph)

        monkeypatch.setattr(program, "simplify", slowly)
        block_of(lambda F, x: x * 2)(nd.array([1]))

    def compute():
        assert block_of(lambda F, x: x * 3)(nd.array([2])).asscalar() == 6
        assert gc.isenabled()

    with another_thread_inside(plan):
        assert_a_child_can(compute)


@pytest.mark.parametrize(
    "module, name", [(record, "_lock"), (faults, "_lock"), (driver, "_loading_nvrtc")]
)
def test_a_child_has_locks_of_its_own(module, name):
    def hold(stop):
        with getattr(module, name):
            stop()

    with another_thread_inside(hold):
        assert_a_child_can(lambda: sys.exit(not getattr(module, name).acquire(blocking=False)))


def test_a_child_still_holds_the_lock_that_its_own_thread_held():
    lock = forking.module_lock()
    with lock:
        assert_a_child_can(lock.release)


def test_a_child_imports_what_a_thread_was_importing(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("import time\ntime.sleep(0.3)\nloaded = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(forking, "_LATE_IMPORTS", {"late"})
    thread = threading.Thread(target=importlib.import_module, args=["late"])
    thread.start()
    while "late" not in sys.modules:
        time.sleep(0.001)
    assert_a_child_can(lambda: importlib.import_module("late").loaded)
    thread.join()
    del sys.modules["late"]


def test_a_child_restarts_an_iterator_that_works_ahead():
    batches = mx.io.PrefetchingIter(mx.io.NDArrayIter(np.arange(3), batch_size=1))

    def read():
        with pytest.raises(mx.MXNetError, match="after a fork, call reset"):
            batches.next()
        batches.reset()
        assert [batch.data[0].asscalar() for batch in batches] == [0, 1, 2]

    assert_a_child_can(read)
