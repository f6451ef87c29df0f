"""A kernel is unloaded once nothing can run it, and not before."""

import gc
import os
import threading
from pathlib import Path

import pytest
from native_harness import kernel, needs_compiler, output_of, python

from minigluon import gluon, nd
from minigluon.compiler.backend.cpu import compiler, unloading
from minigluon.support import config

pytestmark = [needs_compiler, pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="Linux's")]


@pytest.fixture
def keeps_no_idle_kernel(monkeypatch):
    monkeypatch.setattr(compiler, "MOST_IDLE", 1)
    compiler._toolchain.cache_clear()
    with config.override(backend="native"):
        yield
    compiler._toolchain.cache_clear()


def mapped():
    return {
        line.split()[5]
        for line in Path("/proc/self/maps").read_text().splitlines()
        if ".so" in line
    }


def let_go():
    compiler.load([kernel("*call->fault = 0;")])
    gc.collect()
    unloading.unload_unused()


def odd_block():
    block = gluon.nn.HybridLambda(lambda F, x: F.floor(F.ceil(x) % 7) - F.rint(x * x))
    block.hybridize()
    return block


def test_a_kernel_goes_with_the_last_plan_that_uses_it(keeps_no_idle_kernel):
    first, second = odd_block(), odd_block()
    inputs = [nd.array([3] * size) for size in (20, 30, 40)]
    odd_block()(inputs[0])  # This fills the cache on disk, and loads the runtime.
    let_go()
    before = mapped()
    for x in inputs:
        first(x), second(x)
    del first
    let_go()
    assert mapped() - before
    assert all((second(x).asnumpy() == -6).all() for x in inputs)
    del second
    let_go()
    assert not mapped() - before


def test_threads_run_kernels_while_others_unload_them(keeps_no_idle_kernel):
    x, results = nd.array([3] * 50_000), []

    def work():
        for _ in range(5):
            results.append(odd_block()(x).asnumpy().max())
            compiler.load([kernel("*call->fault = 0;")])
            gc.collect(1)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [-6] * 15


def test_mappings_stay_level_and_a_fork_meanwhile_can_load():
    script = """
    import os, threading
    from native_harness import kernel, run
    from minigluon.compiler.backend.cpu import compiler, unloading
    compiler._toolchain.cache_clear()
    compiler.MOST_IDLE, unloading.COLLECT_EVERY = 1, 2
    sources = [kernel(f"*call->fault = {code};") for code in range(1, 9)]

    def cycle():
        return all(run(source, [])[1] == code for code, source in enumerate(sources, 1))

    assert cycle()
    thread = threading.Thread(target=lambda: [cycle() for _ in range(5)])
    thread.start()
    for _ in range(5):
        if not (child := os.fork()):
            os._exit(not cycle())
        assert os.waitpid(child, 0)[1] == 0
    thread.join()
    print(len({line.split()[5] for line in open("/proc/self/maps") if "/cpu/" in line}))
    """
    assert int(output_of(python(script, PYTHONWARNINGS="ignore"))) <= 7
