"""Multi-head attention, with rotary positions and a cache for decoding."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.context import Context
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.nn.basic_layers import Dropout, Projection
from minigluon.ndarray import NDArray
from minigluon.support.arguments import integer, number, refuse

__all__ = ["KeyValueCache", "MultiHeadAttention", "RotaryPositions"]


class KeyValueCache(NamedTuple):
    """The keys and values of earlier tokens, each (batch, key_heads, capacity, head_size).

    Its shapes stay the same from token to token, so one compiled step serves until it is full.
    """

    keys: NDArray
    values: NDArray

    @property
    def capacity(self) -> int:
        """How many tokens it can hold."""
        return self.keys.shape[2]

    def doubled(self) -> KeyValueCache:
        """Return a cache with the same contents, and twice the capacity."""
        return KeyValueCache(*(nd.concat(x, x.zeros_like(), dim=2) for x in self))

    def write(self, keys: NDArray, values: NDArray, offset: NDArray) -> None:
        """Store the keys and values of the tokens from position `offset` on."""
        nd.update_slice(self.keys, keys, offset, axis=2, out=self.keys)
        nd.update_slice(self.values, values, offset, axis=2, out=self.values)


class RotaryPositions(HybridBlock):
    """Turns queries or keys by their positions, so that their products depend on distance alone.

    It is called on (batch, heads, length, head_size) and positions (batch or 1, length). Feature
    `i` and feature `i + head_size / 2` turn by `position * base ** (-2 * i / head_size)`.

    A `factor` stretches positions, for longer texts than a model was first trained on. With
    `wavelengths=(short, long)`, as in Llama 3, it applies in full only to pairs that take more than
    `long` positions for a turn, and not at all to those that take fewer than `short`.
    """

    def __init__(
        self,
        head_size: int,
        base: float = 10000.0,
        factor: float = 1.0,
        wavelengths: tuple[float, float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if integer(self, "head_size", head_size, low=2) % 2:
            refuse(self, "head_size", "even", head_size)
        if wavelengths is not None and not 0 < wavelengths[0] < wavelengths[1]:
            refuse(self, "wavelengths", "two positive numbers, the smaller first", wavelengths)
        self._pairs = head_size // 2
        self._base = number(self, "base", base, low=1)
        self._factor = number(self, "factor", factor, low=1)
        self._wavelengths = wavelengths

    def hybrid_forward(self, F: Any, x: Any, positions: Any) -> Any:
        places = positions.astype("float32").reshape((0, 1, -1, 1))
        pairs = F.contrib.arange_like(F.broadcast_axis(places, axis=3, size=self._pairs), axis=3)
        frequencies = 1 / self._base ** (pairs / self._pairs)
        if self._wavelengths is not None:
            fast, slow = (2 * math.pi / wavelength for wavelength in self._wavelengths)
            kept = F.clip((frequencies - slow) / (fast - slow), 0, 1)
            frequencies = frequencies * (kept + (1 - kept) / self._factor)
        elif self._factor != 1:
            frequencies = frequencies / self._factor
        return F.rotary_embedding(x, F.broadcast_mul(places, frequencies))


class MultiHeadAttention(HybridBlock):
    """Lets each token of (batch, length, units) read others, and returns the same shape.

    `layer(x, mask, memory, bias, positions, cache, offset)` needs only `x`.

    - `mask`, (batch, keys), is 0 at padding. `bias` is added to the scores, (batch, heads, length,
      keys). With `causal`, no token reads a later one.
    - `memory`, (batch, keys, any size), gives the keys and values in place of `x`.
    - `num_key_heads` may be a divisor of `num_heads`, whose groups then share keys and values.
    - `rotary` is True or a `RotaryPositions`. `positions`, (batch, length), count up by default.
    - With a `cache` from `new_cache`, `x` continues the text in it from position `offset`, an array
      of one integer, and is written there. `mask` then covers the cache's capacity.

    The dense layers are `query`, `key`, `value` and `mix`, which joins the heads. Their parameters
    may be stored in a narrower dtype than `x`. `mix_bias` is as `use_bias` by default.

    >>> layer = MultiHeadAttention(16, num_heads=4, causal=True, rotary=True)
    >>> layer.initialize()
    >>> x = nd.random.normal(shape=(1, 3, 16))
    >>> cache = layer.new_cache(batch_size=1, capacity=8)
    >>> steps = [layer(x[:, i : i + 1], cache=cache, offset=nd.array([i])) for i in range(3)]
    >>> bool((nd.concat(*steps, dim=1) - layer(x)).abs().max() < 1e-6)
    True
    """

    # An instance from an older pickle lacks these.
    _causal = False
    _key_heads: int | None = None
    _scale: float | None = None
    rotary: RotaryPositions | None = None

    def __init__(
        self,
        units: int,
        num_heads: int,
        *,
        num_key_heads: int | None = None,
        head_size: int | None = None,
        causal: bool = False,
        rotary: bool | RotaryPositions = False,
        dropout: float = 0.0,
        use_bias: bool = True,
        mix_bias: bool | None = None,
        scale: float | None = None,
        memory_units: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        integer(self, "units", units, low=1)
        self._heads = integer(self, "num_heads", num_heads, low=1)
        if num_key_heads is None:
            num_key_heads = num_heads
        if num_heads % integer(self, "num_key_heads", num_key_heads, low=1):
            refuse(self, "num_key_heads", f"a divisor of num_heads, {num_heads}", num_key_heads)
        if head_size is None:
            if units % num_heads:
                refuse(self, "num_heads", f"a divisor of units, {units}", num_heads)
            head_size = units // num_heads
        self._head_size = integer(self, "head_size", head_size, low=1)
        self._key_heads, self._causal = num_key_heads, bool(causal)
        self._scale = None if scale is None else number(self, "scale", scale)
        if not isinstance(rotary, bool | RotaryPositions):
            refuse(self, "rotary", "True, False or a RotaryPositions", rotary)

        all_heads, key_units = num_heads * head_size, num_key_heads * head_size
        source_units = units if memory_units is None else memory_units
        with self.name_scope():
            self.query = Projection(all_heads, units, use_bias, prefix="query_")
            self.key = Projection(key_units, source_units, use_bias, prefix="key_")
            self.value = Projection(key_units, source_units, use_bias, prefix="value_")
            mix_bias = use_bias if mix_bias is None else mix_bias
            self.mix = Projection(units, all_heads, mix_bias, prefix="mix_")
            self.dropout = Dropout(dropout)  # It holds the rate, which the operator applies.
            self.rotary = RotaryPositions(head_size) if rotary is True else rotary or None

    def new_cache(
        self, batch_size: int, capacity: int, ctx: Context | None = None, dtype: Any = "float32"
    ) -> KeyValueCache:
        """Return an empty cache for `capacity` tokens, whose arrays `x` have `dtype`."""
        shape = (
            integer(self, "batch_size", batch_size, low=1),
            self._key_heads,
            integer(self, "capacity", capacity, low=1),
            self._head_size,
        )
        ctx = ctx or self.key.weight.list_ctx()[0]
        return KeyValueCache(nd.zeros(shape, ctx, dtype), nd.zeros(shape, ctx, dtype))

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        mask: Any = None,
        memory: Any = None,
        bias: Any = None,
        positions: Any = None,
        cache: KeyValueCache | None = None,
        offset: Any = None,
    ) -> Any:
        who = type(self).__name__
        if (cache is None) != (offset is None) or (cache is not None and not self._causal):
            raise MXNetError(f"{who}: cache and offset go together, and need causal=True")
        if memory is not None and self.rotary is not None:
            raise MXNetError(f"{who}: rotary positions are for self-attention, without a memory")
        if positions is not None and self.rotary is None:
            raise MXNetError(f"{who}: positions need rotary=True")
        source = x if memory is None else memory
        query = _by_head(self.query(x), self._heads)
        key = _by_head(self.key(source), self._key_heads or self._heads)
        value = _by_head(self.value(source), self._key_heads or self._heads)
        if self.rotary is not None:
            if positions is None:
                positions = count_positions(F, x, offset)
            query, key = self.rotary(query, positions), self.rotary(key, positions)
        if cache is not None:
            cache.write(key, value, offset)
            key, value = cache
        options = {"causal": self._causal, "scale": self._scale, "dropout": self.dropout._rate}
        mixed = F.attention(query, key, value, mask, bias, offset, **options)
        return self.mix(mixed.transpose((0, 2, 1, 3)).reshape((0, 0, -3)))


def _by_head(x: Any, heads: int) -> Any:
    """Turn (batch, length, heads * size) into (batch, heads, length, size)."""
    return x.reshape((0, 0, -4, heads, -1)).transpose((0, 2, 1, 3))


def count_positions(F: Any, x: Any, offset: Any = None) -> Any:
    """Return (1, length) positions for `x`, (batch, length, ...), from `offset` or else from 0."""
    positions = F.contrib.arange_like(x.astype("int32"), axis=1).expand_dims(0)
    return positions if offset is None else F.broadcast_add(positions, offset.astype("int32"))
