"""`mx.np.linalg`."""
