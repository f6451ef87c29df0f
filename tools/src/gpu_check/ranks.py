"""The item `collectives`: NCCL alone on one card, then a job of two ranks, which run this file."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import minigluon as mx
from gpu_check import SIMULATED, Skip, need
from minigluon.compiler.backend.cuda import driver
from minigluon.kvstore.buckets import BUCKET_BYTES, nccl_peers
from minigluon.kvstore.overlap import early_sums
from minigluon.support import mpi

nd: Any = mx.nd
# The ranks share a machine, so MPICH needs no other interface.
_LOOPBACK = {
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "HYDRA_IFACE": "lo",
}


def collectives() -> None:
    driver.check(0)
    if driver.has_nccl():
        alone()
    elif not SIMULATED:
        raise Skip("CuPy finds no NCCL (pip install nvidia-nccl-cu13)")
    if mx.context.num_gpus() < 2:
        raise Skip("a job needs two cards; NCCL passed with one rank")
    need("mpi4py")
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if (launcher := shutil.which("mpiexec", path=places)) is None:
        raise Skip("a job needs mpiexec")
    command = [launcher, "-n", "2", sys.executable, "-m", "gpu_check.ranks"]
    settings = {**_LOOPBACK, "MPIEXEC_TIMEOUT": "200" if SIMULATED else "50", **os.environ}
    subprocess.run(command, stdin=subprocess.DEVNULL, env=settings, check=True)
    if SIMULATED:
        raise Skip("the simulator has no NCCL; two ranks passed through the host")


def alone() -> None:
    """Make each of our calls to NCCL, with a communicator of one rank."""
    with driver.using(0):
        peers = driver.nccl_join(1, driver.nccl_token(), 0)
        for dtype in ("float32", "float64", "int64"):
            x = nd.array([1, 2, 3], mx.gpu(0), dtype)
            driver.nccl_sum(peers, x._data.memory, x.size, x._data.dtype)
            np.testing.assert_array_equal(x.asnumpy(), [1, 2, 3])
        x, side = nd.arange(1 << 22, ctx=mx.gpu(0)) * 2, driver.new_stream()
        side.wait_event(driver.mark(driver.current()))
        driver.nccl_sum(peers, x._data.memory, x.size, x._data.dtype, side)
        driver.current().wait_event(driver.mark(side))
        np.testing.assert_array_equal(x.asnumpy(), np.arange(x.size) * 2)
    print("NCCL with one rank, on", driver.bus_id(0))


def together() -> None:
    """Sum a bucket of each dtype, and an array that travels alone, on a card for each rank."""
    job = mpi.join()
    ctx, total = mx.gpu(job.local_rank), job.size * (job.size + 1) // 2
    arrays = [nd.full(3, job.rank + 1, ctx, dtype) for dtype in ("float16", "float64", "int32")]
    arrays.append(nd.full(BUCKET_BYTES // 16, job.rank + 1, ctx))
    for array in mx.distributed.grouped_allreduce(arrays, average=False):
        np.testing.assert_array_equal(array.asnumpy(), total)
    on_nccl = nccl_peers(job, ctx.device_id) is not None
    print(f"rank {job.rank} summed", "on NCCL" if on_nccl else "through the host")
    np.testing.assert_equal(on_nccl, driver.has_nccl(), "NCCL is there, and must be used")
    plain = _trained(ctx, overlap=False)
    np.testing.assert_equal(_trained(ctx, overlap=True), plain, "MINIGLUON_OVERLAP changes results")
    np.testing.assert_equal(early_sums(job).taken > 0, True, "no sum started during backward")
    print(f"rank {job.rank} summed during backward, with the same bits")


def _trained(ctx: mx.Context, overlap: bool) -> list[np.ndarray]:
    """Return the weights after some steps. With no graphs, buckets leave in mid-plan."""
    width = 8 if SIMULATED else 1024
    mx.random.seed(mx.distributed.rank())
    net = mx.gluon.nn.HybridSequential()
    net.add(*(mx.gluon.nn.Dense(width, "tanh", in_units=width) for _ in range(4)))
    net.initialize(mx.init.Xavier(), ctx)
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", kvstore="dist_sync")
    with mx.config.override(overlap=overlap, cuda_graphs=False):
        for _ in range(6):
            x = nd.random.normal(shape=(width, width), ctx=ctx)
            with mx.autograd.record():
                loss = net(x).square()
            loss.backward()
            trainer.step(width * mx.distributed.size())
    return [each.data().asnumpy() for each in net.collect_params().values()]


if __name__ == "__main__":
    together()
