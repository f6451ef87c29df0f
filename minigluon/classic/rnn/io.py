"""Sentences as numbers, in batches of similar length."""

from __future__ import annotations

import bisect
import itertools
import random
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetValueError
from minigluon.io import DataBatch, DataDesc, DataIter
from minigluon.support.arguments import choice, integer

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Return the sentences as lists of numbers, and the vocabulary.

    Without `vocab`, one is built, counting from `start_label`. With one, a word that it lacks
    counts as `unknown_token`, which is added if need be.

    >>> encode_sentences([["a", "b"], ["b"]], invalid_key="-")
    ([[0, 1], [1]], {'-': -1, 'a': 0, 'b': 1})
    """
    known = {invalid_key: invalid_label} if vocab is None else vocab
    used = {invalid_label, *known.values()}
    free = (label for label in itertools.count(start_label) if label not in used)

    def label_of(word: Any) -> int:
        if word not in known and vocab is not None:
            if unknown_token is None:
                raise MXNetValueError(
                    f"encode_sentences: vocab has no {word!r}. Give unknown_token."
                )
            word = unknown_token
        if word not in known:
            known[word] = next(free)
        return known[word]

    return [list(map(label_of, sentence)) for sentence in sentences], known


class BucketSentenceIter(DataIter):
    """Shuffled batches for a language model: the label of each word is the next one.

    A sentence is padded with `invalid_label` to the first of the lengths `buckets` that holds it.
    By default those are the lengths that fill a batch, and the longest. A bucket's short last batch
    is filled with `pad` empty sentences.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(integer(self, "batch_size", batch_size, 1))
        self.layout, self.dtype = choice(self, "layout", layout, ("NT", "TN")), dtype
        self.data_name, self.label_name, self.invalid_label = data_name, label_name, invalid_label
        counts = Counter(map(len, sentences))
        longest = max(counts, default=0)
        usual = (n for n in counts if n and (counts[n] >= batch_size or n == longest))
        lengths = sorted(buckets or usual)
        rows: list[list[Any]] = [[] for _ in lengths]
        for sentence in sentences:
            if (at := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
                rows[at].append([*sentence, *[invalid_label] * (lengths[at] - len(sentence))])
        self.buckets = [length for length, each in zip(lengths, rows) if each]
        self.data = [np.array(each, dtype) for each in rows if each]
        if not self.buckets:
            raise MXNetValueError(
                f"BucketSentenceIter: none of the {len(sentences)} sentences fits a bucket of "
                f"{lengths}"
            )
        if dropped := len(sentences) - sum(map(len, rows)):
            warnings.warn(
                f"Left out {dropped} sentences that are longer than any bucket", stacklevel=2
            )
        self.default_bucket_key = self.buckets[-1]
        self.provide_data = self._described(data_name, self.default_bucket_key)
        self.provide_label = self._described(label_name, self.default_bucket_key)
        self.idx = [
            (bucket, start)
            for bucket, each in enumerate(self.data)
            for start in range(0, len(each), batch_size)
        ]
        self.reset()

    def _described(self, name: str, length: int) -> list[DataDesc]:
        shape = (self.batch_size, length) if self.layout == "NT" else (length, self.batch_size)
        return [DataDesc(name, shape, layout=self.layout)]

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for each in self.data:
            np.random.shuffle(each)

    def next(self) -> DataBatch:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words = self.data[bucket][start : start + self.batch_size]
        pad = self.batch_size - len(words)
        words = np.pad(words, [(0, pad), (0, 0)], constant_values=self.invalid_label)
        following = np.full_like(words, self.invalid_label)
        following[:, :-1] = words[:, 1:]
        data, label = (
            [nd.array(x if self.layout == "NT" else x.T, dtype=self.dtype)]
            for x in (words, following)
        )
        key = self.buckets[bucket]
        shapes = (self._described(name, key) for name in (self.data_name, self.label_name))
        return DataBatch(data, label, pad, None, key, *shapes)
