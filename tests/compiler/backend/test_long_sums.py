"""Sums lose nothing to a narrow accumulator, and one seed gives the same bits everywhere."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest

from minigluon import autograd, nd
from minigluon.gluon import nn
from minigluon.support import config

# A 16-bit sum of ones stops growing at 2,048 (float16) or 256 (bfloat16), so these terms would be
# lost even among 64 partial sums.
COUNT = 2**18
TERM = 2**-6


@contextlib.contextmanager
def running(way, function):
    block = nn.HybridLambda(function)
    block.hybridize(way == "hybridized")
    with config.override(backend="reference" if way == "reference" else "native"):
        yield block


def totals(F, x, ones):
    column = x.reshape(-1, 1)
    return {
        "sum": F.sum(x),
        "rows": F.sum(x, axis=1),
        "columns": F.sum(x.reshape(-1, 2), axis=0),
        "mean": F.mean(x),
        "dot": F.dot(x, ones.T),
        "vector dot": F.dot(x[0], ones[0]),
        "norm": F.norm(x, axis=1),
        "cumsum": F.cumsum(x, axis=1)[:, -1],
        "softmax": F.softmax(x)[:, 0],
        "pooling": F.Pooling(column.reshape(1, 1, -1), global_pool=True, pool_type="avg"),
        "LayerNorm": F.LayerNorm(x, ones[0], ones[0])[:, 0],
    }


TOTALS = {
    **dict.fromkeys(["rows", "columns", "dot", "vector dot", "cumsum"], COUNT * TERM),
    **dict.fromkeys(["mean", "pooling"], TERM),
    "sum": 2 * COUNT * TERM,
    "norm": COUNT**0.5 * TERM,
    "softmax": 1 / COUNT,
    "LayerNorm": 1,
}
HALF_WAYS = [
    ("reference", "float16"),
    ("reference", "bfloat16"),
    ("hybridized", "float16"),
    pytest.param("hybridized", "bfloat16", marks=pytest.mark.slow),
    pytest.param("imperative", "float16", marks=pytest.mark.slow),
    pytest.param("imperative", "bfloat16", marks=pytest.mark.slow),
]


def distinct(array, dtype):
    assert np.dtype(array.dtype).name == dtype
    return np.unique(array.asnumpy().astype(float)).tolist()


@pytest.mark.parametrize(("way", "dtype"), HALF_WAYS)
def test_half_precision_adds_up_in_float32(way, dtype):
    with running(way, totals) as block:
        found = block(*(nd.array(np.full((2, COUNT), x), dtype=dtype) for x in (TERM, 1)))
    assert {n: distinct(x, dtype) for n, x in found.items()} == {n: [x] for n, x in TOTALS.items()}


@pytest.mark.parametrize(("way", "dtype"), HALF_WAYS)
def test_half_precision_gradients_add_up_in_float32(way, dtype):
    def function(F, tokens, table, scale, weight, bias):
        rows = F.Embedding(tokens, table, input_dim=1, output_dim=2)
        return F.FullyConnected(rows * scale, weight, bias, num_hidden=1)

    leaves = [nd.ones(shape, dtype=dtype) for shape in ((1, 2), (1, 2), (1, 2), 1)]
    for leaf in leaves:
        leaf.attach_grad()
    with running(way, function) as block:
        with autograd.record():
            y = block(nd.array(np.zeros(COUNT), dtype="int32"), *leaves)
        y.backward(nd.array(np.full(y.shape, TERM), dtype=dtype))
    assert [distinct(leaf.grad, dtype) for leaf in leaves] == [[COUNT * TERM]] * 4


@pytest.mark.parametrize("way", ["reference", "imperative", "hybridized"])
@pytest.mark.parametrize("count", [pytest.param(10**8, marks=pytest.mark.slow), 10**6])
def test_long_float32_sums_stay_accurate(way, count):
    """Equal terms are the worst case, since their rounding errors do not cancel."""

    def function(F, x):
        tall, wide = x.reshape(-1, 4), x.reshape(4, -1)
        return {
            "sum": F.sum(x) / count,
            "mean": F.mean(x),
            "columns": F.sum(tall, axis=0) / (count / 4),
            "column means": F.mean(tall, axis=0),
            "many columns": F.mean(x.reshape(-1, 100), axis=0),
            "rows": F.mean(wide, axis=1),
            "outer axes": F.mean(x.reshape(-1, 2, 5), axis=(0, 2)),
            "norm": F.norm(x) / count**0.5,
            "cumsum": F.cumsum(x)[-1] / count,
            "column cumsum": F.cumsum(tall, axis=0)[-1] / (count / 4),
            "dot": F.dot(x, x) / (count * 0.1),
        }

    with running(way, function) as block:
        found = block(nd.from_numpy(np.full(count, 0.1, np.float32)))
    errors = {name: np.abs(x.asnumpy() / 0.1 - 1).max() for name, x in found.items()}
    assert errors.pop("dot") < 1e-3  # Matrix products add up their blocks in float32.
    assert {name: error for name, error in errors.items() if not error < 5e-5} == {}


@pytest.mark.parametrize("way", ["reference", "imperative", "hybridized"])
@pytest.mark.parametrize("count", [pytest.param(10**8, marks=pytest.mark.slow), 10**6])
def test_the_gradient_of_a_much_read_row_stays_accurate(way, count):
    table = nd.zeros((2, 1))
    table.attach_grad()
    with running(way, lambda F, x, table: F.Embedding(x, table, 2, 1)) as block:
        with autograd.record():
            y = block(nd.from_numpy(np.zeros(count, np.int32)), table)
        y.backward(nd.from_numpy(np.full((count, 1), 0.1, np.float32)))
    np.testing.assert_allclose(table.grad.asnumpy(), [[count * 0.1], [0]], 5e-5)


TRAINING = """
import hashlib, sys
import numpy as np
import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn

mx.random.seed(int(sys.argv[1]))
np.random.seed(0)
net = nn.HybridSequential()
net.add(nn.Embedding(50, 64), nn.Dense(96), nn.BatchNorm(), nn.Dropout(0.3), nn.Dense(1))
net.initialize()
net.hybridize()
trainer = gluon.Trainer(net.collect_params(), "adam")
tokens = nd.random.randint(0, 50, (2048, 8))
for batch in gluon.data.DataLoader(tokens.asnumpy(), 1024, shuffle=True):
    with autograd.record():
        loss = net(batch).square().mean()
    loss.backward()
    trainer.step(1)
weights = b"".join(p.data().asnumpy().tobytes() for p in net.collect_params().values())
print(hashlib.sha256(weights).hexdigest())
"""


def test_one_seed_gives_the_same_bits_in_every_process_on_any_number_of_threads():
    def digest(seed, threads):
        varied = dict.fromkeys(
            ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"], threads
        )
        environment = os.environ | varied | {"MINIGLUON_BACKEND": "auto"}
        return subprocess.check_output([sys.executable, "-c", TRAINING, seed], env=environment)

    assert digest("1", "1") == digest("1", "2") == digest("1", "7") != digest("2", "1")
