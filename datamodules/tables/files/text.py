"""Bytes to text."""

import io

import charset_normalizer

ENCODINGS = "Excel on Windows writes cp1252 in western languages, and its Unicode text is utf-16."


def decoded(content: bytes, encoding: str | None) -> io.TextIOWrapper:
    """Unless it is given, the encoding is Unicode's or else that of Windows in the West."""
    return io.TextIOWrapper(io.BytesIO(content), encoding or _detected(content), newline="")


def other_encoding(error: UnicodeDecodeError) -> str:
    """That of a stream, from the bytes at which it turned out not to be UTF-8."""
    return _detected(error.object[: error.start // 4 * 4 + 4])  # Whole letters of UTF-32.


def _detected(content: bytes) -> str:
    # Judged by more than one character, or among more encodings, short files are misread.
    found = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=9,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if found is None:
        raise UnicodeError
    return found.encoding
