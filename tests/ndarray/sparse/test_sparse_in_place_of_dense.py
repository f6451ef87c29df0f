"""Sparse arrays where dense ones are usual: in an `autograd.Function`, as `out`, and assigned."""

import collections

import numpy as np
import pytest

from minigluon import MXNetError, autograd, nd

DIAGONAL = [[1, 0], [0, 2]]


def csr(dtype="float32"):
    return nd.array(DIAGONAL, dtype=dtype).tostype("csr")


def gradient_of(function):
    x = nd.ones((2, 2))
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad.asnumpy().tolist()


class Tripled(autograd.Function):
    def forward(self, x):
        return 3 * x

    def backward(self, grad):
        grad[1] *= 1  # Only a dense array can be written in part.
        return 3 * grad


def test_a_function_may_return_a_sparse_array():
    class Sparsely(Tripled):
        def forward(self, x):
            return (3 * x).tostype("csr")

    def checked(x):
        y = Sparsely()(x)
        assert y.stype == "csr"
        return y

    assert gradient_of(checked) == [[3, 3], [3, 3]]


def test_a_function_gets_a_dense_gradient_from_a_sparse_product():
    assert gradient_of(lambda x: nd.dot(csr(), Tripled()(x))) == [[3, 3], [6, 6]]


def test_a_function_saves_a_sparse_array_safe_from_later_writes():
    class Product(autograd.Function):
        def forward(self, matrix, x):
            self.save_for_backward(matrix, x)
            return nd.dot(matrix, x)

        def backward(self, grad):
            matrix, x = self.saved_tensors
            assert (matrix.stype, x.stype) == ("csr", "default")
            return None, nd.dot(matrix, grad, transpose_a=True)

    def overwriting(x):
        matrix = csr()
        y = Product()(matrix, x)
        matrix[:] = 0
        return y

    assert gradient_of(overwriting) == [[1, 1], [2, 2]]


def test_a_function_may_return_a_named_tuple():
    Pair = collections.namedtuple("Pair", "double triple")

    class Both(autograd.Function):
        def forward(self, x):
            return Pair(2 * x, 3 * x)

        def backward(self, of_double, of_triple):
            return 2 * of_double + 3 * of_triple

    assert gradient_of(lambda x: Both()(x).triple) == [[3, 3], [3, 3]]


def test_a_read_only_array_cannot_hold_a_gradient():
    memory = np.zeros(2, "float32")
    memory.flags.writeable = False
    with pytest.raises(MXNetError, match=r"mark_variables: .* read-only"):
        autograd.mark_variables(nd.ones(2), nd.from_numpy(memory))


def test_assigning_a_variable_passes_its_gradient_and_leaves_it_protected():
    def assigned(x):
        target = csr()
        target[:] = x
        assert target.grad is None
        with pytest.raises(MXNetError, match="cannot write into a recorded"):
            x += 1
        return target * 5

    assert gradient_of(assigned) == [[5, 5], [5, 5]]


def test_zeros_takes_its_dtype_from_a_sparse_out():
    out = csr("float64")
    assert nd.zeros((2, 2), out=out) is out
    assert (out.dtype, out.data.size) == (np.float64, 0)


def test_sparse_forms_check_their_attributes_as_dense_operators_do():
    assert nd.zeros_like(csr(), dtype="float32").stype == "csr"
    with pytest.raises(MXNetError, match="dtype can only repeat"):
        nd.zeros_like(csr(), dtype="float64")
    with pytest.raises(MXNetError, match="num_args is 3"):
        nd.concat(csr(), csr(), dim=0, num_args=3)


def test_a_row_sparse_table_looks_up_empty_sequences():
    table = nd.ones((4, 3)).tostype("row_sparse")
    assert nd.Embedding(nd.zeros((2, 0)), table, 4, 3).shape == (2, 0, 3)


@pytest.mark.parametrize(("name", "value"), [("broadcast_mul", 2), ("broadcast_div", 0.5)])
def test_scaling_the_columns_of_a_csr_matrix_keeps_it_sparse(name, value):
    y = getattr(nd, name)(nd.eye(2).tostype("csr"), nd.array([[1, 2]]))
    assert y.stype == "csr" and y.data.asnumpy().tolist() == [1, value]
