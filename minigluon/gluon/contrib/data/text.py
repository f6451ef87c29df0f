"""The WikiText corpora of Merity and others, under CC BY-SA."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from minigluon import ndarray as nd
from minigluon.core import dialects
from minigluon.formats import tables
from minigluon.gluon.contrib.data.archives import published
from minigluon.gluon.contrib.data.vocabulary import Vocabulary
from minigluon.gluon.data.dataset import Dataset
from minigluon.support.arguments import choice, integer
from minigluon.support.config import settings

__all__ = ["WikiText2", "WikiText103"]

_END_OF_LINE = "<eos>"
_SEGMENTS = {"train": "train", "validation": "valid", "test": "test"}


class WikiText2(Dataset):
    """Two million words of Wikipedia. A sample is `seq_len` int32 tokens, and the next of each.

    `segment` is "train", "validation" or "test". `vocabulary` is `vocab`, or else made from the
    segment's `frequencies`. The files are in `root`, by default `~/.mxnet/datasets/wikitext-2`.
    """

    _NAME: ClassVar[str] = "wikitext-2"
    _SHA1: ClassVar[str] = "3c914d17d80b1459be871a5039ac23e752a53cbe"

    def __init__(
        self, root: Any = None, segment: str = "train", vocab: Any = None, seq_len: int = 35
    ) -> None:
        part = _SEGMENTS[choice(self, "segment", segment, _SEGMENTS)]
        seq_len = integer(self, "seq_len", seq_len, 1)
        folder = Path(settings.mxnet_home / "datasets" / self._NAME if root is None else root)
        source = f"gluon/dataset/{self._NAME}", f"{self._NAME}-v1.zip", self._SHA1
        path = published(folder.expanduser() / f"wiki.{part}.tokens", *source)

        def lines() -> Iterator[list[str]]:
            return (line.split() for _, line in tables.lines(path))

        self.frequencies = collections.Counter(itertools.chain.from_iterable(lines()))
        self.vocabulary = vocab or Vocabulary(self.frequencies, reserved_tokens=[_END_OF_LINE])
        rows = (self.vocabulary.to_indices([*words, _END_OF_LINE]) for words in lines())
        tokens = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        used = max(len(tokens) - 1, 0) // seq_len * seq_len
        self._data, self._label = (
            nd.array(tokens[start : start + used].reshape(-1, seq_len), dtype=np.int32)
            for start in (0, 1)
        )

    def __getitem__(self, idx: Any) -> Any:
        return dialects.to_current((self._data[idx], self._label[idx]))

    def __len__(self) -> int:
        return len(self._label)


class WikiText103(WikiText2):
    """As `WikiText2`, with a hundred million words. The folder is `wikitext-103`."""

    _NAME = "wikitext-103"
    _SHA1 = "0aec09a7537b58d4bb65362fee27650eeaba625a"
