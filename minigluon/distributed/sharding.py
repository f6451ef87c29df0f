"""`ShardSampler`: each rank's part of a dataset."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from minigluon.gluon.data import Sampler
from minigluon.support import mpi
from minigluon.support.arguments import integer


class ShardSampler(Sampler):
    """This rank's indices below `length`. Every rank gets as many, so all make as many steps.

    With `shuffle`, each pass has a new order, which all ranks derive from `seed` and `epoch`, the
    count of passes. A `Checkpoint` saves both. The last `length % num_parts` indices of a pass
    are left out. `num_parts` and `part_index` default to the job's size and this rank.

    >>> list(ShardSampler(7, shuffle=False, num_parts=2, part_index=1))
    [1, 3, 5]
    """

    _not_saved = ("_parts", "_index", "_length", "_shuffle")
    _same_on_all_ranks = ("_seed", "epoch")

    def __init__(
        self,
        length: int,
        shuffle: bool = True,
        seed: int = 0,
        num_parts: int | None = None,
        part_index: int | None = None,
    ) -> None:
        if num_parts is None and part_index is None:
            num_parts, part_index = mpi.join().size, mpi.join().rank
        self._parts = integer(self, "num_parts", num_parts, 1)
        self._index = integer(self, "part_index", part_index, 0, self._parts - 1)
        self._length = integer(self, "length", length, self._parts)
        self._shuffle, self._seed, self.epoch = shuffle, integer(self, "seed", seed), 0

    def __iter__(self) -> Iterator[int]:
        order = np.arange(self._length)
        if self._shuffle:
            np.random.default_rng([self._seed, self.epoch]).shuffle(order)
        self.epoch += 1
        return iter(order[self._index :: self._parts][: len(self)].tolist())

    def __len__(self) -> int:
        return self._length // self._parts
