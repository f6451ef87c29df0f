"""What the ranks of test_ranks.py run: `python rank_programs.py NAME [FOLDER]`."""

import contextlib
import copy
import functools
import importlib
import itertools
import os
import pickle
import subprocess
import sys
import time
import types
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon import nn
from minigluon.kvstore import buckets

ROWS = 12
RATE = {"learning_rate": 0.1, "momentum": 0.9}


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def values(net):
    return [each.data().asnumpy() for each in net.collect_params().values()]


# Each of these runs alone with the whole batch, or on a rank with its rows. Seeds differ by rank.


def synced_net(rank, size, store, hybrid=True, ctx=None):
    """Deferred shapes, shared statistics, and shards of unequal lengths."""
    net = nn.HybridSequential()
    net.add(nn.Conv1D(3, 2), gluon.contrib.nn.SyncBatchNorm(), nn.Activation("tanh"), nn.Dense(2))
    net.initialize(mx.init.Xavier(), ctx)
    net.hybridize(hybrid)
    trainer = gluon.Trainer(net.collect_params(), "sgd", RATE, store)
    for step in range(3):
        x = nd.array(np.array_split(draw(11, 2, 4, seed=step) + 3, size)[rank], ctx)
        with autograd.record():
            loss = (net(x) - 1).square()
        loss.backward()
        trainer.step(11)
    return values(net)


def imperative_net(rank, size, store):
    return synced_net(rank, size, mx.kv.create(store), hybrid=False)


def gradient_penalty(rank, size, store):
    """A second derivative through shared statistics."""
    net = nn.Sequential()
    net.add(nn.Dense(3, in_units=2), gluon.contrib.nn.SyncBatchNorm(), nn.Activation("tanh"))
    net.initialize(mx.init.Uniform(1))
    trainer = gluon.Trainer(net.collect_params(), "sgd", RATE, store)
    x = nd.array(draw(ROWS, 2)[rank::size])
    x.attach_grad()
    with autograd.record():
        (slope,) = autograd.grad(net(x), [x], create_graph=True)
        penalty = slope.square()
    penalty.backward()
    trainer.step(ROWS)
    return values(net)


def small_buckets(rank, size, store):
    """They start during backward, between the exchanges of the statistics."""
    with mock.patch.object(buckets, "BUCKET_BYTES", 52), mx.config.override(overlap=True):
        return synced_net(rank, size, store)


def averaging(rank, size, store):
    """Horovod's calls, with two contexts in each process."""
    net, contexts = nn.Dense(2, in_units=3), [mx.cpu(0), mx.cpu(1)]
    net.initialize(ctx=contexts)
    if size > 1:
        mx.distributed.broadcast_parameters(net.collect_params())
    kind = mx.distributed.DistributedTrainer if size > 1 else gluon.Trainer
    trainer = kind(net.collect_params(), "sgd", RATE)
    for step in range(2):
        x = nd.array(draw(16, 3, seed=step)[rank::size])
        with autograd.record():
            losses = [net(part).exp() for part in gluon.utils.split_and_load(x, contexts)]
        autograd.backward(losses)
        trainer.step(len(x))
    return [x.asnumpy() for each in net.collect_params().values() for x in each.list_data()]


def sparse_and_stale(rank, size, store):
    """Row-sparse gradients, a layer that only one rank uses, and one that none does."""
    net = nn.Sequential()
    net.add(nn.Embedding(20, 2, sparse_grad=True), nn.Dense(1, in_units=2), nn.Dense(1, in_units=2))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {**RATE, "wd": 0.1}, store)
    for step in range(2):
        tokens = (np.arange(ROWS) % 7 + step)[rank::size]
        with autograd.record():
            rows = net[0](nd.array(tokens))
            loss = rows.exp().sum() + (net[1](rows[:1]).sum() if rank == 0 else 0)
        loss.backward()
        trainer.allreduce_grads()
        trainer.update(ROWS, ignore_stale_grad=True)
    return values(net)


def overflow(rank, size, store):
    """The second step overflows on the last rank alone."""
    net = nn.Dense(2, in_units=3)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", RATE, store)
    scaler = amp.init_trainer(trainer)
    for step in range(3):
        x = draw(ROWS, 3, seed=step)
        x[-1] *= 1e36 if step == 1 else 1
        with autograd.record(), amp.scale_loss(net(nd.array(x[rank::size])), trainer) as loss:
            loss.backward()
        trainer.step(ROWS)
    assert (scaler.skipped_steps, scaler.loss_scale) == (1, 2**15)
    return values(net)


