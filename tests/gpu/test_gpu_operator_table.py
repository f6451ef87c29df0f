"""The operator table's own tests, with the GPU in place of the compiled CPU target.

By default they are each row's first values and first gradient, and a seeded share of the rest.
"""

import zlib

import pytest
import test_operator_table as table
from gpu_harness import GPU
from op_harness import REFERENCE, Target

from minigluon.compiler.ir.attention import ATTENTIONS
from minigluon.compiler.ir.convolution import CONVOLUTIONS
from minigluon.compiler.ir.pointwise import POINTWISE
from minigluon.compiler.ir.rules import PRIMITIVES
from minigluon.compiler.runtime import program

ONE_IN = 40
ALWAYS = (table.test_values_match_the_reference, table.test_gradients_match_finite_differences)


def cases_of(test):
    """Return the arguments after the target, for each case of a generic test."""
    marks = {
        x.args[0]: x.args[1] for x in getattr(test, "pytestmark", ()) if x.name == "parametrize"
    }
    if "target, row, call" in marks:
        return [x.values[1:] for x in marks["target, row, call"] if x.values[0] is REFERENCE]
    return [(row,) for row in marks["row"]] if marks.keys() == {"target", "row"} else []


def every_case():
    for name, test in vars(table).items():
        for row, *call in cases_of(test) if name.startswith("test_") else ():
            number = row.samples.index(*call) if call else 0
            label = f"{name[5:]}-{row.name}-{number}"
            # A layer's samples differ in kind; other rows' mostly in their attributes.
            wanted = number == 0 or (test is ALWAYS[0] and row.name[0].isupper())
            wanted = wanted and not row.is_numpy  # Its kernels are much the same.
            quick = (wanted and test in ALWAYS) or zlib.crc32(label.encode()) % ONE_IN == 0
            marks = [] if quick else [pytest.mark.slow]
            yield pytest.param(test, (row, *call), id=label, marks=marks)


CASES = list(every_case())


@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy.*")
@pytest.mark.parametrize("test, arguments", CASES)
def test_table(test, arguments):
    with Target("native", GPU).in_use() as target:
        test(target, *arguments)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy.*")
def test_the_default_sample_covers_every_primitive(monkeypatch):
    seen, run = set(), program.Program.run

    def spy(self, *arguments, **options):
        seen.update(node.op for node in self.simplified.nodes)
        return run(self, *arguments, **options)

    monkeypatch.setattr(program.Program, "run", spy)
    with REFERENCE.in_use():  # The graphs are otherwise the same on every device.
        for test, arguments in (case.values for case in CASES if not case.marks):
            test(REFERENCE, *arguments)
    plain = {op for op, x in PRIMITIVES.items() if x.kind not in ("marker", "call", "result")}
    # The CPU decomposes convolutions, which have a file of their own.
    # So has the pointwise table. A GPU decomposes attention.
    assert plain - {"input", *ATTENTIONS, *CONVOLUTIONS, *POINTWISE} <= seen
