"""Our arrays in NumPy, PyTorch, JAX and matplotlib, and theirs here."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import nd
from minigluon.base import DTYPES

pytestmark = pytest.mark.usefixtures("on_reference")

either_kind = pytest.mark.parametrize("kind", [nd, mx.np], ids=["nd", "np"])
NUMBERS = [[0, 1, 1], [1, 0, 1]]


@either_kind
def test_numpy_converts_and_shares(kind):
    x = kind.array(NUMBERS, dtype="int32")
    np.testing.assert_array_equal(np.asarray(x), np.array(NUMBERS, "int32"), strict=True)
    assert np.asarray([x, x], float).shape == (2, 2, 3)
    shared = np.from_dlpack(x)
    x[0, 0] = 7
    assert shared[0, 0] == 7


@pytest.mark.slow
@either_kind
@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_shares_memory_both_ways(kind, dtype):
    torch = pytest.importorskip("torch")
    x = kind.array(NUMBERS, dtype=dtype)
    theirs = torch.from_dlpack(x)
    assert theirs.dtype == getattr(torch, dtype) and theirs.tolist() == NUMBERS
    assert torch.from_dlpack(x.to_dlpack_for_read()).data_ptr() == theirs.data_ptr()
    back = nd.from_dlpack(theirs.T)
    theirs[0, 0] = 1
    assert x.asnumpy()[0, 0] == 1
    del x, theirs
    assert back.astype("float32").asnumpy().tolist() == [[1, 1], [1, 0], [1, 1]]


@pytest.mark.slow
@either_kind
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32", "uint8", "bool"])
def test_jax_takes_and_gives_arrays(kind, dtype):
    jnp = pytest.importorskip("jax.numpy")
    theirs = jnp.from_dlpack(kind.array(NUMBERS, dtype=dtype))
    assert theirs.dtype == DTYPES[dtype] and theirs.tolist() == NUMBERS
    back = nd.from_dlpack(jnp.array(NUMBERS, dtype))
    assert back.dtype == DTYPES[dtype] and back.astype("float32").asnumpy().tolist() == NUMBERS


@pytest.mark.slow
@either_kind
def test_matplotlib_draws_arrays(kind):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes, x, image = figure.subplots(), kind.arange(4), kind.ones((4, 4, 3)) / 2
    assert axes.plot(x, x * x)[0].get_xydata().tolist() == [[0, 0], [1, 1], [2, 4], [3, 9]]
    assert len(axes.plot(x)) == 1 and len(axes.plot(image[0])) == 3
    assert axes.scatter(x, x, c=x).get_offsets().shape == (4, 2)
    assert axes.imshow(image).get_array().shape == (4, 4, 3)
    assert axes.hist(x, bins=2)[0].tolist() == [2, 2]
    assert [bar.get_height() for bar in axes.bar(x, x)] == [0, 1, 2, 3]
    figure.draw_without_rendering()
