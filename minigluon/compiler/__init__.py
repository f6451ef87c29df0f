"""From graphs of primitives to running kernels. Nothing here knows MXNet."""
