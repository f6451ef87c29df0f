"""The dataset of a RecordIO file."""

from __future__ import annotations

import os
from typing import Any

from minigluon.gluon.data.dataset import Dataset


class RecordFileDataset(Dataset):
    """The records of a `.rec` file, as bytes, in the order of the `.idx` file beside it.

    Without an index, the records' headers are read once to find them.
    """

    def __init__(self, filename: Any) -> None:
        from minigluon.formats import record_file  # Kept out of `import minigluon`.

        self.filename = os.path.expanduser(filename)
        self.idx_file = os.path.splitext(self.filename)[0] + ".idx"
        self._records = record_file.RecordFile(self.filename)
        if os.path.exists(self.idx_file):
            self._positions = record_file.read_positions(self.idx_file)
        else:
            self._positions = self._records.positions()

    def __getitem__(self, idx: int) -> Any:
        return self._records.record(self._positions[idx])

    def __len__(self) -> int:
        return len(self._positions)
