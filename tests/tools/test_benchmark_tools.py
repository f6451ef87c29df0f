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
from benchmark import compare, flops, generate, gpu_compare, on_minigluon, planning, report, weights
from benchmark.workloads import CLASSES, WORKLOADS, batches_of, inputs_of, target_of
from hub_support import save_tiny_decoder

from minigluon.support import config

ROOT = Path(__file__).parents[2]


LARGE = "resnet18", "mobilenet", "serve_resnet"
NAMES = [pytest.param(x, marks=pytest.mark.slow) if x in LARGE else x for x in WORKLOADS]


@pytest.mark.parametrize("name", NAMES)
def test_every_workload_takes_a_step(name, on_reference):
    workload, size = WORKLOADS[name], WORKLOADS[name].tiny
    expected = target_of(workload, size).shape
    if workload.model in ("gpt", "generator"):
        expected = size.shape if workload.forward_only else (*size.shape, size.words)
    elif workload.forward_only or (workload.optimizer and not workload.squares):
        expected = (size.shape[0], CLASSES)
    for training in {False, not workload.forward_only}:
        output = on_minigluon.prepare(workload, size, training).step().asnumpy()
        assert output.shape == expected and np.isfinite(output).all() and output.any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt_train", "ragged_bert", "unet", "bilstm", *LARGE])
def test_the_count_of_arithmetic_is_pytorchs(name):
    torch = pytest.importorskip("torch", reason="the `peers` extra is not installed")
    from benchmark import on_torch
    from torch.utils.flop_counter import FlopCounterMode

    workload, size = WORKLOADS[name], WORKLOADS[name].odd
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = on_torch.MODELS[workload.model](size)
        for batch in batches_of(workload, size):
            model(*(torch.from_numpy(x).to("meta") for x in inputs_of(workload, batch)))
    masked = 0.05 if name == "gpt_train" else 0.001  # It counts the masked half of attention.
    assert flops.of_step(workload, size, False) == pytest.approx(counter.get_total_flops(), masked)


@pytest.mark.slow
def test_the_peers_do_the_same_work_and_quick_rounds_share_a_process(tmp_path, monkeypatch):
    for package in ("torch", "jax", "onnxruntime"):
        pytest.importorskip(package, reason="the `peers` extra is not installed")
    monkeypatch.setenv("MINIGLUON_BACKEND", "reference")
    options = "serve_bert --peers torch jax onnxruntime --size tiny --rounds 2 --seconds 0 --quick"
    assert compare.main([*options.split(), "--json", f"{tmp_path}/all.json"]) == 0
    row = json.loads((tmp_path / "all.json").read_text())["workloads"]["serve_bert"]
    assert len(row["frameworks"]) == 4 and row["of_peak"] > 0
    for first, second in (x["rounds"] for x in row["frameworks"].values()):
        assert first["first_step_s"] == second["first_step_s"] and first != second


def test_the_share_of_the_peak_is_ours_over_the_best_rate():
    def figures(*times):
        rounds = [{"step_ms": x, "version": "1"} for x in times]
        return {"step_ms": times[0], "cold_s": 1, "warm_s": 1, "peak_mib": 1, "rounds": rounds}

    peak = report.Row("product", {"minigluon": figures(8), "jax": figures(5, 4)}, 8e8).best_rate
    rows = [report.Row(x, {"minigluon": figures(2)}, n) for x, n in (("a", 1e8), ("b", None))]
    table = report.markdown("Step", rows, ["minigluon"], peak)
    assert "200 GFLOP/s" in table and "| a | 2.00 | - | 25% |\n| b | 2.00 | - |  |" in table


@pytest.mark.slow
def test_generating_is_reported_and_another_model_for_llama_cpp_is_caught(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("MINIGLUON_BACKEND", "reference")
    folder, program = save_tiny_decoder(tmp_path / "model"), tmp_path / "llama-bench"
    answer = {"samples_ts": [5, 7, 20], "model_n_params": 1, "build_commit": "a", "model_type": "Q"}
    program.write_text(f"#!/bin/sh\necho '{json.dumps(answer)}'\n")
    program.chmod(0o700)
    options = f"--llama-bench {program} --gguf {program} --python false --tokens 2 --rounds 1"
    assert generate.main([str(folder), *options.split(), "--text-tokens", "40"]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"\| int8 \| [\d,.]+ \| llama.cpp \| 7.00 \| [\d,.]+ \|", printed)
    for words in ("change the perplexity", "gives a token after", "transformers is missing"):
        assert words in printed
    assert "The parameter counts differ" in printed and "failed" not in printed


@pytest.mark.parametrize("arguments", ["--tokens 0", "--llama-bench sh", "--python absent"])
def test_bad_options_for_generating_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        generate.parse(arguments.split())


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
    monkeypatch.setattr(planning, "_BATCHES", range(2, 4))
    with config.override(backend="reference"):
        planning.main(["--layers", "1"])
    printed = capsys.readouterr().out
    assert "| Workload | 1 layers | 10 layers |" in printed and "6 shapes keep " in printed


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
