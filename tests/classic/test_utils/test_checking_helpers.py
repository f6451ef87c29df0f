"""`mx.test_utils`: each check passes what is right, and fails what is wrong."""

import os
import sys

import numpy as np
import pytest
from scipy import stats

import minigluon as mx
from minigluon import nd, sym
from minigluon import test_utils as tu

X, Y = sym.var("x"), sym.var("y")
A, B = np.array([[1.0, 2.0]]), np.array([[3.0, 5.0]])
ONES, NAN = np.ones((1, 2)), np.array([np.nan, 1])


def bindings(*dtypes):
    return [{"ctx": mx.cpu(), "x": (2, 3), "type_dict": {"x": dtype}} for dtype in dtypes]


def sgd(rate=0.1, momentum=0.9):
    return mx.optimizer.SGD(learning_rate=rate, momentum=momentum)


def normal(mean=0, deviation=1):
    return lambda count: np.random.normal(mean, deviation, count)


class Doubling(mx.gluon.HybridBlock):
    """Hybridized, it adds `skew` to its result, or `slope` to its gradient alone."""

    def __init__(self, skew=0, slope=0):
        super().__init__()
        self.skew, self.slope = skew, slope

    def hybrid_forward(self, F, x):
        return x * 2 if F is nd else x * 2 + self.skew + self.slope * (x - x.detach())


def hybridizing(due=2, **flaws):
    data = [mx.np.array([1, 2])]
    tu.check_gluon_hybridize_consistency(lambda: Doubling(**flaws), data, lambda x: x * due)


def holds(answer):
    assert answer


