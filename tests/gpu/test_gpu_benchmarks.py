"""The benchmark's workloads: how many calls they make, and what their kernels compile to."""

import json
import re
from pathlib import Path

import pytest
from gpu_harness import needs_simulator, python

from minigluon.compiler.backend.cuda import compiler, driver

# Under `machine.idle` nothing is computed, so these run at their real sizes, in their own process.
COUNTS = """
import json
from benchmark import gpu_counts
print(json.dumps(gpu_counts.count({name!r}, "standard")._asdict()))
"""
SOURCES = """
import json, minigluon as mx
from benchmark import on_minigluon, workloads
from minigluon.compiler.backend.cuda import compiler
from simulated_gpu import machine
workload = workloads.WORKLOADS[{name!r}]
with machine.idle(), mx.config.override(cudnn=True):
    setup = workloads.Setup("gpu", {dtype!r})
    on_minigluon.prepare(workload, workload.standard, True, setup).step()
print(json.dumps([source for _, source in compiler._loaded if "index_t" in source]))
"""
ROOT = Path(__file__).parents[2]
pytestmark = needs_simulator


def answer(script, **fields):
    tools = f"import sys; sys.path.append({str(ROOT / 'tools/src')!r})"
    return json.loads(python("-c", tools + script.format(**fields)))


RESNET = pytest.param("resnet18", 9, marks=pytest.mark.slow)


@pytest.mark.parametrize("name, most", [("mlp", 9), ("mlp_step", 4), ("bilstm", 9), RESNET])
def test_with_graphs_a_step_takes_few_calls(name, most):
    counts = answer(COUNTS, name=name)
    assert counts["calls"] <= most < counts["plain_calls"]
    assert counts["moved_bytes"] > 0 and counts["peak_bytes"] > 0


CHAINS = ["gelu_chain", "dropout_add_norm", "masked_softmax", "layer_norm"]
MODELS = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("long_attention", "bilstm", "bert_mini", "resnet18")
]


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "bfloat16"])
@pytest.mark.parametrize("name", CHAINS + MODELS)
def test_kernels_store_vectors_and_neither_divide_integers_nor_spill(name, dtype):
    options, vectors = ["-arch=sm_90", "--ptxas-options=-v", "--no-cache", *compiler.OPTIONS], 0
    for source in answer(SOURCES, name=name, dtype=dtype):
        compiled = driver.compile_source(compiler.with_prelude(source), options)
        assert set(re.findall(r"(\d+) bytes spill", compiled.log)) == {"0"}, source
        assert not re.search(r"\b(div|rem)\.[su](32|64)", compiled.ptx), source
        if re.search(r"mg_pack<(float, [48]|uint16_t, 8)> pack\d+ =", source):
            assert re.search(r"st\.global\.(v4\.\w32|v2\.\w64)", compiled.ptx), source
            vectors += 1
    assert vectors
