"""`mx.kv`: stores that sum arrays over contexts, and over the ranks of a job."""

from minigluon.kvstore.base import KVStoreBase
from minigluon.kvstore.kvstore import KVStore, create
from minigluon.kvstore.kvstore_server import KVStoreServer

__all__ = ["KVStore", "KVStoreBase", "KVStoreServer", "create"]
