"""Two simulated GPUs that run CUDA source thread by thread. The `cupy` beside it is their face."""


class Fault(Exception):
    """Something that a real GPU would get wrong, or would answer with a dead process.

    It is no `RuntimeError`, so that the code under test cannot take it for one of CuPy's errors.
    """
