"""The processes of one MPI job. This is the one module that imports mpi4py, on first use.

Every exchange opens with `Job.agree`, and so does a process's exit. Ranks that have come to
different places therefore get an error, where MPI alone would wait for ever or mix up buffers.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import copy
import faulthandler
import hashlib
import itertools
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from minigluon.base import MXNetError
from minigluon.support import config, extras
from minigluon.support.heartbeat import Heartbeat

_MPIEXEC = "mpiexec", "Use the mpiexec of the MPI that mpi4py loads"
# The variable in which a launcher counts its processes, its name, and what to do if MPI sees only
# one. The first that is set counts: mpiexec may itself run under srun.
_LAUNCHERS = {
    "PMI_SIZE": _MPIEXEC,
    "OMPI_COMM_WORLD_SIZE": _MPIEXEC,
    "SLURM_STEP_NUM_TASKS": (
        "srun",
        "For separate jobs, unset SLURM_STEP_NUM_TASKS. For one job, use mpiexec, or give srun "
        "the --mpi=pmi2 or --mpi=pmix that suits the MPI that mpi4py loads",
    ),
    "DMLC_NUM_WORKER": ("MXNet's launcher", _MPIEXEC[1]),
}
_EAGER_SECONDS = 0.05  # For this long a waiting rank polls. Then it sleeps between looks.
_LARGEST_MESSAGE = 1 << 30  # Older MPIs count in 32 bits.
_PIECE_BYTES = 1 << 24  # Between machines, where a heartbeat waits behind each message.
_ABORT_SECONDS = 2
_EXIT = "the end of the program"


class Job:
    """This process's place among the ranks, and the exchanges of NumPy arrays between them."""

    def __init__(self) -> None:
        try:
            self._mpi = mpi = extras.require("mpi4py.MPI", "distributed", "training across ranks")
        except MXNetError:
            raise
        except RuntimeError as error:  # mpi4py is there, but finds no MPI library.
            command = extras.install_command("distributed")
            raise MXNetError(f"MPI cannot be loaded ({error}). Install one:\n  {command}") from None
        self._ranks = mpi.COMM_WORLD.Dup()  # Apart from the program's own messages.
        self.rank: int = self._ranks.rank
        self.size: int = self._ranks.size
        if self.size == 1 < launched():
            launcher, remedy = _LAUNCHERS[_size_variable()]
            raise MXNetError(
                f"{launcher} started {launched()} processes, but this one is alone in its job. "
                f"{remedy}: {mpi.get_vendor()[0]}"
            )
        neighbours = self._ranks.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank: int = neighbours.rank
        self.local_size: int = neighbours.size
        self.machine: int = neighbours.bcast(self.rank)  # The lowest rank on this machine.
        _share_cores(neighbours)
        self._process = os.getpid()
        if self.size > 1:
            self._report = sys.excepthook
            sys.excepthook = self._fail
            atexit.register(self._leave)
        # A thread's exchanges need a thread on every rank.
        self.allows_threads = all(self.gather(mpi.Query_thread() == mpi.THREAD_MULTIPLE))
        self._eager_seconds = _EAGER_SECONDS
        self._stoppers: list[Callable[[], object]] = []
        if self.local_size < self.size and self.allows_threads:
            seconds = config.settings.link_seconds
            self.before_the_end(Heartbeat(mpi, self._ranks, seconds, self._give_up).stop)

    def before_the_end(self, stop: Callable[[], object]) -> None:
        """Call `stop` on all ranks before MPI ends, and before those that were given earlier."""
        self._stoppers.insert(0, stop)
        # A program may finalize MPI itself, which begins by deleting these, the newest first.
        key = self._mpi.Comm.Create_keyval(delete_fn=lambda *_: stop())
        self._mpi.COMM_SELF.Set_attr(key, True)

    def second_line(self) -> Job:
        """Return the job for a thread in the background, whose exchanges go apart from these."""
        twin = copy.copy(self)
        twin._ranks, twin._eager_seconds = self._ranks.Dup(), _EAGER_SECONDS / 50
        return twin

    def agree(self, what: str, details: Sequence[Any] = (), names: Sequence[str] = ()) -> None:
        """Raise on all ranks, unless all have come to `what` with `details` that print alike.

        `names` say what each detail is about. They serve the message only, and may differ.
        """
        if os.getpid() != self._process:
            raise MXNetError(f"{what}: a forked process, such as a loader's worker, is no rank")
        digest = hashlib.blake2b(repr((what, details)).encode(), digest_size=7).digest()
        bounds = np.array([1, -1], np.int64) * int.from_bytes(digest, "little")
        self.wait(self._ranks.Iallreduce(self._mpi.IN_PLACE, bounds, self._mpi.MAX))
        if bounds[0] != -bounds[1]:
            raise MXNetError(_difference(self.gather((what, list(map(str, details)), names))))

    def wait(self, request: Any) -> None:
        """Wait for a request, leaving the core to others if that takes long."""
        patient = time.monotonic() + self._eager_seconds
        while not request.Test():
            if time.monotonic() > patient:
                time.sleep(0.001)

    def sum(self, flat: np.ndarray) -> None:
        """Replace a dense vector with its sum over the ranks."""
        for piece in self._pieces(flat):
            self._ranks.Allreduce(self._mpi.IN_PLACE, piece)

    def is_true_everywhere(self, mine: bool) -> bool:
        flag = np.array([mine], np.int32)
        self.wait(self._ranks.Iallreduce(self._mpi.IN_PLACE, flag, self._mpi.MIN))
        return bool(flag[0])

    def broadcast(self, dense: np.ndarray, root: int) -> None:
        """Fill a dense array of any dtype with the contents that it has on `root`."""
        for piece in self._pieces(dense.reshape(-1).view(np.uint8)):
            self._ranks.Bcast(piece, root)

    def gather(self, item: Any) -> list[Any]:
        """Return every rank's `item`, which may be anything that can be pickled."""
        return self._ranks.allgather(item)

    def deal(self, items: Sequence[Any]) -> list[Any]:
        """Send one of `items` to each rank, and return what each has sent here."""
        return self._ranks.alltoall(items)

    def _pieces(self, flat: np.ndarray) -> list[np.ndarray]:
        is_spread = self.local_size < self.size
        length = _PIECE_BYTES // flat.itemsize if is_spread else _LARGEST_MESSAGE
        return [flat[at : at + length] for at in range(0, len(flat), length)]

    def _fail(self, *failure: Any) -> None:
        self._report(*failure)
        if os.getpid() == self._process:
            self._abort(f"rank {self.rank} of {self.size} failed with the error above")

    def _leave(self) -> None:
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            try:
                self.agree(_EXIT)
            except MXNetError as error:
                self._abort(str(error))
            for stop in self._stoppers:
                stop()

    def _give_up(self) -> None:
        # The abort may need the link too. Python 3.12 starts no `threading.Timer` while it exits.
        faulthandler.dump_traceback_later(_ABORT_SECONDS, exit=True, file=2)
        self._abort(
            f"rank {self.rank} of {self.size} has lost touch with the other ranks for "
            f"{config.settings.link_seconds} seconds. A link or a machine may be down. "
            "MINIGLUON_LINK_TIMEOUT sets the limit."
        )

    def _abort(self, reason: str) -> None:
        try:
            _say_last(reason)
        finally:
            self._mpi.COMM_WORLD.Abort(1)


