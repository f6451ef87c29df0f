"""Each way for a GPU to be out of reach gives the cause and the remedy."""

import pytest
from gpu_harness import GPU, needs_simulator, needs_two_gpus, python, randn

import minigluon as mx

ATTEMPT = """
import minigluon as mx
try:
    mx.nd.ones(3, mx.gpu(0)).asnumpy()
except mx.MXNetError as error:
    print(mx.context.num_gpus(), mx.nd.ones(3).sum().asscalar(), error, flush=True)
"""


def test_no_cupy():
    said = python("-c", "import sys; sys.modules['cupy'] = None" + ATTEMPT)
    assert said.startswith("0 3.0") and "CuPy" in said and "pip install" in said


@needs_simulator
def test_no_driver():
    said = python("-c", ATTEMPT, SIMULATED_GPU_NO_DRIVER="1")
    assert said.startswith("0 3.0") and "Install an NVIDIA driver" in said


def test_no_visible_device():
    said = python("-c", ATTEMPT, CUDA_VISIBLE_DEVICES="")
    assert said.startswith("0 3.0") and "CUDA_VISIBLE_DEVICES" in said


def test_a_device_that_is_not_there():
    with pytest.raises(mx.MXNetError, match="choose a lower id"):
        mx.nd.ones(3, mx.gpu(mx.context.num_gpus()))


@pytest.mark.parametrize("other", [mx.cpu(), pytest.param(mx.gpu(1), marks=needs_two_gpus)])
def test_mixed_contexts(other):
    with pytest.raises(mx.MXNetError, match="as_in_context") as caught:
        randn(3) + randn(3, ctx=other)
    assert str(GPU) in str(caught.value) and str(other) in str(caught.value)


@needs_simulator
def test_work_on_one_gpu_takes_no_memory_on_the_first():
    script = """
import threading, minigluon as mx
from simulated_gpu.machine import contexts
x = mx.nd.ones(1, mx.gpu(1))
thread = threading.Thread(target=x.asnumpy)
thread.start(), thread.join()
module = mx.rtc.CudaModule('extern "C" __global__ void twice(float *x) { *x *= 2; }')
module.get_kernel("twice", "float *x").launch([x], mx.gpu(1), (1, 1, 1), (1, 1, 1))
mx.nd.waitall(), mx.gpu(1).empty_cache()
print(x.asscalar(), contexts)
"""
    assert python("-c", script) == "2.0 {1}\n"


def test_use_after_fork():
    fork = "import os, minigluon as mx\nmx.nd.ones(3, mx.gpu(0))\n"
    said = python("-c", f"{fork}if os.fork(): os.wait(), os._exit(0){ATTEMPT}os._exit(0)")
    assert "forked" in said and "spawn" in said


def test_work_goes_on_after_out_of_memory():
    with pytest.raises(mx.MXNetError, match=r"out of memory.*smaller batch"):
        mx.nd.ones(2**40, GPU)
    assert mx.nd.ones(5, GPU).sum().asscalar() == 5


def test_work_goes_on_after_a_bad_index():
    x = mx.nd.arange(4, ctx=GPU)
    with pytest.raises(IndexError):
        x.take(mx.nd.array([9], GPU), mode="raise").asnumpy()
    assert x.take(mx.nd.array([3], GPU), mode="raise").asscalar() == 3
