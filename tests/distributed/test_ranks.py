"""Real MPI jobs on this machine. A launch is slow, so each checks many things."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rank_programs

pytest.importorskip("mpi4py")

HERE, ROOT = Path(__file__).parent, Path(__file__).parents[2]
SETTINGS = {
    "MPIEXEC_TIMEOUT": "280",  # Then the launcher ends its ranks.
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "HYDRA_IFACE": "lo",
    "OMP_NUM_THREADS": "1",
}


def launch(size, *arguments, program=rank_programs.__file__, before=()):
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [shutil.which("mpiexec", path=places), "-n", str(size), sys.executable, program]
    return subprocess.run(
        [*before, *command, *arguments],
        env={**os.environ, **(SETTINGS if sys.platform == "linux" else {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


@pytest.mark.parametrize("size", [2, 4])
def test_ranks_give_the_parameters_of_one_process(size, tmp_path):
    expected = {each.__name__: rank_programs.run(each) for each in rank_programs.TRAININGS}
    job = launch(size, "everything", tmp_path)
    assert job.returncode == 0, job.stderr
    ranks = [pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in range(size)]
    for name, arrays in expected.items():
        for alone, first, *others in zip(arrays, *(each[name] for each in ranks), strict=True):
            np.testing.assert_allclose(first, alone, rtol=1e-4, atol=1e-5, err_msg=name)
            for other in others:
                np.testing.assert_array_equal(other, first, err_msg=name)


@pytest.mark.parametrize(
    ("size", "backend"), [(2, "reference"), pytest.param(3, "auto", marks=pytest.mark.slow)]
)
def test_a_hybridized_step_does_what_a_plain_one_does(size, backend, monkeypatch):
    monkeypatch.setenv("MINIGLUON_BACKEND", backend)
    job = launch(size, program=HERE / "compiled_steps.py")
    assert job.returncode == 0, job.stderr


@pytest.mark.slow
def test_a_hybridized_step_on_simulated_gpus():
    job = launch(2, "gpu", program=HERE / "compiled_steps.py", before=[ROOT / "tools/simulate_gpu"])
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize(
    ("size", "ending"), [(2, "exit"), pytest.param(3, "finalize", marks=pytest.mark.slow)]
)
def test_sums_that_start_during_backward_change_nothing(size, ending):
    job = launch(size, "main", "cpu", ending, program=HERE / "early_sums.py")
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize("thread_level", ["multiple", "serialized"])
def test_sums_start_early_between_machines_if_all_ranks_allow_threads(thread_level, monkeypatch):
    monkeypatch.setenv("MPIR_CVAR_NOLOCAL", "1")  # MPICH takes each rank for a machine.
    job = launch(2, "on_two_machines", thread_level, program=HERE / "early_sums.py")
    assert job.returncode == 0, job.stderr


@pytest.mark.slow
@pytest.mark.parametrize("way", ["nccl", "through_the_host"])
def test_sums_start_during_backward_on_simulated_gpus(way):
    simulator = ROOT / "tools/simulate_gpu"
    job = launch(2, "main", way, program=HERE / "early_sums.py", before=[simulator])
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("raising", "KeyError: 'a bad sample'"),
        ("raising_before_joining", "OSError: no data here"),
        ("exiting_before_joining", "rank 1 of 2 failed before it joined"),
        ("vanishing_before_joining", "not every rank joined it within 1 seconds"),
        ("leaving", "rank 1 is at the end of the program"),
    ],
)
def test_a_rank_that_stops_ends_the_job(program, words):
    job = launch(2, program)
    assert job.returncode != 0
    assert words in job.stderr
    assert "TIMED OUT" not in job.stdout + job.stderr


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"SLURM_STEP_NUM_TASKS": "4"}, "srun started 4 processes, but this one is alone"),
        ({"DMLC_NUM_WORKER": "2"}, "MXNet's launcher started 2 processes"),
        ({"SLURM_NTASKS": "4"}, "a job of 1"),  # A batch script that runs Python without srun.
    ],
)
def test_processes_that_mpi_does_not_connect_are_no_jobs_of_one(variables, words):
    program = "import minigluon as mx; print('a job of', mx.distributed.size())"
    alone = subprocess.run(
        [sys.executable, "-c", program],
        env={**os.environ, **(SETTINGS if sys.platform == "linux" else {}), **variables},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert words in alone.stdout + alone.stderr


def test_ranks_need_not_join():
    job = launch(2, "never_joining")
    assert job.returncode == 0, job.stderr


@pytest.mark.slow
def test_sums_between_simulated_gpus():
    job = launch(2, "on_gpus", before=[ROOT / "tools/simulate_gpu"])
    assert job.returncode == 0, job.stderr
    assert "on NCCL" in job.stdout


def test_the_tutorial_learns_on_two_ranks():
    pytest.importorskip("sklearn")
    job = launch(2, "--epochs", "3", program=ROOT / "tutorials/several_processes.py")
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("accuracy") == 1
    assert float(job.stdout.split()[-1].rstrip("%")) > 85
