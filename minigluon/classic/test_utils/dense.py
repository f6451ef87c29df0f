"""Shapes, dense arrays and NumPy references for tests. `np.random.seed` fixes the random ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import Shape

__all__ = [
    "assign_each",
    "assign_each2",
    "collapse_sum_like",
    "create_2d_tensor",
    "create_vector",
    "get_identity_mat",
    "get_identity_mat_batch",
    "new_matrix_with_real_eigvals_2d",
    "new_matrix_with_real_eigvals_nd",
    "new_orthonormal_matrix_2d",
    "new_sym_matrix_with_real_eigvals_2d",
    "new_sym_matrix_with_real_eigvals_nd",
    "np_reduce",
    "rand_coord_2d",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "random_arrays",
    "random_sample",
    "random_uniform_arrays",
]


def _shape_within(limits: Sequence[int], allow_zero_size: bool) -> Shape:
    return tuple(int(np.random.randint(not allow_zero_size, limit + 1)) for limit in limits)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> Shape:
    """Return two random sizes, up to and including these."""
    return _shape_within((dim0, dim1), allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> Shape:
    """Return three random sizes, up to and including these."""
    return _shape_within((dim0, dim1, dim2), allow_zero_size)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> Shape:
    """Return `num_dim` random sizes, up to and including `dim`."""
    return _shape_within([dim] * num_dim, allow_zero_size)


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    """Return a random point, from the lows until below the highs."""
    return int(np.random.randint(x_low, x_high)), int(np.random.randint(y_low, y_high))


def random_arrays(*shapes: Shape) -> Any:
    """Return a normal float32 NumPy array for each shape: a list, unless there is just one."""
    arrays = [np.asarray(np.random.standard_normal(shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(
    *shapes: Shape, low: float = 0.0, high: float = 1.0, dtype: Any = np.float32
) -> list[np.ndarray]:
    """Return a list with a uniform NumPy array for each shape."""
    return [np.asarray(np.random.uniform(low, high, shape), dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    """Return `k` members of `population`, each at most once."""
    return [population[i] for i in np.random.choice(len(population), k, replace=False)]


def assign_each(the_input: np.ndarray, function: Callable[[Any], Any] | None) -> np.ndarray:
    """Return `function` of each element, in float64; with no function, a copy."""
    if function is None:
        return np.array(the_input)
    return np.vectorize(function, [float])(the_input)


def assign_each2(
    input1: np.ndarray, input2: np.ndarray, function: Callable[[Any, Any], Any] | None
) -> np.ndarray:
    """Return `function` of each pair of elements; with no function, a copy of `input1`."""
    if function is None:
        return np.array(input1)
    return np.vectorize(function, [float])(input1, input2)


def np_reduce(
    dat: np.ndarray, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]
) -> Any:
    """Reduce over any number of axes, with a function that takes one `axis` at a time."""
    axes = range(dat.ndim) if axis is None else np.arange(dat.ndim)[np.array(axis, int, ndmin=1)]
    result = dat
    for each in sorted(map(int, axes), reverse=True):
        result = numpy_reduce_func(result, axis=each)
    return np.expand_dims(result, tuple(axes)) if keepdims else result


def collapse_sum_like(a: np.ndarray, shape: Shape) -> Any:
    """Sum `a` over the axes along which an array of `shape` was broadcast to it."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return a.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def create_vector(size: int, dtype: Any = np.int64) -> Any:
    """Return an NDArray that counts from 0."""
    return nd.arange(size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> Any:
    """Return an NDArray in which each row holds its own number."""
    return create_vector(rows, dtype).reshape(rows, 1).broadcast_to((rows, columns))


def get_identity_mat(size: int) -> Any:
    """Return an identity matrix."""
    return nd.eye(size)


def get_identity_mat_batch(size: int) -> Any:
    """Return two identity matrices, stacked."""
    return nd.stack(nd.eye(size), nd.eye(size))


def new_orthonormal_matrix_2d(n: int) -> np.ndarray:
    """Return a random orthonormal NumPy matrix."""
    return np.linalg.qr(np.random.standard_normal((n, n)))[0]


def _eigenvalues(n: int) -> np.ndarray:
    """Return values of either sign, well away from zero and from each other."""
    sizes = 1 + 9 * (np.random.permutation(n) + np.random.uniform(0.25, 0.75, n)) / n
    return sizes * np.random.choice([-1, 1], n)


def new_sym_matrix_with_real_eigvals_2d(n: int) -> np.ndarray:
    """Return a random symmetric, well-conditioned NumPy matrix."""
    basis = new_orthonormal_matrix_2d(n)
    matrix = basis * _eigenvalues(n) @ basis.T
    return (matrix + matrix.T) / 2


def new_matrix_with_real_eigvals_2d(n: int) -> np.ndarray:
    """Return a random well-conditioned NumPy matrix with real eigenvalues."""
    stretched = new_orthonormal_matrix_2d(n) * np.random.uniform(1, 2, n)
    basis = stretched @ new_orthonormal_matrix_2d(n)
    return basis * _eigenvalues(n) @ np.linalg.inv(basis)


def _stacked(make: Callable[[int], np.ndarray], shape: Shape) -> np.ndarray:
    return np.array([make(shape[-1]) for _ in range(math.prod(shape[:-2]))]).reshape(shape)


def new_matrix_with_real_eigvals_nd(shape: Shape) -> np.ndarray:
    """Return a stack of `new_matrix_with_real_eigvals_2d`."""
    return _stacked(new_matrix_with_real_eigvals_2d, shape)


def new_sym_matrix_with_real_eigvals_nd(shape: Shape) -> np.ndarray:
    """Return a stack of `new_sym_matrix_with_real_eigvals_2d`."""
    return _stacked(new_sym_matrix_with_real_eigvals_2d, shape)
