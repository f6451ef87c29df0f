"""Arrays and autograd: compute with arrays, take gradients, and fit a line with them."""

import numpy as np

import minigluon as mx
from minigluon import autograd, nd

mx.random.seed(0)

# An array has a shape, a dtype and a context. Its dtype is float32 unless you say otherwise.
table = nd.arange(6).reshape((2, 3))
print("a table:", table.shape, np.dtype(table.dtype), table.context)

# Arithmetic broadcasts as in NumPy. `asnumpy` and `asscalar` copy the values out.
print("centered:", (table - table.mean(axis=0)).asnumpy().tolist())

# A row is a view, so a write to it shows in the table.
row = table[0]
row[:] = -1
print("after the write:", table.asnumpy().tolist())

# `attach_grad` asks for an array's gradient, and `record` notes what is computed from it.
# `backward` then writes the gradient of the result's sum into `.grad`.
x = nd.array([1, 2, 3])
x.attach_grad()
with autograd.record():
    y = x**3
y.backward()
print("slope of x**3:", x.grad.asnumpy().tolist())

# A gradient that is itself recorded can be differentiated again.
with autograd.record():
    (slope,) = autograd.grad(x**3, [x], create_graph=True)
slope.backward()
print("its own slope:", x.grad.asnumpy().tolist())

# That is all that training needs. Here gradient descent finds the weights behind noisy data.
inputs = nd.random.normal(shape=(200, 2))
targets = nd.dot(inputs, nd.array([2, -3])) + nd.random.normal(scale=0.01, shape=200)
weights = nd.zeros(2)
weights.attach_grad()
for _ in range(50):
    with autograd.record():
        loss = nd.square(nd.dot(inputs, weights) - targets).mean()
    loss.backward()
    weights -= 0.1 * weights.grad  # Outside `record`, so the update is no part of any gradient.
print("fitted weights: {:.2f}, {:.2f}".format(*weights.asnumpy()))
