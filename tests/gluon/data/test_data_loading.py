import multiprocessing
import os
import random
import threading

import numpy as np
import pytest

import minigluon as mx
from minigluon import nd
from minigluon.base import MXNetError
from minigluon.gluon.data import (
    ArrayDataset,
    DataLoader,
    SequentialSampler,
    SimpleDataset,
)

NUMBERS = SimpleDataset(range(10))
MODES = [{}, {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}]


@pytest.fixture(autouse=True)
def no_worker_outlives_its_test():
    children, threads = set(multiprocessing.active_children()), set(threading.enumerate())
    yield
    assert set(multiprocessing.active_children()) <= children
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()


def lists(loader):
    return [batch.asnumpy().tolist() for batch in loader]


def test_views_of_a_dataset():
    assert [list(NUMBERS.shard(3, i)) for i in range(3)] == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert list(NUMBERS.filter(lambda x: x % 2).take(3)) == [1, 3, 5]
    assert list(NUMBERS.sample(SequentialSampler(2, start=4)).take(99)) == [4, 5]
    assert list(ArrayDataset([1, 2], "ab").transform_first(str)) == [("1", "a"), ("2", "b")]


@pytest.mark.parametrize(("lazy", "reads"), [(True, [1, 1]), (False, [0, 1, 2])])
def test_a_transform_runs_at_each_read_unless_eager(lazy, reads):
    seen = []
    data = NUMBERS.take(3).transform(seen.append, lazy)
    assert [data[1], data[1]] == [None, None] and seen == reads


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("last_batch", "first", "second"),
    [
        ("keep", [[0, 1, 2], [3, 4]], [[0, 1, 2], [3, 4]]),
        ("discard", [[0, 1, 2]], [[0, 1, 2]]),
        ("rollover", [[0, 1, 2]], [[3, 4, 0], [1, 2, 3]]),
    ],
)
def test_the_short_last_batch(last_batch, first, second, mode):
    loader = DataLoader(NUMBERS.take(5), 3, last_batch=last_batch, **mode)
    for expected in (first, second):
        assert (len(loader), lists(loader)) == (len(expected), expected)


@pytest.mark.parametrize("mode", MODES)
def test_numpys_seed_fixes_the_order_of_every_pass(mode):
    np.random.seed(1)
    expected = [np.random.permutation(10).reshape(5, 2).tolist() for _ in range(2)]
    np.random.seed(1)
    loader = DataLoader(NUMBERS, 2, shuffle=True, **mode)
    assert [lists(loader), lists(loader)] == expected


def test_arrays_are_gathered_at_once_into_the_batches_that_samples_give(monkeypatch):
    grid = np.arange(12).reshape(4, 3)
    data = ArrayDataset(
        nd.array(grid), grid / 2, nd.array(grid[:, 0]), [(i, i > 1) for i in range(4)]
    )

    def batch_of(dataset):
        ((*fields, pair),) = DataLoader(dataset, batch_sampler=[[3, 0, -2]])
        return [(np.dtype(x.dtype).name, x.asnumpy().tolist()) for x in (*fields, *pair)]

    expected = batch_of(data.transform(lambda *sample: sample))
    monkeypatch.setattr(ArrayDataset, "__getitem__", None)
    assert batch_of(data) == expected
    assert [dtype for dtype, _ in expected] == ["float32", "float64", "float32", "int64", "bool"]
    assert expected[2][1] == [9, 0, 6]


