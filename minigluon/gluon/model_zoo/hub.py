"""Finding a published model's files: in a folder, or through the Hugging Face hub's client."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from minigluon.base import MXNetError
from minigluon.formats.reading import damaged
from minigluon.support import extras
from minigluon.support.arguments import refuse

Source = str | os.PathLike[str]


class HubUnreachableError(MXNetError, ConnectionError):
    """A file is not in the hub's cache, and cannot be fetched now."""


class ModelFiles:
    """The files of `source`: a folder if there is one of that name, or else a model on the hub.

    `who` opens each error, and `extra` is the one that brings the hub's client.
    """

    def __init__(self, who: str, extra: str, source: Source, revision: str | None) -> None:
        if not isinstance(source, str | os.PathLike):
            refuse(who, "source", "a folder or a name on the hub", source)
        self.who, self.extra, self._revision = who, extra, revision
        self.name = os.path.expanduser(source)
        self._downloaded: dict[str, Path | None] = {}
        self._is_folder = os.path.isdir(self.name)
        if self._is_folder and revision is not None:
            refuse(who, "revision", f"None for the folder {self.name!r}", revision)
        is_path = not isinstance(source, str) or os.path.isabs(self.name) or source.startswith(".")
        if is_path and not self._is_folder:
            raise MXNetError(f"{who}: there is no folder {self.name!r}")

    def find(self, filename: str) -> Path | None:
        """Return where a file is on this machine, or None if the model has no such file.

        Without the hub, a model is taken to have just the files that are in the client's cache.
        """
        try:
            return self._located(filename)
        except HubUnreachableError:
            return None

    def _located(self, filename: str) -> Path | None:
        if not self._is_folder:
            if filename not in self._downloaded:  # The client would ask the hub each time.
                self._downloaded[filename] = self._download(filename)
            return self._downloaded[filename]
        path = Path(self.name, filename)
        return path if path.is_file() else None

    def path(self, filename: str) -> Path:
        """Do as `find`, for a file that must exist."""
        path = self._located(filename)
        if path is None:
            raise MXNetError(
                f"{self.who}: {self.name!r} has no {filename}. The save_pretrained methods of "
                "transformers write one."
            )
        return path

    def settings(self, filename: str) -> dict[str, Any]:
        """Return the contents of a JSON file."""
        path = self.path(filename)
        try:
            settings = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise self.unreadable(path, error) from None
        if not isinstance(settings, dict):
            raise self.unreadable(path, "it holds no JSON object")
        return settings

    def unreadable(self, path: Path, cause: object) -> MXNetError:
        """Return the error for a damaged file."""
        return damaged(f"{self.who}: {path}", cause)

    def _download(self, filename: str) -> Path | None:
        hub = extras.require("huggingface_hub", self.extra, self.who)
        errors = extras.require("huggingface_hub.errors", self.extra, self.who)
        try:
            return Path(hub.hf_hub_download(self.name, filename, revision=self._revision))
        except errors.LocalEntryNotFoundError as error:
            raise HubUnreachableError(
                f"{self.who}: the Hugging Face hub cannot be reached, and {filename} of "
                f"{self.name!r} is not in its cache. Check the network and that HF_HUB_OFFLINE "
                f"is unset. Or run `hf download {self.name} --local-dir FOLDER` on a machine "
                "that is online, and pass that folder."
            ) from error
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # A cut transfer raises whatever the client's transport does.
            raise MXNetError(
                f"{self.who}: {self.name!r} is no folder, and fetching its {filename} from the "
                f"Hugging Face hub failed: {error}"
            ) from error
