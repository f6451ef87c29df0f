"""Planted faults, each of which the simulator must name."""

import os
from pathlib import Path

import numpy as np
import pytest
from gpu_harness import SIMULATED, needs_simulator, python

from minigluon.base import float32
from minigluon.compiler.backend.cuda import cublas, driver, queues, transfers

pytestmark = needs_simulator
if SIMULATED:
    from simulated_gpu import Fault, kernels

SOURCE = """
#define KERNEL(name) extern "C" __global__ void name(float *x, int n)
#define T threadIdx.x
KERNEL(write_at) { x[n] = 1; }
KERNEL(read_at) { x[0] = x[n]; }
KERNEL(write_vector) { *(float4 *)(x + n) = make_float4(1, 2, 3, 4); }
KERNEL(turn) {
    __shared__ float s[64];
    s[T] = x[T];
    if (n) __syncthreads();
    x[T] = s[63 - T];
}
KERNEL(reuse) {
    __shared__ float s[64];
    s[T] = 1; __syncthreads(); x[T] = s[63 - T]; s[T] = 2;
}
KERNEL(shared_at) { __shared__ float s[8]; s[n] = 1; x[0] = s[n]; }
KERNEL(dynamic_at) { extern __shared__ float d[]; d[n] = 1; }
KERNEL(skip_barrier) { if (T < n) __syncthreads(); }
KERNEL(skip_shuffle) { if (T < n) x[T] = __shfl_xor_sync(~0u, x[T], 16); }
KERNEL(add_plainly) { x[0] += 1; }
KERNEL(divide) { x[0] = 7 / n; }
"""


def launch(name, x, n, threads=1):
    cubin = driver.compile_source(SOURCE, ["-arch=sm_90"]).cubin
    with driver.using(0):
        driver.launch(driver.load(cubin, [name])[name], (1,), (threads,), (x, n), 16)


def numbers(device=0):
    with driver.using(device):
        return driver.upload(np.arange(64, dtype=float32))


@pytest.mark.parametrize("order", ["forward", "backward"])
def test_a_right_kernel_passes(order, monkeypatch):
    monkeypatch.setattr(kernels, "order", order)
    launch("turn", x := numbers(), np.int32(1), 64)
    assert driver.download(x, 256).view(float32).tolist() == list(range(64))[::-1]


@pytest.mark.parametrize("order", ["forward", "backward"])
@pytest.mark.parametrize(
    "name, n, threads, complaint",
    [
        ("write_at", 64, 1, "write out of bounds"),
        ("write_at", -1, 1, "write out of bounds"),
        ("read_at", 64, 1, "read out of bounds"),
        ("write_vector", 64, 1, "16-byte write out of bounds"),
        ("write_vector", 1, 1, "misaligned"),
        ("turn", 0, 64, "barrier missing"),
        ("reuse", 0, 64, "a barrier is missing"),
        ("shared_at", 8, 1, "out of bounds of a shared"),
        ("dynamic_at", 4, 1, "out of bounds of the dynamic"),
        ("skip_barrier", 40, 64, "barrier that some threads skip"),
        ("skip_shuffle", 16, 32, "shuffle that some lanes skip"),
        ("add_plainly", 0, 2, "atomic is missing"),
        ("divide", 0, 1, "division by zero"),
    ],
)
def test_a_fault_in_a_kernel_is_named(name, n, threads, complaint, order, monkeypatch):
    monkeypatch.setattr(kernels, "order", order)
    with pytest.raises(Fault, match=f"kernel {name}: .*{complaint}"):
        launch(name, numbers(), np.int32(n), threads)


@pytest.mark.parametrize("n, complaint", [(1, "width of 4"), (np.float32(1), "is an integer")])
def test_a_wrong_scalar_is_named(n, complaint):
    with pytest.raises(Fault, match=complaint):
        launch("write_at", numbers(), n)


def test_unset_memory_holds_nan_and_a_kernel_may_not_read_it():
    x = driver.allocate(256)
    assert np.isnan(driver.download(x, 256).view(float32)).all()
    with pytest.raises(Fault, match="read of unset memory"):
        launch("read_at", x, np.int32(1))


def test_a_host_pointer_is_named():
    host = np.zeros(4, float32)
    with pytest.raises(Fault, match="host pointer"):
        launch("write_at", np.uint64(host.ctypes.data), np.int32(0))
    assert not host.any()


@pytest.mark.parametrize("bare", [False, True])
def test_an_array_of_the_other_device_is_named(bare):
    x = numbers(1)
    with pytest.raises(Fault, match="another device's memory"):
        launch("write_at", np.uint64(x.ptr) if bare else x, np.int32(0))


def test_freed_memory_is_named():
    with pytest.raises(Fault, match="freed"):
        launch("write_at", np.uint64(numbers().ptr), np.int32(0))


def test_a_wrong_product_is_named():
    a, b, c = numbers(), numbers(), numbers()
    for leading, memory, complaint in [
        (7, [a, b, c], "INVALID_VALUE"),
        (9, [a, b, c], "out of bounds"),
        (8, [a, b, a], "overlaps"),
        (8, [driver.allocate(256), b, c], "unset"),
        (8, [numbers(1), b, c], "another device"),
    ]:
        product = cublas.Product(float32, (1, 8, 8, 8), [cublas.Matrix(False, leading, 64)] * 3)
        with pytest.raises(RuntimeError, match=complaint):
            product.run(queues.current(0).blas(), [x.ptr for x in memory])


def captured(record):
    stream = driver.new_stream()
    return driver.capture(stream, lambda: record(stream))


def test_a_graph_on_freed_memory_is_named():
    x = numbers()
    graph = captured(lambda stream: transfers.copy([(x.ptr, x.ptr + 128, 16)], 0, stream.ptr))
    graph.launch(0)
    x = None
    with pytest.raises(Fault, match="freed"):
        graph.launch(0)


@pytest.mark.parametrize(
    "transfer",
    [
        lambda x: driver.download(x, 4),
        lambda x: driver.send(x.ptr, np.zeros(1)),
        lambda x: driver.upload(np.zeros(1)),
    ],
)
def test_a_transfer_during_a_capture_is_named(transfer):
    x = numbers()
    with pytest.raises(Fault, match="during a capture"):
        captured(lambda stream: transfer(x))


def test_a_missing_dependency_in_a_graph_shows():
    x, y, other = numbers(), driver.allocate(256), driver.new_stream()

    def record(stream):
        other.wait_event(driver.mark(stream))
        transfers.copy([(y.ptr, x.ptr, 16)], 0, stream.ptr)
        transfers.copy([(x.ptr + 16, y.ptr, 16)], 0, other.ptr)
        stream.wait_event(driver.mark(other))

    with pytest.raises(Fault, match="unset"):
        captured(record).launch(0)


@pytest.mark.slow
def test_the_portable_stack_switch_works():
    script = Path(__file__).with_name("test_gpu_rtc.py")
    assert "passed" in python("-m", "pytest", os.fspath(script), SIMULATED_GPU_PORTABLE="1")
