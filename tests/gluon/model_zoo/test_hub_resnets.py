"""The ResNets with weights from the hub, against PyTorch's operators on the same weights."""

import numpy as np
import pytest

from minigluon import MXNetError, nd
from minigluon.gluon.model_zoo import hub, vision


def scores_in_torch(weights, x):
    from torch.nn import functional

    def step(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(step(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for unit in sorted({name[:8] for name in weights if name.startswith("layer")}):
        stride = 2 if f"{unit}.downsample.0.weight" in weights and unit != "layer1.0" else 1
        y = x
        for i, s in enumerate(
            (1, stride, 1) if f"{unit}.conv3.weight" in weights else (stride, 1), 1
        ):
            y = step(y.relu() if i > 1 else y, f"{unit}.conv{i}", f"{unit}.bn{i}", s)
        if f"{unit}.downsample.0.weight" in weights:
            x = step(x, f"{unit}.downsample.0", f"{unit}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


@pytest.mark.parametrize("name", ["resnet18", pytest.param("resnet50", marks=pytest.mark.slow)])
def test_scores_agree_with_pytorch(name):
    torch = pytest.importorskip("torch", reason="the `peers` extra is not installed")
    from safetensors.torch import load_file

    try:
        net = vision.get_model(name, pretrained=True)
    except hub.HubUnreachableError:
        pytest.skip(f"the Hugging Face hub cannot be reached, and {name} is not cached")
    file = hub.ModelFiles(name, "hub", f"timm/{name}.a1_in1k", None).path("model.safetensors")
    x = np.random.RandomState(0).randn(2, 3, 64, 64).astype("float32")
    expected = scores_in_torch(load_file(file), torch.from_numpy(x)).numpy()
    net.hybridize()
    np.testing.assert_allclose(net(nd.array(x)).asnumpy(), expected, rtol=1e-4, atol=1e-4)


def test_a_damaged_or_foreign_file_is_named(tmp_path):
    from safetensors.numpy import save_file

    (tmp_path / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(MXNetError, match=r"model\.safetensors is damaged"):
        vision.resnet18(pretrained=True, root=tmp_path)
    save_file({"fc.bias": np.zeros(1000, "float32")}, tmp_path / "model.safetensors")
    with pytest.raises(MXNetError, match=r"features\.0\.weight"):
        vision.resnet18(pretrained=True, root=tmp_path)
