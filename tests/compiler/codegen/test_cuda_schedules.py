"""Which launches a graph becomes on a GPU. Generating them needs neither a GPU nor CuPy."""

import numpy as np
import pytest

import minigluon as mx
from minigluon.compiler import ir
from minigluon.compiler.backend.compiling import plan_for
from minigluon.compiler.backend.cuda import branches
from minigluon.compiler.backend.cuda.cublas import Product
from minigluon.compiler.backend.cuda.steps import tasks_of, works_of
from minigluon.compiler.codegen.cuda.source import reciprocal_of
from minigluon.compiler.fuse.plan import Repeat
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.simplify import simplify


def plan_of(function, *shapes, dtype="float32"):
    inputs = tuple(ir.placeholder(shape, np.dtype(dtype)) for shape in shapes)
    outputs = function(*inputs)
    graph = simplify(ir.Graph(inputs, outputs if isinstance(outputs, tuple) else (outputs,)))
    return plan_for(graph, (), [Access.dense(x.size) for x in inputs], mx.gpu())


def works(function, *shapes, dtype="float32", aligned=True):
    plan = plan_of(function, *shapes, dtype=dtype)
    return [work for _, work in works_of(plan, [aligned] * (plan.inputs + len(plan.results)), 0)]


def entries(function, *shapes, **options):
    return [
        name
        for work in works(function, *shapes, **options)
        for name in (["cublas"] if isinstance(work, Product) else [x.entry for x in work.launches])
    ]


def summing(*axes):
    return lambda x: ir.reduce("sum", x, axes)


def centered(x):
    return x - ir.reduce("sum", x, [1])


@pytest.mark.parametrize(
    ("function", "shape", "expected", "marker"),
    [
        (lambda x: x * x + 1, (500, 1000), ["flat"], "mg_load<4>("),
        (lambda x: ir.transpose(x, (1, 0)) + 1, (40, 70), ["tiled"], "__shared__"),
        (centered, (100, 300), ["by_row"], "__shfl_xor_sync"),
        (centered, (100, 3000), ["by_row"], "__syncthreads"),
        (centered, (6, 100, 64), ["by_lanes"], "__syncthreads"),
        (centered, (8, 100_000), ["by_row", "by_lanes", "by_row"], "chunk"),
        (summing(0), (5000, 64), ["by_lanes", "by_lanes"], "chunk"),
        (summing(0), (1_000_000,), ["by_row", "by_row"], "chunk"),
    ],
)
def test_each_pattern_gets_its_schedule(function, shape, expected, marker):
    assert entries(function, shape) == expected
    (work,) = works(function, shape)
    assert marker in work.source
    assert "atomic" not in work.source


@pytest.mark.parametrize("function", [lambda x: x * 2.5, centered, summing(0)])
def test_a_new_size_of_the_same_class_has_the_same_source(function):
    (first,), (second,) = works(function, (30_000, 512)), works(function, (31_001, 480))
    assert first.source == second.source
    assert first.launches[0].arguments != second.launches[0].arguments


def test_the_grid_of_a_huge_array_is_within_the_limit():
    ((launch,),) = [work.launches for work in works(lambda x: x + x, (2**33,))]
    assert launch.blocks == 2**33 // 2048 and "typedef int64_t index_t" in launch.source


def test_a_misaligned_array_moves_element_by_element():
    (work,) = works(lambda x: x + x, (1 << 20,), aligned=False)
    assert "mg_load<1>(" in work.source and "mg_load<4>(" not in work.source


def test_the_columns_of_resident_rows_are_added_in_the_same_pass():
    def like_a_norms_gradient(x):
        return centered(x), ir.reduce("sum", centered(x) * x, [0])

    (work,) = works(like_a_norms_gradient, (5000, 512))
    assert [launch.entry for launch in work.launches] == ["by_row", "by_lanes"]
    assert sum(work.scratch) < 5000 * 512


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 641, 2**16 + 1, 2**30 + 1, 2**31 - 1])
def test_reciprocals_divide_exactly(divisor):
    multiples = divisor * np.random.randint(0, 2**31 // divisor + 1, 1000)
    numbers = np.concatenate([multiples, multiples - 1, [2**31 - 1]]).clip(0, 2**31 - 1)
    multiplier, shift = reciprocal_of(divisor)
    high = numbers * multiplier >> 32
    assert multiplier < 2**32 and (high + numbers).max() < 2**32
    np.testing.assert_array_equal((high + numbers) >> shift, numbers // divisor)


@pytest.mark.parametrize("turn", range(8))
def test_transposed_operands_and_results_are_not_copied(turn):
    def turned(x, bit):
        return ir.swap_axes(x, 1, 2) if turn & bit else x

    def product(a, b):
        return turned(ir.matmul(turned(a, 1), turned(b, 2)), 4)

    shapes = (2, 5, 3) if turn & 1 else (2, 3, 5), (2, 4, 5) if turn & 2 else (2, 5, 4)
    assert entries(product, *shapes) == ["cublas"]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: ir.slices(x, [slice(0, 2), slice(0, 4), slice(0, 8, 2)]),
        lambda x: ir.slices(x, [slice(0, 2), slice(3, None, -1), slice(0, 4)]),
        lambda x: ir.broadcast_to(ir.slices(x, [slice(0, 1), slice(0, 4), slice(0, 4)]), (2, 4, 4)),
    ],
    ids=["stepped", "reversed", "shared"],
)
def test_a_layout_that_cublas_lacks_is_copied_first(view):
    assert entries(lambda a, b: ir.matmul(view(a), b), (2, 8, 8), (2, 4, 3)) == ["flat", "cublas"]


def test_integer_products_have_a_kernel():
    assert entries(ir.matmul, (2, 3, 5), (2, 5, 4), dtype="int32") == ["by_lanes"]


def test_a_scatter_sorts_equal_lines_of_indices_once():
    def scatter(updates, index):
        return ir.scatter_add(updates, index, 0, 50)

    (work,) = works(scatter, (100, 32), (100, 1), dtype="int64")
    stages = ["sort_runs", "merge_runs", "find_starts", "add_chunks", "scatter_add"]
    assert [launch.entry for launch in work.launches] == stages
    assert work.scratch[0] == 100 * 8


def test_two_independent_loops_run_on_branches_of_their_own():
    def both_ways(xs, state):
        def step(carries, slices):
            new = ir.apply("tanh", carries[0] + slices[0])
            return [new], [new]

        (forth,), (back,) = (ir.scan(step, [state], [xs], reverse)[1] for reverse in (False, True))
        return forth + back

    plan = plan_of(both_ways, (9, 4), (4,))
    tasks = tasks_of(plan)
    placements = branches.place(plan, tasks, 4)
    first, second = (i for i, task in enumerate(tasks) if isinstance(task, Repeat))
    assert placements[first].branch != placements[second].branch
    assert first not in placements[second].waits
    assert placements[-1] == (placements[second].branch, [first])
