import errno
from unittest.mock import patch

import pytest

from numawise.host.atomic_write import write_atomically


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def test_the_file_keeps_its_mode_and_a_leftover_from_a_crash_is_no_obstacle(path):
    path.chmod(0o600)
    path.with_suffix(".new").write_bytes(b"left over")
    write_atomically(path, b"new", path.with_suffix(".new"))
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    with patch("os.fsync", side_effect=OSError(errno.ENOSPC, "full")), pytest.raises(OSError):
        write_atomically(path, b"new", path.with_suffix(".new"))
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]
