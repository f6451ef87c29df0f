# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off

from typing import Any, Union

from minigluon.numpy.arrays import ndarray as _Array

NAN: Any
NINF: Any
NZERO: Any
NaN: Any
PINF: Any
PZERO: Any
def abs(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.absolute`, for each element. Numbers alone give a number.'
def absolute(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.absolute`, for each element. Numbers alone give a number.'
def add(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.add`, for each element. Numbers alone give a number.'
def all(a, axis=None, keepdims=False, out=None) -> Union[_Array, Any]: 'Tell whether no element is zero.'
def allclose(*args, **kwargs): "Call NumPy's `allclose`. It has no gradient, and no trace."
def alltrue(a, axis=None, keepdims=False, out=None) -> Union[_Array, Any]: 'Tell whether no element is zero.'
def amax(a, axis=None, keepdims=False, out=None) -> Union[_Array, Any]: 'Return the maximum over `axis`, or over all. Ties share its gradient.'
def amin(a, axis=None, keepdims=False, out=None) -> Union[_Array, Any]: 'Return the minimum over `axis`, or over all. Ties share its gradient.'
def any(a, axis=None, keepdims=False, out=None) -> Union[_Array, Any]: 'Tell whether some element is not zero.'
def append(arr, values, axis=None) -> Union[_Array, Any]: 'Return `concatenate([arr, values], axis)`.'
def apply_along_axis(func1d, axis, arr, *args, **kwargs) -> Union[_Array, Any]: 'Call `func1d` on each vector along `axis`, which the axes of its results replace.'
def apply_over_axes(func, a, axes) -> Union[_Array, Any]: 'Call `func(a, axis)` for each of `axes` in turn. An axis that it drops keeps a size of 1.'
def arange(start, stop=None, step=1, dtype=None, ctx=None) -> Union[_Array, Any]: 'Count from `start`, or from 0 if it is alone, by `step` until before `stop`.'
def arccos(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.arccos`, for each element. Numbers alone give a number.'
def arccosh(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.arccosh`, for each element. Numbers alone give a number.'
def arcsin(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.arcsin`, for each element. Numbers alone give a number.'
def arcsinh(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.arcsinh`, for each element. Numbers alone give a number.'
def arctan(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.arctan`, for each element. Numbers alone give a number.'
def arctan2(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.arctan2`, for each element. Numbers alone give a number.'
def arctanh(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.arctanh`, for each element. Numbers alone give a number.'
def argmax(a, axis=None, out=None, *, keepdims=False) -> Union[_Array, Any]: 'Return the int64 index of the first largest element along `axis`, or of all.'
def argmin(a, axis=None, out=None, *, keepdims=False) -> Union[_Array, Any]: 'Return the int64 index of the first smallest element along `axis`, or of all.'
def argpartition(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `argpartition`. It has no gradient, and no trace."
def argsort(a, axis=-1, kind=None, order=None) -> Union[_Array, Any]: 'Return the int64 indices that sort `axis`. Every `kind` is stable.'
def argwhere(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `argwhere`. It has no gradient, and no trace."
def around(x, decimals=0, out=None) -> Union[_Array, Any]: 'Round to `decimals` places, and halves to the even neighbour.'
def array_equal(*args, **kwargs): "Call NumPy's `array_equal`. It has no gradient, and no trace."
def array_equiv(*args, **kwargs): "Call NumPy's `array_equiv`. It has no gradient, and no trace."
def array_split(ary, indices_or_sections, axis=0): 'Do as `split`, but where the parts cannot be equal, make the first ones longer by one.'
def atleast_1d(*arys) -> Union[_Array, Any]: 'Give each array at least one axis.'
def atleast_2d(*arys) -> Union[_Array, Any]: 'Give each array at least two axes, by adding leading ones.'
def atleast_3d(*arys) -> Union[_Array, Any]: 'Give each array at least three axes: (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1).'
def average(a, axis=None, weights=None, returned=False, out=None) -> Union[_Array, Any]: 'Return the weighted mean and, with `returned`, the sums of the weights.'
def bincount(x, weights=None, minlength=0) -> Union[_Array, Any]: 'Count each integer from 0 on, or add up its `weights`.'
def bitwise_and(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.bitwise_and`, for each element. Numbers alone give a number.'
def bitwise_not(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.bitwise_not`, for each element. Numbers alone give a number.'
def bitwise_or(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.bitwise_or`, for each element. Numbers alone give a number.'
def bitwise_xor(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.bitwise_xor`, for each element. Numbers alone give a number.'
def blackman(M, dtype=None, ctx=None) -> Union[_Array, Any]: 'Return the Blackman window of `M` points.'
bool: Any
bool_: Any
def broadcast_arrays(*args): 'Broadcast arrays to their common shape.'
def broadcast_to(array, shape) -> Union[_Array, Any]: "Repeat an array to fill `shape`, in which -2 keeps an axis's size. The result is a copy."
def cbrt(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.cbrt`, for each element. Numbers alone give a number.'
def ceil(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.ceil`, for each element. Numbers alone give a number.'
def choose(a, choices, out=None, mode='raise') -> Union[_Array, Any]: 'Take each element from the choice that `a` numbers.'
def clip(a, a_min, a_max, out=None) -> Union[_Array, Any]: 'Limit each element. A bound is a number, an array or None.'
def column_stack(tup) -> Union[_Array, Any]: 'Join arrays along axis 1, with vectors as columns.'
def compress(condition, a, axis=None) -> Union[_Array, Any]: 'Return the slices along `axis`, or the elements, at which `condition` holds.'
def concatenate(seq, axis=0, out=None) -> Union[_Array, Any]: 'Join arrays along `axis` or, if that is None, after flattening them.'
def convolve(a, v, mode='full') -> Union[_Array, Any]: 'Do as `correlate`, with the shorter vector reversed.'
def copy(a, out=None) -> Union[_Array, Any]: 'Return a copy.'
def copysign(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.copysign`, for each element. Numbers alone give a number.'
def corrcoef(x, y=None, rowvar=True) -> Union[_Array, Any]: 'Return what `cov` does, divided by the standard deviations.'
def correlate(a, v, mode='valid') -> Union[_Array, Any]: 'Return the sums `a[k + n] * v[n]` over n. `mode` says for which shifts k, as in NumPy.'
def cos(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.cos`, for each element. Numbers alone give a number.'
def cosh(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.cosh`, for each element. Numbers alone give a number.'
def count_nonzero(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `count_nonzero`. It has no gradient, and no trace."
def cov(m, y=None, rowvar=True, bias=False, ddof=None) -> Union[_Array, Any]: 'Return in float64 the covariances of the rows of `m` and `y`, or else of their columns.'
def cross(a, b, axisa=-1, axisb=-1, axisc=-1, axis=None) -> Union[_Array, Any]: 'Return the cross products of vectors of three elements. Two stand for three with a last 0.'
def cumprod(a, axis=None, dtype=None, out=None) -> Union[_Array, Any]: 'Return the running products along `axis`, or of the flattened array.'
def cumsum(a, axis=None, dtype=None, out=None) -> Union[_Array, Any]: 'Return the running sums along `axis`, or of the flattened array.'
def deg2rad(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.radians`, for each element. Numbers alone give a number.'
def degrees(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.degrees`, for each element. Numbers alone give a number.'
def delete(arr, obj, axis=None) -> Union[_Array, Any]: 'Leave out the places `obj` along `axis`, or of the flattened array.'
def diag(array, k=0) -> Union[_Array, Any]: 'Lay a vector on diagonal `k` of a square of zeros, or take that diagonal from a matrix.'
def diag_indices_from(arr): 'Return the index of the main diagonal of an array whose axes have one size.'
def diagflat(array, k=0) -> Union[_Array, Any]: 'Lay all the elements on diagonal `k` of a square of zeros.'
def diagonal(a, offset=0, axis1=0, axis2=1) -> Union[_Array, Any]: 'Replace two axes by their diagonal `offset`, which becomes the last axis.'
def diff(a, n=1, axis=-1, prepend=None, append=None) -> Union[_Array, Any]: 'Subtract each element from the next along `axis`, `n` times over.'
def digitize(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `digitize`. It has no gradient, and no trace."
def divide(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.true_divide`, for each element. Numbers alone give a number.'
def divmod(x1, x2): 'Return `x1 // x2` and `x1 % x2`.'
def dot(a, b, out=None) -> Union[_Array, Any]: 'Sum products over the last axis of `a` and the last but one of `b`, or its only one.'
def dsplit(ary, indices_or_sections): 'Split along axis 2.'
def dstack(arrays) -> Union[_Array, Any]: 'Join arrays along axis 2, after `atleast_3d`.'
dtype: Any
e: Any
def ediff1d(ary, to_end=None, to_begin=None) -> Union[_Array, Any]: 'Return the `diff` of the flattened array, between `to_begin` and `to_end`.'
def einsum(*operands, out=None, optimize=False) -> Union[_Array, Any]: 'Sum products as a string of subscripts says, such as "ij,jk->ik".'
def empty(shape, dtype=None, order='C', ctx=None) -> Union[_Array, Any]: 'Return an array to be filled later. It holds zeros, so that no run depends on chance.'
def empty_like(prototype, dtype=None, order='C', subok=False, shape=None) -> Union[_Array, Any]: 'Do as `empty`, by default in the shape, dtype and context of `prototype`.'
def equal(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.equal`, for each element. Numbers alone give a number.'
def exp(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.exp`, for each element. Numbers alone give a number.'
def expand_dims(a, axis) -> Union[_Array, Any]: 'Insert an axis of size 1.'
def expm1(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.expm1`, for each element. Numbers alone give a number.'
def extract(condition, arr) -> Union[_Array, Any]: 'Return the elements at which `condition` holds.'
def eye(N, M=None, k=0, dtype=None, ctx=None) -> Union[_Array, Any]: 'Return `N` rows and `M` columns with ones on diagonal `k`, and zeros elsewhere.'
def fabs(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.fabs`, for each element. Numbers alone give a number.'
finfo: Any
def fix(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.fix`, for each element. Numbers alone give a number.'
def flatnonzero(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `flatnonzero`. It has no gradient, and no trace."
def flip(m, axis=None, out=None) -> Union[_Array, Any]: 'Reverse the order along the axes `axis`, or along all.'
def fliplr(m) -> Union[_Array, Any]: 'Reverse the order along axis 1.'
def flipud(m) -> Union[_Array, Any]: 'Reverse the order along axis 0.'
float16: Any
float32: Any
float64: Any
def float_power(x1, x2, out=None) -> Union[_Array, Any]: 'Do as `power`, in float64.'
def floor(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.floor`, for each element. Numbers alone give a number.'
def floor_divide(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.floor_divide`, for each element. Numbers alone give a number.'
def fmax(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.fmax`, for each element. Numbers alone give a number.'
def fmin(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.fmin`, for each element. Numbers alone give a number.'
def fmod(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.fmod`, for each element. Numbers alone give a number.'
def frexp(x): 'Return m and the int32 e for which `x` is `m * 2**e`, with `abs(m)` from 0.5 to below 1.'
def full(shape, fill_value, dtype=None, order='C', ctx=None, out=None) -> Union[_Array, Any]: 'Return an array of `fill_value`: a number, or an array that broadcasts to `shape`.'
def full_like(a, fill_value, dtype=None, order='C', ctx=None, out=None) -> Union[_Array, Any]: 'Return `fill_value` in the shape and, by default, the dtype and context of `a`.'
def gcd(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.gcd`, for each element. Numbers alone give a number.'
def genfromtxt(*args, **kwargs) -> Union[_Array, Any]: 'Read a table of numbers as `numpy.genfromtxt` does, to the context `ctx`.'
def greater(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.greater`, for each element. Numbers alone give a number.'
def greater_equal(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.greater_equal`, for each element. Numbers alone give a number.'
def hamming(M, dtype=None, ctx=None) -> Union[_Array, Any]: 'Return the Hamming window of `M` points.'
def hanning(M, dtype=None, ctx=None) -> Union[_Array, Any]: 'Return the Hanning window of `M` points.'
def heaviside(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.heaviside`, for each element. Numbers alone give a number.'
def histogram(a, bins=10, range=None, normed=None, weights=None, density=None): "Return the count in each bin, and the bins' edges."
def histogram2d(*args, **kwargs): "Call NumPy's `histogram2d`. It has no gradient, and no trace."
def histogram_bin_edges(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `histogram_bin_edges`. It has no gradient, and no trace."
def histogramdd(*args, **kwargs): "Call NumPy's `histogramdd`. It has no gradient, and no trace."
def hsplit(ary, indices_or_sections): 'Split along axis 1, or a vector along its only one. A `sym.var` must not be a vector.'
def hstack(arrays) -> Union[_Array, Any]: 'Join vectors end to end, and other arrays along axis 1.'
def hypot(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.hypot`, for each element. Numbers alone give a number.'
def i0(x) -> Union[_Array, Any]: 'Return the modified Bessel function of the first kind and of order 0.'
def identity(n, dtype=None, ctx=None) -> Union[_Array, Any]: 'Return the identity matrix of `n` rows.'
iinfo: Any
def in1d(ar1, ar2, assume_unique=False, invert=False) -> Union[_Array, Any]: 'Do as `isin`, on the flattened `ar1`.'
def indices(dimensions, dtype=..., ctx=None) -> Union[_Array, Any]: "Return, for each axis of the shape `dimensions`, every element's index along it."
inf: Any
def inner(a, b) -> Union[_Array, Any]: 'Sum products over the last axis of each. A `sym.var` must have one.'
def insert(arr, obj, values, axis=None) -> Union[_Array, Any]: 'Put `values` before the places `obj` along `axis`, or of the flattened array.'
int32: Any
int64: Any
int8: Any
def interp(x, xp, fp, left=None, right=None) -> Union[_Array, Any]: 'Return in float64 the broken line through the points (`xp`, `fp`), at `x`. `xp` rises.'
def intersect1d(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `intersect1d`. It has no gradient, and no trace."
def invert(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.bitwise_not`, for each element. Numbers alone give a number.'
def isclose(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `isclose`. It has no gradient, and no trace."
def isfinite(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.isfinite`, for each element. Numbers alone give a number.'
def isin(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `isin`. It has no gradient, and no trace."
def isinf(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.isinf`, for each element. Numbers alone give a number.'
def isnan(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.isnan`, for each element. Numbers alone give a number.'
def isneginf(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.isneginf`, for each element. Numbers alone give a number.'
def isposinf(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.isposinf`, for each element. Numbers alone give a number.'
def ix_(*args, **kwargs): "Call NumPy's `ix_`. It has no gradient, and no trace."
def kron(a, b) -> Union[_Array, Any]: 'Return the array of blocks, each of which is `b` times one element of `a`.'
def lcm(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.lcm`, for each element. Numbers alone give a number.'
def ldexp(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.ldexp`, for each element. Numbers alone give a number.'
def less(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.less`, for each element. Numbers alone give a number.'
def less_equal(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.less_equal`, for each element. Numbers alone give a number.'
def lexsort(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `lexsort`. It has no gradient, and no trace."
def linspace(start, stop, num=50, endpoint=True, retstep=False, dtype=None, axis=0, ctx=None) -> Union[_Array, Any]: 'Return `num` evenly spaced numbers between two numbers and, with `retstep`, their spacing.'
def log(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.log`, for each element. Numbers alone give a number.'
def log10(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.log10`, for each element. Numbers alone give a number.'
def log1p(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.log1p`, for each element. Numbers alone give a number.'
def log2(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.log2`, for each element. Numbers alone give a number.'
def logical_and(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.logical_and`, for each element. Numbers alone give a number.'
def logical_not(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.logical_not`, for each element. Numbers alone give a number.'
def logical_or(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.logical_or`, for each element. Numbers alone give a number.'
def logical_xor(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.logical_xor`, for each element. Numbers alone give a number.'
def logspace(start, stop, num=50, endpoint=True, base=10.0, dtype=None, axis=0, ctx=None) -> Union[_Array, Any]: 'Return `base` to the powers that `linspace` gives.'
def matmul(a, b, out=None) -> Union[_Array, Any]: 'Multiply the matrices in the last two axes. The other axes broadcast.'
def max(a, axis=None, keepdims=False, out=None) -> Union[_Array, Any]: 'Return the maximum over `axis`, or over all. Ties share its gradient.'
def maximum(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.maximum`, for each element. Numbers alone give a number.'
def may_share_memory(a, b, max_work=None): 'Tell whether the memory of two arrays overlaps, going by its bounds.'
def mean(a, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the mean over `axis`, or over all. That of integers is float32.'
def median(a, axis=None, out=None, overwrite_input=None, keepdims=False) -> Union[_Array, Any]: 'Return the `quantile` at one half.'
def meshgrid(*xi, indexing='xy', sparse=False, copy=True): 'Lay each vector along an axis of its own, and broadcast them unless `sparse`.'
def min(a, axis=None, keepdims=False, out=None) -> Union[_Array, Any]: 'Return the minimum over `axis`, or over all. Ties share its gradient.'
def min_scalar_type(*args, **kwargs): "Call NumPy's `min_scalar_type`. It has no gradient, and no trace."
def minimum(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.minimum`, for each element. Numbers alone give a number.'
def mod(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.mod`, for each element. Numbers alone give a number.'
def modf(x): 'Return the fraction and the whole part of each element, both with its sign.'
def moveaxis(a, source, destination) -> Union[_Array, Any]: 'Move the axes `source` to the places `destination`. The others keep their order.'
def msort(a) -> Union[_Array, Any]: 'Return a copy that is sorted along axis 0.'
def multiply(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.multiply`, for each element. Numbers alone give a number.'
nan: Any
def nan_to_num(x, copy=True, nan=0.0, posinf=None, neginf=None) -> Union[_Array, Any]: 'Replace NaN and the infinities, by default with 0 and the largest finite numbers.'
def nanargmax(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `nanargmax`. It has no gradient, and no trace."
def nanargmin(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `nanargmin`. It has no gradient, and no trace."
def nancumprod(a, axis=None, dtype=None, out=None) -> Union[_Array, Any]: 'Do as `cumprod`, with 1 for NaN.'
def nancumsum(a, axis=None, dtype=None, out=None) -> Union[_Array, Any]: 'Do as `cumsum`, with 0 for NaN.'
def nanmax(a, axis=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the largest element that is not NaN, or NaN if there is none.'
def nanmean(a, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the mean of the elements that are not NaN.'
def nanmedian(a, axis=None, out=None, overwrite_input=None, keepdims=False) -> Union[_Array, Any]: 'Return the `nanquantile` at one half.'
def nanmin(a, axis=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the smallest element that is not NaN, or NaN if there is none.'
def nanpercentile(a, q, axis=None, out=None, overwrite_input=None, method='linear', keepdims=False) -> Union[_Array, Any]: 'Return the `nanquantile` at `q / 100`.'
def nanprod(a, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Do as `prod`, with 1 for NaN.'
def nanquantile(a, q, axis=None, out=None, overwrite_input=None, method='linear', keepdims=False) -> Union[_Array, Any]: 'Do as `quantile`, on the elements that are not NaN.'
def nanstd(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False) -> Union[_Array, Any]: 'Return the square root of `nanvar`.'
def nansum(a, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Do as `sum`, with 0 for NaN.'
def nanvar(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False) -> Union[_Array, Any]: 'Do as `var`, on the elements that are not NaN.'
def ndim(a): 'Return the number of axes.'
def negative(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.negative`, for each element. Numbers alone give a number.'
newaxis: Any
def nonzero(a): 'Return the indices of the elements that are not zero, as one int64 array for each axis.'
def not_equal(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.not_equal`, for each element. Numbers alone give a number.'
def ones(shape, dtype=None, order='C', ctx=None) -> Union[_Array, Any]: 'Return an array of ones.'
def ones_like(a, dtype=None, order='C', ctx=None, out=None) -> Union[_Array, Any]: 'Return ones in the shape and, by default, the dtype and context of `a`.'
def outer(a, b) -> Union[_Array, Any]: 'Return the matrix of each element of `a` times each of `b`.'
def packbits(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `packbits`. It has no gradient, and no trace."
def pad(x, pad_width=None, mode='constant', **kwargs) -> Union[_Array, Any]: "Surround an array with `constant_values`, or by one of NumPy's modes that need no option."
def partition(a, kth, axis=-1) -> Union[_Array, Any]: 'Put the elements `kth` along `axis` in their sorted places, with the smaller ones before.'
def percentile(a, q, axis=None, out=None, overwrite_input=None, interpolation='linear', keepdims=False) -> Union[_Array, Any]: 'Return the `quantile` at `q / 100`.'
pi: Any
def piecewise(x, condlist, funclist, *args, **kw) -> Union[_Array, Any]: 'Apply each function, or put each number, where its condition holds. One more is "else".'
def poly(seq_of_zeros) -> Union[_Array, Any]: "Return the polynomial that has these roots, or a square matrix's real eigenvalues."
def polyadd(a1, a2) -> Union[_Array, Any]: 'Return the sum of two polynomials.'
def polydiv(u, v): 'Return the quotient and the remainder of two polynomials.'
def polyfit(x, y, deg, rcond=None, *, w=None) -> Union[_Array, Any]: 'Return the polynomial of degree `deg` with the least squared error, each weighted by `w`.'
def polyint(p, m=1) -> Union[_Array, Any]: 'Integrate a polynomial `m` times, in float64, with constants of 0.'
def polymul(a1, a2) -> Union[_Array, Any]: 'Return the product of two polynomials, without their leading zeros.'
def polysub(a1, a2) -> Union[_Array, Any]: 'Return the difference of two polynomials.'
def polyval(p, x) -> Union[_Array, Any]: 'Evaluate at `x` the polynomial whose coefficients are `p`, from the highest power down.'
def positive(x, out=None) -> Union[_Array, Any]: 'Return a copy.'
def power(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.power`, for each element. Numbers alone give a number.'
def prod(a, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the product over `axis`, or over all.'
def product(a, axis=None, dtype=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the product over `axis`, or over all.'
def promote_types(*args, **kwargs): "Call NumPy's `promote_types`. It has no gradient, and no trace."
def ptp(a, axis=None, out=None, keepdims=False) -> Union[_Array, Any]: 'Return the maximum less the minimum, over `axis` or over all.'
def quantile(a, q, axis=None, out=None, overwrite_input=None, interpolation='linear', keepdims=False) -> Union[_Array, Any]: 'Return the values that the fractions `q` of the elements lie below. The axes of `q` lead.'
def rad2deg(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.degrees`, for each element. Numbers alone give a number.'
def radians(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.radians`, for each element. Numbers alone give a number.'
def ravel(x, order='C') -> Union[_Array, Any]: 'Return the elements along one axis.'
def real(val) -> Union[_Array, Any]: 'Return a copy, since no array here is complex.'
def reciprocal(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.reciprocal`, for each element. Numbers alone give a number.'
def remainder(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.mod`, for each element. Numbers alone give a number.'
def repeat(a, repeats, axis=None) -> Union[_Array, Any]: 'Repeat each element along `axis`, or the flattened array, by one count or one for each.'
def reshape(a, newshape, order='C', out=None) -> Union[_Array, Any]: 'Return the elements in a new shape, where one size may be -1. The result is a copy.'
def resize(a, new_shape) -> Union[_Array, Any]: 'Fill `new_shape` with the elements, over and over.'
def result_type(*args, **kwargs): "Call NumPy's `result_type`. It has no gradient, and no trace."
def rint(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.rint`, for each element. Numbers alone give a number.'
def roll(a, shift, axis=None) -> Union[_Array, Any]: 'Shift the elements around, along the axes `axis` or through the flattened array.'
def rollaxis(a, axis, start=0) -> Union[_Array, Any]: 'Move `axis` to just before the one that is now `start`.'
def roots(p) -> Union[_Array, Any]: 'Return the roots of a polynomial. For a gradient, they must be real.'
def rot90(m, k=1, axes=(0, 1)) -> Union[_Array, Any]: 'Turn by `k` quarters, from the first of two axes toward the second.'
def round(x, decimals=0, out=None) -> Union[_Array, Any]: 'Round to `decimals` places, and halves to the even neighbour.'
def round_(x, decimals=0, out=None) -> Union[_Array, Any]: 'Round to `decimals` places, and halves to the even neighbour.'
def row_stack(arrays, out=None) -> Union[_Array, Any]: 'Join arrays along axis 0, with vectors as rows.'
def searchsorted(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `searchsorted`. It has no gradient, and no trace."
def select(condlist, choicelist, default=0) -> Union[_Array, Any]: 'Take each element from the first choice whose condition holds, or else from `default`.'
set_printoptions: Any
def setdiff1d(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `setdiff1d`. It has no gradient, and no trace."
def setxor1d(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `setxor1d`. It has no gradient, and no trace."
def shape(a): 'Return the size of each axis.'
def shares_memory(a, b, max_work=None): 'Tell whether writing to one array can change the other. `max_work` is only a hint.'
def sign(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.sign`, for each element. Numbers alone give a number.'
def signbit(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `signbit`. It has no gradient, and no trace."
def sin(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.sin`, for each element. Numbers alone give a number.'
def sinh(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.sinh`, for each element. Numbers alone give a number.'
def size(a, axis=None): 'Return the number of elements, or the size of `axis`.'
def sometrue(a, axis=None, keepdims=False, out=None) -> Union[_Array, Any]: 'Tell whether some element is not zero.'
def sort(a, axis=-1, kind=None, order=None) -> Union[_Array, Any]: 'Return a copy that is sorted along `axis`. Every `kind` is stable.'
def spacing(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `spacing`. It has no gradient, and no trace."
def split(ary, indices_or_sections, axis=0): 'Cut `axis` into a number of equal parts, or before each of a list of indices.'
def sqrt(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.sqrt`, for each element. Numbers alone give a number.'
def square(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.square`, for each element. Numbers alone give a number.'
def squeeze(a, axis=None, out=None) -> Union[_Array, Any]: 'Remove the axes `axis`, which have size 1, or all axes of that size.'
def stack(arrays, axis=0, out=None) -> Union[_Array, Any]: 'Join arrays of one shape along a new axis.'
def std(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False) -> Union[_Array, Any]: 'Return the square root of `var`.'
def subtract(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.subtract`, for each element. Numbers alone give a number.'
def sum(a, axis=None, dtype=None, keepdims=False, initial=None, out=None) -> Union[_Array, Any]: 'Return the sum over `axis`, or over all. That of bools or integers is int64.'
def swapaxes(a, axis1, axis2) -> Union[_Array, Any]: 'Exchange two axes.'
def take(a, indices, axis=None, mode='raise', out=None) -> Union[_Array, Any]: 'Take the slices at `indices` along `axis`, or the elements of the flattened array.'
def take_along_axis(arr, indices, axis) -> Union[_Array, Any]: 'Look each of `indices` up along `axis`. On the other axes, the two arrays broadcast.'
def tan(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.tan`, for each element. Numbers alone give a number.'
def tanh(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.tanh`, for each element. Numbers alone give a number.'
def tensordot(a, b, axes=2) -> Union[_Array, Any]: 'Sum products over two lists of axes, or the last `axes` of `a` and the first of `b`.'
def tile(A, reps) -> Union[_Array, Any]: 'Repeat the whole array `reps[i]` times along each axis, counted from the right.'
def trace(a, offset=0, axis1=0, axis2=1, out=None) -> Union[_Array, Any]: 'Return the sum along a `diagonal`.'
def transpose(a, axes=None) -> Union[_Array, Any]: 'Make axis `axes[i]` the axis `i`. By default, reverse the axes.'
def trapz(y, x=None, dx=1.0, axis=-1) -> Union[_Array, Any]: 'Integrate along `axis` by trapezoids, between the points `x` or at steps of `dx`.'
def tril(m, k=0) -> Union[_Array, Any]: 'Put zeros above diagonal `k` of the last two axes.'
def tril_indices_from(*args, **kwargs): "Call NumPy's `tril_indices_from`. It has no gradient, and no trace."
def trim_zeros(filt, trim='fb') -> Union[_Array, Any]: 'Drop the zeros at the front ("f") and the back ("b") of a vector.'
def triu(m, k=0) -> Union[_Array, Any]: 'Put zeros below diagonal `k` of the last two axes.'
def triu_indices_from(*args, **kwargs): "Call NumPy's `triu_indices_from`. It has no gradient, and no trace."
def true_divide(x1, x2, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.true_divide`, for each element. Numbers alone give a number.'
def trunc(x, out=None, **kwargs) -> Union[_Array, Any]: 'Do as `numpy.trunc`, for each element. Numbers alone give a number.'
uint8: Any
def union1d(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `union1d`. It has no gradient, and no trace."
def unique(ar, return_index=False, return_inverse=False, return_counts=False, axis=None) -> Union[_Array, Any]: 'Return the sorted distinct elements, or slices along `axis`, and what else is asked for.'
def unpackbits(*args, **kwargs) -> Union[_Array, Any]: "Call NumPy's `unpackbits`. It has no gradient, and no trace."
def unravel_index(indices, shape, order='C'): 'Turn row-major numbers of elements into one index for each axis of `shape`.'
def unwrap(p, discont=None, axis=-1) -> Union[_Array, Any]: 'Add multiples of 2 pi, so that no step along `axis` is larger than pi, or than `discont`.'
def vander(x, N=None, increasing=False) -> Union[_Array, Any]: 'Return the powers 0 to `N` - 1 of a vector, as columns, by default the highest first.'
def var(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False) -> Union[_Array, Any]: 'Return the sum of squared deviations, divided by their number less `ddof`.'
def vdot(a, b) -> Union[_Array, Any]: 'Return the `dot` of the flattened arrays.'
def vsplit(ary, indices_or_sections): 'Split along axis 0.'
def vstack(arrays, out=None) -> Union[_Array, Any]: 'Join arrays along axis 0, with vectors as rows.'
def where(condition, x=None, y=None) -> Union[_Array, Any]: 'Take `x` where `condition` is not zero, and `y` elsewhere. Without them, it is `nonzero`.'
def zeros(shape, dtype=None, order='C', ctx=None) -> Union[_Array, Any]: 'Return an array of zeros.'
def zeros_like(a, dtype=None, order='C', ctx=None, out=None) -> Union[_Array, Any]: 'Return zeros in the shape and, by default, the dtype and context of `a`.'
