"""Keeps the memory that one training step frees for the next one."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# The first two are where glibc's own thresholds settle in a program that frees large blocks.
_OWN_MAPPING, _USUALLY_KEPT, _KEPT = 2**25, 2**26, 2**29


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """glibc would return it after each step. Getting it back can take as long as the step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _OWN_MAPPING)
    libc.mallopt(_TRIM_THRESHOLD, _KEPT)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, _USUALLY_KEPT)
