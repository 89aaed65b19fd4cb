"""A process for each of this machine's devices. They talk through pipes, and open no port."""

import os
import pickle
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

from datamodules.errors import UsageError, check_range
from zoo.config.resolved import Config
from zoo.experiments.pools.jobs import Job
from zoo.experiments.pools.needs import pickled_names
from zoo.experiments.pools.pool import Pool, Worker
from zoo.experiments.pools.process import Process
from zoo.runs.devices import usable


def places(devices: Sequence[str] | int | None, workers: int | None) -> list[str | None]:
    """Each worker's device. `None` leaves the choice to the run's own settings."""
    check_range("--workers", workers, at_least=1)
    listed = [devices] if isinstance(devices, str | int) else devices or ()
    names = [name for text in listed for name in str(text).lower().split(",")]
    if len(names) == 1 and names[0].isdecimal():
        count = int(names[0])
        check_range("--devices", count, at_least=1)
        has_cuda = torch.cuda.is_available() and usable("auto") != "cpu"
        names = [f"cuda:{n}" if has_cuda else "cpu" for n in range(count)]
    for name in names:
        if not re.fullmatch(r"cpu|mps|cuda:\d+", name):
            raise UsageError(f"--devices takes a count, or cpu, mps and cuda:N, not {name!r}.")
        if (name == "mps" and not torch.backends.mps.is_available()) or (
            name.startswith("cuda") and int(name[5:]) >= torch.cuda.device_count()
        ):
            raise UsageError(f"--devices names {name}, which this machine lacks.")
    return [names[n % len(names)] if names else None for n in range(workers or len(names) or 1)]


class _OtherProcess(Worker):
    def __init__(self, device: str | None, threads: int) -> None:
        super().__init__(device)
        self.process = Process(threads, os.environ)

    def submit(self, job: Job) -> Future:
        return self.process.submit(pickle.dumps(self._call(job)))

    def result(self, future: Future) -> Any:
        return self.process.result(future)


class Processes(Pool):
    def __init__(self, devices: Sequence[str | None]) -> None:
        super().__init__(devices[0])
        self.devices = devices

    @contextmanager
    def opened(self, configs: Sequence[Config]) -> Iterator[None]:
        pickled_names(configs, "--workers and --devices", shares_script=True)
        threads = max(1, torch.get_num_threads() // len(self.devices))
        workers = [_OtherProcess(device, threads) for device in self.devices]
        self.workers = [*workers]
        try:
            yield
        finally:
            with ThreadPoolExecutor(len(workers)) as together:
                list(together.map(Process.close, (each.process for each in workers)))
