"""Every Python example of the manual runs, and leaves what its page says.

A page's examples run in order, and share their names. An example takes some things for granted,
such as a network or a folder of photos: the test of its page supplies those, and then looks at the
outcome. Examples with prompts run as doctests, in test_manual.py.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bert_support import SMALL, from_hub
from hub_support import save_tiny_decoder
from PIL import Image

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn
from minigluon.gluon.model_zoo import bert

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"

pytestmark = pytest.mark.usefixtures("on_reference")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def examples_of(page):
    found = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL)
    return [example for example in found if not example.startswith(">>>")]


def run(page, **given):
    """Run all examples of a page, and return the names that they leave."""
    names = {"mx": mx, "nd": nd, "gluon": gluon, "nn": nn, "autograd": autograd, "os": os, **given}
    for number, example in enumerate(examples_of(page)):
        exec(compile(example, f"{page}.md, example {number}", "exec"), names)
    return SimpleNamespace(**names)


def classifier():
    net = nn.Dense(2, in_units=3)
    net.initialize(mx.init.Zero())
    net.hybridize()
    return net


def samples():
    """Return 64 samples whose class is the sign of their first feature."""
    x = nd.random.normal(shape=(64, 3))
    return gluon.data.ArrayDataset(x, (x[:, 0] > 0) * 1)


def has_learned(net):
    return net.weight.data()[1, 0].asscalar() > 0 > net.weight.data()[0, 0].asscalar()


def save_photo(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.randint(0, 256, (40, 50, 3), "uint8")).save(path)


def test_no_page_with_examples_lacks_a_test():
    pages = {path.stem for path in DOCS.glob("*.md") if examples_of(path.stem)}
    untested = {page for page in pages if f"test_{page}" not in globals()}
    assert untested == {"gpu"}  # tests/gpu/test_gpu_manual.py runs that page.


def test_attention():
    page = run("attention")
    np.testing.assert_allclose(page.last.asnumpy(), page.y[:, 9:].asnumpy(), atol=1e-6)


def test_bert():
    from_hub(bert.BERTTokenizer, SMALL)  # Skips the test where there is no hub.
    page = run("bert")
    assert page.states.shape[::2] == (2, 384) and page.pooled.shape == (2, 384)


def test_custom_operators():
    assert run("custom_operators").y.asnumpy().tolist() == [0, 1, 4]


def test_data():
    save_photo("tabby.jpg")
    save_photo("tom.png")
    batch = next(run("data").batches)
    assert batch.data[0].shape == (2, 3, 224, 224) and batch.label[0].asnumpy().tolist() == [0, 1]


def test_debugging(capsys):
    net, x = classifier(), nd.ones((4, 3))
    with mx.config.override(backend="native"):
        run("debugging", net=net, x=x, step=lambda: net(x))
    mx.profiler.dumps(reset=True)
    assert "library  FullyConnected" in capsys.readouterr().out
    assert "<svg" in Path("net.svg").read_text("utf-8")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "ten steps" in {event["name"] for event in events}


def test_detection(capsys):
    run("detection")
    assert re.search(r"0\.9 +0\.7 +-1\.", capsys.readouterr().out)


def test_distributed():
    given = {"net": classifier(), "dataset": samples(), "loss": gluon.loss.SoftmaxCELoss()}
    assert has_learned(run("distributed", **given).net)


def test_export():
    page = run("export")
    x = nd.random.normal(shape=(5, 3))
    np.testing.assert_allclose(page.features(x).relu().asnumpy(), page.loaded(x).asnumpy(), 1e-6)
    assert {"layer.safetensors", "layer.onnx", "model.onnx"} <= set(os.listdir())


def test_hub():
    save_tiny_decoder(
        "HuggingFaceTB/SmolLM2-135M-Instruct", chat_template="{{ messages[0].content }}"
    )
    page = run("hub")
    assert page.texts.shape == (2, 28) and page.model.words.weight.dtype == np.int8
    base, tuned = (page.model_zoo.from_pretrained(name) for name in (page.name, "tuned"))
    assert base(page.tokens).tolist() != tuned(page.tokens).tolist()


def test_hybridize():
    data = nd.array([[1, 2], [-9, 0], [3, 4]])
    encoder = nn.HybridSequential()
    loader = gluon.data.DataLoader(samples(), 16)
    page = run("hybridize", F=nd, data=data, encoder=encoder, Layer=classifier, loader=loader)
    assert page.trainer.optimizer.num_update == 4
    assert (page.weights.shape, page.biases.shape) == ((16, 2, 3), (16, 2))
    assert page.jacobian.asnumpy().tolist() == [[0.25, -0.25], [-0.25, 0.25]]
    assert page.last.asnumpy().tolist() == [4, 6] and len(encoder) == 24
    smoothed = page.Smoothed()
    smoothed.hybridize()
    assert [smoothed(nd.ones(1)).asscalar() for _ in range(2)] == pytest.approx([0.9, 0.81])
    recall = page.Recall()
    recall.hybridize()
    assert [recall(nd.ones((1, 1, 4))).sum().asscalar() for _ in range(3)] == [4, 8, 12]
    gate = page.Gate()
    gate.initialize(mx.init.Zero())
    assert (gate(nd.ones((1, 64))).asnumpy() == 0.5).all()


def test_migrating():
    """The alias lasts for a process."""
    script = "\n".join([*examples_of("migrating"), "import mxnet", "assert mxnet is minigluon"])
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_modules():
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, no_bias=True, name="fc")
    symbol = mx.sym.SoftmaxOutput(scores, name="softmax")
    mx.model.save_checkpoint("resnet-50", 0, symbol, {"fc_weight": nd.zeros((4, 3 * 224**2))}, {})
    page = run("modules", images=mx.io.NDArrayIter(nd.ones((2, 3, 224, 224)), batch_size=1))
    assert page.probabilities.asnumpy().tolist() == [[0.25] * 4] * 2


def test_numpy():
    page = run("numpy")
    assert page.loss.shape == () and page.net.weight.grad().asnumpy().any()


def test_optimizers():
    net, loader = classifier(), gluon.data.DataLoader(samples(), 32)
    given = {"trainer": gluon.Trainer(net.collect_params(), "sgd"), "net": net}
    loss = gluon.loss.SoftmaxCELoss()
    run("optimizers", loss=loss, train_loader=loader, val_loader=loader, **given)
    assert has_learned(net) and os.listdir("checkpoints")


def test_precision():
    net, loader = classifier(), gluon.data.DataLoader(samples(), 8)
    page = run(
        "precision",
        net=net,
        criterion=gluon.loss.SoftmaxCELoss(),
        batches=loader,
        gradients=[parameter.grad() for parameter in net.collect_params().values()],
        parts=loader,
        total_size=64,
    )
    assert has_learned(net) and net.weight.dtype == np.float16
    assert not page.parameters[net.weight.name].grad().asnumpy().any()


def test_pytorch():
    page = run("pytorch")
    assert page.loss.mean().item() < 0.9 and page.net[0].weight.grad_req == "null"
    assert page.net[1].bias.data().tolist() == [0, 0, 0]


def test_safety():
    net, epochs = classifier(), []
    given = {"net": net, "trainer": gluon.Trainer(net.collect_params(), "sgd")}
    for _ in range(2):  # The second run finds the work done.
        run("safety", train_one_epoch=lambda: epochs.append(1), **given)
    assert len(epochs) == 100


def test_vision():
    save_photo("photos/cat/1.jpg")
    save_photo("photos/dog/1.jpg")
    page = run("vision")
    assert page.images.shape == (2, 3, 224, 224) and page.photos.synsets == ["cat", "dog"]
    assert page.net.output.weight.shape == (2, 512)
