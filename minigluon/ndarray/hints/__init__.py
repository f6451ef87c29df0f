"""The operators' signatures, for editors. `tools/write_stubs` makes the `.pyi` files here.

Annotate a block's `F` with `Operators` to have it completed as `nd` is.
"""

from types import ModuleType as Operators

__all__ = ["Operators"]
