"""tools/fuzz passes on right kernels, and notices wrong ones."""

import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz import __main__ as fuzz_command
from fuzz import comparing

from minigluon.compiler.codegen.cpu import kernels

OVERRUN = """
from native_harness import kernel, run
run(kernel("((volatile char *)call->runtime->scratch(call, 0, 64))[call->args[0]] = 1;"), [], [{}])
"""
TRAPPING_COMPILER = """#!/bin/sh
for x; do
  case $x in *.c) sed -i 's/shared state = /__builtin_trap(); &/' "$x";; esac
done
exec cc "$@"
"""


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]
)
def test_an_awkward_graph_is_the_same_when_compiled(seed):
    comparing.check(seed)


def test_a_planted_fault_is_reported_with_its_graph(monkeypatch, capsys):
    generate = kernels.generate

    def storing_too_much(kernel):
        source, args = generate(kernel)
        return re.sub(r"data\d+\[\w+\] = ", r"\g<0>100 + ", source), args

    monkeypatch.setattr(kernels, "generate", storing_too_much)
    fuzz_command.fuzz(range(2, 3), log := io.StringIO())
    assert log.getvalue() == "2 failed\n"
    assert capsys.readouterr().out.startswith("Graph 2 failed:")


def fuzz(*arguments, **environment):
    command = [sys.executable, "-m", "fuzz", *arguments]
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.slow
def test_a_crash_counts_as_a_failure_and_the_run_goes_on(tmp_path):
    (tmp_path / "cc").write_text(TRAPPING_COMPILER)
    (tmp_path / "cc").chmod(0o700)
    done = fuzz("--graphs", "2", "--seed", "2", CC=str(tmp_path / "cc"))
    assert "Graph 2 ended its process." in done.stdout, done.stderr
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        1,
        "2 graphs ran, and 2 failed: [2, 3].",
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tcc"), reason="needs TinyCC")
def test_tiny_kernels_pass_in_two_processes():
    done = fuzz("--graphs", "20", "--tcc", "--jobs", "2")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "20 graphs ran, and 0 failed.")


@pytest.fixture
def sanitizing():
    try:
        return {**os.environ, **fuzz_command.sanitizing_environment()}
    except SystemExit as reason:
        pytest.skip(str(reason))


@pytest.mark.slow
def test_the_sanitizer_sees_the_end_of_scratch_memory(sanitizing):
    def errors_of_writing(place):
        command = [sys.executable, "-c", OVERRUN.format(place)]
        folder = Path(__file__).parents[1] / "helpers"
        return subprocess.run(command, cwd=folder, env=sanitizing, capture_output=True).stderr

    assert errors_of_writing(63) == b""
    assert b"AddressSanitizer" in errors_of_writing(64)


@pytest.mark.slow
def test_a_sanitized_run_reports_its_count(sanitizing):
    done = fuzz("--graphs", "2", "--seed", "2", "--sanitize")
    assert (done.returncode, done.stdout) == (0, "2 graphs ran, and 0 failed.\n"), done.stderr
