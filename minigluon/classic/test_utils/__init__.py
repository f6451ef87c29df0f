"""`mx.test_utils`: checks and random inputs for users' own tests.

Suites begin with `from mxnet.test_utils import *`, and count on that for `np`, `mx`, `os` and
the other names that MXNet's module happens to import.
"""

from minigluon.classic.test_utils import (
    comparing,
    consistency,
    datasets,
    dense,
    statistics,
    storage,
    surroundings,
    symbolic,
    tolerances,
)
from minigluon.classic.test_utils.comparing import *  # noqa: F403
from minigluon.classic.test_utils.consistency import *  # noqa: F403
from minigluon.classic.test_utils.datasets import *  # noqa: F403
from minigluon.classic.test_utils.dense import *  # noqa: F403
from minigluon.classic.test_utils.statistics import *  # noqa: F403
from minigluon.classic.test_utils.storage import *  # noqa: F403
from minigluon.classic.test_utils.surroundings import *  # noqa: F403
from minigluon.classic.test_utils.symbolic import *  # noqa: F403
from minigluon.classic.test_utils.tolerances import *  # noqa: F403
from minigluon.support import lazy

_TOPICS = comparing, consistency, datasets, dense, statistics, storage, surroundings, symbolic
_OWN = [name for topic in (*_TOPICS, tolerances) for name in topic.__all__]
_MODULES = (
    "bz2 errno gzip json logging numbers os platform requests struct sys time traceback zipfile"
)

__getattr__ = lazy.borrowing(
    __name__,
    _OWN,
    {name: name for name in _MODULES.split()}
    | {
        "Context": "minigluon:Context",
        "Features": "minigluon.classic.runtime:Features",
        "OrderedDict": "collections:OrderedDict",
        "Symbol": "minigluon.symbol:Symbol",
        "array": "minigluon.ndarray:array",
        "contextmanager": "contextlib:contextmanager",
        "current_context": "minigluon:current_context",
        "getenv": "minigluon.util:getenv",
        "mx": "minigluon",
        "np": "numpy",
        "np_symbol": "minigluon.numpy:_Symbol",
        "npt": "numpy.testing",
        "rnd": "numpy.random",
        "setenv": "minigluon.util:setenv",
        "ss": "scipy.stats",
        "use_np": "minigluon.util:use_np",
    },
)
