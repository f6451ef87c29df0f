"""The schedules of large arrays, on arrays that are small enough to simulate."""

from unittest import mock

from minigluon.compiler.codegen.cuda import schedule


def as_if_large():
    """Return a context in which a thousand threads fill the device. It affects new plans only."""
    return mock.patch.multiple(schedule, _SMALL=0, _BRIEF=2000, _BUSY_THREADS=1 << 10)
