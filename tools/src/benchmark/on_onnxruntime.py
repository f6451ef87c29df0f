"""The serving workloads in ONNX Runtime, with all its optimizations, as PyTorch exports them."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from pathlib import Path

import onnxruntime

from benchmark import workloads
from benchmark.workloads import Case, Size, Workload

VERSION = onnxruntime.__version__


def export(workload: Workload, size: Size, path: Path) -> None:
    """Write the model to `path`, and the count of its parameters beside it."""
    import torch

    from benchmark import on_torch

    model = on_torch.MODELS[workload.model](size).eval()
    inputs = tuple(map(torch.from_numpy, workloads.inputs_of(workload, size)))
    for parameter in model.parameters():  # Or the exporter would share those that start equal.
        torch.nn.init.normal_(parameter, std=0.02)
    torch.onnx.export(model, inputs, path, opset_version=17, dynamo=False)
    path.with_suffix(".count").write_text(str(sum(x.numel() for x in model.parameters())))


def prepare(workload: Workload, size: Size, training: bool) -> Case:
    """Return the timed step. Another process exports, so that PyTorch's memory is not counted."""
    name = "-".join(map(str, (workload.model, *size.shape, *size[1:])))
    path = Path(tempfile.gettempdir(), f"{name}.onnx")  # `compare` gives each peer its own folder.
    if not path.with_suffix(".count").exists():
        spawn = multiprocessing.get_context("spawn")
        exporter = spawn.Process(target=export, args=(workload, size, path))
        exporter.start()
        exporter.join()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or workloads.cores())
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = dict(zip((x.name for x in session.get_inputs()), workloads.inputs_of(workload, size)))
    count = int(path.with_suffix(".count").read_text())
    return Case(lambda: session.run(None, feed)[0], lambda: count)
