"""One long-lived process for one device, so that start-up is paid once. Imports no torch."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any

from zoo.runs.libraries import load_libraries
from zoo.runs.library_noise import without_noise


class Lost(Exception):
    """A worker has died under a job, which another may yet finish."""


class Process:
    """An executor of its own, since a death fails all of an executor's jobs. It is then renewed."""

    def __init__(self, threads: int, environment: Mapping[str, str]) -> None:
        self._setup = threads, dict(environment)
        self._executor: ProcessPoolExecutor | None = None
        self._lock, self._closed = threading.Lock(), False

    def submit(self, call: bytes) -> Future:
        """The function comes pickled, so that only the process imports what it needs."""
        with self._lock:
            if self._closed:
                raise Lost("The worker was stopped.")
            with suppress(BrokenProcessPool):
                if self._executor is not None:
                    self._latest = self._executor.submit(_serve, call)
                    return self._latest
            context = multiprocessing.get_context("spawn")
            self._executor = ProcessPoolExecutor(1, context, _begin, self._setup)
            self._latest = self._executor.submit(_serve, call)
            # Before Python 3.14, an executor has no other way to stop a job that has begun.
            (self._process,) = self._executor._processes.values()
            return self._latest

    def result(self, future: Future) -> Any:
        try:
            return future.result()
        except BrokenProcessPool:
            self._shut_down()  # Only then is the status known.
            raise Lost(f"The worker process died with status {self._process.exitcode}.") from None

    def close(self) -> None:
        self._closed = True
        self._shut_down()

    def _shut_down(self) -> None:
        with self._lock:
            if self._executor is not None:
                if not self._latest.done():
                    self._process.kill()
                self._executor.shutdown()
                self._executor = None


def _begin(threads: int, environment: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    load_libraries()
    import torch

    torch.set_num_threads(threads)


def _serve(call: bytes) -> Any:
    try:
        with without_noise():
            return pickle.loads(call)()
    except KeyboardInterrupt as stop:
        # A signal for this process alone, as from a queue's time limit, must not end the others.
        os._exit(128 + getattr(stop, "signal", signal.SIGINT))
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else 1)
    finally:
        sys.stdout.flush()


def _die_with_parent() -> None:
    # An orphan would go on writing into a folder that a resumed command owns.
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
