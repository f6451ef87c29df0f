"""The pool of large host arrays."""

import os
import threading

import numpy as np
import pytest
from native_harness import output_of, python

from minigluon.base import DTYPES, MXNetError, float32, uint8
from minigluon.compiler.backend.cpu import memory

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def pool(monkeypatch):
    monkeypatch.setattr(memory, "_pool", memory._Pool())


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (513, 301)])
def test_arrays_are_plain_and_writable(shape, dtype):
    array = memory.empty(shape, dtype)
    assert type(array) is np.ndarray and (array.shape, array.dtype) == (shape, dtype)
    assert array.flags.c_contiguous and array.flags.writeable
    assert array.nbytes < memory.POOLED_BYTES or array.ctypes.data % 64 == 0


def test_a_block_is_reused_only_after_its_last_view_dies():
    array = memory.empty((512, 512), float32)
    address, view = array.ctypes.data, array[3:].T[::2].view(np.int32)
    assert view.base is array.base
    del array
    other = memory.empty((512, 512), float32)
    assert not np.shares_memory(other, view) and memory.idle_bytes() == 0
    del view
    assert memory.empty((500, 500), float32).ctypes.data == address


def test_idle_blocks_are_capped_and_the_oldest_go_first(monkeypatch):
    monkeypatch.setattr(memory, "MOST_IDLE_BYTES", 3 * MEGABYTE)
    arrays = [memory.empty((MEGABYTE,), uint8) for _ in range(6)]
    for number in range(6):
        arrays.pop()[0] = number
    assert memory.idle_bytes() == 3 * MEGABYTE
    arrays = [memory.empty((MEGABYTE,), uint8) for _ in range(3)]
    assert [array[0] for array in arrays] == [5, 4, 3]
    del arrays
    memory.empty_cache()
    assert memory.idle_bytes() == 0


def test_memory_stays_flat_while_sizes_keep_changing():
    rng = np.random.default_rng(0)
    for size in [*np.geomspace(1e5, 4e7, 500), *rng.uniform(1e5, 4e7, 500)]:
        memory.empty((int(size),), uint8)
        assert memory.idle_bytes() <= 2.5 * 4e7


def test_arrays_that_stay_make_no_room_for_idle_blocks():
    weights = memory.empty((500 * MEGABYTE,), uint8)
    for size in np.geomspace(1e5, 2e7, 100):  # As a decoder's cache grows.
        memory.empty((int(size),), uint8)
    assert memory.idle_bytes() <= 64 * MEGABYTE < weights.nbytes


def test_a_repeated_step_comes_to_need_no_new_blocks(monkeypatch):
    def step():
        for size in (40, 15, 6):
            assert [memory.empty((size * MEGABYTE,), uint8) for _ in range(3)]

    step(), step()
    monkeypatch.delattr(memory._Pool, "_map")
    step()


@pytest.mark.parametrize("size", [2**50, 2**70])
def test_failure_is_both_kinds_of_error(size):
    with pytest.raises(MXNetError, match="out of memory") as caught:
        memory.empty((size,), float32)
    assert isinstance(caught.value, MemoryError)


def test_threads_never_hold_the_same_block():
    intact = []

    def churn(mark):
        for _ in range(300):
            array = memory.empty((memory.POOLED_BYTES,), uint8)
            array.fill(mark)
            intact.append((array == mark).all())

    threads = [threading.Thread(target=churn, args=(mark,)) for mark in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(intact) == 1200 and all(intact)


def test_an_array_may_die_while_the_pool_is_locked():
    array = memory.empty((MEGABYTE,), uint8)
    array[0] = 7
    with memory._pool.lock:
        del array
    assert memory.empty((MEGABYTE,), uint8)[0] == 7


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_arrays_and_a_working_pool():
    script = """
        import os, warnings
        from minigluon.compiler.backend.cpu import memory
        warnings.simplefilter("ignore")
        array = memory.empty((1 << 20,), memory.uint8)
        array[:] = 1
        memory._pool.lock.acquire()
        if not os.fork():
            array[:] = 2
            del array
            os._exit(memory.idle_bytes() == 0)
        print(os.wait()[1], array.max())
    """
    assert output_of(python(script)) == "0 1"
