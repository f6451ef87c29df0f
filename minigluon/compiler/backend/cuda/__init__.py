"""The GPU back end: device memory, NVRTC kernels and cuBLAS products, through CuPy."""
