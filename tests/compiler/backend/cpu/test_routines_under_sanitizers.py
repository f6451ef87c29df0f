"""The routines' Hypothesis tests, again under the sanitizers, for each width of vector."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz.__main__ import sanitizing_environment

HERE = Path(__file__).parent
FILES = [
    HERE / "test_narrow_weights.py",
    HERE / "test_native_attention.py",
    HERE / "test_native_depthwise.py",
    HERE / "test_native_library.py",
    HERE / "test_native_matmul.py",
    HERE / "test_native_memos.py",
    HERE.parents[1] / "fuse" / "test_epilogues.py",
]
OLDER = ["-march=haswell", "-march=x86-64"] if platform.machine() == "x86_64" else []


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["", *OLDER])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_no_routine_has_a_fault_in_memory(path, flag):
    try:
        environment = {**os.environ, **sanitizing_environment()}
    except SystemExit as reason:
        pytest.skip(str(reason))
    environment["CC"] += f" {flag}"
    # A sanitizer ends the process at once, and what pytest has captured would be lost.
    command = [sys.executable, "-m", "pytest", "-qxs", "-m", "hypothesis and not gpu", path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
