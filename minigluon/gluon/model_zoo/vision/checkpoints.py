"""Finding a model's pretrained weights in a folder, under the file names that MXNet gave them."""

from __future__ import annotations

import pathlib

from minigluon.base import MXNetError
from minigluon.config import settings
from minigluon.ndarray.files import Path


def find_checkpoint(name: str, root: Path | None) -> pathlib.Path:
    """Return `<name>.params` in `root` or, failing that, the one `<name>-<hash>.params`."""
    folder = pathlib.Path(settings.mxnet_home / "models" if root is None else root).expanduser()
    plain = folder / f"{name}.params"
    found = [plain] if plain.is_file() else sorted(folder.glob(f"{name}-{'[0-9a-f]' * 8}.params"))
    if not found:
        raise MXNetError(
            f"{name}: pretrained=True found neither {plain.name} nor MXNet's {name}-<hash>.params "
            f"in {folder}, and these weights are not downloaded. Copy a checkpoint there, pass "
            "its folder as root, or leave out pretrained and call initialize()."
        )
    if len(found) > 1:
        raise MXNetError(
            f"{name}: {folder} holds several checkpoints: {', '.join(p.name for p in found)}. "
            f"Rename the one to use as {plain.name}, or pass it to load_parameters."
        )
    return found[0]
