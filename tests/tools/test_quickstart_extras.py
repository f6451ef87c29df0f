"""What `tools/quickstart` asks to have installed, with a recorder in the installer's place."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"


@pytest.mark.parametrize(
    ("arguments", "driver", "simulated", "has_cc", "extras"),
    [
        (["--gpu"], True, False, True, "quickstart,gpu"),
        (["--gpu"], True, True, True, "quickstart"),
        (["--gpu"], False, False, True, "quickstart"),
        ([], True, False, True, "quickstart"),
        ([], False, False, False, "quickstart,compiler"),
    ],
)
def test_large_extras_are_installed_only_where_they_help(
    tmp_path, arguments, driver, simulated, has_cc, extras
):
    shutil.copy(TOOLS / "quickstart", tmp_path)
    for name in ("bash", "dirname", "true"):
        (tmp_path / name).symlink_to(shutil.which(name))
    for name in ["environment", *["nvidia-smi"] * driver, *["cc"] * has_cc]:
        (tmp_path / name).write_text('#!/bin/sh\necho "$1" >&2\necho true\n')
        (tmp_path / name).chmod(0o755)
    environment = {
        "PATH": str(tmp_path),
        "PYTHON": sys.executable,
        "PYTHONPATH": str(TOOLS / "src/simulate_gpu") * simulated,
    }
    command = [tmp_path / "quickstart", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stderr.strip() == extras
