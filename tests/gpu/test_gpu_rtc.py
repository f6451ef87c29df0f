"""Users' own kernels."""

import numpy as np
import pytest
from gpu_harness import GPU, randn

import minigluon as mx

SOURCE = """
template <class T> __global__ void axpy(const T *x, T *y, T alpha) {
    y[threadIdx.x] += alpha * x[threadIdx.x];
}
extern "C" __global__ void total(const float *x, float *sum) {
    extern __shared__ float warps[];
    float mine = x[blockIdx.x * blockDim.x + threadIdx.x];
    for (int step = 16; step; step /= 2) mine += __shfl_down_sync(~0u, mine, step);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = mine;
    __syncthreads();
    if (threadIdx.x < blockDim.x / 32) atomicAdd(sum, warps[threadIdx.x]);
}
extern "C" __global__ void number(int *out) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x;
    out[i + threadIdx.x] = i + threadIdx.x;
}
"""


@pytest.fixture(scope="module")
def module():
    return mx.rtc.CudaModule(SOURCE, exports=["axpy<float>", "axpy<double>"])


@pytest.mark.parametrize("name, dtype", [("float", "float32"), ("double", "float64")])
def test_a_template_runs(module, name, dtype):
    x, y = randn(10, dtype=dtype), randn(10, dtype=dtype)
    expected = y.asnumpy() + 3 * x.asnumpy()
    kernel = module.get_kernel(f"axpy<{name}>", f"const {name} *x, {name} *y, {name} alpha")
    kernel.launch([x, y, 3.0], GPU, (1, 1, 1), (10, 1, 1))
    np.testing.assert_allclose(y.asnumpy(), expected, atol=1e-6)


def test_shuffles_dynamic_shared_memory_and_atomics_work(module):
    x, result = randn(3, 128), mx.nd.zeros(1, GPU)
    kernel = module.get_kernel("total", "const float *x, float *sum")
    kernel.launch([x, result], GPU, (3, 1, 1), (128, 1, 1), shared_mem=16)
    assert result.asscalar() == pytest.approx(x.asnumpy().sum(), abs=1e-4)


def test_grids_and_blocks_have_three_axes(module):
    out = mx.nd.zeros(24 * 30, GPU, "int32")
    module.get_kernel("number", "int *out").launch([out], GPU, (2, 3, 4), (5, 3, 2))
    np.testing.assert_array_equal(out.asnumpy(), np.arange(out.size))


def test_wrong_sources_signatures_and_arguments_are_refused(module):
    with pytest.raises(mx.MXNetError, match="nonsense"):
        mx.rtc.CudaModule("nonsense")
    with pytest.raises(mx.MXNetError, match="bytes"):
        module.get_kernel("axpy<float>", "const float *x, float *y, double alpha")
    kernel = module.get_kernel("number", "int *out")
    for wrong in ([], [randn(1)], [mx.nd.zeros(1, dtype="int32")], [1]):
        with pytest.raises(mx.MXNetError, match="args"):
            kernel.launch(wrong, GPU, (1, 1, 1), (1, 1, 1))


def test_cudas_own_half_type_works():
    source = """#include <cuda_fp16.h>
    extern "C" __global__ void third(__half *x) {
        x[threadIdx.x] = __float2half(__half2float(x[threadIdx.x]) / 3);
    }"""
    host = np.array([0, 1, -7, 65504, 2e-7, 1e-4, np.inf, np.nan], "float16")
    x = mx.nd.array(host, GPU, "float16")
    kernel = mx.rtc.CudaModule(source).get_kernel("third", "__half *x")
    kernel.launch([x], GPU, (1, 1, 1), (8, 1, 1))
    np.testing.assert_array_equal(x.asnumpy(), (host.astype("float32") / 3).astype("float16"))


def test_a_warp_votes():
    source = """extern "C" __global__ void vote(int *out) {
        out[threadIdx.x] = __popc(__ballot_sync(~0u, threadIdx.x < 37));
    }"""
    out = mx.nd.zeros(64, GPU, "int32")
    kernel = mx.rtc.CudaModule(source).get_kernel("vote", "int *out")
    kernel.launch([out], GPU, (1, 1, 1), (64, 1, 1))
    assert out.asnumpy().tolist() == [32] * 32 + [5] * 32


@pytest.mark.parametrize("preamble", ["", "typedef long int64_t;"])
def test_the_integer_types_of_a_signature_serve_in_the_source(preamble):
    source = 'extern "C" __global__ void add(int64_t *x, int8_t n) { *x += n; }'
    x = mx.nd.array([2**40], GPU, "int64")
    kernel = mx.rtc.CudaModule(preamble + source).get_kernel("add", "int64_t *x, int8_t n")
    kernel.launch([x, -3], GPU, (1, 1, 1), (1, 1, 1))
    assert x.asscalar() == 2**40 - 3
