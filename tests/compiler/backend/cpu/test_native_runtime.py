"""The plan runner, the thread pool, scratch memory and random bits."""

import sys
import threading

import numpy as np
import pytest
from native_harness import function_of, kernel, needs_compiler, output_of, python, run, table_of

from minigluon.base import MXNetError
from minigluon.compiler.backend.cpu import native
from minigluon.compiler.backend.cpu.native import Step, Table
from minigluon.compiler.ir import philox
from minigluon.support import config

pytestmark = needs_compiler
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# to = from + args[0], and the fault args[1].
ADD = kernel(
    "*(int64_t *)call->data[1] = *(int64_t *)call->data[0] + call->args[0];"
    "*call->fault = call->args[1];"
)
ADDRESS = kernel("*(char **)call->data[1] = call->data[0];")
# Each of args[0] tasks adds 1 to its own element, by way of its thread's scratch.
COUNT = kernel(
    "call->runtime->parallel(call->args[0], count, call);",
    """static void count(const void *context, int64_t index) {
        const mg_call *call = context;
        volatile int64_t *own = call->runtime->scratch(call, 0, call->args[1]);
        if (!own) return;
        own[0] = index;
        for (own[1] = 0; own[1] < 200; own[1]++) {}
        ((int64_t *)call->data[0])[own[0]] += (uintptr_t)own % 64 == 0;
    }""",
)
# Each task waits until all have begun, so this ends only if each has a thread.
MEET = kernel(
    "call->runtime->parallel(call->args[0], meet, call);",
    """int usleep(unsigned);
    static void meet(const void *context, int64_t index) {
        const mg_call *call = context;
        int64_t *arrived = (int64_t *)call->data[0];
        __atomic_add_fetch(arrived, 1, __ATOMIC_SEQ_CST);
        for (int waits = 0; __atomic_load_n(arrived, __ATOMIC_SEQ_CST) < call->args[0]; waits++)
            if (usleep(1000), waits == 20000) { *call->fault = 1; return; }
    }""",
)


def meet(threads):
    with config.override(threads=threads):
        return run(MEET, [np.zeros(1, np.int64)], [threads]) is None


def count_many_times(counts, repeats):
    for count in counts:
        table, counted = table_of(COUNT, 1, [count, 64]), np.zeros(count + 1, np.int64)
        for _ in range(repeats):
            table.run((counted,))
        assert counted.tolist() == [repeats] * count + [0]


def test_steps_reach_arrays_and_temporaries_at_their_offsets():
    add, x, y = function_of(ADD), np.array([5, 7, 9]), np.zeros(2, np.int64)
    steps = [
        Step(add, [(0, -8), (3, 8)], [100, 0]),
        Step(add, [(0, 0), (2, 0)], [-(2**62), 0]),
        Step(add, [(3, 8), (1, 0)], [1000, 0]),
        Step(add, [(2, 0), (1, 8)], [2**64 - 1, 0]),
    ]
    assert Table.of(steps, 2, [0, 64], 128).run((x[::-1], y)) is None
    assert y.tolist() == [1107, 8 - 2**62]


def test_a_table_may_be_empty():
    assert Table.of([], 0, [], 0).run(()) is None


def test_the_first_fault_stops_the_run():
    steps = [Step(function_of(ADD), [(0, 0), (0, 0)], [1, fault]) for fault in (0, 0, 7, 3)]
    x = np.zeros(1, np.int64)
    assert Table.of(steps, 1, [], 0).run((x,)) == (2, 7)
    assert x[0] == 3


@pytest.mark.parametrize("why", ["subclass", "unknown layout"])
def test_arrays_that_cannot_be_read_directly_take_the_portable_path(why, monkeypatch):
    x = np.arange(4)
    if why == "subclass":
        x = x.view(np.recarray)
    else:
        monkeypatch.setattr(native._runtime(), "layout", None)
    assert run(ADD, [x[1:], x[3:]], [10, 5]) == (0, 5)
    assert x.tolist() == [0, 1, 2, 11]


@pytest.mark.skipif(sys.implementation.name != "cpython", reason="needs CPython's objects")
def test_plain_arrays_are_read_directly(monkeypatch):
    monkeypatch.delattr(Table, "_run_portably")
    assert run(ADD, [np.arange(2), np.arange(2)], [0, 0]) is None