def module(rank, size, store):
    out = mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1))
    label = out.list_arguments()[-1]
    x, y = draw(ROWS, 3)[rank::size], draw(ROWS, 1, seed=1)[rank::size]
    model = mx.mod.Module(out, label_names=[label])
    batches = mx.io.NDArrayIter(x, y, len(x), label_name=label)
    model.fit(batches, eval_metric="mse", kvstore=store, optimizer_params=RATE, num_epoch=2)
    return [x.asnumpy() for _, x in sorted(model.get_params()[0].items())]


def averaging_optimizer(rank, size, store):
    """Horovod's way with a module. The states resume under the plain optimizer."""
    out = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
    model = mx.mod.Module(mx.sym.LinearRegressionOutput(out, name="softmax"))
    x, y = draw(ROWS, 3)[rank::size], draw(ROWS, 1, seed=1)[rank::size]
    batches = mx.io.NDArrayIter(x, y, len(x))
    model.bind(batches.provide_data, batches.provide_label)
    model.init_params()
    optimizer = plain = mx.optimizer.SGD(rescale_grad=1 / len(x), **RATE)
    if size > 1:
        weights, states = model.get_params()
        mx.distributed.broadcast_parameters(weights)
        model.set_params(weights, states)
        optimizer = mx.distributed.DistributedOptimizer(plain)
        assert pickle.loads(pickle.dumps(optimizer)).momentum == 0.9
    optimizer.set_learning_rate(0.2)
    model.init_optimizer(kvstore=None, optimizer=optimizer)
    for batch in [next(batches)] * 3:
        model.forward_backward(batch)
        model.update()
    assert (plain.num_update, plain.learning_rate) == (3, 0.2)
    mx.optimizer.Updater(plain).set_states(mx.optimizer.Updater(optimizer).get_states(True))
    return [x.asnumpy() for _, x in sorted(model.get_params()[0].items())]


def own_batch_sizes(rank, size, store):
    """Each rank knows only its own batch, and of four the last has an empty one."""
    net = nn.Dense(2, in_units=3)
    net.initialize()
    kind = functools.partial(mx.distributed.DistributedTrainer, gradient_predivide_factor=3)
    trainer = (kind if size > 1 else gluon.Trainer)(net.collect_params(), "sgd", RATE)
    x = nd.array(draw(3, 3)[rank::size])
    with autograd.record():
        net(x).exp().backward()
    trainer.step(len(x))
    return values(net)


def loaded_on_rank_0(rank, size, store):
    """Rank 0 alone fills a deferred weight, and later a frozen bias. Then it alone uses a copy."""
    net = nn.Dense(2)
    net.initialize()
    net.bias.grad_req = "null"
    if rank == 0:
        net.weight.set_data(draw(2, 3))
    trainer = gluon.Trainer(net.collect_params(), "sgd", RATE, store)
    if rank == 0:
        net.bias.set_data(draw(2))
        for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
            twin.initialize(force_reinit=True)
    with autograd.record():
        net(nd.array(draw(ROWS, 3)[rank::size])).backward()
    trainer.step(ROWS)
    return values(net)


def hybridized_step(rank, size, store):
    net = nn.Dense(2)
    net.initialize(mx.init.Xavier())
    trainer = gluon.Trainer(net.collect_params(), "sgd", RATE, store)

    @mx.hybridize
    def learn(x):
        with autograd.record():
            loss = (net(x) - 1).square()
        loss.backward()
        trainer.step(ROWS)

    with warnings.catch_warnings():
        warnings.simplefilter("error")  # As that it runs imperatively.
        for step in range(3):
            learn(nd.array(np.array_split(draw(ROWS, 4, seed=step), size)[rank]))
    return values(net)


TRAININGS = (
    hybridized_step,
    averaging_optimizer,
    own_batch_sizes,
    loaded_on_rank_0,
    synced_net,
    imperative_net,
    gradient_penalty,
    small_buckets,
    averaging,
    sparse_and_stale,
    overflow,
    module,
)


def run(training, rank=0, size=1, store="local"):
    mx.random.seed(rank)
    return training(rank, size, store)


