import io

import numpy as np
import pytest
from PIL import Image

from minigluon import recordio


class Album:
    """Seven PNG files of different heights, and record files and lists that hold them."""

    def __init__(self, folder):
        self.folder, rng = folder, np.random.RandomState(0)
        self.images = [rng.randint(0, 256, (8 + i, 12, 3)).astype("uint8") for i in range(7)]
        for i, image in enumerate(self.images):
            (folder / f"{i}.png").write_bytes(self.png(image))

    @staticmethod
    def png(image):
        stream = io.BytesIO()
        Image.fromarray(image).save(stream, "PNG")
        return stream.getvalue()

    def records(self, label=lambda i: i):
        path = self.folder / "album.rec"
        with recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as writer:
            for i, image in enumerate(self.images):
                writer.write_idx(10 + i, recordio.pack((0, label(i), 10 + i, 0), self.png(image)))
        return path

    def listing(self, label=lambda i: i):
        path = self.folder / "album.lst"
        rows = ([10 + i, *np.ravel(label(i)), f"{i}.png"] for i in range(7))
        path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
        return path

    def middle(self, i, height=4, width=6):
        """Return the middle of an image, with its channels first."""
        top, left = (8 + i - height) // 2, (12 - width) // 2
        return self.images[i][top : top + height, left : left + width].transpose(2, 0, 1)


@pytest.fixture
def album(tmp_path):
    return Album(tmp_path)


@pytest.fixture
def passes():
    """Gives the labels and the pad of each batch, for some passes over an iterator."""

    def run(batches, count=1):
        result = []
        for _ in range(count):
            result.append([(b.label[0].asnumpy().ravel().tolist(), b.pad) for b in batches])
            batches.reset()
        return result

    return run
