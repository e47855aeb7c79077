"""Claiming a folder on a file system without locks."""

import errno
from pathlib import Path

import pytest

from uedlab.util import files
from uedlab.util.errors import UserError
from uedlab.util.files import claimed


def test_a_live_holder_keeps_the_folder_and_a_dead_one_loses_it(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    monkeypatch.setattr(files, "_BEAT_SECONDS", 0.01)
    folder = Path("run")
    with claimed(folder), pytest.raises(UserError, match="another process"), claimed(folder):
        pass
    assert not list(folder.iterdir())
    (folder / ".lease").write_text("left by a killed process")
    monkeypatch.setattr(files, "_LEASE_SECONDS", 0.1)
    with claimed(folder):
        assert "killed" not in (folder / ".lease").read_text()
