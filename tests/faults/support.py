"""A full disk, and a file that another program holds, as a process meets them."""

from contextlib import contextmanager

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
