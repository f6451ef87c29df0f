"""Jobs across two network namespaces, which are joined to each other alone and end with the job."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import rank_programs
from test_ranks import launch

pytest.importorskip("mpi4py")

# Runs its arguments on one host, with the folder of its files as $0.
# Each end of the link is called "wire".
TWO_HOSTS = """
set -e
unshare --net --uts sleep 600 >/dev/null 2>&1 &
export FAR_HOST=$!
trap 'kill $FAR_HOST' EXIT
while [ "$(readlink /proc/$FAR_HOST/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.1; done
far="nsenter --net --uts --target $FAR_HOST"
$far hostname far
ip link add name wire type veth peer name wire netns $FAR_HOST
number=0
for on in env "$far"; do
  number=$((number + 1))
  $on ip address add 192.0.2.$number/24 dev wire
  $on ip link set dev lo up
  $on ip link set dev wire up
  $on tc qdisc add dev wire root tbf rate 1mbit burst 4k latency 2s
done
for on in env "$far"; do  # The link takes up to a second, and MPI cannot start before that.
  until $on ip link show dev wire | grep -q "state UP"; do sleep 0.1; done
done
export HYDRA_IFACE=wire FI_TCP_IFACE=wire HYDRA_LAUNCHER=rsh
export HYDRA_HOST_FILE="$0/hosts" HYDRA_LAUNCHER_EXEC="$0/shell"
"$@"
"""
# Stands in for the remote shell, with which the launcher reaches a host.
REMOTE_SHELL = """#!/bin/sh
host=$1
shift
[ "$host" = 192.0.2.2 ] || exec sh -c "$*"
exec nsenter --net --uts --target "$FAR_HOST" sh -c "$*"
"""
UNSHARE = ["unshare", "--map-root-user", "--net", "sh", "-c"]


def has_namespaces():
    trial = "ip link add name one type veth peer name two && "
    trial += "tc qdisc add dev one root tbf rate 1mbit burst 4k latency 2s"
    if not all(map(shutil.which, ("unshare", "nsenter"))):
        return False
    return subprocess.run([*UNSHARE, trial], capture_output=True).returncode == 0


@pytest.fixture
def on_two_hosts(tmp_path):
    if not has_namespaces():
        pytest.skip("needs network namespaces, veth and tbf")
    (tmp_path / "hosts").write_text("192.0.2.1\n192.0.2.2\n")
    (tmp_path / "shell").write_text(REMOTE_SHELL)
    (tmp_path / "shell").chmod(0o700)
    return lambda *arguments: launch(2, *arguments, before=[*UNSHARE, TWO_HOSTS, tmp_path])


@pytest.mark.slow
def test_a_slow_link_gives_the_same_parameters(on_two_hosts, tmp_path):
    assert launch(2, "training", tmp_path / "one").returncode == 0
    job = on_two_hosts("training", tmp_path / "two")
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("alone on its host") == 2
    wanted = pickle.loads((tmp_path / "one0").read_bytes())
    for rank in range(2):
        np.testing.assert_equal(pickle.loads((tmp_path / f"two{rank}").read_bytes()), wanted)


@pytest.mark.slow
def test_a_slow_rank_is_not_taken_for_a_cut_link(on_two_hosts):
    job = on_two_hosts(rank_programs.dawdling.__name__)
    assert job.returncode == 0, job.stderr


@pytest.mark.slow
def test_a_long_sum_is_not_taken_for_a_cut_link(on_two_hosts):
    job = on_two_hosts(rank_programs.sending_much.__name__)
    assert job.returncode == 0, job.stderr


@pytest.mark.slow
def test_a_cut_link_ends_the_job(on_two_hosts):
    job = on_two_hosts(rank_programs.cutting_the_link.__name__)
    assert job.returncode != 0
    assert "lost touch with the other ranks for 3 seconds" in job.stderr
    assert "TIMED OUT" not in job.stdout + job.stderr


def test_a_rank_ends_though_its_abort_hangs_and_no_thread_can_start():
    script = """
import threading, time
from minigluon.support import mpi

threading.Thread.start = None  # As while Python 3.12 exits.
mpi._ABORT_SECONDS = 0.1
job = object.__new__(mpi.Job)
job.rank, job.size, job._abort = 0, 2, lambda reason: time.sleep(60)
job._give_up()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Timeout"), done.stderr
