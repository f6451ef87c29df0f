"""The disk cache of compiled kernels, with a recorder in NVRTC's place."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from minigluon.compiler.backend.cuda import compiler, driver
from minigluon.support import config

PTX = """
.visible .entry first(
    .param .u64 .ptr .align 1 first_param_0,
    .param .u8 first_param_1,
    .param .align 2 .b8 first_param_2[2]
)
.maxntid 256, 1, 1
{ ld.param.u64 %rd1, [first_param_0]; }
.visible .entry second()
{ }
"""


@pytest.fixture
def cupy(monkeypatch):
    nvrtc = SimpleNamespace(getVersion=lambda: (13, 0))
    module = SimpleNamespace(__version__="14.2.0", cuda=SimpleNamespace(nvrtc=nvrtc))
    monkeypatch.setattr(driver, "_cupy", lambda: module)
    return module


@pytest.fixture
def compiled(cupy, monkeypatch, tmp_path):
    calls = []

    def compile_source(source, options, exports):
        calls.append(source)
        return driver.Compiled(b"\x7fELF\n\0" + source.encode(), PTX, "", {})

    monkeypatch.setattr(driver, "compile_source", compile_source)
    with config.override(cache_dir=tmp_path):
        yield calls


def test_a_second_build_comes_from_disk_with_its_parameters(compiled):
    first, second = compiler.build("a", "90"), compiler.build("a", "90")
    assert first == second and compiled == ["a"]
    assert second.widths == {"first": [8, 1, 2], "second": []}


def test_source_architecture_options_and_version_each_count(compiled, cupy):
    for arguments in (("a", "90"), ("b", "90"), ("a", "80"), ("a", "90", ["-G"])):
        compiler.build(*arguments)
    cupy.cuda.nvrtc.getVersion = lambda: (13, 1)
    compiler.build("a", "90")
    assert len(compiled) == 5


def test_the_simulator_and_a_card_keep_their_cubins_apart(compiled, cupy):
    compiler.build("a", "90")
    cupy.__version__ += "+simulated"
    compiler.build("a", "90")
    assert len(compiled) == 2


def test_no_thread_calls_nvrtc_while_another_is_loading_it(cupy):
    first, intruded, overlaps = threading.Lock(), threading.Event(), []

    def get_version():
        if first.acquire(blocking=False):
            overlaps.append(intruded.wait(0.3))
        intruded.set()
        return 13, 0

    cupy.cuda.nvrtc.getVersion = get_version
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: driver.compiler_version(), range(2)))
    assert overlaps == [False]


def test_a_damaged_entry_is_compiled_again(compiled, tmp_path):
    whole = compiler.build("a", "90")
    (entry,) = tmp_path.glob("cuda/*.kernels")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert compiler.build("a", "90") == whole and len(compiled) == 2


@pytest.mark.parametrize("source", ['#include "mine.h"', '#  include "mine.h"'])
def test_a_source_with_headers_is_never_kept(compiled, source):
    for _ in range(2):
        compiler.build(source, "90")
    assert len(compiled) == 2


@pytest.mark.parametrize("option", ["-include=mine.h", "--pre-include=mine.h"])
def test_nor_is_one_whose_options_bring_a_header(compiled, option):
    for _ in range(2):
        compiler.build("a", "90", [option])
    assert len(compiled) == 2


def test_an_unusable_cache_is_left_alone(compiled, tmp_path):
    (tmp_path / "cuda").write_text("not a folder")
    assert compiler.build("a", "90").cubin.endswith(b"a")
