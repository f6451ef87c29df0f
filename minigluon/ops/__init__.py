"""The operators, by topic. Importing this package fills the tables of `registry`."""

from minigluon.ops import (  # noqa: F401
    activations,
    attention,
    binary,
    convolution,
    creation,
    indexing,
    joining,
    mixed_precision,
    normalization,
    ordering,
    pointwise,
    pooling,
    products,
    reductions,
    sampling,
    sequence,
    shapes,
    slicing,
    softmax,
)
