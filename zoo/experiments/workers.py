"""Spreads jobs over devices, one long-lived process each, so that start-up is paid once."""

import multiprocessing
import os
import pickle
import re
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

import torch

from datamodules.errors import UsageError, check_range
from zoo.errors import Refused, RunFailed
from zoo.runs.devices import usable
from zoo.runs.libraries import call_with_libraries
from zoo.runs.library_noise import without_noise
from zoo.storage.atomic import out_of_space

Work = Callable[[Any, str | None], Any]


class Failure(NamedTuple):
    """Why a job gave no result. `mistake` marks a UsageError."""

    message: str
    details: str = ""
    mistake: bool = False


class Halt(NamedTuple):
    """A fault that is not the job's own and would fail every other, so `spread` raises it."""

    error: Exception


class DiskFull(RunFailed):
    """An experiment has stopped, and lost no finished run."""


def halt_for(error: Exception) -> Halt | None:
    if isinstance(error, Refused | DiskFull):
        return Halt(error)
    if out_of_space(error):
        cause = str(error).partition("\n")[0]
        advice = "Free some space and repeat the command: finished runs are kept."
        return Halt(DiskFull(f"The disk is full. {advice} ({cause})"))
    return None


@contextmanager
def halting() -> Iterator[None]:
    """A disk that fills between two jobs gets the same words as one that fills during a job."""
    try:
        yield
    except Exception as error:
        if (halt := halt_for(error)) and halt.error is not error:
            raise halt.error from error
        raise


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


def attempt(work: Work, job: Any, device: str | None) -> Any:
    """The job's result, Failure or Halt. An interruption is none of these, and passes through."""
    try:
        return work(job, device)
    except Exception as error:
        if halt := halt_for(error):
            return halt
        if isinstance(error, UsageError):
            return Failure(str(error), mistake=True)
        first_line = str(error).partition("\n")[0]
        return Failure(f"{type(error).__name__}: {first_line}", traceback.format_exc())


def spread(
    work: Work, jobs: Sequence[Any], devices: Sequence[str | None]
) -> Generator[tuple[Any, Any], None, None]:
    """Yield each job with the outcome of `work(job, device)`, as they finish.

    One worker is this process. Of several, one that dies fails its job and is replaced.
    """
    if len(devices) == 1:
        yield from ((job, _unless_halted(attempt(work, job, devices[0]))) for job in jobs)
        return
    _check_travels(jobs)
    waiting = deque(jobs)
    threads = max(1, torch.get_num_threads() // len(devices))
    busy: dict[Connection, _Worker] = {}

    def employ(worker: _Worker) -> None:
        busy[worker.pipe] = worker
        worker.give(waiting.popleft())

    try:
        for device in devices[: len(jobs)]:
            employ(_Worker(work, device, threads))
        while busy:
            for pipe in wait(list(busy)):
                worker = busy.pop(pipe)  # type: ignore[call-overload]
                job, outcome = worker.job, worker.outcome()
                if not waiting:
                    worker.dismiss()
                elif worker.process.is_alive():
                    employ(worker)
                else:
                    employ(_Worker(work, worker.device, threads))
                yield job, _unless_halted(outcome)
    finally:
        for worker in busy.values():
            worker.process.kill()
            worker.process.join()


class _ImportablePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        in_notebook = not hasattr(sys.modules["__main__"], "__file__")
        if isinstance(value, type) and value.__module__ == "__main__" and in_notebook:
            raise pickle.PicklingError(f"{value.__name__} is defined in no file")
        return NotImplemented


def _check_travels(jobs: Sequence[Any]) -> None:
    try:
        with Path(os.devnull).open("wb") as nowhere:
            _ImportablePickler(nowhere).dump(jobs)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(
            f"Other processes cannot be given these objects ({error}). Move their classes to a "
            "module, or leave out --workers and --devices."
        ) from error


def _unless_halted(outcome: Any) -> Any:
    if isinstance(outcome, Halt):
        raise outcome.error
    return outcome


class _Worker:
    def __init__(self, work: Work, device: str | None, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.device = device
        self.pipe, far_end = context.Pipe()
        serve = pickle.dumps(partial(_serve, work=work, device=device, threads=threads))
        self.process = context.Process(target=call_with_libraries, args=(serve, far_end))
        self.process.start()
        far_end.close()

    def give(self, job: Any) -> None:
        self.job = job
        self.pipe.send(job)

    def outcome(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Failure(f"The worker process died with status {self.process.exitcode}.")

    def dismiss(self) -> None:
        self.pipe.close()
        self.process.join()


def _serve(pipe: Connection, work: Work, device: str | None, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    while True:
        try:
            job = pipe.recv()
        except EOFError:
            return
        with without_noise():
            pipe.send(attempt(work, job, device))


def _die_with_parent() -> None:
    # An orphan would go on writing into a folder that a resumed command owns.
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