_job: Job | None = None


def join() -> Job:
    """Return the job. The first call waits until every rank has made it, up to a limit."""
    global _job
    if _job is None:
        with _time_limit(config.settings.join_seconds):
            _job = Job()
    return _job


@contextlib.contextmanager
def _time_limit(seconds: int) -> Iterator[None]:
    """End this process, and so the job, if joining takes longer than `seconds`."""
    if launched() == 1 and "PMIX_RANK" not in os.environ:
        yield
        return
    import subprocess

    message = (
        f"minigluon: ending the job: not every rank joined it within {seconds} seconds. One may "
        "have exited first. If one is only slow, call distributed.init() at the start of the "
        "program, or raise MINIGLUON_JOIN_TIMEOUT."
    )
    script = os.path.join(os.path.dirname(__file__), "watchdog.py")
    command = [sys.executable, "-I", "-S", script, str(os.getpid()), str(seconds), message]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def joined() -> Job | None:
    """Return the job, if this process has joined it."""
    return _job


def launched() -> int:
    """Return how many processes a known launcher says it has started, without starting MPI."""
    name = _size_variable()
    return max(int(os.environ[name]), 1) if name else 1


def _size_variable() -> str:
    return next((name for name in _LAUNCHERS if os.environ.get(name, "").isdecimal()), "")


