"""What the ranks of test_ranks.py run to compare sums that start during backward with plain ones.

Each habit of a user trains twice. All that can be seen must have the same bits.
"""

import functools
import gc
import os
import sys
import weakref
from unittest import mock

import mpi4py
import numpy as np
from rank_programs import RATE, draw, pretend_nccl

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon import nn
from minigluon.kvstore import buckets, overlap
from minigluon.support import mpi

hvd = mx.distributed
STEPS = 5


class Run:
    def __init__(self, hybrid):
        mx.random.seed(0)
        self.net = nn.HybridSequential()
        self.net.add(*(nn.Dense(4, "tanh", in_units=4) for _ in range(3)))
        self.net.initialize(mx.init.Xavier())
        self.net.hybridize(hybrid)
        self.parameters = self.net.collect_params()
        self.trainer = gluon.Trainer(self.parameters, "sgd", RATE, "dist_sync")
        self.seen, self.passes = [], 0

    def backward(self, block=None):
        self.passes += 1
        x = nd.array(draw(2 + self.passes % 3, 4, seed=100 * hvd.rank() + self.passes))
        with autograd.record():
            loss = ((block or self.net)(x) - 1).square()
            if self.trainer._amp_loss_scaler:
                with amp.scale_loss(loss, self.trainer) as loss:
                    pass
        loss.backward()

    def grads(self):
        return [each.grad() for each in self.parameters.values()]

    def look(self):
        self.seen += [grad.asnumpy() for grad in self.grads()]


# A habit is what comes before each step. Those in `GUESSED_RIGHT` must profit in every step.


def usual(run, step):
    run.backward()


def reads(run, step):
    run.backward()
    hvd.allreduce(nd.ones(1))  # It waits for the early sums.
    run.look()


def scales(run, step):
    amp.init_trainer(run.trainer)
    run.backward()


def sums_the_loss(run, step):
    hvd.allreduce(nd.ones(2))
    run.backward()
    run.seen.append(hvd.allreduce(run.grads()[0]).asnumpy())


def clips(run, step):
    run.backward()
    gluon.utils.clip_global_norm(run.grads(), 0.1)


def edits_a_view_on_one_rank(run, step):
    run.backward()
    if hvd.rank() == 1:
        run.grads()[2][1:3] *= 2


def edits_through_another_library(run, step):
    run.backward()
    if mx.current_context() == mx.cpu():
        nd.from_dlpack(run.grads()[-1].to_dlpack_for_write())._data[...] = 7


def accumulates(run, step):
    run.parameters.setattr("grad_req", "add" if step in (2, 3) else "write")
    run.parameters.zero_grad()
    run.backward()
    run.backward()


def repeats_on_one_rank(run, step):
    for _ in range(1 + hvd.rank()):
        run.backward()


def skips_layers_on_one_rank(run, step):
    run.backward(run.net[step % 3] if hvd.rank() == 1 else None)


def is_idle_on_one_rank(run, step):
    if hvd.rank() != step % 2:
        run.backward()


def steps_another_trainer(run, step):
    other = Run(hybrid=False)
    run.backward()
    other.backward()
    other.trainer.step(8)
    other.look()
    run.seen += other.seen


def has_backward_inside_backward(run, step):
    class Inner(autograd.Function):
        def forward(self, x):
            return x

        def backward(self, grad):
            run.backward()
            return grad

    run.backward(lambda x: Inner()(run.net(x)))


GUESSED_RIGHT = (usual, reads, scales, sums_the_loss)
HABITS = (
    *GUESSED_RIGHT,
    clips,
    edits_a_view_on_one_rank,
    edits_through_another_library,
    accumulates,
    repeats_on_one_rank,
    skips_layers_on_one_rank,
    is_idle_on_one_rank,
    steps_another_trainer,
    has_backward_inside_backward,
)


def train(habit, hybrid, overlaps):
    """Return all that was seen, and how many early sums were taken."""
    early = overlap.early_sums(mpi.join())
    with mx.config.override(overlap=overlaps):
        run, before = Run(hybrid), early.taken
        for step in range(STEPS):
            habit(run, step)
            run.trainer.step(8, ignore_stale_grad=True)
            run.look()
    return run.seen + [x.data().asnumpy() for x in run.parameters.values()], early.taken - before


def compare(habit, hybrid):
    wanted, none = train(habit, hybrid, overlaps=False)
    with mock.patch.object(overlap, "_STEPS_OF_REST", 0):  # So that every step guesses.
        found, taken = train(habit, hybrid, overlaps=True)
    np.testing.assert_equal(found, wanted, habit.__name__)
    assert none == 0
    if habit in GUESSED_RIGHT:
        assert taken == 6 * (STEPS - 1), (habit.__name__, taken)