BUCKETS = tu.gen_buckets_probs_with_ppf(stats.norm.ppf, 5)
# Each passes when it is given 0, and must fail when it is given 1.
CHECKS = {
    "same": lambda e: holds(tu.same(nd.array(A), A + e)),
    "same shape": lambda e: holds(tu.same(np.ones(1 + e), np.ones(1))),
    "almost_equal": lambda e: holds(tu.almost_equal(A, A + 1e-7 + 1e-3 * e)),
    "float32": lambda e: tu.assert_almost_equal(nd.array(A), A + 5e-4 + 1e-2 * e),
    "float64": lambda e: tu.assert_almost_equal(A, A + 5e-4 * e),
    "int64": lambda e: tu.assert_almost_equal(np.array([2**60]), np.array([2**60 + e])),
    "by dtype": lambda e: tu.assert_almost_equal(A, A + 1 + e, 0, {np.float64: 1.5}),
    "nan": lambda e: tu.assert_almost_equal(NAN, NAN, equal_nan=not e),
    "infinity": lambda e: tu.assert_almost_equal(np.inf, np.inf * (1 - 2 * e)),
    "broadcast": lambda e: tu.assert_almost_equal(ONES, np.ones(1), use_broadcast=not e),
    "array shapes": lambda e: tu.assert_almost_equal(nd.ones(1 + e), nd.ones(1)),
    "allclose": lambda e: tu.assert_allclose(NAN, NAN + 1e-5 * e),
    "ignore_nan": lambda e: tu.assert_almost_equal_ignore_nan(NAN, np.array([7, 1.0 + e])),
    "with_err": lambda e: tu.assert_almost_equal_with_err(A + e, ONES, etol=0.5),
    "tuple": lambda e: tu.compare_ndarray_tuple((None, (nd.ones(1),)), (None, (nd.ones(1) + e,))),
    "exception": lambda e: tu.assert_exception(divmod, ZeroDivisionError, 1, e),
    "same_array": lambda e: holds(tu.same_array(a := nd.ones(2), a.copy() if e else a[:])),
    "structure": lambda e: holds(tu.same_symbol_structure(X * Y, X + Y if e else Y * X)),
    "forward": lambda e: tu.check_symbolic_forward(X * Y, [A, B], [A * B + e]),
    "forward by name": lambda e: tu.check_symbolic_forward(
        sym.relu(X, name="r"), {"x": A}, {"r_output": A + e}
    ),
    "backward": lambda e: tu.check_symbolic_backward(X * Y, [A, B], [ONES * 2], [B * 2, A * 2 + e]),
    "backward adds": lambda e: tu.check_symbolic_backward(
        X * Y, [A, B], [ONES], {"x": B + e}, grad_req="add"
    ),
    "backward skips": lambda e: tu.check_symbolic_backward(
        X * Y, [A, B], [ONES], [A, A], grad_req=["write" if e else "null", "write"]
    ),
    "backward sparse": lambda e: tu.check_symbolic_backward(
        X * Y, [A, B], [ONES], [B + e], grad_stypes={"x": "row_sparse"}
    ),
    "numeric": lambda e: tu.check_numeric_gradient(
        sym.sin(X) * (sym.BlockGrad(Y) if e else Y), [A, B]
    ),
    "numeric nodes": lambda e: tu.check_numeric_gradient(
        X * sym.BlockGrad(Y), [A, B], grad_nodes={"x": "add", "y": "add" if e else "null"}
    ),
    "consistent results": lambda e: tu.check_consistency(
        [X * 2, X * 2 + e], bindings("float32", "float64"), grad_req="null"
    ),
    "consistent gradients": lambda e: tu.check_consistency(
        [X * 2, X + (sym.BlockGrad(X) if e else X)], bindings("float32", "float64")
    ),
    "optimizer": lambda e: tu.compare_optimizer(sgd(), sgd(0.1 + e), (3, 2), np.float32),
    "optimizer, sparse": lambda e: tu.compare_optimizer(
        sgd(), sgd(0.1 + e), (30, 2), np.float32, "row_sparse", "row_sparse", compare_states=False
    ),
    "optimizer, several": lambda e: tu.compare_optimizer(
        sgd(), sgd(0.1 + e), [(3, 2), (4,)], np.float32, ntensors=2
    ),
    "hybridized result": lambda e: hybridizing(skew=e),
    "hybridized gradient": lambda e: hybridizing(slope=e),
    "numpy_func": lambda e: hybridizing(due=2 + e),
    "mean": lambda e: holds(tu.mean_check(normal(0.1 * e), 0, 1, 10_000)),
    "variance": lambda e: holds(tu.var_check(normal(0, 1 + 0.1 * e), 1, 10_000)),
    "generator": lambda e: tu.verify_generator(normal(0.1 * e), *BUCKETS, 10_000),
    "discrete generator": lambda e: tu.verify_generator(
        lambda count: np.random.randint(0, 2 + e, count), [0, 1], [0.5, 0.5], 1000
    ),
}


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
def test_a_check_passes_what_is_right_and_fails_what_is_wrong(check):
    with mx.config.override(backend="reference"):
        check(0)
        with pytest.raises(AssertionError) as caught:
            check(1)
    assert type(caught.value) is AssertionError  # And not a refusal of the arguments.


def test_a_failure_shows_the_worst_element_first():
    with pytest.raises(AssertionError, match=r"2 of 3 .*\n.*maximum error: \(2,\), p=9.0+, q=1.0"):
        tu.assert_almost_equal(np.array([2.0, 1, 9]), np.ones(3), names="pq")


def test_numeric_gradients_leave_the_inputs_as_they_were():
    x = nd.array(A)
    executor = sym.square(X).bind(mx.cpu(), [x])
    np.testing.assert_allclose(tu.numeric_grad(executor, {"x": A}, eps=2**-6)["x"], 2 * A)
    assert tu.same(x, A)
    assert tu.same(tu.simple_forward(X * Y, x=A, y=B), A * B)
    assert tu.check_speed(X * Y, N=1, x=(2,), y=(2,)) > 0


def test_consistency_returns_the_most_precise_results_and_may_only_warn():
    truth = tu.check_consistency(sym.relu(X, name="r"), bindings("float16", "float64", "float32"))
    assert {name: x.dtype for name, x in truth.items()} == {"r_output": np.float64, "x": np.float64}
    with pytest.warns(UserWarning, match="differ"):
        tu.check_consistency([X * 1, X * 2], bindings("float32", "float32"), raise_on_err=False)


