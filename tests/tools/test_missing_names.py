"""The generated list of missing names, and the names that only the alias has."""

import os
import subprocess
import sys
import textwrap

from missing_names import __main__ as tool

import minigluon as mx


def run_aliased(text):
    root = os.path.dirname(os.path.dirname(mx.__file__))
    paths = os.pathsep.join([root, os.path.join(root, "tools")])
    done = subprocess.run(
        [sys.executable, "-m", "minigluon", "run", "-c", textwrap.dedent(text)],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": paths, "MINIGLUON_BACKEND": "reference"},
    )
    assert done.returncode == 0, done.stderr


def test_a_name_is_listed_once_under_its_reason():
    paths = ["mxnet.symbol.contrib.edge_id", "mxnet.ndarray.contrib.edge_id", "mxnet.tvmop"]
    rows = tool.table(paths).splitlines()[2:]
    assert len(rows) == 2 and rows[0].startswith("| `mx`: tvmop |")
    assert rows[1] == "| `mx.ndarray.contrib`: edge_id | the graph samplers belong to DGL |"


def test_each_name_on_the_page_is_missing_and_says_why():
    run_aliased("""
        import operator, re, mxnet
        from missing_names.__main__ import MARK, PAGE

        groups = re.findall(r"`mx\\.?([\\w.]*)`: ([\\w, ]+)", PAGE.read_text().split(MARK)[1])
        assert len(groups) > 10
        for owner, names in groups:
            for name in names.replace(",", " ").split():
                try:
                    operator.attrgetter(f"{owner}.{name}".lstrip("."))(mxnet)
                except AttributeError as error:
                    assert "left out of minigluon" in str(error), error
                else:
                    raise SystemExit(f"{owner}.{name} is there now. Run tools/list_missing.")
    """)


def test_private_names_and_the_executor_group():
    run_aliased("""
        import numpy, mxnet as mx
        from mxnet.module.executor_group import DataParallelExecutorGroup
        from mxnet.ndarray.ndarray import _STORAGE_TYPE_STR_TO_ID
        from mxnet.symbol.numpy import _Symbol

        assert _STORAGE_TYPE_STR_TO_ID["csr"] == 2 and mx.nd.numpy.ones(()).shape == ()
        csr = mx.nd.eye(2).tostype("csr")
        assert csr._num_aux == 2 and csr._aux_type(0) is numpy.int64
        assert csr._aux_data(0).asnumpy().tolist() == [0, 1, 2]

        internal, x = mx.nd._internal, mx.nd.zeros(2)
        assert internal._slice_assign_scalar(x, 2, (1,), (2,)).asnumpy().tolist() == [0, 2]
        assert internal._slice_assign(x, x[:1] + 3, (0,), (1,)).asnumpy().tolist() == [3, 0]
        assert internal._set_value(5, out=x).asnumpy().tolist() == [5, 5]
        rows = mx.nd.eye(2).tostype("row_sparse")
        assert internal._square_sum(rows, axis=1, keepdims=True).stype == "row_sparse"

        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="f")
        group = DataParallelExecutorGroup(
            net, [mx.cpu(0), mx.cpu(1)], [1, 1], [("data", (2, 1))], None, ["f_weight"], True, True
        )
        group.set_params({"f_weight": mx.nd.array([[3]])}, {})
        group.forward(mx.io.DataBatch([mx.nd.array([[1], [2]])]))
        group.backward([mx.nd.ones((2, 1))])
        assert group.get_outputs()[0].asnumpy().tolist() == [[3], [6]]
        assert [x.asscalar() for x in group.grad_arrays[0]] == [1, 2]
        weights = {"f_weight": mx.nd.zeros((1, 1))}
        group.get_params(weights, {})
        assert weights["f_weight"].asscalar() == 3
    """)
