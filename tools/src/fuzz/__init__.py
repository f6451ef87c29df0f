"""`tools/fuzz`: random graphs, and comparing their kernels with NumPy. The tests use them too."""
