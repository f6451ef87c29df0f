"""Training across the ranks of an MPI job, under the names of Horovod's calls.

`Trainer(kvstore="dist_sync")` needs nothing from here but a way to shard the data.
"""

from minigluon.distributed.exchanges import (
    allgather,
    allgather_object,
    allreduce,
    allreduce_,
    alltoall,
    barrier,
    broadcast,
    broadcast_,
    broadcast_object,
    grouped_allreduce,
    grouped_allreduce_,
    init,
    is_initialized,
    local_rank,
    local_size,
    rank,
    shutdown,
    size,
)
from minigluon.distributed.optimizer import DistributedOptimizer
from minigluon.distributed.sharding import ShardSampler
from minigluon.distributed.training import DistributedTrainer, broadcast_parameters

__all__ = [
    "DistributedOptimizer",
    "DistributedTrainer",
    "ShardSampler",
    "allgather",
    "allgather_object",
    "allreduce",
    "allreduce_",
    "alltoall",
    "barrier",
    "broadcast",
    "broadcast_",
    "broadcast_object",
    "broadcast_parameters",
    "grouped_allreduce",
    "grouped_allreduce_",
    "init",
    "is_initialized",
    "local_rank",
    "local_size",
    "rank",
    "shutdown",
    "size",
]
