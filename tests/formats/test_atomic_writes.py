import os
import stat
import subprocess
import sys

import pytest

from minigluon.support.atomic import replacing


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    return path


def test_the_old_file_stays_until_the_new_one_is_whole(old):
    with replacing(old) as stream:
        stream.write(b"new")
        stream.flush()
        assert old.read_bytes() == b"old"
    assert old.read_bytes() == b"new"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file_and_no_litter(old, error):
    with pytest.raises(error), replacing(old) as stream:
        stream.write(b"new")
        raise error
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


def test_a_process_that_dies_while_writing_leaves_the_old_file(old):
    script = (
        "import os, sys; from minigluon.support.atomic import replacing\n"
        "with replacing(sys.argv[1]) as stream: stream.write(b'new'); stream.flush(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == 9
    assert old.read_bytes() == b"old"


def test_permissions_are_kept_and_a_link_is_followed(old):
    old.chmod(0o640)
    link = old.with_name("link")
    link.symlink_to(old)
    with replacing(link) as stream:
        stream.write(b"new")
    assert link.is_symlink() and old.read_bytes() == b"new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o640


def test_a_new_file_gets_the_usual_permissions_whatever_its_name(old):
    new = old.with_name("n" * 255)
    with replacing(new):
        pass
    assert new.stat().st_mode == old.stat().st_mode


def test_a_pipe_is_written_rather_than_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(pipe) as stream:
            stream.write(b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()