def test_random_sparse_arrays_have_the_asked_pattern():
    csr, (indptr, indices, data) = tu.rand_sparse_ndarray((10, 10), "csr", 0.3, data_init=2)
    assert (csr.stype, csr.asnumpy().sum(), data.shape, indices.shape) == ("csr", 60, (30,), (30,))
    assert indptr[-1] == 30
    skewed = tu.rand_ndarray((6, 16), "csr", 0.3, distribution="powerlaw")
    assert (skewed.asnumpy() != 0).sum(1).tolist() == [2, 4, 8, 12, 1, 1]
    shuffled = tu.rand_ndarray((1, 20), "csr", 1, shuffle_csr_indices=True)
    assert shuffled.asnumpy().all()
    rows = tu.create_sparse_array((3, 1), "row_sparse", 3, [2, 0], "float64", lambda x: x + 1)
    assert (rows.stype, rows.dtype) == ("row_sparse", np.float64)
    assert rows.asnumpy().tolist() == [[4], [0], [4]]
    assert not tu.create_sparse_array_zd((3, 2), "row_sparse", 0).asnumpy().any()
    with pytest.raises(ValueError, match="density"):
        tu.rand_ndarray((2, 2), "csr", 2)


def test_dense_makers_and_references():
    assert {n for _ in range(50) for n in tu.rand_shape_nd(2, 2, True)} == {0, 1, 2}
    assert {n for _ in range(50) for n in tu.rand_shape_2d(2, 2)} == {1, 2}
    assert tu.rand_ndarray((2, 3), dtype="float16").dtype == np.float16
    assert sorted(tu.random_sample("abc", 3)) == list("abc")
    assert tu.np_reduce(np.ones((2, 3, 4)), (0, -1), True, np.sum).tolist() == [[[8], [8], [8]]]
    assert tu.collapse_sum_like(np.ones((4, 2, 3)), (2, 1)).tolist() == [[12], [12]]
    assert tu.create_2d_tensor(2, 2).asnumpy().tolist() == [[0, 0], [1, 1]]
    for make in (tu.new_matrix_with_real_eigvals_nd, tu.new_sym_matrix_with_real_eigvals_nd):
        values = np.linalg.eigvals(make((2, 4, 4)))
        assert np.isreal(values).all() and (abs(values) > 1).all()


def test_the_environment_comes_back_after_a_failure(monkeypatch):
    monkeypatch.setenv("KEPT", "old")
    monkeypatch.delenv("ADDED", raising=False)

    @tu.environment({"KEPT": None, "ADDED": "new"})
    def failing():
        raise LookupError(os.environ.get("KEPT"), os.environ["ADDED"])

    with pytest.raises(LookupError, match="None, 'new'"):
        failing()
    assert (os.environ["KEPT"], os.environ.get("ADDED")) == ("old", None)


def test_the_default_context_holds_until_its_scope_ends():
    with mx.cpu():
        tu.set_default_context(mx.cpu(2))
        assert tu.rand_ndarray((1,)).context is tu.default_context() is mx.cpu(2)
    assert tu.default_context() is mx.cpu()


def test_retry_gives_up_after_its_tries():
    answers = iter([False, True, False, False, True])
    flaky = tu.retry(2)(lambda: holds(next(answers)))
    flaky()
    with pytest.raises(AssertionError):
        flaky()


def test_standard_error_is_discarded_for_a_while(capfd):
    with tu.discard_stderr():
        os.write(2, b"native")
        print("python", file=sys.stderr)
    os.write(2, b"after")
    assert capfd.readouterr().err == "after"


def test_a_dummy_iterator_repeats_one_batch():
    batches = tu.DummyIter(mx.io.NDArrayIter(np.arange(4), batch_size=2))
    assert [next(batches).data[0].asnumpy().tolist() for _ in range(3)] == [[0, 1]] * 3


def test_star_imports_give_the_names_that_suites_count_on():
    names = {}
    exec("from minigluon.test_utils import *\nfrom minigluon.autograd import *", names)
    due = {"np": np, "mx": mx, "os": os, "ss": stats, "array": nd.array, "NDArray": nd.NDArray}
    assert {name: names[name] for name in due} == due
    assert {"use_np", "record", "Symbol", "rand_ndarray", "rnd", "npt"} <= names.keys()
