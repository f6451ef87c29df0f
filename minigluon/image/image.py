"""The names of `mx.image`, under the module path that they have in MXNet."""

from minigluon.image import *  # noqa: F403
