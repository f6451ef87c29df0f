"""The tracer: what `hybridize()` does. Read `trace`, `expansion` and `compiled` first.

| Module | Its job |
| --- | --- |
| `trace`, `tracer`, `active` | Recording operator calls on symbols |
| `graph`, `annotations` | The operator graph that a trace records |
| `expansion` | From that graph to primitives, for given types |
| `compiled`, `backoff`, `retraces` | Keeping traces and programs, and choosing one for a call |
| `calls`, `nesting`, `state` | A call's Python side: its arguments, guards and side effects |
| `sharing`, `dependencies` | Views and gradients, as imperative code would have them |
| `traced_tape`, `effects` | Gradients that the code takes, and the Python side of a step |
| `mapping` | `vmap` |
| `bounds` | The length of a slice between two symbols |
| `control_flow`, `bodies` | Loops and branches |
| `inference`, `open_sizes` | Types in a graph where some are missing |
| `replay` | Calling a finished graph's operators again |
"""
