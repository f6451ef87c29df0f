"""Numbering tokens."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from minigluon.support.arguments import integer, refuse


class Vocabulary:
    """Numbers `unknown_token` 0, then `reserved_tokens`, then the keys of `counter`.

    Those come by falling count, and then in their own order. At most `most_freq_count` are taken,
    each counted at least `min_freq` times.

    >>> Vocabulary({"a": 1, "b": 2}).to_indices(["a", "b", "c"])
    [2, 1, 0]
    """

    def __init__(
        self,
        counter: Mapping[Any, int] | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Sequence[Any] | None = None,
    ) -> None:
        min_freq = integer(self, "min_freq", min_freq, 1)
        if most_freq_count is not None:
            integer(self, "most_freq_count", most_freq_count)
        special = [unknown_token, *(reserved_tokens or ())]
        if len(set(special)) < len(special):
            refuse(self, "reserved_tokens", "distinct, and without unknown_token", reserved_tokens)
        self.unknown_token = unknown_token
        self.reserved_tokens = None if reserved_tokens is None else list(reserved_tokens)
        ranked = sorted((-count, token) for token, count in (counter or {}).items())
        tokens = [token for count, token in ranked if -count >= min_freq and token not in special]
        self._number(special + tokens[:most_freq_count])

    def _number(self, tokens: Iterable[Any]) -> None:
        self.idx_to_token = list(tokens)
        self.token_to_idx = {token: index for index, token in enumerate(self.idx_to_token)}

    def __len__(self) -> int:
        return len(self.idx_to_token)

    def to_indices(self, tokens: Any) -> Any:
        """Return the index of a token, or of each in a list. An unknown one has 0."""
        if isinstance(tokens, list):
            return [self.token_to_idx.get(token, 0) for token in tokens]
        return self.token_to_idx.get(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        """Return the token of an index, or of each in a list."""
        if isinstance(indices, list):
            return [self.to_tokens(index) for index in indices]
        return self.idx_to_token[integer("to_tokens", "each index", indices, 0, len(self) - 1)]
