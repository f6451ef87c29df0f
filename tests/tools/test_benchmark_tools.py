"""tools/benchmark and tools/kernel_diff, at tiny sizes. Nothing here depends on a time."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from benchmark import compare, gpu_compare, on_minigluon, planning, report, weights
from benchmark.workloads import CLASSES, WORKLOADS, target_of

from minigluon.support import config

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=pytest.mark.slow) if x == "resnet18" else x for x in WORKLOADS],
)
def test_every_workload_takes_a_step(name, training):
    workload = WORKLOADS[name]
    with config.override(backend="reference"):
        output = on_minigluon.prepare(workload, workload.tiny, training).step().asnumpy()
    target = target_of(workload, workload.tiny)
    assert output.shape == ((len(target), CLASSES) if workload.optimizer else target.shape)
    assert np.isfinite(output).all() and output.any()


def test_a_run_reports_our_figures_and_how_to_install_a_missing_peer(tmp_path, capsys):
    venv.create(tmp_path / "bare", symlinks=True)
    peer = ["--peers", "jax", "--python", f"jax={tmp_path}/bare/bin/python"]
    quick = ["--size", "tiny", "--rounds", "2", "--seconds", "0"]
    assert compare.main(["layer_norm", *peer, *quick, "--json", f"{tmp_path}/all.json"]) == 0
    printed = capsys.readouterr().out
    assert "| layer_norm |" in printed and "bare/bin/python -m pip install numpy jax" in printed
    row = json.loads((tmp_path / "all.json").read_text())["workloads"]["layer_norm"]
    ours = row["frameworks"]["minigluon"]
    assert row["lead"] is None and None not in ours.values()
    assert [(x["output_shape"], x["parameters"]) for x in ours["rounds"]] == [([2, 3, 8], 16)] * 2


def test_a_peer_that_fails_is_reported_and_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(compare, "find_interpreters", lambda _: ({"jax": "false"}, []))
    assert compare.main(["mlp"]) == 1
    assert "jax failed on mlp." in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    ["mlpp", "--rounds 0", "--python jax", "--python jax=absent", "--json absent/all.json"],
)
def test_bad_options_are_refused_before_anything_runs(arguments):
    with pytest.raises(SystemExit, match="2"):
        compare.parse(arguments.split())


def test_leads_are_over_the_fastest_peer_and_losses_are_drawn():
    def row(title, **times):
        rest = {"cold_s": 1, "warm_s": None, "peak_mib": 1, "rounds": [{"version": "1"}]}
        return report.Row(title, {name: {"step_ms": x, **rest} for name, x in times.items()})

    rows = [row("win", minigluon=1, torch=9, jax=8), row("loss", minigluon=4, torch=2)]
    table = report.markdown("Step", rows, ["minigluon", "torch", "jax"])
    assert "| win | 1.00 | 9.00 | 8.00 | 8.00 |\n| loss | 4.00 | 2.00 | - | 0.500 |" in table
    assert "| Geometric mean |  |  |  | 2.00 |" in table
    shapes = ElementTree.fromstring(report.chart("Step", rows))
    bars = [(float(x.get("x")), float(x.get("width"))) for x in shapes if x.get("height") == "16"]
    (one, win), (start, loss), _ = bars
    assert (start + loss, win) == (one, 3 * loss)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_kernel_diff_shows_what_a_change_does_and_compiles_nothing(tmp_path):
    for folder in ("minigluon", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    environment = {name: x for name, x in os.environ.items() if not name.startswith("GIT_")}
    environment |= {
        "PYTHONPATH": f"{tmp_path}/tools/src",
        "MINIGLUON_CACHE_DIR": f"{tmp_path}/cache",
    }

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    def kernel_diff(revision):
        tool = [sys.executable, "-m", "kernel_diff"]
        return run(*tool, revision, "--models", "gelu_chain")

    run("git", "init")
    run("git", "add", "minigluon")
    revision = run("git", "write-tree").stdout.strip()
    assert [line.split()[-1] for line in kernel_diff(revision).stdout.splitlines()] == ["same"] * 2

    with open(tmp_path / "minigluon" / "support" / "config.py", "a") as file:
        file.write("settings.fusion = False\n")
    printed = kernel_diff(revision).stdout
    before, after = re.search(r"forward +steps: +(\d+) -> +(\d+)  changed", printed).groups()
    assert int(before) < int(after)
    assert "\n+step: tanh\n" in printed and re.search(r"^\+ +#include", printed, re.MULTILINE)
    assert not re.search(rf"{re.escape(str(tmp_path))}|\.py|@@ ", printed)
    assert not list(tmp_path.rglob("*.so"))

    refused = kernel_diff("no-such-revision")
    assert refused.returncode and "cannot read the revision 'no-such-revision'" in refused.stderr


@pytest.mark.slow
def test_the_planning_report_has_both_depths(capsys, monkeypatch):
    monkeypatch.setattr(planning, "_LENGTHS", range(4, 7))
    with config.override(backend="reference"):
        planning.main(["--layers", "1"])
    assert "| Workload | 1 layers | 10 layers |" in capsys.readouterr().out


@pytest.mark.parametrize("precision", gpu_compare.PRECISIONS)
def test_our_side_uses_tf32_exactly_when_the_peers_do(precision, monkeypatch):
    monkeypatch.setenv("MINIGLUON_TF32", "1")
    monkeypatch.setattr(subprocess, "Popen", lambda command, env, **_: env)
    environment = gpu_compare.start(
        gpu_compare.Job(report.OURS, "mlp", precision), gpu_compare.parse([])
    )
    assert config.read(environment).tf32 == (precision == "tf32")


def test_the_weights_report_has_each_dtype(capsys, on_reference):
    weights.main(["--megabytes", "1"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[0] for row in rows] == ["| float32", "| float16", "| bfloat16", "| int8"]
    assert rows[0][2] == "100% |" and all(float(row[1]) > 0 for row in rows)
