"""Reads and writes checkpoints: Lightning's format, holding tensors and plain values only."""

import inspect
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.core.saving import pl_load

from datamodules.errors import UsageError, check_version
from zoo.storage.atomic import replacing
from zoo.storage.records import FORMAT_VERSION, Arguments, Checkpoint
from zoo.storage.upgrade import completed, stored_arguments, upgrade

_LIGHTNING_OPTIONS = ("map_location", "hparams_file", "strict", "weights_only")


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
    return upgrade(Checkpoint, checkpoint, path)


def is_whole(run: Path) -> bool:
    """Whether both checkpoints of a run folder are there, and undamaged."""
    try:
        return all(read(locate(run, which)) for which in ("best", "last"))
    except UsageError:
        return False


def lightning_keywords(cls: type, source: Any, args: Sequence[Any], given: Arguments) -> Arguments:
    """The keywords for Lightning's `load_from_checkpoint`, which calls the constructor first."""
    options = dict(zip(_LIGHTNING_OPTIONS, args, strict=False)) | given
    if options.get("hparams_file") is not None:
        return given
    start = source.tell() if hasattr(source, "tell") else None
    content = pl_load(source, "cpu", options.get("weights_only"))
    if start is not None:
        source.seek(start)
    checkpoint = upgrade(Checkpoint, content, source)
    own = {name: value for name, value in given.items() if name not in _LIGHTNING_OPTIONS}
    arguments = stored_arguments(cls, checkpoint) | own
    if not inspect.getfullargspec(cls).varkw:
        arguments = {k: v for k, v in arguments.items() if k in inspect.signature(cls).parameters}
    return completed(cls, arguments, checkpoint) | given


def write(checkpoint: Mapping[str, Any], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch's writer buries a failed write under an error of its own while it closes.
            if isinstance(error.__context__, OSError | KeyboardInterrupt):
                raise error.__context__ from None
            raise
