"""Free sizes: running a pass once, so that its result serves every size.

A pass computes with a free size as with an integer, and gets formulas. Where it compares, the
answer comes from an example, and is noted as a *guard*. The result then holds at all sizes that
pass the guards, since the pass would have gone the same way there. This is concolic execution.

Here is a small pass. It lays two buffers out, and pads the rows if they are long:

>>> def lay_out(batch, length):
...     pitch = -(-length // 16) * 16 if length > 16 else length
...     return batch * pitch, batch * pitch + batch

Run it once on free sizes, with (8, 100) as the example:

>>> space = Space(sizes=2)
>>> with Example(space, (8, 100)) as example:
...     offsets = lay_out(symbol(0), symbol(1))
>>> [describe(offset) for offset in offsets]
['16*n0*((n1 + 15) // 16)', '16*n0*((n1 + 15) // 16) + n0']
>>> print(guards := Guards(example))
n1 >= 17

Another size needs no pass. It checks the guards, and evaluates the formulas in one go:

>>> guards.hold((3, 40)), evaluator(offsets)((3, 40)), lay_out(3, 40)
(True, (144, 147), (144, 147))
>>> guards.hold((3, 9))
False

Where a guard fails, `Cases` runs the pass again, with those sizes as the example. A size that
*escapes* to something that needs a real integer is fixed by its guard, which is always right:

>>> with Example(space, (8, 100)) as example:
...     steps = range(symbol(1))
>>> print(Guards(example))
n1 == 100

So any code is right on free sizes. To stay free, a pass uses `least` and `greatest` for `min` and
`max`, `decided` for a choice, and a `size_dict` for keys that hold sizes. A free size is at least
2: sizes 0 and 1 stay plain.
"""

from minigluon.compiler.sizes.examples import Example, Space, Values, current_example
from minigluon.compiler.sizes.formulas import (
    Formula,
    Size,
    decided,
    fixed,
    formula,
    greatest,
    in_example,
    is_free,
    least,
    live,
    mapped,
    symbol,
    symbols_behind,
    with_all_fixed,
)
from minigluon.compiler.sizes.guards import Cases, Guards, describe, evaluator, formulas_in
from minigluon.compiler.sizes.tables import distinct, equal, identity, size_dict

__all__ = [
    "Cases",
    "Example",
    "Formula",
    "Guards",
    "Size",
    "Space",
    "Values",
    "current_example",
    "decided",
    "describe",
    "distinct",
    "equal",
    "evaluator",
    "fixed",
    "formula",
    "formulas_in",
    "greatest",
    "identity",
    "in_example",
    "is_free",
    "least",
    "live",
    "mapped",
    "size_dict",
    "symbol",
    "symbols_behind",
    "with_all_fixed",
]
