"""Summing gradients over the ranks while `backward` is still computing others.

This only ever guesses. A step expects the next one to sum the same groups of gradients. As backward
completes each group, it makes a copy, which a thread sums once every rank has offered its own:

    backward   |  layer 3  |  layer 2  |  layer 1  |
    thread                 | sum of 3    | sum of 2    |
    step                                           | wait | sum of 1 | update

The step takes a sum only if no rank has written into that group since its copy, and sums the rest
itself. So `.grad` is what it always is until the step, and the sums are the same, bit for bit.

The thread never waits for a rank that will not come: at its next sum, or its exit, a rank declines
the bucket that is due, which ends the round for all. So ranks may differ in their backward passes.
"""

from __future__ import annotations

import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler.backend.cuda import driver
from minigluon.compiler.backend.watching import Watch
from minigluon.core import backward
from minigluon.core.internals import buffer_of
from minigluon.kvstore import buckets
from minigluon.ndarray import NDArray
from minigluon.support.config import settings
from minigluon.support.mpi import Job

_STEPS_OF_REST = 100  # After a wrong guess, which has sent some gradients twice.

_side_stream = functools.cache(lambda device: driver.new_stream())


def setting(job: Job) -> str:
    """Return MINIGLUON_OVERLAP as a user writes it, or refuse it if it cannot be honoured."""
    if settings.overlap and not job.allows_threads:
        raise MXNetError("MINIGLUON_OVERLAP=1 needs MPI_THREAD_MULTIPLE on every rank")
    return "auto" if settings.overlap is None else str(int(settings.overlap))


class _Offer:
    """A copy of a group of gradients, on its way."""

    def __init__(self, job: Job, members: list[NDArray]) -> None:
        self.bucket = buckets.Bucket(job, members, apart=True)
        self.watch = Watch(list(map(buffer_of, members)))
        self._event = None  # On a GPU: the end of the latest work on the bucket.
        if self.bucket.peers:
            with driver.using(self.bucket.ctx.device_id):
                self._event = driver.mark(driver.current())

    def sum(self, line: Job) -> None:
        if self._event is None:
            self.bucket.sum(line)
            return
        with driver.using(self.bucket.ctx.device_id, reads=True):
            side = _side_stream(self.bucket.ctx.device_id)
            side.wait_event(self._event)
            self.bucket.sum(line, side)
            self._event = driver.mark(side)

    def join(self) -> None:
        """Make a GPU's later work wait for the sum. The host does not."""
        if self._event is not None:
            with driver.using(self.bucket.ctx.device_id, reads=True):
                driver.current().wait_event(self._event)

    def stands_for(self, members: list[NDArray]) -> bool:
        """Tell whether it was made of these arrays, as they are now."""
        now = [id(buffer_of(member)) for member in members]
        return self.watch.is_intact and now == list(map(id, self.watch.arrays))


class EarlySums:
    """The sums that start during backward. All ranks call its methods together, after `agree`."""

    def __init__(self, job: Job) -> None:
        self._job, self._process = job, os.getpid()
        self._line: Job | None = None  # The thread's own line to the other ranks.
        self._lock = threading.RLock()  # Any thread may run backward.
        # Those that the next step is expected to sum. Their model may be dropped before that.
        self._groups: list[list[weakref.ref[NDArray]]] = []
        self._offers: list[_Offer] = []  # Of the first groups.
        self._offer_of: dict[int, _Offer | None] = {}  # By the id of each expected gradient.
        self._summed = 0  # How many of those all ranks have summed.
        self._waiting: queue.SimpleQueue[_Offer | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._rest = 0
        self.taken = 0  # How many sums steps have taken over.

    def _is_on(self, grads: Sequence[NDArray]) -> bool:
        """All ranks answer alike, since each step compares their `setting`."""
        job = self._job
        if settings.overlap is not None:
            return settings.overlap
        may_pay_off = job.local_size < job.size and job.allows_threads
        return may_pay_off and all(grad.context.device.is_host for grad in grads)

    def expect(self, grads: Sequence[NDArray]) -> None:
        """After `take`, get ready for backward to write `grads`, and for the next step."""
        if self._rest:
            self._rest -= 1
        elif self._is_on(grads):
            if self._line is None:
                self._line = self._job.second_line()
                self._job.before_the_end(lambda: self.take([]))
            self._groups = [list(map(weakref.ref, group)) for group in buckets.grouped(grads)]
            backward.listener = self._listen
            self._offer_of = dict.fromkeys(map(id, grads))

    def _listen(self) -> Callable[[object], None]:
        """Return what one backward pass calls with each gradient, once that is complete."""
        complete: set[int] = set()

        def note(grad: object) -> None:
            if id(grad) in self._offer_of and os.getpid() == self._process:
                complete.add(id(grad))
                with self._lock:
                    # A backward pass inside this one may have offered it since this one began.
                    if offer := self._offer_of.get(id(grad)):
                        offer.watch.end()
                    self._offer_what_is(complete)

        return note

    def _offer_what_is(self, complete: set[int]) -> None:
        for group in self._groups[len(self._offers) :]:
            members = [grad for member in group if (grad := member()) is not None]
            if len(members) < len(group) or not complete.issuperset(map(id, members)):
                return
            self._offers.append(offer := _Offer(self._job, members))
            self._offer_of.update(dict.fromkeys(map(id, members), offer))
            self._waiting.put(offer)
            if self._thread is None:
                self._thread = threading.Thread(None, self._sum, "minigluon-overlap", daemon=True)
                self._thread.start()

    def _sum(self) -> None:
        """Sum bucket after bucket, until some rank declines."""
        assert self._line is not None
        try:
            while self._line.is_true_everywhere((offer := self._waiting.get()) is not None):
                assert offer is not None
                offer.sum(self._line)
                self._summed += 1
        except Exception as error:
            self._failure = error

    def pause(self) -> None:
        """End the round, so that no sum is under way. Those that are done stay for the step."""
        with self._lock:
            if not self._groups:
                return
            self._waiting.put(None)
            if self._thread is None:
                self._sum()
            else:
                self._thread.join()
            failure, self._failure = self._failure, None
            self._waiting, self._thread = queue.SimpleQueue(), None
            del self._offers[self._summed :]
            for offer in self._offers:
                offer.join()
            if failure is not None:
                raise failure

    def take(self, groups: list[list[NDArray]]) -> dict[int, buckets.Bucket]:
        """Return the sums that are right for `groups`, by position. Expect nothing more."""
        with self._lock:
            self.pause()
            offers = self._offers
            self._groups, self._offers, self._offer_of, self._summed = [], [], {}, 0
            backward.listener = None
        if not offers or not groups:
            return {}
        wrong = np.ones(len(offers), np.int32)
        for at, (offer, members) in enumerate(zip(offers, groups)):
            wrong[at] = not offer.stands_for(members)
        self._job.sum(wrong)
        if wrong.any():
            self._rest = _STEPS_OF_REST
        right = {at: offer.bucket for at, offer in enumerate(offers) if not wrong[at]}
        self.taken += len(right)
        return right


early_sums = functools.cache(EarlySums)
