"""What a newcomer runs first: the README's example, and the program behind tools/quickstart."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_readme_example_learns_and_explains_itself(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert names["loss"].mean().asscalar() < 1  # The target's variance is 8.
    assert "operators became" in capsys.readouterr().out


def test_the_digits_network_passes_97_percent_on_held_out_images(tmp_path):
    command = [sys.executable, ROOT / "tutorials" / "digits.py", "--curves", tmp_path / "loss.svg"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(re.search(r"held-out images: ([\d.]+)%", done.stdout)[1]) >= 97
    assert re.search(r"\d+ operators became \d+ kernels", done.stdout)
    assert "fallback" not in done.stdout and "100%" in done.stderr
    assert "each epoch" in (tmp_path / "loss.svg").read_text()
