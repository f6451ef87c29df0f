"""Image classifiers, with the structure and the parameter names of MXNet's."""

from typing import Any

from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.vision import (
    densenet,
    hub_resnet,
    inception,
    mobilenet,
    resnet,
    squeezenet,
    vgg,
)
from minigluon.gluon.model_zoo.vision.alexnet import AlexNet, alexnet
from minigluon.gluon.model_zoo.vision.densenet import *  # noqa: F403
from minigluon.gluon.model_zoo.vision.hub_resnet import *  # noqa: F403
from minigluon.gluon.model_zoo.vision.inception import *  # noqa: F403
from minigluon.gluon.model_zoo.vision.mobilenet import *  # noqa: F403
from minigluon.gluon.model_zoo.vision.resnet import *  # noqa: F403
from minigluon.gluon.model_zoo.vision.squeezenet import *  # noqa: F403
from minigluon.gluon.model_zoo.vision.vgg import *  # noqa: F403
from minigluon.support.arguments import choice

__all__ = ["AlexNet", "alexnet", "get_model"]
__all__ += densenet.__all__
__all__ += hub_resnet.__all__
__all__ += inception.__all__
__all__ += mobilenet.__all__
__all__ += resnet.__all__
__all__ += squeezenet.__all__
__all__ += vgg.__all__


def _model_name(function: str) -> str:
    """Return a function's name for `get_model`: `mobilenetv2_0.5` for `mobilenet_v2_0_5`."""
    if not function.startswith(("inception", "mobilenet", "squeezenet")):
        return function
    return ".".join(function.replace("_v", "v").rsplit("_", 1))


_MODELS = {
    _model_name(name): globals()[name]
    for name in __all__
    if name.islower() and not name.startswith("get_")
}


def get_model(name: str, **kwargs: Any) -> HybridBlock:
    """Return the model called `name`, in any case.

    With `pretrained=True`, weights are loaded to `ctx` from the folder `root`, by default
    `~/.mxnet/models`, and downloaded first if they are not there. Other `kwargs`, such as
    `classes` and `prefix`, go to the network.

    >>> get_model("resnet18_v1", classes=10).output
    Dense(512 -> 10, linear)
    """
    name = name.lower() if isinstance(name, str) else name
    return _MODELS[choice("get_model", "name", name, _MODELS)](**kwargs)
