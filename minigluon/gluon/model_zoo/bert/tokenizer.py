"""Turning sentences into the padded arrays that BERT takes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.context import Context
from minigluon.gluon.model_zoo.hub import ModelFiles, Source
from minigluon.gluon.model_zoo.tokenizer import read_tokenizer, sentences
from minigluon.ndarray import NDArray
from minigluon.support import extras
from minigluon.support.arguments import integer, refuse

_WHO = "BERTTokenizer"


class BERTTokenizer:
    """Splits text as a published model expects, through a tokenizer of the `tokenizers` package.

    With `max_length`, longer inputs are cut to that many tokens, the special ones included.
    Batches are padded to a multiple of `pad_multiple`, which leaves fewer lengths to prepare.
    """

    def __init__(
        self, tokenizer: Any, max_length: int | None = None, pad_multiple: int = 1
    ) -> None:
        tokenizers = extras.require("tokenizers", "bert", _WHO)
        if not hasattr(tokenizer, "encode_batch"):
            refuse(self, "tokenizer", "a tokenizers.Tokenizer (see from_pretrained)", tokenizer)
        self._multiple = integer(self, "pad_multiple", pad_multiple, low=1)
        self._limit = None if max_length is None else integer(self, "max_length", max_length, low=3)
        # A copy, since the padding and cutting that the file brings along are replaced.
        self._tokenizer = tokenizers.Tokenizer.from_str(tokenizer.to_str())
        saved_padding = self._tokenizer.padding or {}
        named = self._tokenizer.token_to_id("[PAD]") or self._tokenizer.token_to_id("<pad>")
        self._pad = saved_padding.get("pad_id", named or 0)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if self._limit is not None:
            self._tokenizer.enable_truncation(self._limit)

    @classmethod
    def from_pretrained(
        cls,
        source: Source,
        max_length: int | None = None,
        pad_multiple: int = 1,
        revision: str | None = None,
    ) -> BERTTokenizer:
        """Load tokenizer.json, or else vocab.txt, from a folder or by name from the hub."""
        files = ModelFiles(f"{_WHO}.from_pretrained", "bert", source, revision)
        return cls(read_tokenizer(files), max_length, pad_multiple)

    def __call__(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None, ctx: Context | None = None
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Return int32 `tokens`, `token_types` and `valid_length`, for `model(*tokenizer(texts))`.

        `pairs` gives a second sentence for each text.
        """
        batch: list[Any] = sentences(self, "texts", texts)
        if pairs is not None:
            seconds = sentences(self, "pairs", pairs)
            if len(seconds) != len(batch):
                refuse(self, "the number of pairs", f"that of texts, {len(batch)}", len(seconds))
            batch = list(zip(batch, seconds))
        try:
            encodings = self._tokenizer.encode_batch(batch)
        except Exception as error:  # As when the vocabulary has no token for unknown words.
            raise MXNetError(f"{_WHO}: cannot split the texts: {error}") from None
        lengths = [len(encoding.ids) for encoding in encodings]
        width = -(-max(lengths) // self._multiple) * self._multiple
        tokens = np.full((len(batch), min(width, self._limit or width)), self._pad)
        types = np.zeros_like(tokens)
        for row, (encoding, length) in enumerate(zip(encodings, lengths)):
            tokens[row, :length], types[row, :length] = encoding.ids, encoding.type_ids
        return tuple(nd.array(x, ctx, "int32") for x in (tokens, types, lengths))  # type: ignore[return-value]
