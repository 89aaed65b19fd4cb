"""A full disk, and a file that another program holds, as a process meets them."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def files_limited_to(size):
    """The system refuses to write past `size` bytes of any file, in C libraries too."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def held_open(*names):
    """Windows refuses to replace a file that a spreadsheet has open."""
    replace = Path.replace

    def refusing(source, target):
        if Path(target).name in names:
            raise PermissionError(errno.EACCES, "Access is denied", str(source))
        return replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", refusing)
        yield


@contextmanager
def disk_full_under(folder):
    fsync = os.fsync

    def refusing(descriptor):
        if any(Path(folder).rglob("*.partial.*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", refusing)
        yield
