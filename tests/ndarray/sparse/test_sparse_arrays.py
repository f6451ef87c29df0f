"""Sparse arrays against their dense selves. Those of shape HUGE would fit no memory if dense."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import minigluon as mx
from minigluon import MXNetError, nd

HUGE = 10**7, 10**6
STYPES = "csr", "row_sparse"
FROM_MXNET = Path(__file__).with_name("mxnet_sparse.nd")


def holey(seed, shape=(5, 5), density=0.4):
    rng = np.random.default_rng(seed)
    kept = (rng.random(shape) < density) & (rng.random((shape[0], 1)) < 0.7)
    return nd.array(rng.normal(size=shape) * kept)


def check(result, due, stype):
    assert (result.stype, result.shape, result.dtype) == (stype, due.shape, due.dtype)
    np.testing.assert_allclose(result.asnumpy(), due.asnumpy(), atol=1e-6)
    if stype != "default":
        result.check_format()


def test_each_way_to_make_a_csr_matrix():
    dense = np.array([[0, 1, 2], [0, 0, 0], [3, 0, 0]], "float64")
    values = np.array([1.0, 2, 3])
    for made in (
        nd.sparse.csr_matrix(dense),
        nd.sparse.csr_matrix((values, [1, 2, 0], [0, 2, 2, 3])),
        nd.sparse.csr_matrix(([3, 1, 1, 1], ([2, 0, 0, 0], [0, 2, 1, 2])), dtype="float64"),
        nd.array(scipy.sparse.csc_matrix(dense)),
    ):
        check(made, nd.array(dense, dtype="float64"), "csr")
        parts = [part.asnumpy().tolist() for part in (made.data, made.indices, made.indptr)]
        assert parts == [[1, 2, 3], [1, 2, 0], [0, 2, 2, 3]]
        assert (made.asscipy().toarray() == dense).all()


# Each with the storage type of its result for csr and for row-sparse operands: the Same or Dense.
CALLS = [
    (lambda x, y: -nd.abs(x).sqrt(), "SS"),
    (lambda x, y: nd.cos(x), "DD"),
    (lambda x, y: x * 3 / 2 + 0, "SS"),
    (lambda x, y: 1 - x, "DD"),
    (lambda x, y: x > 0.5, "SS"),
    (lambda x, y: x == 0, "DD"),
    (lambda x, y: x.clip(-0.5, 0.5).astype("float64"), "SS"),
    (lambda x, y: nd.add_n(x - y, x, y), "SS"),
    (lambda x, y: x * y, "SS"),
    (lambda x, y: x * nd.arange(5) / nd.arange(1, 6).reshape(5, 1), "SS"),
    (lambda x, y: nd.elemwise_mul(holey(9), x), "SS"),
    (lambda x, y: x + holey(9), "DD"),
    (lambda x, y: nd.zeros_like(x), "SS"),
    (lambda x, y: x.sum() + x.norm() + x.sum(0) + x.mean(1, keepdims=True), "DD"),
    (lambda x, y: x[1:4], "SD"),
    (lambda x, y: x[::2].T, "DD"),
    (lambda x, y: nd.slice(x, (1, -4), (None, 4)), "SD"),
    (lambda x, y: x.take(nd.array([4, 0, 4, -1]), mode="wrap"), "SD"),
    (lambda x, y: nd.concat(x, y, dim=0), "SD"),
    (lambda x, y: nd.sparse.retain(x, nd.array([0, 3])), "DS"),
    (lambda x, y: nd.contrib.getnnz(x, axis=0), "DD"),
    (lambda x, y: nd.dot(x, y), "DD"),
    (lambda x, y: nd.dot(x, nd.arange(5)), "DD"),
    (lambda x, y: nd.dot(holey(9), x, transpose_b=True), "SD"),
    (lambda x, y: x.copy().as_in_context(mx.cpu(1)), "SS"),
    (lambda x, y: pickle.loads(pickle.dumps(copy.deepcopy(x))), "SS"),
]


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("call, kinds", CALLS)
def test_operators_give_the_dense_values_in_the_right_storage(call, kinds, stype):
    for seed, density in enumerate([0, 0.3, 0.6, 1]):
        x, y = holey(seed, density=density), holey(seed + 4)
        due = stype if kinds[STYPES.index(stype)] == "S" else "default"
        check(call(x.tostype(stype), y.tostype(stype)), call(x, y), due)


def test_huge_arrays_never_become_dense(tmp_path):
    x = nd.sparse.csr_matrix(([2, 3], ([5, 10**6], [7, 0])), HUGE)
    nd.save(tmp_path / "x", [(x * 2 + x).square()[5 : 10**6 + 1]])
    (y,) = nd.load(tmp_path / "x")
    assert y.sum().asscalar() == 117
    product = nd.dot(x, nd.sparse.row_sparse_array(([[1, 2]], [5]), (HUGE[0], 2)), True)
    assert product.indices.asnumpy().tolist() == [0, 7]
    assert product.data.asnumpy().tolist() == [[0, 0], [2, 4]]


@pytest.mark.parametrize("stype", STYPES)
def test_writes_replace_the_contents_and_leave_copies_alone(stype):
    x, due = nd.zeros((5, 5), stype=stype), holey(1)
    x[:] = due.asnumpy()
    twin = x.copy()
    x += twin
    check(x, due * 2, stype)
    check(nd.negative(due, out=x), -due, stype)
    check(twin.copyto(nd.ones((5, 5))), due, "default")
    x[:] = 0
    assert x.data.size == 0
    with pytest.raises(MXNetError, match="only as a whole"):
        x[0] = 1
    with pytest.raises(MXNetError, match="read-only"):
        nd.multi_sgd_mom_update(due, due, twin, lrs=1, wds=0)
    check(twin, due, stype)


@pytest.mark.parametrize(
    "parts, cause",
    [
        (([1, 2], [0, 3], [0, 1, 2]), "from 0 to 2"),
        (([1, 2], [0, -1], [0, 1, 2]), "from 0 to 2"),
        (([1, 2], [0, 1], [0, 3, 2]), "indptr"),
        (([1, 2], [0, 1], [0, 2]), "indptr"),
        (([1, 2], [0], [0, 1, 1]), "1 indices for 2 values"),
        (([[1, 2, 3]], [2]), "from 0 to 1"),
        (([[1, 2]], [0]), "rows have the shape"),
    ],
)
def test_a_malformed_array_is_refused_at_any_use(parts, cause, tmp_path):
    x = (nd.sparse.csr_matrix if len(parts) == 3 else nd.sparse.row_sparse_array)(parts, (2, 3))
    for use in (
        x.check_format,
        x.asnumpy,
        lambda: nd.dot(x, nd.ones((3, 1))),
        lambda: nd.save(tmp_path / "x", x),
    ):
        with pytest.raises(MXNetError, match=cause):
            use()


def test_indices_out_of_order_fail_the_check_but_compute_rightly():
    x = nd.sparse.csr_matrix(([1, 2], [1, 0], [0, 2]))
    x.check_format(full_check=False)
    with pytest.raises(MXNetError, match="ascend"):
        x.check_format()
    assert (x * 2).asnumpy().tolist() == [[4, 2]]


def test_files_have_the_very_bytes_of_mxnet(tmp_path):
    arrays = nd.load(FROM_MXNET)
    assert [x.stype for x in arrays] == [*STYPES, *STYPES, "default"]
    check(arrays[0], arrays[-1], "csr")
    check(arrays[1], arrays[-1], "row_sparse")
    nd.save(tmp_path / "again", arrays)
    assert (tmp_path / "again").read_bytes() == FROM_MXNET.read_bytes()


def test_a_damaged_file_is_refused_or_well_formed():
    whole, refused = FROM_MXNET.read_bytes(), 0
    for place in range(len(whole)):
        for byte in (1, 255):
            try:
                arrays = nd.load_frombuffer(whole[:place] + bytes([byte]) + whole[place + 1 :])
            except MXNetError:
                refused += 1
                continue
            for x in arrays[:4]:
                x.check_format()
    assert refused > len(whole)
