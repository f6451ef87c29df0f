"""Finding a compiler, and the cache of what it built."""

import os
import shlex
import stat
import subprocess
import threading
import time

import numpy as np
import pytest
from native_harness import kernel, needs_compiler, output_of, python

from minigluon.compiler.backend import cache
from minigluon.compiler.backend.cpu import compiler
from minigluon.compiler.backend.cpu.native import Step, Table
from minigluon.support import config

pytestmark = needs_compiler


def reporting(code):
    return kernel(f"*call->fault = {code};")


def codes(*sources):
    """Load the sources, and return the fault that each reports."""
    return [Table.of([Step(f, [], [])], 0, [], 0).run(())[1] for f in compiler.load(sources)]


def entries(folder):
    return sorted((folder / "cpu").glob("*.so"))


def real_compiler():
    return shlex.join(next(compiler._installed(config.settings.compiler)))


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    return str(path)


def restart():
    """Forget what is in memory, as a new process would."""
    compiler._toolchain.cache_clear()
    compiler._header.cache_clear()


@pytest.fixture
def folder(tmp_path):
    Table.of([], 0, [], 0)  # The runtime comes from the usual cache.
    with config.override(cache_dir=tmp_path / "cache"):
        yield tmp_path / "cache"
    restart()


def test_each_source_gets_its_own_function_or_error(folder):
    good, bad, again = compiler.load([reporting(1), kernel("nonsense;"), reporting(1)])
    assert good == again
    assert isinstance(bad, compiler.CompileError) and "nonsense" in str(bad)
    assert codes(*map(reporting, range(1, 6))) == [1, 2, 3, 4, 5]


def test_a_source_without_a_step_is_an_error(folder):
    (outcome,) = compiler.load(["int other;"])
    assert isinstance(outcome, compiler.CompileError)


def test_a_warm_cache_starts_no_process(folder, monkeypatch):
    codes(reporting(3))
    restart()
    monkeypatch.delattr(subprocess, "Popen")
    assert compiler.available()
    assert codes(reporting(3)) == [3]


@pytest.mark.parametrize("name", ["no-such-compiler", "false", "true", "'unclosed", " "])
def test_a_compiler_that_is_missing_or_broken_is_not_available(name, folder):
    with config.override(compiler=name):
        assert not compiler.available()
        assert isinstance(compiler.load([reporting(1)])[0], compiler.CompileError)


def test_the_compiler_may_have_arguments_and_they_are_part_of_the_key(folder):
    for code in (4, 5):
        with config.override(compiler=f"{real_compiler()} -DCODE={code}"):
            assert codes(reporting("CODE")) == [code]


def test_a_new_compiler_processor_or_header_means_a_new_build(folder, tmp_path, monkeypatch):
    source = '#include "outer.h"\nvoid step(long **call) { *call[3] = CODE + MORE; }'
    headers, real = tmp_path / "headers", real_compiler()
    headers.mkdir()
    monkeypatch.setattr(compiler, "_HEADERS", headers)
    monkeypatch.setattr(compiler, "_PROBE", "void step(void) {}")
    (headers / "outer.h").write_text('#include "inner.h"\n')
    for code, more in [(1, 0), (2, 0), (2, 10)]:
        (headers / "inner.h").write_text(f"#define CODE {code}\n")
        if code == 1 or more:
            wrapper = script(tmp_path / "cc", f'exec {real} -DMORE={more} "$@"')
        restart()
        with config.override(compiler=wrapper):
            assert codes(source) == [code + more]
    before = len(entries(folder))
    monkeypatch.setattr(compiler, "_processor", lambda: "another")
    restart()
    with config.override(compiler=wrapper):
        codes(source)
    assert len(entries(folder)) == before + 2


@pytest.mark.parametrize("damage", ["cut", "flip", "empty", "swap", "no checksum"])
def test_a_damaged_entry_is_built_again(damage, folder):
    codes(reporting(1), reporting(2))
    contents = [path.read_bytes() for path in entries(folder)]
    for path, whole, other in zip(entries(folder), contents, np.roll(range(len(contents)), 1)):
        if damage == "no checksum":
            path.with_suffix(".sum").unlink()
        else:
            flipped = whole[:-900] + bytes([whole[-900] ^ 1]) + whole[-899:]
            ways = {"cut": whole[:2000], "flip": flipped, "empty": b"", "swap": contents[other]}
            path.write_bytes(ways[damage])
        assert cache.find(path.parent, path.stem) is None
    restart()
    assert codes(reporting(1), reporting(2)) == [1, 2]
    assert all(cache.find(path.parent, path.stem) for path in entries(folder))


