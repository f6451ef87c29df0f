"""`KVStoreServer`, for scripts that start MXNet's server role by hand."""

from __future__ import annotations

from minigluon.base import MXNetError
from minigluon.kvstore.base import KVStoreBase


class KVStoreServer:
    """MXNet's parameter server. A job here has workers only, so `run` says how to start one."""

    def __init__(self, kvstore: KVStoreBase) -> None:
        self.kvstore = kvstore

    def run(self) -> None:
        """Raise: there is nothing to serve."""
        raise MXNetError(
            "KVStoreServer: ranks sum among themselves, with no server or scheduler. Start the "
            "workers alone: mpiexec -n 4 python train.py"
        )
