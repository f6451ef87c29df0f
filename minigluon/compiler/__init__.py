"""From graphs of primitives to running kernels. Nothing here knows MXNet.

A graph goes through these passes, in this order. `runtime.program.Program` starts them.

    backend.devices.Cpu.prepare          Rewrites that decide what is saved; `Cuda` has its own
    grad.split.Split                     If gradients are wanted: a forward and a backward graph
    ir.simplify.Simplifier               Constant folding and common subexpressions
    grad.saving.to_save                  What is saved, and what backward computes again
    runtime.stages.cut                   Cutting around host calls. The rest is for each stage:
    fuse.operands.with_operands_copied   Copies of operands that a library cannot read
    fuse.sink.sink_views                 Views move toward the inputs
    fuse.writes.with_reads_before_writes An array is read before it is written in place
    fuse.outputs.give_outputs_nodes      One node writes each result
    fuse.segment.segment                 Nodes are grouped into kernels
    fuse.epilogues.with_epilogues        On the CPU, a product is paired with its reader
    fuse.arena.pack                      Temporaries share memory, once each has its layout
    backend.compiling.compile_plan       Source is generated and compiled

Each stage starts with `ir.named.decompose`, for the named nodes that have no routine. On a GPU,
`fuse.loop_batching` and `fuse.checked_writes` come before that.
For prediction, `fuse.channels_last` comes before all these, and `fuse.hoisting` after the first.
The same passes run on free sizes: see `sizes` for what that asks of them.
"""
