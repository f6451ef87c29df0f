"""What `import horovod` finds under the alias: the real one, or else `minigluon.distributed`."""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder

if __name__ == "horovod":
    here = os.path.dirname(os.path.abspath(__file__))
    real = PathFinder.find_spec("horovod", [x for x in sys.path if os.path.abspath(x) != here])
    if real is not None and real.loader is not None:
        sys.modules["horovod"] = importlib.util.module_from_spec(real)
        real.loader.exec_module(sys.modules["horovod"])
    else:
        __path__: list[str] = []
        importlib.import_module("mxnet")
        mxnet = sys.modules["horovod.mxnet"] = importlib.import_module("minigluon.distributed")
