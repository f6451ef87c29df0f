"""`tools/kernel_diff`: how the kernels of a few models changed since a revision."""
