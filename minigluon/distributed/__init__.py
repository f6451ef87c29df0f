"""Training across the ranks of an MPI job, under the names of Horovod's calls.

`Trainer(kvstore="dist_sync")` needs nothing from here but a way to shard the data.
"""

from minigluon.distributed import exchanges
from minigluon.distributed.exchanges import *  # noqa: F403
from minigluon.distributed.optimizer import DistributedOptimizer
from minigluon.distributed.sharding import ShardSampler
from minigluon.distributed.training import DistributedTrainer, broadcast_parameters

__all__ = ["DistributedOptimizer", "DistributedTrainer", "ShardSampler", "broadcast_parameters"]
__all__ += exchanges.__all__
