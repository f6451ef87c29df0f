"""`mx.mod`: training and running a symbol on batches from `mx.io`."""

from minigluon.classic.module.base_module import BaseModule
from minigluon.classic.module.bucketing_module import BucketingModule
from minigluon.classic.module.module import Module
from minigluon.classic.module.python_module import PythonLossModule, PythonModule
from minigluon.classic.module.sequential_module import SequentialModule

__all__ = [
    "BaseModule",
    "BucketingModule",
    "Module",
    "PythonLossModule",
    "PythonModule",
    "SequentialModule",
]
