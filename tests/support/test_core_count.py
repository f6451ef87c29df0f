"""The number of threads follows a cgroup's CPU quota."""

import os

import pytest

from minigluon.support import config, cores

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    "groups, files, count",
    [
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 8),
        ("0::/\n", {"cpu.max": "1600000 100000\n"}, 8),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2),
        ("2:cpuset:/x\n1:cpu,cpuacct:/pod\n0::/\n", {**V1, "cpu/cpu.cfs_quota_us": "400000\n"}, 4),
        ("1:cpu:/\n", {**V1, "cpu/cpu.cfs_quota_us": "-1\n"}, 8),
        (None, {}, 8),
    ],
)
def test_the_smallest_limit_counts(tmp_path, monkeypatch, groups, files, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if groups:
        contents["proc/self/cgroup"] = groups
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.usable(tmp_path) == count


def test_a_number_that_is_asked_for_wins(monkeypatch):
    monkeypatch.setattr(cores, "usable", lambda: 3)
    assert [config.read({"OMP_NUM_THREADS": n}).threads for n in ("", "7")] == [3, 7]