def exchanges(ctx=None):
    hvd, same = mx.distributed, np.testing.assert_array_equal
    rank, size = hvd.rank(), hvd.size()
    total = size * (size + 1) // 2
    assert (hvd.local_rank(), hvd.local_size()) == (rank, size)
    dtypes = "float16", "bfloat16", "float32", "float64", "int8", "int64"
    mine = [nd.full((2, 3), rank + 1, ctx, dtype) for dtype in dtypes]
    for dtype, given, found in zip(dtypes, mine, hvd.grouped_allreduce(mine, average=False)):
        assert found.dtype == given.dtype
        same(found.astype("float32"), total, dtype)
        same(hvd.broadcast(given, size - 1).astype("float32"), size, dtype)
        same(given.astype("float32"), rank + 1, dtype)
    same(hvd.allreduce(nd.full(2, 60000, ctx, "float16")), 60000)  # The sum would overflow.
    same(hvd.allreduce(mine[2]), total / size)
    same(hvd.allgather(nd.full((rank + 1,), rank, ctx)), np.repeat(range(size), range(1, size + 1)))
    same(hvd.alltoall(nd.arange(size, ctx=ctx) + 10 * rank), rank + 10 * np.arange(size))
    rows, lengths = hvd.alltoall(nd.full((total - size, 2), rank, ctx), list(range(size)))
    same(rows.asnumpy()[:, 1], np.repeat(range(size), rank))
    same(lengths, [rank] * size)
    with np.testing.assert_raises_regex(mx.MXNetError, "add up to 5"):
        hvd.alltoall(nd.ones(5, ctx))
    assert hvd.broadcast_object({"rank": rank}, 1) == {"rank": 1}
    shards = hvd.allgather_object(list(hvd.ShardSampler(2 * size + 1)))
    assert len(set(np.ravel(shards))) == 2 * size

    store, out = mx.kv.create("dist_sync"), nd.zeros((2, 3), ctx)
    assert (store.rank, store.num_workers) == (rank, size)
    store.broadcast("w", mine[2], out)
    same(out, 1)
    store.pushpull("w", [mine[2], mine[2]], out)
    same(out, 2 * total)
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store.pushpull("w", mine[2], out)
    same(out, total)


def refusals():
    rank = mx.distributed.rank()
    for build, words in [
        (lambda: nn.Dense(2 + rank, in_units=3), "float32[2, 3] with grad_req write on rank 0"),
        (lambda: nn.Dense(2, in_units=3, use_bias=not rank), "missing on rank 1"),
        (lambda: nn.Dense(2), "float32[2, 1] on rank 0, but float32[2, 2] on rank 1"),
    ]:
        net, message = build(), ""
        net.initialize()
        try:
            gluon.Trainer(net.collect_params(), "sgd", kvstore="dist_sync")
            net(nd.ones((1, 1 + rank)))
        except mx.MXNetError as error:
            message = str(error)
        assert words in message, message
    heads = nn.Sequential()
    heads.add(nn.Dense(2), nn.Dense(2))
    heads.initialize()
    gluon.Trainer(heads.collect_params(), "sgd", kvstore="dist_sync")
    with np.testing.assert_raises_regex(mx.MXNetError, "parameter number 2"):
        heads[rank % 2](nd.ones((1, 1)))


def everything(folder):
    rank, size = mx.distributed.rank(), mx.distributed.size()
    exchanges()
    refusals()
    results = {each.__name__: run(each, rank, size, "dist_sync") for each in TRAININGS}
    Path(folder, f"{rank}.pickle").write_bytes(pickle.dumps(results))


def pretend_nccl(rank):
    """Give the simulated CuPy an NCCL that sums with MPI. Return the stream of each call.

    A sum on a side stream must wait for an event, and arrives only when the default stream waits.
    """
    import cupy
    from mpi4py import MPI
    from simulated_gpu import machine, memory

    calls, waited, under_way = [], set(), {}
    world = MPI.COMM_WORLD.Dup()

    def record(stream, event):
        event.sums, under_way[stream.ptr] = under_way.get(stream.ptr, []), []
        return event

    def wait_event(stream, event):
        waited.add(stream.ptr)
        while stream.ptr == 0 and event.sums:
            target, total = event.sums.pop()
            target[...] = total

    class NcclCommunicator:
        def __init__(self, ndev, commId, rank):
            assert (ndev, commId, rank, machine.current()) == (world.size, 0, world.rank, rank)

        def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
            assert (sendbuf, op) == (recvbuf, "sum")
            span = memory.span(sendbuf, count * np.dtype(datatype).itemsize, rank, "a bucket")
            target = memory.data[span].view(datatype)
            total = target.copy() if stream else target
            world.Allreduce(MPI.IN_PLACE, total)
            if stream:
                waited.remove(stream)
                under_way.setdefault(stream, []).append((target, total))
            calls.append(stream)

    kinds = {f"NCCL_{name.upper()}": name for name in ("float32", "float64", "int64", "sum")}
    sys.modules["cupy.cuda.nccl"] = types.SimpleNamespace(
        available=True, get_unique_id=lambda: rank, NcclCommunicator=NcclCommunicator, **kinds
    )
    for extra in (record, wait_event):
        own = getattr(cupy.cuda.Stream, extra.__name__)
        setattr(cupy.cuda.Stream, extra.__name__, _both(own, extra))
    cupy.cuda.runtime.deviceGetPCIBusId = lambda device: f"card {device}"
    return calls


