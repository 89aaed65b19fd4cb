"""Bytes to text."""

import io

import charset_normalizer

ENCODINGS = "Excel on Windows writes cp1252 in western languages, and its Unicode text is utf-16."


def decoded(content: bytes, encoding: str | None) -> io.TextIOWrapper:
    """Unless it is given, the encoding is Unicode's or else that of Windows in the West."""
    if encoding is None:
        # Judged by more than one character, or among more encodings, short files are misread.
        among = ["utf_8", "utf_16", "utf_32", "cp1252"]
        found = charset_normalizer.from_bytes(
            content,
            steps=1,
            chunk_size=1,
            threshold=9,
            cp_isolation=among,
            preemptive_behaviour=False,
        ).best()
        if found is None:
            raise UnicodeError
        encoding = found.encoding
    return io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