@mx.config.override(overlap=True, backend="auto", cuda_graphs=False)
def sums_start_inside_a_compiled_backward_pass():
    """The first layer's gradient is still unwritten when the last one's is copied."""
    run, unwritten = Run(hybrid=True), []
    make = overlap._Offer.__init__

    def look_and_make(offer, job, members):
        unwritten.append(not run.grads()[0].asnumpy().any())
        make(offer, job, members)

    for step in range(4):  # The sizes are fixed at first, and then free.
        run.parameters.zero_grad()
        unwritten.clear()
        with mock.patch.object(overlap._Offer, "__init__", look_and_make):
            run.backward()
        assert step == 0 or (unwritten[0], unwritten[-1]) == (True, False), unwritten
        run.trainer.step(8)


def a_sparse_block_writes_after_an_inner_backward_pass():
    """The inner pass offers the dense gradients, which the outer one then replaces."""
    found = []
    for overlaps in (False, True):
        mx.random.seed(0)
        net = nn.HybridSequential()
        net.add(nn.Embedding(5, 4, sparse_grad=True), nn.Dense(4, in_units=4))
        net.initialize(mx.init.Xavier())
        net.hybridize()
        trainer = gluon.Trainer(net.collect_params(), "sgd", RATE, "dist_sync")

        class Inner(autograd.Function):
            def forward(self, x):
                return x

            def backward(self, grad, dense=net[1]):
                with autograd.record():
                    y = dense(nd.ones((1, 4)))
                y.backward()
                return grad

        with mx.config.override(overlap=overlaps), mock.patch.object(overlap, "_STEPS_OF_REST", 0):
            for _ in range(3):
                with autograd.record():
                    loss = Inner()(net(nd.array([hvd.rank(), 3])))
                loss.backward()
                trainer.step(8)
        found.append(net[1].weight.data().asnumpy())
    np.testing.assert_equal(*found)


@mx.config.override(overlap=True)
def a_compiled_step_beside_plain_ones():
    found = []
    for compiles in (False, hvd.rank() == 0):
        run = Run(hybrid=False)

        def step(x, net=run.net, trainer=run.trainer):
            with autograd.record():
                loss = net(x).square()
            loss.backward()
            trainer.step(8)

        step = mx.hybridize(step) if compiles else step
        for seed in range(STEPS):
            step(nd.array(draw(3, 4, seed=seed + hvd.rank())))
        found.append(run.net[0].weight.data().asnumpy())
    np.testing.assert_allclose(*found, 1e-4, 1e-6)


def a_wrong_guess_is_not_repeated():
    with mock.patch.object(overlap, "_Offer", side_effect=overlap._Offer) as offers:
        train(clips, hybrid=False, overlaps=True)
    assert offers.call_count == 6
    overlap.early_sums(mpi.join())._rest = 0


@mx.config.override(overlap=True)
def a_dropped_model_frees_its_gradients():
    run = Run(hybrid=True)
    for _ in range(2):
        run.backward()
        run.trainer.step(8)
    grad = weakref.ref(run.grads()[0])
    del run
    gc.collect()
    assert grad() is None


def refusals():
    for theirs, name in [(False, "0"), (None, "auto")]:
        message = f"MINIGLUON_OVERLAP is 1 on rank 0, but {name} on rank 1"
        with np.testing.assert_raises_regex(mx.MXNetError, message):
            train(usual, hybrid=False, overlaps=True if hvd.rank() == 0 else theirs)
    no_threads = mock.patch.object(mpi.join(), "allows_threads", False)
    with no_threads, np.testing.assert_raises_regex(mx.MXNetError, "MPI_THREAD_MULTIPLE"):
        train(usual, hybrid=False, overlaps=True)


def ends_with_a_backward_pass_on_one_rank(ending):
    mx.config.change(overlap=True)
    run = Run(hybrid=False)
    run.backward()
    run.trainer.step(8)
    if hvd.rank() == 0:
        run.backward()
        nd.waitall()
    if ending == "finalize":
        sys.modules["mpi4py.MPI"].Finalize()


def on_two_machines(thread_level_of_rank_1):
    """By default sums start early there, unless some rank's MPI allows no threads."""
    if os.environ["PMI_RANK"] == "1":
        mpi4py.rc.thread_level = thread_level_of_rank_1
    assert hvd.local_size() == 1
    _, taken = train(usual, hybrid=False, overlaps=None)
    assert (taken > 0) == (thread_level_of_rank_1 == "multiple")


def main(device="cpu", ending="exit"):
    buckets.BUCKET_BYTES = 52  # Each weight and each bias travels alone.
    calls = pretend_nccl(hvd.rank()) if device == "nccl" else None
    checks = [functools.partial(compare, x, hybrid) for x in HABITS for hybrid in (False, True)]
    checks += sums_start_inside_a_compiled_backward_pass, a_compiled_step_beside_plain_ones
    checks += (
        a_sparse_block_writes_after_an_inner_backward_pass,
        a_dropped_model_frees_its_gradients,
    )
    with mx.cpu() if device == "cpu" else mx.gpu(hvd.rank()):
        for check in [*checks, a_wrong_guess_is_not_repeated, refusals]:
            check()
        ends_with_a_backward_pass_on_one_rank(ending)
    assert calls is None or {stream == 0 for stream in calls} == {True, False}


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
