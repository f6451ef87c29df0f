"""Hybridize a block, and read the kernels that it becomes."""

import numpy as np

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn


class GatedResidual(gluon.HybridBlock):
    """Adds a gated function of each row to the row, and normalizes the sum."""

    def __init__(self, width):
        super().__init__()
        self.dense, self.norm = nn.Dense(width), nn.LayerNorm()

    def forward(self, x):
        print(f"  forward runs on a {type(x).__name__}")
        hidden = self.dense(x)
        return self.norm(x + hidden * nd.sigmoid(hidden))


mx.random.seed(0)
net, x = GatedResidual(32), nd.random.normal(shape=(8, 32))
net.initialize()

# Imperatively, each operator runs when Python reaches it, and writes a whole array.
print("imperative:")
expected = net(x)

# Hybridized, `forward` runs on symbols, to be traced. Later calls run the kernels alone.
print("hybridized, three calls:")
net.hybridize()
for _ in range(3):
    result = net(x)
np.testing.assert_allclose(result.asnumpy(), expected.asnumpy(), atol=1e-5)

# `explain` lists each kernel with the operators and the lines that it came from, and says why it
# is apart from the others. Here the product is a library call, and all the rest is one kernel.
print("explained, from a trace of its own:")
report = mx.explain(net, x)
print(report)

# Each step has its source. Sizes are arguments, so other batches reuse the code. Look for the
# passes over a row: LayerNorm needs the mean before the variance, and both before its result.
print(report.forward[-1].source)

# Inside `record`, it explains a training step. The backward pass is fused in the same way.
with autograd.record():
    print(mx.explain(net, x).summary())
