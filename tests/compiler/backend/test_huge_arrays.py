"""Arrays of more than 2^31 elements, where an index of 32 bits would wrap. They take up to 7 GB."""

import numpy as np
import pytest

from minigluon import autograd, nd
from minigluon.compiler.backend.cpu import memory
from minigluon.gluon import nn

pytestmark = pytest.mark.slow

ROWS, WIDTH = 2**21 + 2, 2**10
SIZE = ROWS * WIDTH
MARKS = {5: 1, 2**31 - 1: 2, 2**31 + 7: 9, SIZE - 1: -3}  # All else is 0.


@pytest.fixture
def x():
    data = np.zeros(SIZE, np.int8)  # Pages that are only read take no memory.
    data[list(MARKS)] = list(MARKS.values())
    yield nd.from_numpy(data)
    memory.empty_cache()


@pytest.fixture(params=["imperative", "hybridized"])
def run(request):
    def call(function, *inputs):
        block = nn.HybridLambda(function)
        block.hybridize(request.param == "hybridized")
        return block(*inputs)

    return call


def marks(array):
    """Return what is not 0, by its row-major place."""
    flat = np.from_dlpack(array).reshape(-1)
    words = np.flatnonzero(flat.view(np.int64)).tolist()
    return {at: int(flat[at]) for word in words for at in range(8 * word, 8 * word + 8) if flat[at]}


def places(*numbers):
    return nd.array(np.array(numbers), dtype="int64")


def test_pointwise(x, run):
    assert marks(run(lambda F, x: x + x, x)) == {at: 2 * n for at, n in MARKS.items()}


def test_broadcasts(run):
    column, row = np.zeros((ROWS, 1), np.int8), np.zeros((1, WIDTH), np.int8)
    column[-1], row[0, 3] = 2, 5
    product = run(lambda F, a, b: a * b, nd.from_numpy(column), nd.from_numpy(row))
    assert marks(product) == {SIZE - WIDTH + 3: 10}


def test_reductions(x, run):
    def function(F, x):
        table = x.reshape(ROWS, WIDTH)
        return F.sum(x), F.min(x), F.argmax(x, axis=0), F.sum(table, 0), F.max(table, 1)

    total, least, at, columns, rows = (y.asnumpy() for y in run(function, x))
    assert (total.item(), least.item(), int(at.item())) == (9, -3, 2**31 + 7)
    assert columns[[5, 7, -1]].tolist() == [1, 9, -1]
    assert rows[-3:].tolist() == [2, 9, 0]


def test_lookups_and_slices(x, run):
    def function(F, x, at, row):
        table = x.reshape(ROWS, WIDTH)
        return [
            F.take(x, at),
            F.take(x, at - SIZE, mode="wrap"),
            x[at],
            F.gather_nd(table, F.stack(at / WIDTH, at % WIDTH)),
            F.take(table, row)[0, 6:8],
            F.slice_axis(x, 0, 2**31 + 6, 2**31 + 8),
            x[2**31 + 8 :: -(2**31 + 3)] + x[2**31 + 7 :: -(2**31 + 3)],
            table[-2:, 7],
        ]

    found = [y.asnumpy().tolist() for y in run(function, x, places(*MARKS), places(2**21))]
    assert found == [*[list(MARKS.values())] * 4, [0, 9], [0, 9], [9, 1], [9, 0]]


def test_transposes(x, run):
    moved = run(lambda F, x: x.reshape(2, -1, 2).transpose((2, 0, 1)), x)
    assert marks(moved) == {at % 2 * SIZE // 2 + at // 2: n for at, n in MARKS.items()}


def test_joining(x, run):
    joined = run(lambda F, x: F.concat(x[:8], x, x[-8:], dim=0), x)
    assert marks(joined) == {5: 1, **{at + 8: n for at, n in MARKS.items()}, SIZE + 15: -3}


def test_the_gradient_of_a_lookup(run):
    table = nd.from_numpy(np.zeros((ROWS, WIDTH), np.float16))
    table.attach_grad()
    with autograd.record():
        rows = run(lambda F, table, at: F.take(table, at), table, places(ROWS - 1, ROWS - 1))
    rows.backward()
    assert table.grad[[0, 1, ROWS - 2, ROWS - 1]].mean(1).asnumpy().tolist() == [0, 0, 0, 2]


def test_writes(x):
    x[2**31 + 1] = 4
    x[2**31 + 2 : 2**31 + 4] += 5
    x[places(SIZE - 2)] = 6
    x.reshape(ROWS, WIDTH)[-1, 0] = 7
    written = {2**31 + 1: 4, 2**31 + 2: 5, 2**31 + 3: 5, SIZE - 2: 6, SIZE - WIDTH: 7}
    assert (x.size, len(x), marks(x)) == (SIZE, SIZE, MARKS | written)


def test_files(x, tmp_path):
    nd.save(path := tmp_path / "huge", [x, nd.ones(1)])
    loaded, after = nd.load(path)
    path.unlink()
    assert (loaded.shape, marks(loaded), after.asscalar()) == ((SIZE,), MARKS, 1)
