"""Reads and writes the records that are kept as JSON."""

import json
from pathlib import Path
from typing import TypeVar

from datamodules.errors import UsageError
from zoo.storage.atomic import write_text
from zoo.storage.records import Versioned
from zoo.storage.upgrade import upgrade

R = TypeVar("R", bound=Versioned)


def read_record(kind: type[R], path: Path) -> R:
    """The file's record in today's format. One that is damaged or too new is refused."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {type(error).__name__}: {error}") from error
    return upgrade(kind, content, path)


def write_record(record: Versioned, path: Path) -> None:
    write_text(path, json.dumps(record, indent=2, allow_nan=False) + "\n")
