"""One turn of one candidate, on whichever worker takes it."""

import shutil
import signal
import threading
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import Callback, Trainer

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.config.resolved import Config
from zoo.experiments.runner import on_device
from zoo.runs.run import train
from zoo.storage.checkpoint import is_whole
from zoo.storage.records import FlagValues, Result


class Deadline(Callback):
    """Ends training at a time. Lightning validates once more, so the turn is not lost."""

    def __init__(self, at: float) -> None:
        self.at, self.reached, self.validating = at, False, 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return _deadline_in, (self.at - time.monotonic(),)  # Another machine has another clock.

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if time.monotonic() >= self.at:
            self.reached = trainer.should_stop = True

    def on_validation_start(self, *_: Any) -> None:
        self._started = time.monotonic()

    def on_validation_end(self, *_: Any) -> None:
        self.validating = time.monotonic() - self._started


def _deadline_in(seconds: float) -> Deadline:
    return Deadline(time.monotonic() + seconds)


class OutOfTime(BaseException):
    """No `Exception`, so that a library does not take it for a failure of its own."""


@contextmanager
def _abandoned_after(seconds: float) -> Iterator[None]:
    """Only the main thread gets signals, and Windows has no timer."""
    in_main = threading.current_thread() is threading.main_thread()
    if seconds > 1e8 or not (in_main and hasattr(signal, "setitimer")):
        yield
        return

    def stop(*_: object) -> None:
        raise OutOfTime

    handler = signal.signal(signal.SIGALRM, stop)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)


class SharedData:
    """The data of one search. Another process reads it for itself, once."""

    def __init__(self, module: GraphDataModule | None, digest: str = "") -> None:
        self._module, self._digest, self._key = module, digest, uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        assert self._module is not None
        return _data_of_search, (self._key, self._module.digest)

    def read(self, config: Config) -> GraphDataModule:
        if self._module is None:
            (module := config.build("data")).prepare_data()
            if module.digest != self._digest:
                raise UsageError("The worker has read other data than the search began with.")
            self._module = module
        return self._module


@cache
def _data_of_search(_key: str, digest: str) -> SharedData:
    return SharedData(None, digest)


class Turn(NamedTuple):
    """How a turn has ended: whether by the clock, and with how long its last validation took."""

    result: Result
    out_of_time: bool
    validating: float


def in_folder(folder: Path) -> FlagValues:
    """Has a run go on from where it has come."""
    return {"run_dir": str(folder), "ckpt_path": str(folder) if is_whole(folder) else None}


def take(
    data: SharedData,
    deadline: Deadline,
    limit: float,
    config: Config,
    folder: Path,
    device: str | None,
) -> Turn | None:
    """`None` if it had to be abandoned after `limit` seconds."""
    if not (changes := in_folder(folder))["ckpt_path"]:
        shutil.rmtree(folder, ignore_errors=True)
    config = config.derive(changes | on_device(config, device))
    options: Any = {"test": False, "quiet": True, "managed": True, "compared": True}
    # A weak candidate is no news. The closing run says what is wrong with the data.
    with warnings.catch_warnings(action="ignore"):
        module = data.read(config)
        try:
            with _abandoned_after(limit):
                run = train(config, data=module, callbacks=[deadline], **options)
        except OutOfTime:
            return None
    return Turn(run.result, deadline.reached, deadline.validating)