def test_a_subclass_that_reads_its_own_way_is_not_bypassed():
    class Doubled(ArrayDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert lists(DataLoader(Doubled(np.arange(3)), 3)) == [[0, 2, 4]]


@pytest.mark.parametrize("mode", MODES)
def test_batchify_fn_makes_the_batch(mode):
    loader = DataLoader(NUMBERS, 5, batchify_fn=lambda samples: {"sum": sum(samples)}, **mode)
    assert list(loader) == [{"sum": 10}, {"sum": 35}]


def test_workers_run_operators_and_pass_batches_larger_than_a_pipe():
    data = NUMBERS.transform(lambda i: nd.ones(200_000) * i)
    sums = [batch.sum().asscalar() for batch in DataLoader(data, 5, num_workers=2)]
    assert sums == [2e6, 7e6]


def test_workers_draw_different_numbers_that_the_seeds_fix():
    def draw(_):
        return [random.random(), np.random.rand(), nd.random.uniform().asscalar()]

    def run():
        for seed in (random.seed, np.random.seed, mx.random.seed):
            seed(0)
        loader = DataLoader(NUMBERS.take(4).transform(draw), 1, num_workers=2)
        return lists(loader) + lists(loader)

    drawn = run()
    assert len(np.unique(drawn)) == 24 and run() == drawn


def test_a_new_loader_draws_anew_and_a_checkpoint_resumes_the_draws(tmp_path):
    def one_pass():
        drawn = NUMBERS.take(1).transform(lambda _: [random.random(), np.random.rand()])
        return lists(DataLoader(drawn, 1, num_workers=1))

    first = one_pass()
    mx.gluon.Checkpoint().save(tmp_path / "run")
    second = one_pass()
    mx.gluon.Checkpoint().load(tmp_path / "run")
    assert len(np.unique([first, second])) == 4 and one_pass() == second


@pytest.mark.parametrize("mode", MODES[1:])
def test_an_endless_sampler_is_read_only_as_far_as_prefetch(mode):
    asked = []

    def endless():
        while True:
            asked.append(0)
            yield [0]

    next(iter(DataLoader(NUMBERS, batch_sampler=endless(), prefetch=3, **mode)))
    assert len(asked) == 4


@pytest.mark.parametrize("mode", MODES)
def test_an_error_in_a_sample_reaches_the_caller(mode):
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(NUMBERS.transform(lambda i: 1 / (i - 5)), 2, **mode))


def test_an_error_that_cannot_be_pickled_arrives_as_text():
    def fail(_):
        raise KeyError("lost sample", lambda: None)

    with pytest.raises(MXNetError, match="lost sample"):
        list(DataLoader(NUMBERS.transform(fail), 2, num_workers=1))


def test_a_dead_worker_is_an_error():
    data = NUMBERS.transform(lambda i: os._exit(3) if i == 5 else i)
    with pytest.raises(MXNetError, match="died with exit code 3"):
        list(DataLoader(data, 2, num_workers=2, timeout=None))


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_stuck_worker_is_an_error(mode):
    release = threading.Event()
    with pytest.raises(MXNetError, match=r"no batch in 0\.05 seconds"):
        list(DataLoader(NUMBERS.transform(lambda _: release.wait()), 2, timeout=0.05, **mode))
    release.set()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DataLoader(NUMBERS), "batch_size .* got None"),
        (lambda: DataLoader(NUMBERS, 2, last_batch="pad"), "last_batch"),
        (lambda: DataLoader(NUMBERS, 2, shuffle=True, sampler=[0]), "leave out shuffle"),
        (lambda: DataLoader(NUMBERS, 2, batch_sampler=[[0]]), "leave out batch_size"),
        (lambda: DataLoader(iter([1]), 2), "must have a length"),
        (lambda: list(DataLoader([[1], [1, 2]], 2)), "cannot stack"),
        (lambda: list(DataLoader([(1,), (1, 2)], 2)), "number of fields"),
        (lambda: list(DataLoader(["a"], 2)), "batchify_fn"),
        (lambda: list(DataLoader(ArrayDataset(nd.ones((2, 2))), batch_sampler=[[2]])), "index"),
        (lambda: ArrayDataset([1], [1, 2]), r"lengths \[1, 2\]"),
        (lambda: NUMBERS.shard(2, 2), "index"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(MXNetError, match=message):
        call()