def watch_start() -> None:
    """Make a rank that fails before `join` end the job, by an exception or by `sys.exit`.

    MPICH lets the others wait for a rank that exits before it starts MPI, unless a signal ends it.
    """
    if launched() == 1 or not _has_line_to_launcher():
        return
    report, process = sys.excepthook, os.getpid()

    def end_job() -> None:
        if _job is None and os.getpid() == process:
            rank = os.environ.get("PMI_RANK", "?")
            _say_last(f"rank {rank} of {launched()} failed before it joined")
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def fail(*failure: Any) -> None:
        report(*failure)
        end_job()

    def leave(code: Any = None) -> NoReturn:
        raise _Exit() if code is None else _Exit(code)

    @atexit.register
    def at_exit() -> None:
        if _Exit.failed:
            end_job()

    sys.excepthook, sys.exit = fail, leave
    vars(builtins).update(exit=leave, quit=leave)


class _Exit(SystemExit):
    """Notes whether it ends the process with a failing status, which `atexit` is not told."""

    failed = False

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:  # Python asks, so none caught it.
            _Exit.failed = value not in (None, 0)
        return value


def _has_line_to_launcher() -> bool:
    """Tell a rank of MPICH's launcher from its subprocesses, which inherit only the variables."""
    try:
        return stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode)
    except (KeyError, ValueError, OSError):
        return False


def _say_last(reason: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(f"minigluon: ending the job: {reason}", file=sys.stderr)
    for stream in (sys.stderr, sys.stdout):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    time.sleep(0.2)  # A launcher drops the output that it has not read when the job ends.


def _share_cores(neighbours: Any) -> None:
    """Divide the kernels' threads among the ranks that may run on the same cores."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    rivals = sum(not cores.isdisjoint(theirs) for theirs in neighbours.allgather(cores))
    if not os.environ.get("OMP_NUM_THREADS"):
        config.settings.threads = max(1, config.settings.threads // rivals)


def _difference(places: list[tuple[str, list[str], Sequence[str]]]) -> str:
    """Say how the first rank that differs from rank 0 does."""
    what, details, names = places[0]
    rank = next(rank for rank, place in enumerate(places) if place[:2] != (what, details))
    other, theirs, their_names = places[rank]
    if other != what:
        return (
            f"the ranks are out of step: rank 0 is at {what}, but rank {rank} is at {other}. All "
            "must make the same calls in the same order, so give each as many batches "
            "(distributed.ShardSampler does)."
        )
    pairs = enumerate(itertools.zip_longest(details, theirs, fillvalue="missing"))
    at, (first, second) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
    name = next((known[at] for known in (names, their_names) if at < len(known)), f"item {at}")
    return (
        f"{what}: the ranks differ. {name} is {first} on rank 0, but {second} on rank {rank}. "
        "Every rank must build the same model, and pass arrays of the same shapes and dtypes."
    )
