"""From a simplified graph to a plan: pure functions that choose kernels and layouts."""
