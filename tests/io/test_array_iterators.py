"""Batches, their order and their pads are those that MXNet 1.9.1 gives."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import minigluon as mx
from minigluon import MXNetError, nd
from minigluon.io import DataBatch, DataDesc, DataIter, NDArrayIter, PrefetchingIter, ResizeIter

WHOLE = [([0, 1, 2], 0), ([3, 4, 5], 0)]


def numbers(count=7, batch_size=3, **options):
    return NDArrayIter(np.arange(count), np.arange(count), batch_size, **options)


@pytest.mark.parametrize(
    ("handle", "due"),
    [
        ("pad", [[*WHOLE, ([6, 0, 1], 2)]] * 2),
        ("discard", [WHOLE] * 2),
        ("roll_over", [WHOLE, [([6, 0, 1], 1), ([2, 3, 4], 0)]]),
    ],
)
def test_the_short_last_batch_of_arrays(passes, handle, due):
    assert passes(numbers(last_batch_handle=handle), 2) == due


def test_a_batch_may_be_larger_than_the_data(passes):
    assert passes(numbers(2, 5)) == [[([0, 1, 0, 1, 0], 3)]]
    rolling = numbers(2, 5, last_batch_handle="roll_over")
    assert passes(rolling, 3) == [[], [], [([0, 1, 0, 1, 0], 4)]]


def test_hard_reset_forgets_what_would_roll_over(passes):
    batches = numbers(last_batch_handle="roll_over")
    list(batches)
    batches.hard_reset()
    assert passes(batches) == [WHOLE]


def test_numpys_seed_fixes_the_shuffle_and_rows_stay_together():
    np.random.seed(1)
    batches = numbers(6, 6, shuffle=True)
    batch = batches.next()
    assert batch.data[0].asnumpy().tolist() == [2, 1, 4, 0, 3, 5] == batches.idx.tolist()
    assert batch.label[0].asnumpy().tolist() == [2, 1, 4, 0, 3, 5]


def test_names_and_dtypes_of_several_arrays():
    data = {"b": np.arange(4), "a": nd.ones((4, 2), dtype="int32")}
    batches = NDArrayIter(data, [np.ones(4), np.ones(4)], 2)
    described = [(*entry, entry.dtype) for entry in batches.provide_data]
    assert described == [("a", (2, 2), np.int32), ("b", (2,), np.float32)]
    assert [name for name, _ in batches.provide_label] == ["_0_softmax_label", "_1_softmax_label"]
    assert (
        str(batches.next()) == "DataBatch: data shapes: [(2, 2), (2,)] label shapes: [(2,), (2,)]"
    )


def test_sparse_rows_stay_sparse():
    matrix = scipy.sparse.identity(5, "float32", "csr")
    second = list(NDArrayIter(matrix, None, 2, last_batch_handle="discard"))[1].data[0]
    assert second.stype == "csr"
    np.testing.assert_array_equal(second.asnumpy(), np.eye(5)[2:4])
    with pytest.raises(NotImplementedError, match="discard"):
        NDArrayIter(matrix, None, 2)


def test_a_description_is_a_pair_that_survives_pickling():
    copy = pickle.loads(pickle.dumps(DataDesc("x", (5, 2), np.int32, "TN")))
    assert (tuple(copy), copy.dtype) == (("x", (5, 2)), np.int32)
    assert DataDesc.get_batch_axis(copy.layout) == 1


def test_resizing_starts_the_inner_pass_again(passes):
    assert passes(ResizeIter(numbers(6), 3)) == [[*WHOLE, WHOLE[0]]]
    assert passes(ResizeIter(numbers(6), 1, reset_internal=False), 2) == [WHOLE[:1], WHOLE[1:]]


def test_prefetching_joins_and_renames(passes):
    joined = PrefetchingIter([numbers(6), numbers(6)], [{"data": "left"}, {"data": "right"}])
    assert [name for name, _ in joined.provide_data] == ["left", "right"]
    assert passes(joined, 2) == [WHOLE] * 2
    assert len(joined.next().data) == 2


def test_an_error_in_a_prefetching_thread_reaches_the_caller():
    class Failing(DataIter):
        provide_data = provide_label = (("data", (1,)),)

        def next(self):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        PrefetchingIter(Failing()).next()


def test_a_loader_serves_as_an_iterator(passes):
    dataset = mx.gluon.data.ArrayDataset(np.ones((7, 2)), np.arange(7))
    batches = mx.contrib.io.DataLoaderIter(mx.gluon.data.DataLoader(dataset, 3))
    assert batches.provide_data == [("data", (3, 2))]
    assert passes(batches, 2) == [[*WHOLE, ([6, 0, 0], 2)]] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NDArrayIter(np.ones(3), np.ones(2)), "differ in length"),
        (lambda: NDArrayIter("text"), "must be an array"),
        (lambda: numbers(last_batch_handle="keep"), "last_batch_handle"),
        (lambda: DataBatch(nd.ones(1)), "list of arrays"),
        (lambda: list(PrefetchingIter([numbers(6), numbers(9)])), "differ in number"),
    ],
)
def test_mistakes_with_iterators_are_named(call, message):
    with pytest.raises(MXNetError, match=message):
        call()
