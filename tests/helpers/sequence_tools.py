"""What the tests of sequences share."""

import numpy as np

from minigluon import autograd, gluon, initializer, nd


def normal(seed, *shape, dtype="float32"):
    return nd.array(np.random.RandomState(seed).standard_normal(shape), dtype=dtype)


def assert_close(actual, expected, tolerance=1e-5):
    """Compare arrays, or lists of them, to a tolerance relative to the largest number or to 1."""
    if isinstance(actual, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    actual, expected = (
        np.asarray(x.asnumpy() if isinstance(x, nd.NDArray) else x, float)
        for x in (actual, expected)
    )
    assert actual.shape == expected.shape
    scale = np.abs(expected).max(initial=1)
    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, equal_nan=False)


def randomized(block):
    """Initialize `block`, biases too, with numbers that depend on the seed alone."""
    for parameter in block.collect_params().values():
        parameter.init = None
    block.initialize(Spread())
    return block


class Spread(initializer.Initializer):
    def __call__(self, description, array):
        array[:] = nd.array(np.random.uniform(-0.6, 0.6, array.shape), dtype=array.dtype)


class Around(gluon.HybridBlock):
    """Calls `function(F, child, *arrays)`, hybridized unless told otherwise."""

    def __init__(self, child, function, hybridize=True):
        super().__init__()
        self.child, self.function = child, function
        self.hybridize(hybridize)

    def hybrid_forward(self, F, *arrays):
        return self.function(F, self.child, *arrays)


def flat(nest):
    return [x for part in nest for x in flat(part)] if isinstance(nest, list | tuple) else [nest]


def values_and_gradients(function, block, *arrays):
    """Return the results of `function`, then the gradients of `arrays` and of the parameters."""
    for array in arrays:
        array.attach_grad()
    with autograd.record():
        results = flat(function(*arrays))
    heads = [normal(i, *y.shape, dtype=y.dtype) for i, y in enumerate(results)]
    autograd.backward(results, heads)
    grads = [x.grad for x in arrays] + [p.grad() for p in block.collect_params().values()]
    return [x.copy() for x in results + grads]
