"""Write one operator, softsign(x) = x / (1 + |x|), in three ways: composed, in NumPy and in CUDA.

The last needs a GPU, or the simulator: tools/simulate_gpu python tutorials/own_operator.py
"""

import numpy as np

import minigluon as mx
from minigluon import autograd, gluon, nd


# 1. Composed of other operators. Prefer this: it is differentiated for you, and fuses with its
# neighbours on every device.
class Composed(gluon.HybridBlock):
    def forward(self, x):
        return x / (1 + nd.abs(x))


# 2. In NumPy, or any other Python. You supply the gradient. A hybridized block may call it, and
# its kernels are then cut around the call.
class InNumPy(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        x = in_data[0].asnumpy()
        self.assign(out_data[0], req[0], x / (1 + np.abs(x)))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        x, grad = in_data[0].asnumpy(), out_grad[0].asnumpy()
        self.assign(in_grad[0], req[0], grad / (1 + np.abs(x)) ** 2)


@mx.operator.register("numpy_softsign")
class InNumPyProp(mx.operator.CustomOpProp):
    """By default there is one input, and one output of its shape and dtype."""

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return InNumPy()


# 3. In CUDA, with a thread for each element. `autograd.Function` ties two kernels together.
SOURCE = """
extern "C" __global__ void forward(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] / (1 + fabsf(x[i]));
}

extern "C" __global__ void backward(const float *x, const float *dy, float *dx, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float divisor = 1 + fabsf(x[i]);
        dx[i] = dy[i] / (divisor * divisor);
    }
}
"""
THREADS = 256


def launch(kernel, *inputs):
    """Return the array that `kernel` fills. The last block may reach past its end."""
    result = nd.zeros_like(inputs[0])
    blocks = (result.size + THREADS - 1) // THREADS
    kernel.launch([*inputs, result, result.size], result.context, (blocks, 1, 1), (THREADS, 1, 1))
    return result


class InCuda(autograd.Function):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        self.save_for_backward(x)
        return launch(self.module.get_kernel("forward", "const float *x, float *y, int n"), x)

    def backward(self, dy):
        kernel = self.module.get_kernel(
            "backward", "const float *x, const float *dy, float *dx, int n"
        )
        return launch(kernel, *self.saved_tensors, dy)


def show(title, function, ctx):
    x = nd.array([-3, 0, 1], ctx)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    print(f"{title}: values {y.asnumpy().tolist()}, slopes {x.grad.asnumpy().tolist()}")


composed = Composed()
composed.hybridize()
show("composed", composed, mx.cpu())
show("NumPy", lambda x: nd.Custom(x, op_type="numpy_softsign"), mx.cpu())
if mx.context.num_gpus():
    show("CUDA", InCuda(mx.rtc.CudaModule(SOURCE)), mx.gpu(0))
else:
    print("There is no GPU. tools/simulate_gpu runs the CUDA part without one.")
