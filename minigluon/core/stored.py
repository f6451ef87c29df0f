"""What an array holds: its memory, its device and its place on the tape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from minigluon.base import INTEGERS, MXNetValueError, Shape
from minigluon.compiler.backend import reference, storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Type
from minigluon.context import Context
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.tape import Source, before_write, source_of

if TYPE_CHECKING:
    from minigluon.core.views import Family


class StoredArray(Array):
    """The part of `NDArray` that calls no operator, and all that the tape needs to know of it."""

    __slots__ = ("__weakref__", "_ctx", "_data", "_family", "_is_mask", "_source")

    def __init__(
        self, data: Buffer, ctx: Context, source: Source | None = None, is_mask: bool = False
    ) -> None:
        self._data, self._ctx, self._source = data, ctx, source
        self._family: Family | None = None
        self._is_mask = is_mask  # Whether it comes from a comparison: see `ops.masks`.

    @property
    def _type(self) -> Type:
        return Type(self._data.shape, self._data.dtype)

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def writable(self) -> bool:
        """False if the array shares memory that is read-only."""
        return bool(self._data.flags.writeable)

    def _is_watched(self) -> bool:
        """Tell whether what happens to this array has to be traced or recorded."""
        return modes.trace is not None or (modes.recording and source_of(self) is not None)

    def _beside(self, data: Buffer) -> StoredArray:
        """Return a classic array on `data`, which lies on this array's device."""
        raise NotImplementedError

    def _filled_with(self, number: int) -> StoredArray:
        """Return a new dense array of this one's type. Unlike `ones_like`, it runs no program."""
        data = self._ctx.device.empty(self._data.shape, self._data.dtype)
        data.fill(number)
        return self._beside(data)

    # Reading values

    def asnumpy(self) -> np.ndarray:
        """Return a copy as a NumPy array."""
        if modes.trace is not None:
            modes.trace.check_readable(self)
        try:
            return np.array(self._data, order="C")
        except MemoryError as error:
            raise reference.out_of_memory(error) from None

    def asscalar(self) -> Any:
        """Return the only element, as a NumPy scalar."""
        if self._data.size != 1:
            raise MXNetValueError(f"asscalar: needs exactly one element, got {self._type}")
        return self.asnumpy().reshape(-1)[0]

    def item(self) -> Any:
        """Return the only element, as a Python number."""
        return self.asscalar().item()

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return self.asnumpy().tolist()

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def wait_to_read(self) -> None:
        """Wait until the contents are computed. On the CPU they always are."""
        self._ctx.device.wait()

    def to_numpy(self) -> np.ndarray:
        """Do as `asnumpy`, under the name that matplotlib looks for."""
        return self.asnumpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an NDArray converts by copy; np.from_dlpack(x) shares its memory")
        return np.asarray(self.asnumpy(), dtype)

    def __bool__(self) -> bool:
        if self._data.size > 1:
            raise MXNetValueError(
                f"the truth of {self._type} is ambiguous. Reduce it to one element."
            )
        return bool(self._data.size and self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __index__(self) -> int:
        if self._data.size != 1 or self._data.dtype not in INTEGERS:
            raise TypeError(f"only one integer can be an index, got {self._type}")
        return int(self)

    def __repr__(self) -> str:
        return f"\n{self._data}\n<NDArray {'x'.join(map(str, self.shape))} @{self._ctx}>"

    def __dlpack__(self, **options: Any) -> Any:
        before_write(self._data)  # The other library may write at any time from now on.
        return storage.to_dlpack(self._data, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> Any:
        """Describes the memory of an array on a GPU, for CuPy, Numba and the like to share."""
        interface = self._data.__cuda_array_interface__  # type: ignore[union-attr]
        before_write(self._data)
        storage.note_shared(self._data)
        return interface
