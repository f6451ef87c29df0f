"""The code of tools/benchmark and tools/kernel_diff, which share their models."""
