"""Refuses an output that cannot be written, or would replace something, before any work."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from datamodules.errors import UsageError
from zoo.storage.folders import own_files


def check_writable(path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"--output must end in {' or '.join(suffixes)}, unlike {path}.")
    if path.is_dir():
        raise UsageError(f"--output must be a file, but {path} is a folder.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {path}: {folder} is not a writable folder.")


def check_output(path: Path, suffixes: tuple[str, ...] = (".csv", ".parquet")) -> None:
    """It must be writable, and none of the files that the zoo keeps, in any letter case."""
    check_writable(path, suffixes)
    for file in (path.parent.resolve() / path.name, Path(os.path.realpath(path))):
        if owner := own_files(file.parent).get(file.name.lower()):
            raise UsageError(
                f"--output would overwrite the {owner}'s own {file}. Name another file."
            )


def check_spares(output: Path, inputs: Iterable[str | os.PathLike]) -> None:
    """The file system says which names are one file, so links and letter case are covered."""
    output = Path(os.path.realpath(output))
    for given in inputs:
        # Text that names no file at all is no input.
        with suppress(OSError, ValueError, RuntimeError):
            if output.samefile(Path(given).expanduser()):
                break
    else:
        return
    raise UsageError(f"The output would overwrite the input {given}. Name another file.")
