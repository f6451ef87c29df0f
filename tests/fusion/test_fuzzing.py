"""tools/fuzz passes on right kernels, and notices wrong ones."""

import os
import re
import subprocess
import sys
from pathlib import Path

import fuzzing
import pytest

from minigluon.codegen import cpu

OVERRUN = """
from native_harness import kernel, run
run(kernel("((volatile char *)call->runtime->scratch(call, 0, 64))[call->args[0]] = 1;"), [], [{}])
"""


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]
)
def test_an_awkward_graph_is_the_same_when_compiled(seed):
    fuzzing.check(seed)


def test_a_planted_fault_is_reported_with_its_graph(monkeypatch, tmp_path, capsys):
    generate = cpu.generate

    def storing_too_much(kernel):
        source, args = generate(kernel)
        return re.sub(r"data\d+\[\w+\] = ", r"\g<0>100 + ", source), args

    monkeypatch.setattr(cpu, "generate", storing_too_much)
    assert fuzzing.fuzz(range(2, 3), tmp_path / "progress") == 1
    assert capsys.readouterr().out.endswith("1 graphs ran, and 1 failed: [2].\n")


@pytest.fixture
def sanitizing():
    try:
        return {**os.environ, **fuzzing.sanitizing_environment()}
    except SystemExit as reason:
        pytest.skip(str(reason))


@pytest.mark.slow
def test_the_sanitizer_sees_the_end_of_scratch_memory(sanitizing):
    def errors_of_writing(place):
        command = [sys.executable, "-c", OVERRUN.format(place)]
        folder = Path(__file__).parents[1] / "native"
        return subprocess.run(command, cwd=folder, env=sanitizing, capture_output=True).stderr

    assert errors_of_writing(63) == b""
    assert b"AddressSanitizer" in errors_of_writing(64)


@pytest.mark.slow
def test_a_sanitized_run_reports_its_count(sanitizing):
    command = [sys.executable, fuzzing.__file__, "--graphs", "2", "--seed", "2", "--sanitize"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "2 graphs ran, and 0 failed.\n"), done.stderr
