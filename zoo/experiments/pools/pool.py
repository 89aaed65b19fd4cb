"""Gives each worker one job at a time, and repeats the job of one that dies."""

import shutil
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from zoo.config.python_messages import worded
from zoo.config.resolved import Config
from zoo.experiments.pools.jobs import Failure, Job, attempt
from zoo.experiments.pools.process import Lost

#: A job under which this many workers have died is taken for the cause.
MAX_DEATHS = 3
#: How often a pool is asked for workers that have come or gone.
_LOOK_SECONDS = 0.5


class Worker:
    """This process, on one device. `None` leaves that to the run's own settings."""

    def __init__(self, device: str | None = None) -> None:
        self.device = device

    def submit(self, job: Job) -> Future:
        return settled(self._call(job)())

    def result(self, future: Future) -> Any:
        return future.result()

    def _call(self, job: Job) -> Callable[[], Any]:
        if job.folder.exists() and not job.resumes:
            shutil.rmtree(job.folder)
        return partial(attempt, _run, job.work, job.config, job.changes, job.folder, self.device)


def _run(work: Callable[..., Any], config: Config, changes: Any, *place: Any) -> Any:
    return work(config.derive(changes), *place)


def settled(outcome: Any) -> Future:
    future: Future = Future()
    future.set_result(outcome)
    return future


class Pool:
    """Workers, which exist for the length of `opened`. This one has only the caller's process."""

    #: The seconds so far without any worker, as in a cluster's queue.
    queued = 0.0

    def __init__(self, device: str | None = None) -> None:
        self.workers = [Worker(device)]
        #: For a run that this process must train itself.
        self.device = device

    @contextmanager
    def opened(self, configs: Sequence[Config]) -> Iterator[None]:
        """Refuse workers that cannot run these configs, and at the end stop whatever still runs."""
        yield

    def muster(self, needed: bool) -> None:
        """Bring `workers` up to date. If one is `needed`, wait for it."""

    def spread(self, next_job: Callable[[], Job | None]) -> Iterator[tuple[Job, Any]]:
        """Yield each job with its result or Failure, as they end.

        `next_job` is asked whenever a worker is free, and may answer by the outcomes so far. The
        work ends when it has no job and none is running.
        """
        running: dict[Future, tuple[Worker, Job]] = {}
        waiting: deque[Job] = deque()
        while True:
            if not (running or waiting):
                if (first := next_job()) is None:
                    return
                waiting.append(first)
            self.muster(needed=not running)
            busy = [worker for worker, _ in running.values()]
            for worker in [each for each in self.workers if each not in busy]:
                if (job := waiting.popleft() if waiting else next_job()) is None:
                    break
                running[worker.submit(job)] = worker, job
            for future in wait(running, _LOOK_SECONDS, FIRST_COMPLETED).done:
                worker, job = running.pop(future)
                try:
                    outcome = worker.result(future)
                except Lost as loss:
                    job.deaths += 1
                    if job.deaths < MAX_DEATHS:
                        say(f"{job.name}: {loss} The run is repeated.")
                        waiting.append(job)
                        continue
                    outcome = Failure(f"{loss} It was tried {MAX_DEATHS} times.")
                yield job, outcome


def say(line: str) -> None:
    print(worded(line), file=sys.stderr, flush=True)
