"""What the training process of a cluster's worker is asked to do. Its answers are pickled."""

import io
import os
import pickle
import shutil
import socket
import sys
import warnings
from collections.abc import Callable
from contextlib import chdir, redirect_stderr
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from datamodules.storage.cache import cache_dir
from zoo.config.resolved import Config
from zoo.experiments.pools.jobs import Failure, attempt
from zoo.experiments.pools.needs import Need
from zoo.runs.devices import usable
from zoo.storage.client_paths import as_on_client


class Survey(NamedTuple):
    """What a worker lacks, and for each of its GPUs a name that other workers would give it too."""

    fault: str | None
    gpus: list[str]


class Reply(NamedTuple):
    """A job's result or Failure, with what it has printed for the user and its warnings."""

    outcome: Any
    said: str
    warned: list[str]


def survey(needs: list[Need]) -> bytes:
    sys.path.append(str(Path.cwd()))  # As a command does, for class paths.
    count = torch.cuda.device_count() if usable("auto") != "cpu" else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    names = visible[:count] if any(visible) else range(count)
    fault = next(filter(None, map(Need.fault, needs)), None)
    return pickle.dumps(Survey(fault, [f"{socket.gethostname()} {name}" for name in names]))


def run(
    config: bytes,
    work: Callable[..., Any],
    here: Path,
    folder: Path,
    gpu: str | None,
    environment: dict[str, str],
) -> bytes:
    """`here` stands for the client's working folder, so relative paths lead to the copies."""
    os.environ.update(environment)
    for each in (here, folder.parent, cache_dir()):
        each.mkdir(parents=True, exist_ok=True)
    before, said = {*here.iterdir(), folder}, io.StringIO()
    with chdir(here), redirect_stderr(said), warnings.catch_warnings(record=True) as caught:
        outcome = attempt(_run, config, work, folder, gpu)
    text = said.getvalue()
    # A logger of the user's may write to the working folder. That goes home with the run.
    for stray in set(here.iterdir()) - before:
        folder.mkdir(exist_ok=True)
        shutil.move(stray, folder / stray.name)
        text = text.replace(str(stray), str(folder / stray.name))
    if isinstance(outcome, Failure):
        outcome = Failure(*as_on_client(tuple(outcome)))
    warned = [str(each.message) for each in caught]
    return pickle.dumps(Reply(outcome, *as_on_client((text, warned))))


def _run(pickled: bytes, work: Callable[..., Any], folder: Path, gpu: str | None) -> Any:
    config: Config = _Unpickler(io.BytesIO(pickled)).load()
    may_use_gpu = config.trainer["accelerator"] in ("auto", "gpu", "cuda")
    return work(config, folder, gpu if may_use_gpu else None)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, file: str) -> Any:
        return _shared(file)


@cache
def _shared(file: str) -> Any:
    """An object that Python gave, such as a data frame, which serves all runs."""
    with Path(file).open("rb") as stream:
        return _Unpickler(stream).load()
