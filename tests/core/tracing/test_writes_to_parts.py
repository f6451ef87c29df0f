"""`x[key] = value` under a trace gives the imperative answer, and costs what the part does."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, reject, settings
from write_programs import Calling, outcome, programs

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.compiler.backend.compiling import access_of, plan_for
from minigluon.compiler.backend.cpu import memory
from minigluon.support import config

pytestmark = pytest.mark.filterwarnings("error")


def at(*positions, dtype="int32"):
    return nd.array(positions, dtype=dtype)


@given(programs)
def test_random_writes_are_the_imperative_ones(statements):
    with config.override(backend="reference"):
        assert outcome(statements, hybrid=True) == outcome(statements, hybrid=False)


@given(programs)
def test_random_writes_have_the_imperative_gradients(statements):
    with config.override(backend="reference"):
        try:
            expected = outcome(statements, hybrid=False, recorded=True)
        except MXNetError as error:  # Imperatively, `x[indices] *= y` cannot change a recorded `x`.
            assert "cannot write into a recorded" in str(error)
            reject()
        assert outcome(statements, hybrid=True, recorded=True) == expected


@settings(max_examples=max(8, settings().max_examples // 8))
@given(programs)
def test_random_writes_in_kernels(statements):
    expected = outcome(statements, hybrid=False)
    with config.override(backend="native"):
        assert outcome(statements, hybrid=True) == expected


def by_position(cache, key, position):
    cache[:, position] = key


def by_number(cache, key, position):
    cache[:, 5:6] = key


def by_slice(cache, key, position):
    cache[:, position : position + 1] = key


def added(cache, key, position):
    cache[:, position : position + 1] += key


def added_to_a_view(cache, key, position):
    cache[1, 2:4] += key[0]


def one_for_each_row(cache, key, position):
    cache[nd.arange(2, dtype="int32"), position] = key[:, 0]


def moved(cache, key, position):
    cache[:, 1:3] = cache[:, 0:2]
    cache[:, position] = key


def swapped(cache, key, position):
    first, second = cache[:, 0].copy(), cache[:, position].copy()
    cache[:, position] = first.expand_dims(1)
    cache[:, 0:1] = second
    return first + key[:, 0]


WRITES = [
    by_position,
    by_number,
    by_slice,
    added,
    added_to_a_view,
    one_for_each_row,
    moved,
    swapped,
]


def work_of(block, *inputs):
    program, arrays = block._traces.prepare("block", block._traced, inputs, {})
    accesses = [access_of(x._data) for x in arrays]
    plan = plan_for(program.simplified, program.updates, accesses)
    return plan.work, plan.arena_bytes


@pytest.mark.parametrize("write", WRITES)
def test_the_cost_does_not_follow_the_array(write):
    costs = []
    for length in (100, 10_000):
        costs.append(work_of(Calling(write), nd.zeros((2, length, 8)), nd.ones((2, 1, 8)), at(7)))
    assert costs[0] == costs[1]


class Remembering(gluon.HybridBlock):
    def __init__(self, length):
        super().__init__()
        self.cache, self.position = nd.zeros((2, length, 8)), at(0)
        self.hybridize()

    def forward(self, key):
        before = nd.batch_dot(key, self.cache, transpose_b=True)
        self.cache[:, self.position : self.position + 1] = key
        self.position += 1
        return before, nd.batch_dot(key, self.cache, transpose_b=True)


def test_an_attribute_is_written_in_place_between_its_readers():
    block = Remembering(1000)
    for step in range(3):
        before, after = block(nd.ones((2, 1, 8)))
        assert (before.sum().asscalar(), after.sum().asscalar()) == (16 * step, 16 * step + 16)
    assert work_of(block, nd.ones((2, 1, 8)))[1] < 2000  # No copy of 64,000 bytes.


@pytest.mark.parametrize("write", [by_position, added, added_to_a_view])
def test_the_reference_makes_no_copy_either(write, on_reference):
    block, inputs = Calling(write), (nd.zeros((2, 100_000, 8)), nd.ones((2, 1, 8)), at(7))
    block(*inputs)
    tracemalloc.start()
    block(*inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_an_imperative_update_of_a_slice_is_in_place(backend, monkeypatch):
    cache, key = nd.zeros((2, 100_000, 8)), nd.ones((2, 1, 8))
    with config.override(backend=backend):
        nd.update_slice(cache, key, at(3), axis=1, out=cache)
        monkeypatch.setattr(memory._pool, "lend", None)  # It serves all large results.
        tracemalloc.start()
        nd.update_slice(cache, key, at(7), axis=1, out=cache)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 100_000
    assert cache.asnumpy().any((0, 2)).nonzero()[0].tolist() == [3, 7]


def test_attention_fills_its_cache_in_place():
    layer = gluon.nn.MultiHeadAttention(16, 2, causal=True)
    layer.initialize()
    layer(x := nd.ones((1, 1, 16)))
    block = Calling(lambda x, cache, i: layer(x, cache=cache, offset=i))
    _, arena = work_of(block, x, layer.new_cache(1, 4096), at(5))
    assert arena < 4096 * 16 * 4 / 2


def test_writes_to_a_temporary_share_its_memory():
    def fill(rows):
        table = nd.zeros((100, 64))
        for number in range(10):
            table[number] = rows[number] + table[number - 1]
        return table.sum()

    assert Calling(fill)(nd.ones((10, 64))).asscalar() == 55 * 64
    assert work_of(Calling(fill), nd.ones((10, 64)))[1] < 1.5 * 100 * 64 * 4


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("write", [by_position, by_number])
def test_a_strided_array_is_written_where_it_lies(write, backend):
    numbers, expected = np.zeros((8, 14, 2), "float32"), nd.zeros((2, 7, 8))
    key = nd.arange(16).reshape(2, 1, 8)
    write(expected, key, at(3))
    with config.override(backend=backend):
        Calling(write)(nd.from_dlpack(numbers[:, ::-2].T), key, at(3))
    assert (expected.asnumpy() == numbers[:, ::-2].T).all() and not numbers[:, ::2].any()


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_a_slice_past_the_end_is_cut_short(backend):
    def read(x, i):
        return x[i : i + 3] * 2

    def step(x, i):
        x[0] += 1
        noise = nd.random.uniform(shape=1)
        x[i : i + 3] = 7
        i += 1
        return x[i : i + 2] + noise

    for function in (read, step):
        outcomes = []
        for hybrid in (False, True):
            block, found = Calling(function, hybrid), []
            mx.random.seed(1)
            for size, start in [(6, 1), (6, 4), (6, 0), (6, -2), (7, 9), (8, 5), (9, 7), (2, 0)]:
                x, i = nd.arange(size), at(start)
                with config.override(backend=backend):
                    found.append([array.tolist() for array in (block(x, i), x, i)])
            outcomes.append(found)
        assert outcomes[0] == outcomes[1]


def test_a_slice_that_is_cut_short_too_late_raises(on_reference):
    def drawn(x):
        i = nd.random.randint(5, 6, shape=1)
        return x[i : i + 2]

    with pytest.raises(IndexError, match="does not fit"):
        Calling(drawn)(nd.ones(6))


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("position", [4, -5, 2**62, -(2**63)])
def test_a_position_outside_writes_nothing(position, backend):
    cache = nd.zeros((2, 4, 8))
    with config.override(backend=backend), pytest.raises(IndexError, match="range"):
        Calling(by_position)(cache, nd.ones((2, 1, 8)), at(position, dtype="int64"))
    assert not cache.asnumpy().any()


@pytest.mark.parametrize(
    "key, value, words",
    [
        (lambda x: 3, 1, "out of range"),
        (lambda x: (0, 0, 0), 1, "too many indices"),
        (lambda x: 0, [1, 2], "does not broadcast"),
        (lambda x: 0, [[1, 2, 3]] * 2, "does not broadcast"),
        (lambda x: x[:, 0] > 0, 1, "comes from a comparison"),
        (lambda x: x[0, 0] / 0, 1, "out of range"),
        (lambda x: slice(x[0, 0], x[0, 0] + 1), 1, "must be integers"),
        (lambda x: slice(None, None, 0), 1, "must not be 0"),
        (lambda x: 0, "text", "real numbers"),
    ],
)
def test_errors_are_the_imperative_ones(key, value, words, on_reference):
    kinds = []
    for hybrid in (False, True):
        with pytest.raises(MXNetError, match=words) as caught:
            Calling(lambda x: x.__setitem__(key(x), value), hybrid)(nd.zeros((2, 3)))
        kinds.append(caught.type)
    assert kinds[0] is kinds[1]


def test_a_recorded_write_into_a_leaf_is_refused(on_reference):
    cache = nd.zeros((2, 4, 8))
    cache.attach_grad()
    with autograd.record(), pytest.raises(MXNetError, match="cannot write into a recorded"):
        Calling(by_position)(cache, nd.ones((2, 1, 8)), at(1))


def test_the_last_of_equal_indices_wins_and_alone_gets_a_gradient():
    def squares(values, indices):
        table = nd.zeros(3)
        table[indices] = values * values
        return table

    values = nd.array([1, 2, 3, 4])
    values.attach_grad()
    with autograd.record():
        table = Calling(squares)(values, at(2, 0, -1, 0))
        (slopes,) = autograd.grad(table, [values], create_graph=True)
    slopes.backward()
    assert table.asnumpy().tolist() == [16, 0, 9] and slopes.asnumpy().tolist() == [0, 0, 6, 8]
    assert values.grad.asnumpy().tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    "bounds",
    [
        lambda i: (i, i + 2),
        lambda i: (i - 1, 1 + i),
        lambda i: (2 * i, 2 * i + 3),
        lambda i: (i - 6, i - 4),
        lambda i: (i, i),
    ],
)
def test_a_slice_at_an_array_is_read_by_one_trace(bounds, on_reference):
    block, x = Calling(lambda x, i: x[:, slice(*bounds(i))]), nd.arange(16).reshape(2, 8)
    for i in (1, 2):
        assert block(x, at(i)).asnumpy().tolist() == x.asnumpy()[:, slice(*bounds(i))].tolist()
    assert len(block._traces.misses) == 1


@pytest.mark.parametrize("position", [int, at])
def test_new_sizes_and_positions_need_no_new_trace(position, on_reference):
    def add(cache, keys, i):
        cache[:, i : i + keys.shape[1]] += keys
        cache[1, i] += keys[0, 0]

    block = Calling(add)
    for i in range(3, 15):
        left = []
        for function in (block, add):
            cache = nd.ones((2, 40 + i, 3))
            function(cache, nd.ones((2, 2 + i % 5, 3)), position(i))
            left.append(cache.asnumpy().tolist())
        assert left[0] == left[1]
    assert len(block._traces.misses) <= 3


def test_a_slice_of_unknown_length_runs_imperatively(on_reference):
    with pytest.warns(UserWarning, match="length depends on values"):
        assert Calling(lambda x, i: x[:i])(nd.arange(5), at(2)).shape == (2,)


def test_numpy_arrays_and_masks(on_reference):
    def write(x, number, i):
        x[x > 3] = -1
        x[i, 0] = number
        x[False] = 9
        x[0, i : i + 2] *= 2
        number[()] = 5
        x[1, 2][...] = 8

    left = []
    for hybrid in (False, True):
        inputs = mx.np.arange(6).reshape(2, 3), mx.np.array(7), mx.np.array(1, "int64")
        Calling(write, hybrid)(*inputs)
        left.append([x.tolist() for x in inputs])
    assert left[0] == left[1]


def test_vmap_and_jvp_follow_a_write(on_reference):
    def one_hot_row(row, i):
        table = nd.zeros((3, 2))
        table[i] = row * row
        table[0:1, 1] += row[0]
        return table

    rows, places = nd.array([[1, 2], [3, 4]]), at(2, 1).reshape(2, 1)
    tables = autograd.vmap(one_hot_row)(rows, places)
    assert tables.asnumpy().tolist() == [[[0, 1], [0, 0], [1, 4]], [[0, 3], [9, 16], [0, 0]]]
    _, slope = autograd.jvp(lambda row: one_hot_row(row, at(1)), [rows[1]], [nd.ones(2)])
    assert slope.asnumpy().tolist() == [[0, 1], [6, 8], [0, 0]]


def test_a_view_with_a_grad_keeps_it_when_its_array_is_written(on_reference):
    def slope(x):
        y = x * 1
        row = y[0]
        row.attach_grad()
        y[0, 1] = 5
        with autograd.record():
            square = row * row
        square.backward()
        return row.grad

    assert mx.hybridize(slope)(nd.ones((2, 2))).asnumpy().tolist() == [2, 10]


def test_a_loop_writes_into_its_state(on_reference):
    def running(rows):
        def step(row, states):
            table, i = nd.zeros((3, 2)), states[1]
            table[:] = states[0]
            table[i] = row * table[i - 1]
            return [], [table, i + 1]

        return nd.contrib.foreach(step, rows, [nd.ones((3, 2)), nd.zeros(1)])[1][0]

    left = []
    for hybrid in (False, True):
        rows = nd.arange(1, 7).reshape(3, 2)
        rows.attach_grad()
        with autograd.record():
            table = Calling(running, hybrid)(rows)
        table.backward()
        left.append([table.asnumpy().tolist(), rows.grad.asnumpy().tolist()])
    assert left[0] == left[1]


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x, i: (by_number(x, 1, i), x)[1], "_assign_part"),
        (lambda x, i: x[i : i + 1], "bounds"),
    ],
)
def test_mxnet_s_files_refuse_them_by_name(function, words, tmp_path, on_reference):
    (block := Calling(function))(nd.ones((2, 6)), at(0))
    with pytest.raises(MXNetError, match=words):
        block.export(tmp_path / "net")
