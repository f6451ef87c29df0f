"""`minigluon inspect` and `minigluon convert`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from onnx_support import assert_agrees, session_of

from minigluon import cli, gluon, nd, np, npx

pytestmark = pytest.mark.usefixtures("on_reference")


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = gluon.nn.Dense(4, activation="relu", prefix="layer_")
    net.initialize()
    net.hybridize()
    net(nd.ones((2, 3)))
    net.export("m", epoch=7)
    return net


@pytest.fixture
def run(capsys):
    def command(line):
        try:
            code = cli.main(line.split())
        except SystemExit as leaving:
            code = leaving.code
        return code, "".join(capsys.readouterr())

    return command


def test_parameters_go_to_safetensors_and_back(net, run):
    assert run("convert m-0007.params m.safetensors")[0] == 0
    assert run("convert m.safetensors back.params")[0] == 0
    assert (nd.load("back.params")["arg:layer_weight"] == net.weight.data()).asnumpy().all()
    code, text = run("inspect m.safetensors")
    assert code == 0 and "16 elements" in text and "arg:layer_weight  float32  (4, 3)" in text


def test_a_scalar_keeps_its_shape_in_safetensors(net, run):
    npx.save("s.params", {"count": np.array(2.0)})
    assert run("convert s.params s.safetensors")[0] == 0
    assert "count  float32  ()" in run("inspect s.safetensors")[1]


def test_parameters_are_found_under_odd_names_and_late_epochs(net, run):
    net.export("m[é]*", epoch=12345)
    Path("m[é]*-other-0000.params").touch()
    assert run("convert m[é]*-symbol.json m.onnx --input data:1,3")[0] == 0
    assert_agrees("m.onnx", net, nd.ones((2, 3)))


def test_neither_an_ascii_terminal_nor_a_closed_pipe_gives_a_traceback(net):
    nd.save("é.params", {"é": nd.ones(1)})
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "minigluon", "inspect", "é.params"]
    settings = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=settings, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_checkpoint_becomes_onnx(net, run):
    assert run("convert m-symbol.json m.onnx --input data:1,3")[0] == 0
    assert_agrees("m.onnx", net, nd.random.normal(shape=(5, 3)))
    assert (
        "Gemm" in run("inspect m.onnx")[1] and "FullyConnected" in run("inspect m-symbol.json")[1]
    )
    assert run("convert m-symbol.json m.onnx --input data:1,3:float32 --fixed")[0] == 0
    assert session_of("m.onnx").get_inputs()[0].shape == [1, 3]


def test_the_user_chooses_among_several_epochs(net, run):
    net.export("m", epoch=8)
    code, text = run("convert m-symbol.json m.onnx --input data:1,3")
    assert code == 1 and "m-0008.params" in text and "--params" in text
    assert run("convert m-symbol.json m.onnx --input data:1,3 --params m-0008.params")[0] == 0


@pytest.mark.parametrize(
    "line, code, words",
    [
        ("convert m-0007.params out.onnx", 2, "cannot convert"),
        ("convert m-0007.params out.safetensors --fixed", 2, "only for"),
        ("convert m-symbol.json out.onnx --input data:0,3", 2, "write it as"),
        ("convert m-symbol.json out.onnx --input data:1,3:text", 2, "dtype must be"),
        ("convert m-symbol.json out.onnx", 1, "--input data:"),
        ("convert m-symbol.json out.onnx --input data:1,5", 1, "FullyConnected"),
        ("convert m-symbol.json out.onnx --input data:1,3 --input x:1", 1, "has the inputs"),
        ("convert absent.params out.safetensors", 1, "absent.params"),
        ("convert m-0007.params out/m.safetensors", 1, "cannot write"),
        *[
            (f"inspect bad.{end}", 1, f"bad.{end}")
            for end in ("params", "safetensors", "json", "onnx")
        ],
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(line, code, words, net, run):
    if "bad" in line:
        Path(line.split()[1]).write_text("this is no model")
    result, text = run(line)
    assert result == code and words in text and not list(Path().glob("out*"))
