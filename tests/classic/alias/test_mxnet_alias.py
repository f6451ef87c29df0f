"""`minigluon run` and `alias_as_mxnet`. The alias lasts for a process, so each test starts one."""

import os
import subprocess
import sys
import textwrap

import pytest

import minigluon as mx
from minigluon import cli


def python(*arguments, cwd=None):
    root = os.path.dirname(os.path.dirname(mx.__file__))
    environment = {**os.environ, "PYTHONPATH": root, "MINIGLUON_BACKEND": "reference"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment)


def run_script(folder, text):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(text))
    done = python("-m", "minigluon", "run", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_minigluon_loads_none_of_the_outer_layer():
    done = python("-c", "import sys, minigluon; print(*sys.modules)")
    loaded = set(done.stdout.split())
    assert "minigluon.gluon" in loaded, done.stderr
    outer = "classic gluon.model_zoo.bert image io numpy onnx ops.extended"
    assert not loaded & {"scipy", *(f"minigluon.{name}" for name in outer.split())}


def test_mxnets_paths_give_our_modules_and_hold_mxnets_names(tmp_path):
    text = """
        import importlib, os, pickle, sys
        os.environ["OMP_NUM_THREADS"] = "3"
        import mxnet
        assert "minigluon.ops.extended" not in sys.modules
        import mxnet.gluon.nn.conv_layers, mxnet.image.image, mxnet.ndarray.op
        import mxnet as mx, minigluon
        from mxnet.gluon.nn.conv_layers import MaxPool2D
        from mxnet.gluon.nn.basic_layers import BatchNorm, HybridSequential
        from mxnet.gluon.rnn.rnn_cell import LSTMCell
        from mxnet.ndarray.ndarray import NDArray, zeros
        from mxnet.ndarray.op import *
        from mxnet.optimizer.optimizer import SGD
        from mxnet.symbol.symbol import Group

        assert mx is minigluon and mx.__name__ == "minigluon" and mx.__version__ == "1.9.1"
        assert minigluon.support.config.settings.threads == 3
        for name in [name for name in sys.modules if name.startswith("mxnet.")]:
            assert sys.modules[name] is importlib.import_module("minigluon" + name[5:]), name
        assert relu is mx.nd.op.relu is mx.nd.relu and SGD is mx.optimizer.SGD
        assert mx.image.image.imdecode is mx.image.imdecode
        assert callable(mx.gluon.model_zoo.vision.alexnet)
        from mxnet.gluon.model_zoo.vision.alexnet import AlexNet
        assert callable(mx.gluon.model_zoo.vision.alexnet)
        from mxnet.contrib.ndarray import foreach
        from mxnet.gluon.block import _flatten
        assert mx.nd._internal._mul_scalar(mx.nd.ones(1), 3).asscalar() == 3
        assert mx.nd.broadcast_mul(mx.nd.ones(1), mx.nd.ones(1), axis=-1).asscalar() == 1
        assert mx.Context.__module__ == "mxnet.context" and b"mxnet" not in pickle.dumps(mx.cpu())
        try:
            import mxnet.contrib.tensorrt
        except ModuleNotFoundError as error:
            assert "left out" in str(error)
        try:
            import mxnet.gluon.absent
        except ModuleNotFoundError as error:
            print(error.name)
    """
    assert run_script(tmp_path, text) == "mxnet.gluon.absent\n"


def test_workers_of_every_kind_have_the_alias(tmp_path):
    text = """
        import multiprocessing, subprocess, sys

        class Task:
            def __call__(self):
                import mxnet
                return mxnet.nd.ones(2) * 3

        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(Task()).sum().asscalar(), flush=True)
            subprocess.run([sys.executable, "-c", "import mxnet; print(mxnet.__name__)"])
    """
    assert run_script(tmp_path, text).split() == ["6.0", "6.0", "6.0", "minigluon"]


@pytest.mark.parametrize(
    ("program", "ending"), [(["job.py"], "raise KeyError(1)"), (["-m", "job"], "sys.exit(7)")]
)
def test_a_program_runs_as_under_plain_python(tmp_path, program, ending):
    report = "print(sys.argv, sys.path[0], __name__, sys.warnoptions, sys.flags.optimize)"
    (tmp_path / "job.py").write_text(f"import sys\n{report}\n{ending}\n")
    arguments = [*program, "--help", "-m", "a b"]
    plain = python("-W", "default", "-O", *arguments, cwd=tmp_path)
    ours = python("-W", "default", "-Om", "minigluon", "run", *arguments, cwd=tmp_path)
    assert plain.returncode != 0
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    assert ours.stderr == plain.stderr


def test_one_call_does_the_same_in_a_running_interpreter():
    text = """if True:
        import subprocess, sys, types, minigluon
        assert "minigluon.classic.alias" not in sys.modules and minigluon.__version__ != "1.9.1"
        sys.modules["mxnet"] = types.ModuleType("mxnet")
        try:
            minigluon.alias_as_mxnet()
        except minigluon.MXNetError as error:
            print("already imported" in str(error), flush=True)
        del sys.modules["mxnet"]
        minigluon.alias_as_mxnet()
        minigluon.alias_as_mxnet()
        from mxnet import gluon
        assert gluon is minigluon.gluon
        subprocess.run([sys.executable, "-c", "import mxnet; print(mxnet.__version__)"])
    """
    done = python("-c", text)
    assert done.stdout.split() == ["True", "1.9.1"], done.stderr


def test_run_says_what_it_needs(capsys):
    assert cli.main(["run"]) == 2
    assert "usage: minigluon run SCRIPT" in capsys.readouterr().err
    assert cli.main(["run", "-I", "script.py"]) == 1
    assert "PYTHONPATH" in capsys.readouterr().err


def test_plain_data_cannot_replace_a_child(tmp_path):
    text = """
        from mxnet import gluon
        block = gluon.Block()
        block.part = gluon.nn.Dense(1)
        try:
            block.part = (2,)
        except TypeError as error:
            print(error)
    """
    assert "assign None" in run_script(tmp_path, text)
