"""Fetching a file over HTTP, so that it appears whole and checked, or not at all."""

from __future__ import annotations

import hashlib
import os
import sys
import time
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from minigluon.base import MXNetError
from minigluon.formats import reading
from minigluon.ndarray.files import Path
from minigluon.support.arguments import integer, refuse
from minigluon.support.atomic import replacing

_TIMEOUT_SECONDS = 30
_PAUSE_SECONDS = 0.5
_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"


class Checksum(NamedTuple):
    algorithm: str
    digest: str  # In hexadecimal. As with MXNet's short hashes, a prefix is enough.

    def start(self) -> Any:
        return hashlib.new(self.algorithm, usedforsecurity=False)

    def matches(self, state: Any) -> bool:
        return bool(state.hexdigest().startswith(self.digest.lower()))


class _BadTransfer(OSError):
    """What arrived is not the file."""


def repository_url() -> str:
    """Return the address of MXNet's published files, or of the mirror in `MXNET_GLUON_REPO`."""
    return (os.environ.get("MXNET_GLUON_REPO") or _REPOSITORY).removesuffix("/") + "/"


def repository_file_url(namespace: str, filename: str) -> str:
    return f"{repository_url()}{namespace}/{filename}"


def check_sha1(filename: Path, sha1_hash: str) -> bool:
    """Tell whether the file's SHA-1 is `sha1_hash`, or starts with it."""
    checksum = _sha1("check_sha1", sha1_hash)
    state = checksum.start()
    with open(filename, "rb") as stream:
        for chunk in reading.chunks(stream):
            state.update(chunk)
    return checksum.matches(state)


def _sha1(who: str, sha1_hash: Any) -> Checksum:
    if not isinstance(sha1_hash, str) or not 0 < len(sha1_hash) <= 40:
        refuse(who, "sha1_hash", "a string of up to 40 hexadecimal digits", sha1_hash)
    return Checksum("sha1", sha1_hash)


def replace_file(src: Path, dst: Path) -> None:
    """Rename `src` as `dst` in one step, whether or not `dst` exists."""
    os.replace(src, dst)


def download(
    url: str,
    path: Path | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Save `url` as the file `path`, or in the folder `path`, and return the file's name.

    A file that is already there stays, unless `overwrite` is set or it fails `sha1_hash`. It is
    replaced only by a whole download that passes. A failed transfer is tried `retries` times more.
    """
    if not isinstance(url, str) or not url.lower().startswith(("http://", "https://")):
        refuse("download", "url", "an address that starts with http:// or https://", url)
    retries = integer("download", "retries", retries)
    checksum = _sha1("download", sha1_hash) if sha1_hash else None
    target = "" if path is None else os.path.expanduser(path)
    if not os.path.basename(target) or os.path.isdir(target):
        name = urllib.parse.urlsplit(url).path.rpartition("/")[2]
        if name in ("", ".", ".."):
            refuse("download", "path", f"a file name, since {url} ends in none", path)
        target = os.path.join(target, name)
    usable = os.path.exists(target) and (not sha1_hash or check_sha1(target, sha1_hash))
    if overwrite or not usable:
        fetch(url, target, checksum, retries, verify_ssl)
    return target


def fetch(
    url: str,
    target: Path,
    checksum: Checksum | None,
    retries: int = 2,
    verify_ssl: bool = True,
    remedy: str = "",
) -> None:
    """Save `url` as `target`, or raise an error that says how to do without the network."""
    # These take longer to import than all of `gluon`.
    import http.client
    import ssl
    import urllib.error
    import urllib.request

    security = ssl.create_default_context()
    if not verify_ssl:
        security.check_hostname, security.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=security))
    for attempt in range(retries + 1):
        time.sleep(_PAUSE_SECONDS if attempt else 0)
        try:
            with opener.open(url, timeout=_TIMEOUT_SECONDS) as response:
                return _save(response, target, checksum)
        except urllib.error.HTTPError as error:
            cause = f"the server answered {error.code} {error.reason}"
            error.close()
            if error.code < 500:  # Asking again would get the same answer.
                break
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = str(getattr(error, "reason", error))
    raise MXNetError(
        f"download: could not save {url}: {cause}. Without a network, fetch the file on another "
        f"machine and {remedy or f'copy it to {os.path.abspath(target)}'}."
    )


def _save(response: Any, target: Path, checksum: Checksum | None) -> None:
    promised, name = response.length, os.path.basename(target)
    state = checksum.start() if checksum else None
    received = 0
    os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
    with replacing(target) as stream:
        for chunk in _with_progress(reading.chunks(response), name, promised):
            received += stream.write(chunk)
            if state is not None:
                state.update(chunk)
        if promised is not None and received != promised:
            raise _BadTransfer(f"the transfer ended after {received} of {promised} bytes")
        if checksum is not None and state is not None and not checksum.matches(state):
            raise _BadTransfer(
                f"its {checksum.algorithm} is {state.hexdigest()}, not {checksum.digest}"
            )


def _with_progress(chunks: Iterable[bytes], name: str, total: int | None) -> Iterator[bytes]:
    """Pass the chunks on, and count them on standard error: seldom, if that is a log."""
    interval, ending = (0.2, "") if sys.stderr.isatty() else (10, "\n")
    of_total = f" of {total / 1e6:.1f}" if total else ""
    done, shown_at = 0, -float("inf")

    def show(end: str) -> None:
        line = f"Downloading {name}: {done / 1e6:.1f}{of_total} MB"
        print(line if ending else f"\r{line}", end=end, file=sys.stderr, flush=True)

    try:
        for chunk in chunks:
            if time.monotonic() - shown_at >= interval:
                show(ending)
                shown_at = time.monotonic()
            done += len(chunk)
            yield chunk
    finally:
        show("\n")
