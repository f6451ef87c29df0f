"""Times a decoder from the hub beside `transformers` and llama.cpp, and checks its 8-bit weights.

Each framework and dtype has a process of its own, with the same threads. The speed is that of the
greedy tokens after the first, in the median round. Use a quiet machine.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmark import report
from benchmark.compare import has_package
from benchmark.generate_measure import PROMPT_TOKENS
from benchmark.report import OURS
from benchmark.workloads import cores

Figures = dict[tuple[str, str], dict[str, Any]]  # By framework and dtype.
_PEERS = {"float32": "transformers", "bfloat16": "transformers", "int8": "llama.cpp"}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmark generate", description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or folder")
    add("--python", default=sys.executable, metavar="PATH", help="one that has transformers")
    add("--llama-bench", metavar="PATH", help="llama.cpp's program of that name")
    add("--gguf", type=Path, metavar="FILE", help="the same model for llama.cpp, in Q8_0")
    add("--threads", type=int, default=cores(), help="default: one for each core")
    add("--tokens", type=int, default=64, help="timed in each round (default: 64)")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--text-tokens", type=int, default=2048, help="for the perplexity (default: 2048)")
    options = parser.parse_args(arguments)
    if min(options.threads, options.tokens, options.rounds, options.text_tokens - 1) < 1:
        parser.error("--threads, --tokens and --rounds must be 1 or more, and --text-tokens 2")
    if bool(options.llama_bench) != bool(options.gguf):
        parser.error("--llama-bench and --gguf go together")
    if options.gguf and not options.gguf.is_file():
        parser.error(f"there is no file {options.gguf}")
    for program in filter(None, (options.python, options.llama_bench)):
        if not shutil.which(program):
            parser.error(f"there is no program {program}")
    return options


def _environment(options: argparse.Namespace) -> dict[str, str]:
    paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "OMP_NUM_THREADS": str(options.threads),
        "PYTHONDONTWRITEBYTECODE": "",  # An installed package has its bytecode.
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }


def measure(framework: str, dtype: str, options: argparse.Namespace) -> dict[str, Any] | None:
    """Return one process's figures, or None if it failed. Its errors go to our stderr."""
    print(f"{framework}, {dtype}", file=sys.stderr)
    if framework == "llama.cpp":
        command = [options.llama_bench, "-m", options.gguf, "-t", options.threads, "-ngl", 0]
        command += ["-p", 0, "-d", PROMPT_TOKENS, "-n", options.tokens]
        command += ["-r", options.rounds, "-o", "jsonl"]
    else:
        request = {x: getattr(options, x) for x in ("model", "tokens", "rounds", "text_tokens")}
        command = [sys.executable if framework == OURS else options.python, "-m"]
        command += ["benchmark.generate_measure", framework, json.dumps(request | {"dtype": dtype})]
    done = subprocess.run(
        list(map(str, command)), env=_environment(options), stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        return None
    figures = json.loads(done.stdout.splitlines()[-1])
    if framework != "llama.cpp":
        return figures
    return {
        "speeds": figures["samples_ts"],
        "parameters": figures["model_n_params"],
        "version": f"{figures['build_commit']} ({figures['model_type'].split()[-1]})",
    }


def seconds_to_first_token(options: argparse.Namespace) -> float | None:
    """Run `minigluon generate` for one token, and return when it reported that."""
    command = [sys.executable, "-m", "minigluon", "generate", options.model, "Describe a river."]
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, "--max-new-tokens", "1"],
        env=_environment(options),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        lines = {line: time.perf_counter() - start for line in process.stderr or ()}
    if process.returncode:
        print(*lines, sep="", file=sys.stderr)
        return None
    return next(seconds for line, seconds in lines.items() if line.startswith("1 new token"))


def tables(figures: Figures) -> list[str]:
    speeds = {key: statistics.median(x["speeds"]) for key, x in figures.items()}
    racing, loading = [], []
    for dtype, peer in _PEERS.items():
        ours, theirs = speeds.get((OURS, dtype)), speeds.get((peer, dtype))
        lead = ours / theirs if ours and theirs else None
        racing.append([dtype, report.number(ours), peer, *map(report.number, (theirs, lead))])
        if x := figures.get((OURS, dtype)):
            sizes = (
                x["loaded_bytes"] / 1e6,
                x["peak_bytes"] / 1e6,
                x["peak_bytes"] / x["loaded_bytes"],
            )
            loading.append([dtype, f"{x['perplexity']:.3f}", *map(report.number, sizes)])
    heading = (
        "Perplexity on Python's language reference, and what loading adds to the peak memory. "
        "8-bit weights are loaded as they are stored, and then converted."
    )
    columns = ["Perplexity", "Loaded, MB", "Peak, MB", "Ratio"]
    return [
        report.table("Tokens a second.", [OURS, "Peer", "Its speed", "Lead"], racing, "Weights"),
        report.table(heading, columns, loading, "Weights"),
    ]


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    wanted, notes, problems = {OURS, "transformers", "llama.cpp"}, [], []
    if not has_package(options.python, "transformers"):
        wanted.remove("transformers")
        notes.append("transformers is missing. Install it with torch, or pass `--python PATH`.")
    if not options.llama_bench:
        wanted.remove("llama.cpp")
        notes.append("For llama.cpp, pass `--llama-bench PATH --gguf FILE`.")

    figures: Figures = {}
    for dtype, peer in _PEERS.items():
        for framework in filter(wanted.__contains__, (OURS, peer)):
            if found := measure(framework, dtype, options):
                figures[framework, dtype] = found
            else:
                problems.append(f"{framework} failed in {dtype}.")
    counts = {framework: x["parameters"] for (framework, _), x in figures.items()}
    if len(set(counts.values())) > 1:
        problems.append(f"The parameter counts differ: {counts}.")

    parts = [f"{options.model} on {options.threads} threads.", *tables(figures)]
    if (OURS, "float32") in figures and (OURS, "int8") in figures:
        ratio = figures[OURS, "int8"]["perplexity"] / figures[OURS, "float32"]["perplexity"]
        parts.append(f"8 bits change the perplexity by {ratio - 1:+.2%}.")
    # The first run fills the caches.
    times = [seconds_to_first_token(options) for _ in range(options.rounds + 1)][1:]
    if all(times):
        seconds = statistics.median(filter(None, times))
        parts.append(f"With warm caches, `minigluon generate` gives a token after {seconds:.2f} s.")
    else:
        problems.append("`minigluon generate` failed.")
    parts.append(report.versions({name: x["version"] for (name, _), x in figures.items()}))
    print(*parts, *notes, *problems, sep="\n\n")
    return 1 if problems else 0
