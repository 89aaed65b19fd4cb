"""Printing to a pipe on Windows, whose legacy encoding lacks most of the world's letters."""

import io
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def _reconfigured(encoding: str | None = None, errors: str | None = None) -> Iterator[None]:
    if not isinstance(stream := sys.stdout, io.TextIOWrapper):
        yield
        return
    before = stream.encoding, stream.errors
    stream.reconfigure(encoding=encoding, errors=errors)
    try:
        yield
    finally:
        stream.reconfigure(encoding=before[0], errors=before[1])


def escaping() -> AbstractContextManager[None]:
    """Within it, a letter that the output cannot hold is printed as its code."""
    return _reconfigured(errors="backslashreplace")


def print_file(text: str) -> None:
    """For text that is meant to be saved and read again, which the zoo does as UTF-8."""
    with _reconfigured(encoding="utf-8"):
        print(text, end="")