def test_each_thread_has_its_own_aligned_arena_and_reuses_it():
    table, found = Table.of([Step(function_of(ADDRESS), [(1, 0), (0, 0)], [])], 1, [0], 100), []

    def look():
        address = np.zeros(1, np.uint64)
        table.run((address,))
        found.append(int(address[0]))

    look()
    other = threading.Thread(target=look)
    other.start()
    other.join()
    look()
    assert found[0] == found[2] != found[1]
    assert found[0] % 64 == found[1] % 64 == 0


def test_running_out_of_memory_is_an_error_that_leaves_the_runtime_usable():
    with pytest.raises(MXNetError, match="out of memory"):
        Table.of([], 0, [0], 2**60).run(())
    with pytest.raises(MXNetError, match="out of memory"):
        run(COUNT, [np.zeros(8, np.int64)], [8, 2**60])
    count_many_times([8], 1)


@pytest.mark.parametrize("threads", [1, 2, 3, 24])
def test_each_task_runs_once(threads):
    with config.override(threads=threads):
        count_many_times([0, 1, 2, 3, 7, 100], 200)


def test_tasks_run_on_as_many_threads_as_asked():
    assert meet(2) and meet(5)


def test_a_task_may_itself_ask_for_tasks():
    source = kernel(
        "call->runtime->parallel(4, outer, call);",
        """static void inner(const void *context, int64_t index) { ((int64_t *)context)[index]++; }
        static void outer(const void *context, int64_t index) {
            const mg_call *call = context;
            call->runtime->parallel(3, inner, call->data[0] + 24 * index);
        }""",
    )
    counted = np.zeros(12, np.int64)
    with config.override(threads=3):
        run(source, [counted])
    assert (counted == 1).all()


def test_several_python_threads_share_the_pool():
    finished = []
    callers = [
        threading.Thread(target=lambda: finished.append(count_many_times([2, 5, 64], 300)))
        for _ in range(4)
    ]
    with config.override(threads=3):
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
    assert len(finished) == 4


def test_a_child_forked_while_the_pool_is_busy_gets_a_pool_of_its_own():
    script = """
        import os, threading, warnings
        from test_native_runtime import count_many_times, meet
        warnings.simplefilter("ignore")
        assert meet(3)
        count_many_times([1], 1)
        threading.Thread(target=count_many_times, args=([5000], 10**9), daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                os._exit(0 if meet(3) else 1)
            print(os.waitpid(child, 0)[1], end="")
    """
    assert output_of(python(script, OMP_NUM_THREADS="3")) == "0" * 10


@on_linux
def test_scratch_goes_back_when_its_thread_ends_or_it_falls_out_of_use():
    script = """
        import threading, time
        from minigluon.compiler.backend.cpu.native import Table
        def megabytes():
            return int(open("/proc/self/statm").read().split()[0]) * 4096 >> 20
        def in_thread(table):
            thread = threading.Thread(target=table.run, args=((),))
            thread.start()
            thread.join()
            time.sleep(0.05)
        small, large, huge = (Table.of([], 0, [0], size) for size in (64, 400 << 20, 1 << 30))
        in_thread(small)
        start, held = megabytes(), []
        for action in (lambda: in_thread(large), lambda: huge.run(()), lambda: large.run(()),
                       lambda: (time.sleep(2.1), small.run(()))):
            action()
            held.append(megabytes() - start > 300)
        print(held)
    """
    assert output_of(python(script)) == "[False, False, True, False]"


RANDOM = kernel(
    "const int64_t *a = call->args;"
    "call->runtime->random((int32_t *)call->data[0], a[0], a[1], a[2], a[3]);"
)


@pytest.mark.parametrize("seed, offset", [(0, 0), (42, 7), (2**64 - 1, 2**63 + 2**31 + 5)])
def test_random_bits_equal_the_reference_from_any_start(seed, offset):
    stream = philox.random_bits(seed, offset, 3000)
    for first in (0, 1, 15, 63, 64, 100, 777):
        for count in (0, 1, 2, 63, 64, 65, 200, 2048):
            bits = np.full(count + 1, 5, np.int32)
            run(RANDOM, [bits], [seed, offset, first, count])
            assert bits.tolist() == [*stream[first : first + count], 5]


def test_random_bits_do_not_repeat_when_the_low_word_of_the_counter_wraps():
    bits = np.zeros(64, np.int32)
    run(RANDOM, [bits], [1, 2, 2**34, 64])
    assert not set(bits) & set(philox.random_bits(1, 2, 64))
