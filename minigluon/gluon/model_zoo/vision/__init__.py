"""Image classifiers, with the structure and the parameter names of MXNet's."""

from typing import Any

from minigluon.arguments import choice
from minigluon.gluon.hybrid import HybridBlock
from minigluon.gluon.model_zoo.vision import resnet
from minigluon.gluon.model_zoo.vision.resnet import *  # noqa: F403

__all__ = ["get_model"]
__all__ += resnet.__all__

_MODELS = {name: vars(resnet)[name] for name in resnet.__all__ if name.startswith("resnet")}


def get_model(name: str, **kwargs: Any) -> HybridBlock:
    """Return the model called `name`, in any case. `kwargs` go to the function of that name.

    >>> get_model("resnet18_v1", classes=10).output
    Dense(512 -> 10, linear)
    """
    name = name.lower() if isinstance(name, str) else name
    return _MODELS[choice("get_model", "name", name, _MODELS)](**kwargs)
