"""A worker that dies or raises gives an error, never a hang, and leaves nothing behind."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from minigluon import MXNetError, nd
from minigluon.gluon.data import DataLoader, SimpleDataset, dataloader

NUMBERS = SimpleDataset(range(8))
pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def runs(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def holdings():
    mapped = [line for line in Path("/proc/self/maps").read_text().splitlines() if "/shm" in line]
    return {*os.listdir("/proc/self/fd"), *mapped, *multiprocessing.active_children()}


@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), MXNetError, "exit code -9"),
        (lambda: sys.exit(4), MXNetError, "exit code 4"),
        (lambda: next(iter([])), RuntimeError, "StopIteration"),
        (lambda: 1 / 0, ZeroDivisionError, "division"),
        (lambda: lambda: None, Exception, "pickle|local object"),
    ],
    ids=["killed", "exits", "stops", "raises", "unpicklable"],
)
def test_a_failing_worker_leaves_nothing_and_the_next_pass_works(fail, error, message):
    failing = [True]
    data = NUMBERS.transform(lambda i: fail() if failing and i == 3 else np.zeros(50_000))
    loader = DataLoader(data, 1, batchify_fn=list, num_workers=2, timeout=None)
    before = holdings()
    with pytest.raises(error, match=message):
        list(loader)
    assert holdings() <= before
    failing.clear()
    assert len(list(loader)) == 8


def test_a_pass_that_is_abandoned_leaves_nothing():
    before, batches = holdings(), iter(DataLoader(NUMBERS, 1, num_workers=2))
    next(batches)
    del batches
    assert holdings() <= before


def test_a_death_is_seen_while_the_workers_child_holds_its_pipe():
    gate, key = os.pipe()

    def fork_and_die(_):
        if not os.fork():
            os.close(key)
            os.read(gate, 1)
        os._exit(5)

    try:
        with pytest.raises(MXNetError, match="exit code 5"):
            list(DataLoader(NUMBERS.transform(fork_and_die), 8, num_workers=1, timeout=30))
    finally:
        os.close(gate), os.close(key)


def test_a_stuck_worker_ends_when_its_parent_is_killed():
    script = """
import os, time
from minigluon.gluon.data import DataLoader, SimpleDataset
stuck = SimpleDataset([0]).transform(lambda _: (print(os.getpid(), flush=True), time.sleep(60)))
list(DataLoader(stuck, 1, num_workers=1))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    deadline = time.monotonic() + 20
    while runs(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not runs(worker)


def pickled_batch(indices, batchify_fn, dataset):
    return os._exit(6) if indices == [6] else pickle.dumps(batchify_fn(indices))


def test_a_librarys_pool_gives_its_batches_in_order_and_reports_a_death():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        options = {"worker_fn": pickled_batch, "pin_memory": True, "timeout": None}
        stack = dataloader.default_mp_batchify_fn
        batches = dataloader._MultiWorkerIter(pool, stack, [[1, 2], [3]], prefetch=2, **options)
        assert [(nd.ones(1, dtype="int64") + x).asnumpy().tolist() for x in batches] == [
            [2, 3],
            [4],
        ]
        with pytest.raises(MXNetError, match="exit code 6"):
            list(dataloader._MultiWorkerIter(pool, stack, [[6]], **options))
