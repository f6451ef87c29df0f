"""What the ranks of test_ranks.py run to compare hybridized steps with plain ones.

Each recipe trains three times: plainly, compiled, and with rank 0 alone compiled while the last
rank keeps changing its mind. All must make the same exchanges, and leave the same state.
"""

import contextlib
import functools
import sys
import tempfile
import warnings
from unittest import mock

import numpy as np
from rank_programs import RATE, draw

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.compiler.runtime import program
from minigluon.contrib import amp
from minigluon.gluon import nn
from minigluon.support import mpi

hvd = mx.distributed
STEPS = 7


class Branches(nn.HybridBlock):
    """Its exchanges are alike, and the data does not say in which order they come."""

    def __init__(self):
        super().__init__()
        self.first = nn.Dense(3, in_units=4)
        self.norms = nn.HybridSequential()
        self.norms.add(*(gluon.contrib.nn.SyncBatchNorm(in_channels=3) for _ in range(3)))

    def hybrid_forward(self, F, x):
        y = self.first(x)
        return self.norms[1](self.norms[0](y).tanh()) * self.norms[2](y.sin())


def dense():
    net = nn.HybridSequential()
    net.add(nn.Dense(3, "tanh"), nn.Dense(2))
    return net


def learn(net, x):
    with autograd.record():
        loss = (net(x) - 1).square()
    loss.backward()
    return loss


def summing(net, optimizer="sgd", settings=RATE):
    return gluon.Trainer(net.collect_params(), optimizer, settings, "dist_sync")


def grads_of(net):
    return [each.grad() for each in net.collect_params().values() if each.grad_req != "null"]


# A recipe returns its blocks and trainers, and its step.


def scheduled(make=dense):
    net, schedule = make(), mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.01)
    trainer = summing(net, "adam", {"lr_scheduler": schedule, "epsilon": 0.1})

    def step(x):
        loss = learn(net, x)
        trainer.step(x.shape[0] * hvd.size())
        return hvd.allreduce(loss.sum())

    return [net, trainer], step


def shared_statistics():
    return scheduled(Branches)


def scaled(clips=False):
    net = dense()
    trainer = summing(net)
    amp.init_trainer(trainer).loss_scale = 1000

    def step(x):
        with autograd.record():
            loss = net(x) * x.max()
            with amp.scale_loss(loss, trainer) as large:
                large.backward()
        if not clips:
            return trainer.step(x.shape[0] * hvd.size())
        trainer.allreduce_grads()
        amp.unscale(trainer)
        gluon.utils.clip_global_norm(grads_of(net), 0.5, check_isfinite=False)
        return trainer.update(x.shape[0] * hvd.size())

    return [net, trainer], step


def scaled_and_clipped():
    return scaled(clips=True)


def accumulated():
    net = dense()
    net.collect_params().setattr("grad_req", "add")
    trainer = hvd.DistributedTrainer(net.collect_params(), "sgd", RATE, gradient_predivide_factor=3)

    def step(x):
        learn(net, x)
        learn(net, -x)
        trainer.step(2 * x.shape[0])
        net.collect_params().zero_grad()

    return [net, trainer], step


def two_trainers():
    """The second exchange needs less than the first, and nothing here reads the third."""
    nets = [Branches(), dense()]
    trainers = list(map(summing, nets))

    def step(x):
        for net, trainer in zip(nets, trainers):
            learn(net, x)
            trainer.step(20)
        hvd.allreduce(x.sum())

    return nets + trainers, step


RECIPES = (scheduled, shared_statistics, scaled, scaled_and_clipped, accumulated, two_trainers)


@contextlib.contextmanager
def noting_exchanges():
    seen, agree = [], mpi.Job.agree

    def note(job, what, details=(), names=()):
        seen.append((what, list(details)))
        agree(job, what, details, names)

    with mock.patch.object(mpi.Job, "agree", note):
        yield seen


def batch(recipe, step):
    """Its length differs by step and by rank. Under a loss scale, one rank overflows once."""
    x = draw(3 + (step + hvd.rank()) % 3, 4, seed=10 * step + hvd.rank())
    overflows = recipe in (scaled, scaled_and_clipped) and (step, hvd.rank()) == (3, 1)
    return nd.array(x * (1e37 if overflows else 1))


