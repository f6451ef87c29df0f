"""The sparse arrays.

Both kinds hold entries: ascending keys, each with a value. A row-sparse array's key is a row's
number and its value is that row. A CSR array's key is an element's place in row-major order. So
most code serves both. Entries lie on the host, whatever the context, and are replaced, never
written into, so arrays and the tape may share them. Replacing them costs as much as they hold, so
a row-sparse array that an optimizer updates turns its entries into a `Table`.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from minigluon import context
from minigluon.base import (
    MXNetError,
    MXNetIndexError,
    MXNetValueError,
    Shape,
    computing_dtype,
    int64,
)
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Type
from minigluon.compiler.runtime.program import Program
from minigluon.context import Context
from minigluon.core import creation, recording
from minigluon.core.dispatch import invoke
from minigluon.core.host_data import host_array
from minigluon.core.internals import buffer_of, place_of
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.stored import StoredArray
from minigluon.core.tape import Heads, source_of, write_refused
from minigluon.ops.ordering import ascending_order
from minigluon.support import extras


class Entries(NamedTuple):
    keys: np.ndarray
    values: np.ndarray


class Table:
    """One array's hold on all its rows, as dense memory. Its copies have holds on the same."""

    def __init__(self, values: np.ndarray, holds: weakref.WeakSet[Table] | None = None) -> None:
        self.values, self._holds = values, weakref.WeakSet() if holds is None else holds
        self._holds.add(self)
        self._entries: Entries | None = None

    def shared(self) -> Table:
        return Table(self.values, self._holds)

    def entries(self) -> Entries:
        self._entries = self._entries or _not_zero(self.values)
        return self._entries

    def write(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Change some rows: in place, unless another array has a hold on the memory."""
        if len(self._holds) > 1:
            self._holds.discard(self)
            self.values, self._holds = self.values.copy(), weakref.WeakSet([self])
        put_rows(self.values, rows, values)
        self._entries = None


def _not_zero(items: np.ndarray) -> Entries:
    keys = np.flatnonzero((items != 0).any(axis=tuple(range(1, items.ndim))))
    return Entries(keys, items[keys])


def put_rows(table: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Do `table[rows] = values`, for one dtype. NumPy is much quicker if a row is one element."""
    if table.flags.c_contiguous and table.size:
        whole_row = np.dtype((np.void, table[:1].nbytes))
        table = table.reshape(len(table), -1).view(whole_row)[:, 0]
        values = np.ascontiguousarray(values).reshape(len(rows), -1).view(whole_row)[:, 0]
    table[rows] = values


def numbered(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do as `np.unique` with `return_inverse`, several times as quickly."""
    places = slice(None) if (indices[1:] >= indices[:-1]).all() else ascending_order(indices)
    ordered = indices[places]
    is_first = np.ones(len(indices), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    numbers = np.empty_like(indices)
    numbers[places] = is_first.cumsum() - 1
    return ordered[is_first], numbers


def summed(keys: np.ndarray, values: np.ndarray) -> Entries:
    """Return entries in the order of their keys, with the values of equal keys added up."""
    if (keys[1:] > keys[:-1]).all():
        return Entries(keys, values)
    order = ascending_order(keys)
    distinct, starts = np.unique(keys[order], return_index=True)
    wide = values[order].astype(computing_dtype(values.dtype), copy=False)
    return Entries(distinct, np.add.reduceat(wide, starts).astype(values.dtype, copy=False))


def on_host(array: StoredArray) -> np.ndarray:
    """Return an array's elements for NumPy to read at once. It may be the array's own memory."""
    return np.asarray(buffer_of(array))


def padded_length(count: int) -> int:
    """Return a length above `count`. There are few, so varying counts share their programs."""
    return 1 << count.bit_length()


def integers(indices: NDArray) -> np.ndarray:
    return np.asarray(host_array(indices, int64, "indices")).reshape(-1)


class BaseSparseNDArray(NDArray):
    """What `CSRNDArray` and `RowSparseNDArray` share. Make one with the functions of `nd.sparse`.

    An operator with no sparse form works on a dense copy. Indexing never gives a view.
    """

    _KEY_AXES: ClassVar[int]  # How many leading axes a key stands for.
    _family = None
    _is_mask = False

    def __init__(
        self, shape: Shape, ctx: Context, contents: Entries | Table | Sequence[np.ndarray]
    ) -> None:
        """`contents` is entries, a table, or a user's values and index arrays, unchecked."""
        self._shape, self._ctx, self._source, self._contents = shape, ctx, None, contents

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def _type(self) -> Type:
        stored = self._contents
        return Type(
            self._shape, (stored.values if isinstance(stored, Entries | Table) else stored[0]).dtype
        )

    # The forms of the contents

    @property
    def _entries(self) -> Entries:
        if isinstance(self._contents, Table):
            return self._contents.entries()
        if not isinstance(self._contents, Entries):
            self._contents = summed(self._keys_of(*self._contents[1:]), self._contents[0])
        return self._contents

    @property
    def _parts(self) -> Sequence[np.ndarray]:
        """The values and the index arrays, in the order of MXNet's files."""
        if isinstance(self._contents, Entries | Table):
            keys, values = self._entries
            return values, *self._indices_of(keys)
        return self._contents

    def _shared_contents(self) -> Entries | Table | Sequence[np.ndarray]:
        return self._contents.shared() if isinstance(self._contents, Table) else self._contents

    def _keys_of(self, *indices: np.ndarray) -> np.ndarray:
        """Return the key of each value, or raise if the index arrays point outside the array."""
        raise NotImplementedError

    def _indices_of(self, keys: np.ndarray) -> Sequence[np.ndarray]:
        raise NotImplementedError

    def _malformed(self, cause: str) -> MXNetError:
        return MXNetError(f"this {self.stype} array, {self._type}, is malformed: {cause}")

    def _check_range(self, indices: np.ndarray, limit: int) -> None:
        if len(indices) != len(self._parts[0]):
            raise self._malformed(f"it has {len(indices)} indices for {len(self._parts[0])} values")
        if indices.size and not 0 <= indices.min() <= indices.max() < limit:
            raise self._malformed(f"its indices must be from 0 to {limit - 1}")

    def check_format(self, full_check: bool = True) -> None:
        """Raise unless the sizes of the parts agree and, with `full_check`, the indices ascend."""
        values, *indices = self._parts
        if full_check and (np.diff(self._keys_of(*indices)) <= 0).any():
            raise self._malformed("its indices must ascend, with none repeated")
        sizes = [len(values)] if len(indices) == 1 else [self._shape[0] + 1, len(values)]
        if list(map(len, indices)) != sizes:
            raise self._malformed(f"its index arrays must have the lengths {sizes}")

    def _part(self, position: int) -> NDArray:
        return NDArray(self._ctx.device.copy_of(self._parts[position]), self._ctx)

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._part(0)

    @property
    def indices(self) -> NDArray:
        """A copy of the stored rows' numbers or, for a CSR array, of each value's column."""
        return self._part(-1)

    def _with(self, keys: np.ndarray, values: np.ndarray, shape: Shape | None = None) -> Any:
        return type(self)(shape or self._shape, self._ctx, Entries(keys, values))

    # To and from dense arrays

    @classmethod
    def _check_shape(cls, shape: Shape) -> Shape:
        return shape

    @classmethod
    def _by_key(cls, dense: np.ndarray) -> np.ndarray:
        """Return `dense` with one first axis along which keys count."""
        return dense.reshape(-1) if cls._KEY_AXES == 2 else dense

    @classmethod
    def _from_dense(cls, dense: np.ndarray, ctx: Context) -> Any:
        return cls(cls._check_shape(dense.shape), ctx, _not_zero(cls._by_key(dense)))

    def _host_copy(self) -> np.ndarray:
        if isinstance(self._contents, Table):
            return self._contents.values.copy()
        dense, (keys, values) = np.zeros(*self._type), self._entries
        self._by_key(dense)[keys] = values
        return dense

    def _densified(self) -> NDArray:
        """Return a dense copy that has this array's place on the tape."""
        dense = self._host_copy()
        data = dense if self._ctx.device.is_host else self._ctx.device.copy_of(dense)
        return NDArray(data, self._ctx, self._source)

    @property
    def _data(self) -> Buffer:  # type: ignore[override]
        """A dense copy, for code that knows only dense arrays. It refuses to be written."""
        data = buffer_of(self._densified())
        if isinstance(data, np.ndarray):
            data.flags.writeable = False
        else:
            data.flags = data.flags._replace(writeable=False)
        return data

    def asnumpy(self) -> np.ndarray:
        """Return a dense copy as a NumPy array."""
        if modes.trace is not None:
            modes.trace.check_readable(self)
        return self._host_copy()

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self._ctx}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._shape, self._ctx, tuple(self._parts))

    def __dlpack__(self, **options: Any) -> Any:
        raise MXNetError(f"a {self.stype} array has no dense memory. Use tostype('default').")

    # Copies and writes

    def detach(self) -> Any:
        """Return the same values, cut off from the recorded graph."""
        if modes.trace is not None:
            return Array.detach(self)
        if isinstance(self._contents, Table):
            return type(self)(self._shape, self._ctx, self._contents.shared())
        return self._with(*self._entries)

    def _reshape(self, options: dict[str, Any]) -> Any:
        return Array._reshape(self, options)

    def _copy_on(self, ctx: Context) -> Any:
        if ctx is self._ctx or modes.trace is not None:
            return Array._copy_on(self, ctx)
        copy = type(self)(self._shape, context.resolve(ctx), self._shared_contents())
        if self._is_watched():
            copy._source = place_of(recording.transfer(self, copy.ctx))
        return copy

    def __getitem__(self, key: Any) -> Any:
        return self if _is_whole(key) else invoke("cast_storage", self, stype="default")[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        """Replace all contents: `key` must be `:`. The value may be sparse, dense or a number."""
        if not _is_whole(key):
            raise MXNetValueError(
                f"assignment: a {self.stype} array can be written only as a whole (x[:] = ...), "
                f"got the key {key!r:.80}"
            )
        shape, dtype = self._type
        if np.isscalar(value) and value == 0:
            empty = np.zeros((0, *shape[self._KEY_AXES :]), dtype)
            value = self._with(np.zeros(0, np.int64), empty)
        elif not isinstance(value, NDArray) or value.shape != shape:
            value, given = creation.empty(shape, self._ctx, dtype), value
            value[:] = given
        # A recorded value keeps its place on the tape to itself, and this array gets a copy's.
        self._assign(value.astype(dtype, copy=value._is_watched()), "assignment")

    def _check_writable(self, who: str) -> None:
        source = source_of(self) if modes.recording else None
        if modes.trace is not None:
            raise MXNetError(f"{who}: a hybridized block cannot write into a {self.stype} array")
        if source is not None and not source.written:
            raise write_refused(self, who)

    def _assign(self, result: NDArray, who: str) -> None:
        self._check_writable(who)
        same = (
            result if type(result) is type(self) else self._from_dense(on_host(result), self._ctx)
        )
        self._contents = same._shared_contents()
        self._adopt_source(place_of(result))

    def _run_backward(self, program: Program, operands: list[Buffer], targets: Heads) -> Heads:
        """Return the results of a backward program that has this `.grad` among its `targets`."""
        from minigluon.ndarray.sparse import rows

        return rows.gradients(program, operands, targets)


def _is_whole(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key == slice(None))


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores only some of its rows: `data[i]` is row `indices[i]`."""

    stype, _KEY_AXES = "row_sparse", 1

    def _keys_of(self, *indices: np.ndarray) -> np.ndarray:
        (rows,), values = indices, self._parts[0]
        if values.shape[1:] != self._shape[1:]:
            raise self._malformed(f"its rows have the shape {values.shape[1:]}")
        self._check_range(rows, self._shape[0])
        return rows

    def _indices_of(self, keys: np.ndarray) -> Sequence[np.ndarray]:
        return [keys]

    def _as_table(self) -> Table:
        if not isinstance(self._contents, Table):
            self._contents = Table(self._host_copy())
        return self._contents

    def retain(self, *args: Any, **kwargs: Any) -> Any:
        """Return an array with only the rows at `indices`."""
        return invoke("sparse.retain", self, *args, **kwargs)


class CSRNDArray(BaseSparseNDArray):
    """A matrix that stores only some elements.

    Row i has the values `data[indptr[i]:indptr[i + 1]]`, in the columns that `indices` gives.
    """

    stype, _KEY_AXES = "csr", 2

    @classmethod
    def _check_shape(cls, shape: Shape) -> Shape:
        if len(shape) != 2 or shape[0] * shape[1] >= 2**63:
            raise MXNetValueError(f"a csr array has two axes and under 2**63 elements, got {shape}")
        return shape

    def _keys_of(self, *indices: np.ndarray) -> np.ndarray:
        (starts, columns), (height, width) = indices, self._shape
        self._check_range(columns, width)
        counts = np.diff(starts)
        if (
            len(starts) != height + 1
            or starts[0]
            or starts[-1] != len(columns)
            or (counts < 0).any()
        ):
            raise self._malformed(
                f"its indptr must rise from 0 to {len(columns)} in {height} steps"
            )
        return np.repeat(np.arange(height) * width, counts) + columns

    def _indices_of(self, keys: np.ndarray) -> Sequence[np.ndarray]:
        height, width = self._shape
        return np.searchsorted(keys, np.arange(height + 1) * width), keys % max(width, 1)

    @property
    def indptr(self) -> NDArray:
        """A copy of where each row starts in `data` and `indices`, and where the last one ends."""
        return self._part(1)

    def asscipy(self) -> Any:
        """Return a copy as a `scipy.sparse.csr_matrix`."""
        scipy = extras.require("scipy.sparse", "sparse", "asscipy")
        keys, values = self._entries
        starts, columns = self._indices_of(keys)
        return scipy.csr_matrix((values.copy(), columns, starts), self._shape)

    def __getitem__(self, key: Any) -> Any:
        """A row or a run of rows is a CSR matrix again. Any other key gives a dense array."""
        if isinstance(key, (int, np.integer)):
            if not -len(self) <= key < len(self):
                raise MXNetIndexError(f"indexing: {self._type} has no row {key}")
            row = operator.index(key) % len(self)
            key = slice(row, row + 1)
        if not isinstance(key, slice) or key.step is not None or _is_whole(key):
            return super().__getitem__(key)
        rows = range(len(self))[key]
        return invoke("slice", self, begin=rows.start, end=rows.start + len(rows))


CLASSES: dict[str, type[BaseSparseNDArray]] = {"row_sparse": RowSparseNDArray, "csr": CSRNDArray}


def in_storage(array: StoredArray, stype: str) -> Any:
    """Return `array`, or a copy in the storage type `stype` with the same place on the tape."""
    if array.stype == stype:
        return array
    if stype == "default":
        return array._densified()
    result = CLASSES[stype]._from_dense(on_host(array), array.ctx)
    result._source = place_of(array)
    return result
