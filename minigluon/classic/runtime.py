"""`mx.runtime.Features`: MXNet's build options, answered for this installation."""

from __future__ import annotations

import importlib.util
from collections import OrderedDict
from typing import NamedTuple

from minigluon.compiler.backend.cuda import cudnn, driver
from minigluon.context import num_gpus
from minigluon.support.arguments import choice
from minigluon.support.config import settings

__all__ = ["Feature", "Features", "feature_list"]

# Libraries and build flags of MXNet's that nothing here uses.
_UNUSED = """
    TENSORRT CPU_SSE CPU_SSE2 CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_SSE4A CPU_AVX CPU_AVX2
    OPENMP SSE F16C JEMALLOC BLAS_OPEN BLAS_ATLAS BLAS_MKL BLAS_APPLE MKLDNN CAFFE
    CXX14 SIGNAL_HANDLER DEBUG TVM_OP
"""


class Feature(NamedTuple):
    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """Return every feature. "OPENCV" stands for `mx.image`, which needs Pillow here."""
    gpu = num_gpus() > 0
    states = {
        "CUDA": gpu,
        "CUDA_RTC": gpu,
        "CUDNN": gpu and settings.cudnn and not cudnn.absence(),
        "NCCL": gpu and driver.has_nccl(),
        "DIST_KVSTORE": importlib.util.find_spec("mpi4py") is not None,
        "LAPACK": True,
        "PROFILER": True,
        "OPENCV": importlib.util.find_spec("PIL") is not None,
        "INT64_TENSOR_SIZE": True,
        **dict.fromkeys(_UNUSED.split(), False),
    }
    return [Feature(*state) for state in states.items()]


class Features(OrderedDict[str, Feature]):
    """The features by name. As in MXNet, there is one such object.

    >>> Features().is_enabled("mkldnn")
    False
    """

    _instance: Features | None = None

    def __new__(cls) -> Features:
        if cls._instance is None:
            cls._instance = super().__new__(cls)
        return cls._instance

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def __repr__(self) -> str:
        return str(list(self.values()))

    def is_enabled(self, feature_name: str) -> bool:
        """Tell whether a feature, named in any case, is there."""
        return self[choice(self, "feature_name", str(feature_name).upper(), self)].enabled