def train(recipe, way):
    """Return the state at the end, the steps' results, and their exchanges."""
    mx.random.seed(hvd.rank())
    parts, plain = recipe()
    nets = [part for part in parts if isinstance(part, gluon.Block)]
    for net in nets:
        net.initialize(mx.init.Xavier())
    compiled, results = mx.hybridize(plain), []
    with noting_exchanges() as exchanges, tempfile.TemporaryDirectory() as folder:
        for step in range(STEPS):
            call = plain if way == "plain" else compiled
            if way == "mixed" and hvd.rank() == hvd.size() - 1:
                call = [plain, mx.hybridize(plain), plain][step % 3]
            results.append(call(batch(recipe, step)))
            if step == 2:
                gluon.Checkpoint(*parts).save(f"{folder}/run")
            if step == 4:
                gluon.Checkpoint(*parts).load(f"{folder}/run")
    arrays = [x.data() for net in nets for x in net.collect_params().values()]
    arrays += [x for net in nets for x in grads_of(net)] + [x for x in results if x is not None]
    trainer = parts[-1]
    counts = [trainer.optimizer.num_update, trainer.learning_rate]
    if scaler := trainer._amp_loss_scaler:
        counts += [scaler.loss_scale, scaler.skipped_steps]
    if way == "compiled":
        with noting_exchanges() as while_explaining:
            report = mx.explain(compiled, batch(recipe, 0))
        assert "// Python: Trainer.step" in [each.source for each in report.forward]
        assert not while_explaining
    return [x.asnumpy() for x in arrays], counts, exchanges


def compare(recipe):
    wanted, *rest = train(recipe, "plain")
    for way in ("compiled", "mixed"):
        found, *same = train(recipe, way)
        assert same == rest, (recipe.__name__, way, same, rest)
        for one, other in zip(found, wanted, strict=True):
            np.testing.assert_allclose(one, other, 1e-4, 1e-5, err_msg=f"{recipe.__name__}, {way}")
        if way == "compiled":
            np.testing.assert_equal(*hvd.allgather_object(found[:4])[-2:])


@mx.config.override(backend="auto")
def new_lengths_need_no_plan():
    (net, _), step = shared_statistics()
    net.initialize()
    step = mx.hybridize(step)
    for length in (5, 5, 6, 7):
        step(nd.array(draw(length, 4)))
    with mock.patch.object(program, "build", side_effect=AssertionError("it plans again")):
        step(nd.array(draw(9 + hvd.rank(), 4)))


def what_runs_imperatively():
    """Rank 1 has no samples, and later skips a layer. Then every rank meets a barrier."""
    found = []
    for wrap in (lambda function: function, mx.hybridize):
        mx.random.seed(0)
        net = dense()
        net.initialize()
        trainer = summing(net)

        def step(x, layers, waits, net=net, trainer=trainer):
            learn(net if layers == 2 else net[0], x)
            trainer.step(x.shape[0] * hvd.size(), ignore_stale_grad=True)
            if waits:
                hvd.barrier()

        step = wrap(step)
        with noting_exchanges() as exchanges, warnings.catch_warnings(record=True):
            warnings.simplefilter("always")
            for rows, layers, waits in [(2, 2, 0), (0, 2, 0), (2, 1, 0), (2, 2, 1)]:
                rows, layers = (rows, layers) if hvd.rank() == 1 else (2, 2)
                for _ in range(2):
                    step(nd.array(draw(rows, 4)), layers, waits)
        found.append(([x.data().asnumpy() for x in net.collect_params().values()], exchanges))
    assert found[0][1] == found[1][1]
    for one, other in zip(found[0][0], found[1][0]):
        np.testing.assert_allclose(one, other, 1e-4, 1e-6)


def main(device="cpu"):
    warnings.filterwarnings("error", ".*runs imperatively")
    checks = [functools.partial(compare, recipe) for recipe in RECIPES]
    with mx.cpu() if device == "cpu" else mx.gpu(hvd.rank()):
        hvd.allreduce(nd.ones(1))  # The first sum on a GPU has an exchange of its own.
        for check in [*checks, new_lengths_need_no_plan, what_runs_imperatively]:
            check()


if __name__ == "__main__":
    main(*sys.argv[1:])
