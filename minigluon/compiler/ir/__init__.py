"""The primitive graph: typed, immutable values and the functions that build them.

Importing a module of primitives also enters their records in `rules.PRIMITIVES`.
"""

# ruff: noqa: F401

from minigluon.compiler.ir import attention, convolution
from minigluon.compiler.ir.composites import (
    along,
    clamp,
    concatenate,
    flip,
    pad,
    positions,
    slice_along,
    swap_axes,
    widen,
)
from minigluon.compiler.ir.generators import iota, random_bits
from minigluon.compiler.ir.graph import Graph
from minigluon.compiler.ir.host import collective, host_call
from minigluon.compiler.ir.loop import region, scan
from minigluon.compiler.ir.markers import (
    custom_gradient,
    joint_gradient,
    loss,
    stop_gradient,
    zero_gradient,
)
from minigluon.compiler.ir.pointwise import apply, require
from minigluon.compiler.ir.primitives import (
    argsort,
    cumsum,
    gather,
    matmul,
    reduce,
    scatter_add,
    top,
)
from minigluon.compiler.ir.segments import scatter_max
from minigluon.compiler.ir.value import (
    Origin,
    Type,
    Value,
    broadcast_shapes,
    broadcast_to,
    cast,
    common_dtype,
    constant,
    originating,
    placeholder,
    where,
)
from minigluon.compiler.ir.views import (
    fold,
    place,
    reshape,
    slices,
    strided_slice,
    transpose,
    window,
)
from minigluon.compiler.ir.writes import overwrite
