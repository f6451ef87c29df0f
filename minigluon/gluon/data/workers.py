"""Loading batches ahead of their use, in threads or in forked processes.

Each worker is a thread with a queue of tasks. It loads a batch itself, or has its process do so
and waits for the answer. So the main thread waits in one place only, where the timeout applies.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import multiprocessing
import os
import pickle
import queue
import random
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from minigluon.base import MXNetError
from minigluon.context import cpu
from minigluon.core import streams

Load = Callable[[Sequence[int]], Any]
Task = tuple[Future[Any], Sequence[int]]

POLL_SECONDS = 0.2  # Between two looks at whether another process lives.


class WorkerTimeoutError(MXNetError, multiprocessing.TimeoutError):
    """A batch took too long. MXNet's scripts expect `multiprocessing.TimeoutError`."""


def timed_out(timeout: float | None) -> MXNetError:
    return WorkerTimeoutError(
        f"DataLoader: a worker gave no batch in {timeout:g} seconds. Raise timeout, or find "
        "the slow sample with num_workers=0."
    )


def died(exit_code: int | None) -> MXNetError:
    return MXNetError(
        f"DataLoader: a worker died with exit code {exit_code} (-9 often means that memory ran "
        "out). Find the cause with num_workers=0."
    )


def in_order(
    team: Team, batches: Iterable[Sequence[int]], prefetch: int, timeout: float | None
) -> Iterator[Any]:
    """Yield the batch for each list of indices. However the pass ends, the team ends with it."""
    pending: collections.deque[Future[Any]] = collections.deque()
    try:
        team.start()
        for indices in batches:
            pending.append(team.submit(indices))
            if len(pending) > prefetch:
                yield _wait_for(pending.popleft(), timeout)
        while pending:
            yield _wait_for(pending.popleft(), timeout)
    finally:
        for future in pending:
            future.cancel()
        team.stop()


def _wait_for(future: Future[Any], timeout: float | None) -> Any:
    limit = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
    if not concurrent.futures.wait([future], limit).done:
        raise timed_out(timeout)
    return future.result()


class Team:
    """The workers of one pass. They take tasks in turn, so that a run repeats."""

    def __init__(self, load: Load, size: int, threads_only: bool) -> None:
        self.load, self.threads_only = load, threads_only
        self.queues: list[queue.SimpleQueue[Task | None]] = [
            queue.SimpleQueue() for _ in range(size)
        ]
        self.processes: list[_Process] = []
        self.threads: list[threading.Thread] = []
        self.submitted, self.owner = 0, os.getpid()

    def start(self) -> None:
        # All forks come before any thread, which might hold a lock that a child would inherit.
        if not self.threads_only:
            number = streams.next_branch()  # The generators may stand where they stood last time.
            for worker in range(len(self.queues)):
                self.processes.append(_Process(self.load, (number, worker)))
        for worker, tasks in enumerate(self.queues):
            load = self.load if self.threads_only else self.processes[worker].load
            thread = threading.Thread(target=_serve_queue, args=(tasks, load), daemon=True)
            thread.start()
            self.threads.append(thread)

    def submit(self, indices: Sequence[int]) -> Future[Any]:
        future: Future[Any] = Future()
        self.queues[self.submitted % len(self.queues)].put((future, indices))
        self.submitted += 1
        return future

    def stop(self) -> None:
        if os.getpid() != self.owner:  # A later fork inherits the team, and may collect it.
            return
        for tasks in self.queues:
            tasks.put(None)
        for process in self.processes:
            process.child.kill()
        for thread in self.threads:
            # A dead child frees its thread. One that is stuck in the user's code is a daemon.
            if thread is not threading.current_thread():
                thread.join(timeout=5 if self.processes else 0.2)
        for process in self.processes:
            process.close()


def _serve_queue(tasks: queue.SimpleQueue[Task | None], load: Load) -> None:
    for future, indices in iter(tasks.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(load(indices))
            except BaseException as error:
                future.set_exception(error)


class _Process:
    """A forked child that loads one batch at a time. The dataset is inherited, never pickled."""

    def __init__(self, load: Load, identity: tuple[int, int]) -> None:
        if "fork" not in multiprocessing.get_all_start_methods():
            raise MXNetError("DataLoader: this system cannot fork workers. Pass thread_pool=True.")
        context = multiprocessing.get_context("fork")
        self.pipe, far_end = context.Pipe()
        arguments = (far_end, self.pipe, load, identity, random.getstate())
        self.child = context.Process(target=_serve_pipe, args=arguments, daemon=True)
        self.child.start()
        far_end.close()  # Now the child's death closes the pipe.

    def load(self, indices: Sequence[int]) -> Any:
        try:
            self.pipe.send(indices)
            while not self.pipe.poll(POLL_SECONDS):
                if not self.child.is_alive():  # A process that it forked holds the pipe open.
                    raise EOFError
            batch, failure = self.pipe.recv()
        except (EOFError, OSError):
            self.child.join(timeout=1)
            raise died(self.child.exitcode) from None
        if failure is None:
            return batch
        error, trace = failure
        report = MXNetError(f"DataLoader: a worker failed:\n{trace}")
        if error is None:
            raise report
        raise error from report

    def close(self) -> None:
        """Release a child that was killed, once no thread talks to it."""
        self.child.join()
        with contextlib.suppress(ValueError):  # Another thread may have been first to see it exit.
            self.child.close()
        self.pipe.close()


def _serve_pipe(
    pipe: Connection, parent_end: Connection, load: Load, identity: tuple[int, int], state: Any
) -> None:
    parent_end.close()  # Now the parent's death closes the pipe, which ends this loop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _branch_random_streams(identity, state)
    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send_bytes(_answer(load, pipe.recv()))


def _end_with_parent() -> None:
    """Leave no orphan, even if the parent is killed while this process is stuck in a sample."""
    parent = multiprocessing.parent_process()
    while parent is not None and os.getppid() == parent.pid:
        time.sleep(POLL_SECONDS)
    os._exit(1)


def _answer(load: Load, indices: Sequence[int]) -> bytes:
    try:
        return pickle.dumps((load(indices), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        trace = traceback.format_exc()
        try:
            return pickle.dumps((None, (pickle.loads(pickle.dumps(error)), trace)))
        except Exception:  # The error cannot cross to the parent, but its text can.
            return pickle.dumps((None, (None, trace)))


def _branch_random_streams(identity: tuple[int, int], state: Any) -> None:
    """Reseed each inherited generator from itself, or every worker would augment alike."""

    def branch(*drawn: int) -> int:
        return int(np.random.SeedSequence([*drawn, *identity]).generate_state(1)[0] >> 1)

    random.setstate(state)  # Python reseeds its own from the system after a fork.
    random.seed(branch(random.getrandbits(31)))
    np.random.seed(branch(np.random.randint(2**31 - 1)))
    streams.seed(branch(*streams.reserve(1, cpu()).view(np.uint64).tolist()))
