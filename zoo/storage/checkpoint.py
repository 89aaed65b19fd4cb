"""Reads and writes checkpoints: Lightning's format, holding tensors and plain values only."""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from datamodules.errors import UsageError, check_version
from zoo.storage.atomic import replacing


def locate(path: str | os.PathLike, which: str = "best") -> Path:
    """`path`, or for a run folder its `best` or `last` checkpoint."""
    path = Path(path).expanduser()
    file = path / f"{which}.ckpt" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"There is no checkpoint at {file}. Give a .ckpt file or a run folder.")
    return file


def read(path: Path) -> dict[str, Any]:
    """The checked content of a checkpoint file: tensors and plain values, with nothing unpickled.

    The values may still name classes. See `named_code` before building anything from them.
    """
    try:
        # torch checks no checksums, and would load damaged weights without a word.
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(damaged)
    except PermissionError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        raise UsageError(
            f"{path} is not a checkpoint, or it is cut short or damaged. Copy it again, "
            "or use the run's other checkpoint."
        ) from error
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UsageError(
            f"{path} is not a zoo checkpoint: it holds something other than tensors and plain "
            "values, and loading that could run code."
        ) from error
    if isinstance(checkpoint, dict):
        check_version(checkpoint, path)
    needed = ("state_dict", "hyper_parameters", "graph_spec", "providers")
    if not isinstance(checkpoint, dict) or not all(key in checkpoint for key in needed):
        raise UsageError(f"{path} is a torch file, but not the checkpoint of a zoo model.")
    return checkpoint


def write(checkpoint: dict[str, Any], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch's writer buries a failed write under an error of its own while it closes.
            if isinstance(error.__context__, OSError | KeyboardInterrupt):
                raise error.__context__ from None
            raise
