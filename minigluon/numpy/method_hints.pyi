# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off

from typing import Any, Union

from minigluon.numpy.arrays import ndarray as _Array
from minigluon.core.ndarray import NDArray

class Methods(NDArray):
    def abs(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the absolute value of each element.'
    def all(self, axis=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Tell whether no element is zero.'
    def any(self, axis=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Tell whether some element is not zero.'
    def arccos(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse cosine of each element. For integers, the result is truncated.'
    def arccosh(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse hyperbolic cosine of each element. For integers, the result is truncated.'
    def arcsin(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse sine of each element. For integers, the result is truncated.'
    def arcsinh(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse hyperbolic sine of each element. For integers, the result is truncated.'
    def arctan(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse tangent of each element. For integers, the result is truncated.'
    def arctanh(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse hyperbolic tangent of each element. For integers, the result is truncated.'
    def argmax(a, axis=None, out=None, *, keepdims=False) -> Union[_Array, Any]: 'Return the int64 index of the first largest element along `axis`, or of all.'
    def argmax_channel(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `argmax(data, axis=1)`.'
    def argmin(a, axis=None, out=None, *, keepdims=False) -> Union[_Array, Any]: 'Return the int64 index of the first smallest element along `axis`, or of all.'
    def argsort(a, axis=-1, kind=None, order=None) -> Union[_Array, Any]: 'Return the int64 indices that sort `axis`. Every `kind` is stable.'
    def asscalar(self) -> Union[_Array, Any]: 'Return the only element, as a NumPy scalar.'
    def astype(self, dtype, order='K', casting='unsafe', subok=True, copy=True) -> Union[_Array, Any]: 'Return a copy in `dtype`. With `copy=False`, the array itself if it has that dtype.'
    def broadcast_axes(data, axis=(), size=(), *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Repeat the axes `axis`, which have size 1, to the sizes `size`.'
    def broadcast_like(lhs, rhs, lhs_axes=None, rhs_axes=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Broadcast `lhs` to the shape of `rhs`, or only its `lhs_axes` to the sizes of `rhs_axes`.'
    def broadcast_to(array, shape) -> Union[_Array, Any]: "Repeat an array to fill `shape`, in which -2 keeps an axis's size. The result is a copy."
    def cbrt(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the cube root of each element. For integers, the result is truncated.'
    def ceil(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Round each element up.'
    def clip(self, min=None, max=None, out=None) -> Union[_Array, Any]: 'Limit each element.'
    def copy(self, order='C') -> Union[_Array, Any]: 'Return a copy.'
    def cos(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the cosine of each element. For integers, the result is truncated.'
    def cosh(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the hyperbolic cosine of each element. For integers, the result is truncated.'
    def cumprod(a, axis=None, dtype=None, out=None) -> Union[_Array, Any]: 'Return the running products along `axis`, or of the flattened array.'
    def cumsum(a, axis=None, dtype=None, out=None) -> Union[_Array, Any]: 'Return the running sums along `axis`, or of the flattened array.'
    def degrees(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the angle in degrees of each element. For integers, the result is truncated.'
    def depth_to_space(data, block_size, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Turn (n, b * b * c, h, w) into (n, c, h * b, w * b), for a `block_size` of b.'
    def detach(self) -> Union[_Array, Any]: 'Return a view that is cut off from the recorded graph.'
    def diag(data, k=0, axis1=0, axis2=1, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Lay a vector on diagonal `k` of a square of zeros, or take that diagonal from an array.'
    def diagonal(a, offset=0, axis1=0, axis2=1) -> Union[_Array, Any]: 'Replace two axes by their diagonal `offset`, which becomes the last axis.'
    def dot(a, b, out=None) -> Union[_Array, Any]: 'Sum products over the last axis of `a` and the last but one of `b`, or its only one.'
    def exp(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the exponential of each element. For integers, the result is truncated.'
    def expand_dims(self, axis=None, inplace=False, **options) -> Union[_Array, Any]: 'Insert an axis of size 1. The result is a copy or, with `inplace`, a view.'
    def expm1(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return exp(x) - 1 of each element. For integers, the result is truncated.'
    def fix(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Round each element toward zero.'
    def flatten(self, order='C') -> Union[_Array, Any]: 'Return a copy with one axis.'
    def flip(data, axis, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Reverse the order of the elements along the axes `axis`.'
    def floor(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Round each element down.'
    def item(self, *args) -> Union[_Array, Any]: 'Return the only element, or the one at an index, as a Python number.'
    def log(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the natural logarithm of each element. For integers, the result is truncated.'
    def log10(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the base-10 logarithm of each element. For integers, the result is truncated.'
    def log1p(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return log(1 + x) of each element. For integers, the result is truncated.'
    def log2(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the base-2 logarithm of each element. For integers, the result is truncated.'
    def log_softmax(data, axis=-1, temperature=None, dtype=None, use_length=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the logarithm of `softmax`, which stays finite where that rounds to 0.'
    def logsumexp(data, axis=None, keepdims=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `log(sum(exp(data)))` over `axis`, by default over all axes, without overflow.'
    def max(self, axis=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the maximum over `axis`, or over all. Ties share its gradient.'
    def mean(a, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the mean over `axis`, or over all. That of integers is float32.'
    def min(self, axis=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the minimum over `axis`, or over all. Ties share its gradient.'
    def nanprod(data, axis=None, keepdims=False, exclude=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the product, less NaNs.'
    def nansum(data, axis=None, keepdims=False, exclude=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the sum, less NaNs.'
    def nonzero(a): 'Return the indices of the elements that are not zero, as one int64 array for each axis.'
    def norm(data, ord=2, axis=None, out_dtype=None, keepdims=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the L1 or L2 norm of the elements along `axis`, or of all. Its gradient at 0 is 0.'
    def one_hot(indices, depth, on_value=1, off_value=0, dtype='float32', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Add a last axis of size `depth`, with `on_value` at each index and `off_value` elsewhere.'
    def ones_like(data, *, dtype=None, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return ones in the shape and dtype of `data`.'
    def pad(data, mode, pad_width, constant_value=0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Surround the array with `constant_value`, with its edge, or with its mirror image.'
    def pick(data, index, axis=-1, keepdims=False, mode='clip', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Pick one element along `axis` at each place on the other axes, whose shape `index` has.'
    def prod(a, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the product over `axis`, or over all.'
    def radians(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the angle in radians of each element. For integers, the result is truncated.'
    def ravel(x, order='C') -> Union[_Array, Any]: 'Return the elements along one axis.'
    def rcbrt(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return one over the cube root of each element. For integers, the result is truncated.'
    def reciprocal(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the reciprocal of each element. For integers, the result is truncated.'
    def relu(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return max(x, 0) of each element.'
    def repeat(a, repeats, axis=None) -> Union[_Array, Any]: 'Repeat each element along `axis`, or the flattened array, by one count or one for each.'
    def reshape(self, *shape, order='C') -> Union[_Array, Any]: 'Return a copy in a new shape, given as a tuple or as separate sizes. One may be -1.'
    def reshape_like(lhs, rhs, lhs_begin=None, lhs_end=None, rhs_begin=None, rhs_end=None, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Give the axes `lhs_begin:lhs_end` of `lhs` the sizes of `rhs_begin:rhs_end` of `rhs`.'
    def reshape_view(self, *shape) -> Union[_Array, Any]: "Do as `reshape`, but share this array's memory."
    def rint(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Round each element to the nearest integer, and halves down.'
    def round(x, decimals=0, out=None) -> Union[_Array, Any]: 'Round to `decimals` places, and halves to the even neighbour.'
    def rsqrt(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return one over the square root of each element. For integers, the result is truncated.'
    def shape_array(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the shape of `data`, as int64.'
    def sigmoid(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return 1 / (1 + exp(-x)) of each element. For integers, the result is truncated.'
    def sign(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the sign (-1, 0 or 1) of each element.'
    def sin(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the sine of each element. For integers, the result is truncated.'
    def sinh(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the hyperbolic sine of each element. For integers, the result is truncated.'
    def size_array(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the number of elements of `data`, as one int64.'
    def slice(data, begin, end, step=(), *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Take `begin[i]:end[i]:step[i]` along each leading axis `i`, as Python slices do.'
    def slice_axis(data, axis, begin, end, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Take `begin:end` along `axis`. Negative bounds count from its end, and None is its end.'
    def slice_like(data, shape_like, axes=(), *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Cut the `axes` of `data`, or all, down to the sizes that `shape_like` has there.'
    def softmax(data, length=None, axis=-1, temperature=None, dtype=None, use_length=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `exp(data / temperature)`, scaled to sum to 1 along `axis`.'
    def softmin(data, axis=-1, temperature=None, dtype=None, use_length=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `softmax(-data)`.'
    def sort(a, axis=-1, kind=None, order=None) -> Union[_Array, Any]: 'Return a copy that is sorted along `axis`. Every `kind` is stable.'
    def space_to_depth(data, block_size, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Turn (n, c, h * b, w * b) into (n, b * b * c, h, w): the inverse of `depth_to_space`.'
    def split(data, num_outputs, axis=1, squeeze_axis=False, *, ctx=None, out=None, name=None): 'Cut `axis` into `num_outputs` equal parts. A single part comes as an array, not a list.'
    def split_v2(ary, indices_or_sections, axis=0, squeeze_axis=False, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Cut `axis` into a number of equal parts, or before each of a tuple of indices.'
    def sqrt(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the square root of each element. For integers, the result is truncated.'
    def square(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the square of each element.'
    def squeeze(a, axis=None, out=None) -> Union[_Array, Any]: 'Remove the axes `axis`, which have size 1, or all axes of that size.'
    def std(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False) -> Union[_Array, Any]: 'Return the square root of `var`.'
    def sum(self, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the sum over `axis`, or over all.'
    def swapaxes(a, axis1, axis2) -> Union[_Array, Any]: 'Exchange two axes.'
    def take(a, indices, axis=None, mode='raise', out=None) -> Union[_Array, Any]: 'Take the slices at `indices` along `axis`, or the elements of the flattened array.'
    def tan(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the tangent of each element. For integers, the result is truncated.'
    def tanh(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the hyperbolic tangent of each element. For integers, the result is truncated.'
    def tile(data, reps, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Repeat the whole array `reps[i]` times along each axis, counted from the right.'
    def topk(data, axis=-1, k=1, ret_typ='indices', is_ascend=False, dtype='float32', *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Find the `k` largest elements along `axis`, in order, or with `is_ascend` the smallest.'
    def trace(a, offset=0, axis1=0, axis2=1, out=None) -> Union[_Array, Any]: 'Return the sum along a `diagonal`.'
    def transpose(self, *axes) -> Union[_Array, Any]: 'Return a copy with its axes in the order given, or reversed.'
    def trunc(data, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Round each element toward zero.'
    def var(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False) -> Union[_Array, Any]: 'Return the sum of squared deviations, divided by their number less `ddof`.'
    def zeros_like(data, *, dtype=None, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return zeros in the shape and dtype of `data`.'
    def __add__(self, other) -> Union[_Array, Any]: ...
    def __radd__(self, other) -> Union[_Array, Any]: ...
    def __sub__(self, other) -> Union[_Array, Any]: ...
    def __rsub__(self, other) -> Union[_Array, Any]: ...
    def __mul__(self, other) -> Union[_Array, Any]: ...
    def __rmul__(self, other) -> Union[_Array, Any]: ...
    def __truediv__(self, other) -> Union[_Array, Any]: ...
    def __rtruediv__(self, other) -> Union[_Array, Any]: ...
    def __floordiv__(self, other) -> Union[_Array, Any]: ...
    def __rfloordiv__(self, other) -> Union[_Array, Any]: ...
    def __mod__(self, other) -> Union[_Array, Any]: ...
    def __rmod__(self, other) -> Union[_Array, Any]: ...
    def __pow__(self, other) -> Union[_Array, Any]: ...
    def __rpow__(self, other) -> Union[_Array, Any]: ...
    def __matmul__(self, other) -> Union[_Array, Any]: ...
    def __rmatmul__(self, other) -> Union[_Array, Any]: ...
    def __and__(self, other) -> Union[_Array, Any]: ...
    def __rand__(self, other) -> Union[_Array, Any]: ...
    def __or__(self, other) -> Union[_Array, Any]: ...
    def __ror__(self, other) -> Union[_Array, Any]: ...
    def __xor__(self, other) -> Union[_Array, Any]: ...
    def __rxor__(self, other) -> Union[_Array, Any]: ...
    def __lt__(self, other) -> Union[_Array, Any]: ...
    def __rlt__(self, other) -> Union[_Array, Any]: ...
    def __le__(self, other) -> Union[_Array, Any]: ...
    def __rle__(self, other) -> Union[_Array, Any]: ...
    def __gt__(self, other) -> Union[_Array, Any]: ...
    def __rgt__(self, other) -> Union[_Array, Any]: ...
    def __ge__(self, other) -> Union[_Array, Any]: ...
    def __rge__(self, other) -> Union[_Array, Any]: ...
