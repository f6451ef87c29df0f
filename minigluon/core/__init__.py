"""What runs a call: the array, dispatch, the tape and the tracer."""
