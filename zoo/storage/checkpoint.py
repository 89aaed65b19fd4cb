"""Reads and writes checkpoints: Lightning's format, holding tensors and plain values only."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from datamodules.errors import UsageError, check_version
from zoo.storage.atomic import replacing
from zoo.storage.named_code import admit, named_code, named_task
from zoo.storage.providers import with_own_task
from zoo.storage.records import FORMAT_VERSION, Checkpoint
from zoo.storage.signing import is_own
from zoo.storage.upgrade import upgrade


def locate(path: str | os.PathLike, which: str = "best") -> Path:
    """`path`, or for a run folder its `best` or `last` checkpoint."""
    path = Path(path).expanduser()
    file = path / f"{which}.ckpt" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(f"There is no checkpoint at {file}. Give a .ckpt file or a run folder.")
    return file


def read(path: Path) -> Checkpoint:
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
        check_version(checkpoint, path, FORMAT_VERSION)
    needed = ("state_dict", "hyper_parameters", "graph_spec", "providers")
    if not isinstance(checkpoint, dict) or not all(key in checkpoint for key in needed):
        raise UsageError(f"{path} is a torch file, but not the checkpoint of a zoo model.")
    own = is_own(checkpoint)
    return with_own_task(upgrade(Checkpoint, checkpoint | {"own": own}, path))


def is_whole(run: Path) -> bool:
    """Whether both checkpoints of a run folder are there, and undamaged."""
    try:
        return all(read(locate(run, which)) for which in ("best", "last"))
    except UsageError:
        return False


def admit_tasks(tasks: Iterable[str], folder: Path, safe: bool) -> None:
    """For tasks that a folder's results name. A checkpoint of one's own in it vouches for its."""
    named = named_code({"data.task": list(tasks)}) if safe else []
    for file in folder.rglob("best.ckpt") if named else ():
        with suppress(UsageError):
            if named and (checkpoint := read(file))["own"]:
                named = [each for each in named if each not in named_task(checkpoint)]
    admit(named, safe, "folder")


def write(checkpoint: Mapping[str, Any], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch's writer buries a failed write under an error of its own while it closes.
            if isinstance(error.__context__, OSError | KeyboardInterrupt):
                raise error.__context__ from None
            raise
