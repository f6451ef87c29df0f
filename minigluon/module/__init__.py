"""`mx.mod`: training and running a symbol on batches from `mx.io`."""

from minigluon.module.base_module import BaseModule
from minigluon.module.bucketing_module import BucketingModule
from minigluon.module.module import Module
from minigluon.module.python_module import PythonLossModule, PythonModule
from minigluon.module.sequential_module import SequentialModule

__all__ = [
    "BaseModule",
    "BucketingModule",
    "Module",
    "PythonLossModule",
    "PythonModule",
    "SequentialModule",
]
