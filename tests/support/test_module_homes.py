"""MXNet's names for modules that live elsewhere here."""

import subprocess
import sys


def test_each_is_an_attribute_before_any_import_names_it():
    code = """if True:
        import functools, minigluon as mx
        from minigluon.support import homes

        assert mx.nd.ndarray.NDArray is mx.nd.NDArray
        for path, home in homes.MXNET_MODULES.items():
            if path != "numpy_op_signature":  # Programs import that one.
                module = functools.reduce(getattr, path.split("."), mx)
                assert module.__name__ == f"minigluon.{home}"
    """
    subprocess.run([sys.executable, "-c", code], check=True)