def _both(first, second):
    def call(*arguments):
        first(*arguments)
        return second(*arguments)

    return call


def on_gpus():
    rank, size = mx.distributed.rank(), mx.distributed.size()
    exchanges(mx.gpu(rank))  # With no NCCL, these pass through the host.
    calls = pretend_nccl(rank)
    buckets.nccl_peers.cache_clear()
    exchanges(mx.gpu(rank))
    assert calls
    sys.path.append(str(Path(__file__).parents[2] / "tools/src"))
    importlib.import_module("gpu_check.ranks").together()
    mx.random.seed(rank)
    together = synced_net(rank, size, "dist_sync", ctx=mx.gpu(rank))
    mx.random.seed(rank)
    for found, expected in zip(together, synced_net(rank, size, "dist_sync")):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def _one_rank_stops(stop):
    net = nn.Dense(1, in_units=1)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", kvstore="dist_sync")
    for step in range(3):
        if step == mx.distributed.rank() == 1:
            stop()
        with autograd.record():
            net(nd.ones((1, 1))).backward()
        trainer.step(2)


def raising():
    _one_rank_stops(lambda: {}["a bad sample"])


def raising_before_joining():
    if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
        raise OSError("no data here")
    mx.distributed.barrier()


def exiting_before_joining():
    if os.environ["PMI_RANK"] == "1":
        sys.exit("no data here")
    mx.distributed.barrier()


def vanishing_before_joining():
    if os.environ["PMI_RANK"] == "1":
        os._exit(0)
    mx.config.change(join_seconds=1)
    mx.distributed.barrier()


def never_joining():
    """Neither an exit that is caught nor a subprocess that fails ends the job."""
    with contextlib.suppress(SystemExit):
        sys.exit(3)
    if os.environ["PMI_RANK"] == "1":
        assert subprocess.call([sys.executable, "-c", "import minigluon; exit(3)"]) == 3
        sys.exit()


def leaving():
    _one_rank_stops(sys.exit)


def training(prefix):
    rank, size = mx.distributed.rank(), mx.distributed.size()
    if mx.distributed.local_size() == 1:
        print("alone on its host")
    results = [run(each, rank, size, "dist_sync") for each in (synced_net, sparse_and_stale)]
    results.append(run(small_buckets, rank, size, "dist_sync"))
    results.append(mx.distributed.allreduce(nd.array(draw(100_000, seed=rank))).asnumpy())
    Path(f"{prefix}{rank}").write_bytes(pickle.dumps(results))


def dawdling():
    """It also finalizes MPI by itself, while the heartbeat goes on."""
    mx.config.change(link_seconds=3)
    time.sleep(7 * mx.distributed.rank())
    mx.distributed.barrier()
    importlib.import_module("mpi4py.MPI").Finalize()


def sending_much():
    """At 1 Mbit/s, the sum takes more than twice the limit."""
    mx.config.change(link_seconds=3)
    importlib.import_module("minigluon.support.mpi")._PIECE_BYTES = 1 << 15
    total = mx.distributed.allreduce(nd.arange(300_000), average=False)
    np.testing.assert_array_equal(total.asnumpy(), 2 * np.arange(300_000))


def cutting_the_link():
    mx.config.change(link_seconds=3)
    for step in itertools.count():
        mx.distributed.allreduce(nd.ones(1000))
        if step == 3 and mx.distributed.rank() == 1:
            assert os.path.samefile("/proc/self/ns/net", f"/proc/{os.environ['FAR_HOST']}/ns/net")
            subprocess.run(["ip", "link", "set", "dev", "wire", "down"], check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
