"""The manual is true: its examples and short lessons run, and its site builds without a warning."""

import configparser
import doctest
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_prompts_in_the_pages_print_what_they_show():
    results = [
        doctest.testfile(str(page), module_relative=False, encoding="utf-8")
        for page in (ROOT / "docs").glob("*.md")
    ]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)


def lesson(name, capsys):
    runpy.run_path(str(ROOT / "tutorials" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_lesson_on_arrays_finds_slopes_and_weights(capsys):
    said = lesson("arrays.py", capsys)
    assert "[3.0, 12.0, 27.0]" in said and "[6.0, 12.0, 18.0]" in said
    assert "fitted weights: 2.00, -3.00" in said


def test_the_lesson_on_kernels_traces_once_and_shows_one_fused_kernel(capsys):
    said = lesson("hybridize.py", capsys)
    assert "three calls:\n  forward runs on a Symbol\nexplained" in said
    assert "2 kernels (1 fused, 1 library) forward" in said and "mg_sigmoid" in said


def test_the_lesson_on_operators_gets_the_same_numbers_in_each_way(capsys):
    said = lesson("own_operator.py", capsys)
    for way in ("composed", "NumPy"):
        assert f"{way}: values [-0.75, 0.0, 0.5], slopes [0.0625, 1.0, 0.25]" in said


def test_curves_that_cannot_be_saved_are_refused_before_training(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tagger.py", "--curves", str(tmp_path / "absent/loss.png")])
    with pytest.raises(SystemExit):
        lesson("tagger.py", capsys)
    assert "a folder that exists" in capsys.readouterr().err


@pytest.mark.parametrize("folder, pattern", [("docs", "*.md"), ("tutorials", "*.py")])
def test_each_index_is_whole(folder, pattern):
    linked = re.findall(r"\]\((.+?)\)", (ROOT / folder / "README.md").read_text())
    assert {path.name for path in (ROOT / folder).glob(pattern)} <= {"README.md", *linked}


def test_the_architecture_lists_the_import_layers_in_their_order():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    layers = settings["importlinter:contract:layers"]["layers"].strip().splitlines()
    depth = {name: i for i, layer in enumerate(layers) for name in re.findall(r"\w+", layer)}
    table = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.+?) \|", table, re.MULTILINE)
    listed = re.findall(r"`(\w+)/?`", " ".join(cells))
    assert set(listed) == depth.keys() - {"__main__"}
    assert listed == sorted(listed, key=depth.get)


@pytest.mark.slow
def test_the_site_builds_strictly_with_the_generated_operators(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(
        [*command, "--config-file", ROOT / "docs/site/mkdocs.yml"],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tools/src")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    operators = (tmp_path / "api/nd.html").read_text("utf-8")
    assert "Convolution(data, weight, bias=None" in operators and 'id="NDArray.sum"' in operators
    assert 'id="box_nms"' in (tmp_path / "api/nd.contrib.html").read_text("utf-8")
    for page in tmp_path.rglob("*.html"):
        assert not re.search(r'<(script|link)[^>]*="(https?:)?//', page.read_text("utf-8")), page