def test_the_cache_is_private(folder):
    codes(reporting(1))
    for path in [folder, *folder.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize("trouble", ["shared", "shared inside", "foreign", "a file", "read-only"])
def test_a_cache_that_is_unsafe_or_unwritable_is_left_alone(trouble, folder, monkeypatch):
    if trouble == "a file":
        folder.write_text("")
    else:
        (folder / "cpu").mkdir(0o700, parents=True)
    if trouble.startswith("shared"):
        (folder if trouble == "shared" else folder / "cpu").chmod(0o777)
    elif trouble == "foreign":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    elif trouble == "read-only":
        make = os.mkdir

        def refuse(path, *args):  # Permissions would not stop root.
            if os.path.dirname(path) == str(folder / "cpu"):
                raise PermissionError("read-only")
            make(path, *args)

        monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.warns(UserWarning, match="MINIGLUON_CACHE_DIR") as caught:
        assert codes(reporting(1)) + codes(reporting(2)) == [1, 2]
    assert len(caught) == 1
    assert not entries(folder)


def test_the_least_recently_used_entries_and_abandoned_builds_are_removed(folder, monkeypatch):
    codes(reporting(1), reporting(2))
    abandoned, running = (folder / "cpu" / (cache.WORK_PREFIX + name) for name in "ab")
    abandoned.mkdir()
    running.mkdir()
    used, *unused = entries(folder)
    for path in [abandoned, used, *unused]:
        os.utime(path, (time.time() - 10**5,) * 2)
    cache.find(used.parent, used.stem)
    monkeypatch.setattr(cache, "MOST_BYTES", int(2.5 * used.stat().st_size))
    monkeypatch.setattr(cache, "TRIM_ONE_IN", 1)
    codes(reporting(3))
    assert len(entries(folder)) == len(list(used.parent.glob("*.sum"))) == 2
    assert used.exists() and running.exists() and not abandoned.exists()


def test_threads_that_build_the_same_source_get_the_same_function(folder):
    assert compiler.available()
    found = []
    threads = [
        threading.Thread(target=lambda: found.extend(compiler.load([reporting(9)])))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(found) == 4 and len(set(found)) == 1


LOAD_THREE = """
    from minigluon.compiler.backend.cpu import compiler
    sources = ["int step(void) { return %d; }" % code for code in (1, 2, 3)]
    print([library.step() for library in compiler.load_libraries(sources)])
"""


def test_processes_may_fill_one_cache_at_once(folder):
    processes = [python(LOAD_THREE, MINIGLUON_CACHE_DIR=str(folder)) for _ in range(3)]
    assert [output_of(process) for process in processes] == ["[1, 2, 3]"] * 3
    assert {path.suffix for path in (folder / "cpu").iterdir()} == {".so", ".sum"}


def test_a_process_killed_while_it_compiles_leaves_no_entry(folder, tmp_path):
    # The first time, this compiler writes half a library and kills the process that started it.
    wrapper = script(
        tmp_path / "cc",
        f'[ -e {tmp_path}/once ] && exec {real_compiler()} "$@"\n'
        f'touch {tmp_path}/once; while [ "$1" != -o ]; do shift; done\n'
        'echo half > "$2"; kill -9 $PPID',
    )
    killed = python(LOAD_THREE, MINIGLUON_CACHE_DIR=str(folder), CC=wrapper)
    killed.communicate(timeout=120)
    assert killed.returncode == -9 and not entries(folder)
    assert output_of(python(LOAD_THREE, MINIGLUON_CACHE_DIR=str(folder), CC=wrapper)) == "[1, 2, 3]"


@pytest.mark.parametrize("failures", [1, 2])
def test_a_passing_failure_does_not_settle_the_flags(failures, folder, tmp_path):
    def flags():
        command = compiler._toolchain(config.settings.compiler, folder).command
        return command[command.index(compiler._FLAGS[0]) :]

    best = flags()
    wrapper = script(
        tmp_path / "cc",
        f'case "$*" in *"{" ".join(best)}"*) echo >> {tmp_path}/calls\n'
        f"[ $(wc -l < {tmp_path}/calls) -gt {failures} ] || {{ echo no memory; exit 1; }};; esac\n"
        f'exec {real_compiler()} "$@"',
    )
    with config.override(compiler=wrapper):
        assert (flags() == best) == (failures == 1)
        restart()
        assert flags() == best


def test_a_cc_that_cannot_compile_gives_way_to_the_next_compiler(folder, tmp_path, monkeypatch):
    working = script(tmp_path / "gcc", f'PATH={os.environ["PATH"]} exec {real_compiler()} "$@"')
    script(tmp_path / "cc", "echo no developer tools were found; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    with config.override(compiler=None):
        assert codes(reporting(4)) == [4]
        assert compiler.in_use() == [working]


@pytest.mark.slow
def test_the_compiler_extra_is_found_with_no_setting(folder, tmp_path, monkeypatch):
    pytest.importorskip("ziglang")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with config.override(compiler=None):
        assert codes(reporting(5)) == [5]
        assert os.path.basename(compiler.in_use()[0]) == "zig"
    assert not (tmp_path / "home").exists()
