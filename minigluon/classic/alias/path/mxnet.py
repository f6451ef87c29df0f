"""What `import mxnet` finds in a new process. It puts minigluon in its own place."""

import importlib.util
import os
import sys

if __name__ == "mxnet":
    if importlib.util.find_spec("minigluon") is None:  # A checkout that is not installed.
        sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 5)))
    del sys.modules["mxnet"]
    importlib.import_module("minigluon.classic.alias.finder").install()
