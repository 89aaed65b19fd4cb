"""The workers of a Dask scheduler as a pool. They may come and go."""

import os
import pickle
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from distributed import Client, KilledWorker

import zoo
from datamodules.errors import UsageError
from zoo.config.resolved import Config
from zoo.errors import RunFailed
from zoo.experiments.pools import remote, shipping, transfer
from zoo.experiments.pools.jobs import Failure, Job, attempt
from zoo.experiments.pools.needs import Need, needs_of
from zoo.experiments.pools.pool import Pool, Worker, say, settled
from zoo.experiments.pools.process import Lost

#: The variable that says how many seconds to wait for a scheduler without workers.
WAIT, _WAIT_SECONDS = "ZOO_CLUSTER_WAIT", 30
_CONNECT_SECONDS, _LOOK_SECONDS = 10, 0.1


class Cluster(Pool):
    """`given` is a scheduler's address, or a Dask cluster or client, which is left open."""

    def __init__(self, given: Any) -> None:
        has_address = isinstance(given, Client) or hasattr(given, "scheduler_address")
        if not (given.strip() if isinstance(given, str) else has_address):
            raise UsageError(
                "--cluster takes the address of a Dask scheduler, such as tcp://10.0.0.1:8786, "
                f"or in Python a Dask cluster or client, and not {given!r}."
            )
        if getattr(given, "asynchronous", False) or os.name != "posix":
            raise UsageError("--cluster works neither on Windows nor with an asynchronous client.")
        try:
            self._patience = float(os.environ.get(WAIT) or _WAIT_SECONDS)
        except ValueError:
            raise UsageError(f"{WAIT} must be a number of seconds.") from None
        self._given, self._has_begun = given, False
        #: By address: all that are known, and the checks that have yet to admit or refuse one.
        self._known: dict[str, _DaskWorker] = {}
        self._checks: dict[str, Future] = {}
        self.workers, self.device = [], None if torch.cuda.is_available() else "cpu"

    @contextmanager
    def opened(self, configs: Sequence[Config]) -> Iterator[None]:
        self._needs = needs_of(configs)
        with ExitStack() as stack:
            self._client = self._given
            if not isinstance(self._given, Client):
                self._client = stack.enter_context(_connected(self._given))
            self._depot = shipping.Depot(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            stack.callback(lambda: self._dismiss(list(self._known)))
            self.muster(needed=True)
            self._has_begun = True
            yield

    def muster(self, needed: bool) -> None:
        self._look()
        alone, said = 0.0, False
        # The workers that are there at the start are all checked before any of them works.
        while (needed and not self.workers) or (self._checks and not self._has_begun):
            started, checking = time.monotonic(), bool(self._checks)
            if not checking and not said:
                said = True
                say("Waiting for a worker to join the cluster.")
            time.sleep(_LOOK_SECONDS)
            self._look()
            alone += 0 if checking else time.monotonic() - started
            if alone > self._patience and not (self.workers or self._checks or self._awaited):
                raise self._without_workers()
        self.queued += alone

    @property
    def _awaited(self) -> bool:
        """Whether a cluster from Python has asked for more workers, as from a queue of jobs."""
        cluster = getattr(self._given, "cluster", self._given)
        return len(getattr(cluster, "requested", ())) > len(self._known)

    def _without_workers(self) -> Exception:
        waited = f"after {self._patience:g} seconds ({WAIT} sets how long to wait)"
        if self._has_begun:
            return RunFailed(
                f"The cluster has no workers left {waited}. Start some and repeat the command: "
                "finished runs are kept."
            )
        return UsageError(f"The cluster has no workers {waited}. Start some with `dask worker`.")

    def _look(self) -> None:
        try:
            present = self._client.nthreads()
        except Exception as error:
            raise RunFailed(
                "The Dask scheduler no longer answers. Repeat the command once it does: finished "
                f"runs are kept. ({type(error).__name__}: {error})"
            ) from error
        known = self._known.items()
        self._dismiss([at for at, each in known if at not in present or each.gone.is_set()])
        for address in sorted(present.keys() - self._known.keys()):
            worker = self._known[address] = _DaskWorker(self._client, address, self._depot)
            self._checks[address] = worker.thread.submit(worker.check, self._needs)
        for address in [address for address, check in self._checks.items() if check.done()]:
            with suppress(Lost):
                self._admit(self._known[address], self._checks.pop(address).result())

    def _admit(self, worker: "_DaskWorker", survey: remote.Survey) -> None:
        if survey.fault:
            refusal = f"The worker {worker.address} {survey.fault}."
            if not self._has_begun:
                raise UsageError(f"{refusal} Install the same packages on every worker.")
            return warnings.warn(f"{refusal} It gets no run.", stacklevel=1)
        if survey.gpus:
            taken = [each.gpu for each in self._known.values()]
            worker.gpu = min(survey.gpus, key=taken.count)
            worker.device = f"cuda:{survey.gpus.index(worker.gpu)}"
        self.workers.append(worker)
        say(f"Using the worker {worker.address}{f' with {worker.device}' * bool(worker.gpu)}.")

    def _dismiss(self, addresses: list[str]) -> None:
        leaving = [self._known.pop(address) for address in addresses]
        self.workers = [each for each in self.workers if each not in leaving]
        for worker in leaving:
            self._checks.pop(worker.address, None)
            worker.gone.set()
        wait([worker.thread.submit(worker.release) for worker in leaving])
        for worker in leaving:
            worker.thread.shutdown()


def _connected(cluster: Any) -> Client:
    try:
        return Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error.__cause__ or error).rpartition(">: ")[2]
        raise UsageError(
            f"No Dask scheduler answers at {cluster} ({cause}). Give --cluster the address that "
            "`dask scheduler` prints."
        ) from error


class _DaskWorker(Worker):
    """Its `thread` moves the files and waits, so that no worker holds up another."""

    def __init__(self, client: Client, address: str, depot: shipping.Depot) -> None:
        super().__init__()
        self.address, self.gpu = address, ""
        self.thread, self.gone = ThreadPoolExecutor(1), threading.Event()
        self._client, self._depot = client, depot
        self._executor = client.get_executor(workers=[address], pure=False)
        self._ticket: Any = None
        self._has: set[str] = set()

    def check(self, needs: list[Need]) -> remote.Survey:
        try:
            # Another release may have none of this one's functions.
            version = self._await(self._executor.submit(resolve_name, "zoo:__version__"))
            if version != zoo.__version__:
                fault = f"has version {version} of the zoo, and this machine {zoo.__version__}"
                return remote.Survey(fault, [])
            self._ticket = self._client.submit(_hosted("begin"), workers=[self.address], pure=False)
            # A timeout on a future of Dask's own would cancel other threads' results too.
            self._root = self._await(self._executor.submit(str, self._ticket))
            return self._in_process(partial(remote.survey, needs))
        except Exception as error:
            if self.gone.is_set():
                raise Lost from error
            return remote.Survey(f"cannot run the zoo ({type(error).__name__}: {error})", [])

    def submit(self, job: Job) -> Future:
        parcel = attempt(self._depot.pack, job, self._root, self._has)
        if isinstance(parcel, Failure):
            return settled(remote.Reply(parcel, "", []))
        return self.thread.submit(self._run, job, parcel)

    def result(self, future: Future) -> Any:
        reply: remote.Reply = future.result()
        print(reply.said, end="", file=sys.stderr, flush=True)
        for message in reply.warned:
            warnings.warn(message, stacklevel=1)
        return reply.outcome

    def release(self) -> None:
        """The worker then stops its run, and deletes what it was sent."""
        with suppress(Exception):  # Without a scheduler, it does so by itself.
            self._executor.shutdown(wait=False)
            self._client.cancel([self._ticket] if self._ticket is not None else [])

    def _run(self, job: Job, parcel: shipping.Parcel) -> remote.Reply:
        folder, files = shipping.under_root(job.folder), parcel.files
        self._ask("clear", folder)
        if job.resumes:
            files = files | {f"{folder}/{k}": v for k, v in transfer.files_in(job.folder).items()}
        for batch in transfer.batches(files):
            self._ask("store", batch)
        self._has |= parcel.files.keys()
        here, there = (Path(self._root, name) for name in (shipping.under_root(Path()), folder))
        place = here, there, self.device, parcel.environment
        reply = self._in_process(partial(remote.run, parcel.config, job.work, *place))
        shipping.unpack(self._fetched(folder), job.folder, self._root)
        return reply

    def _fetched(self, folder: str) -> Iterator[transfer.Batch]:
        batch = self._ask("fetch", folder, True)
        while batch is not None:
            yield batch
            batch = self._ask("fetch", folder, False)

    def _in_process(self, call: Callable[[], bytes]) -> Any:
        return pickle.loads(self._ask("call", pickle.dumps(call)))

    def _ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of this client's `host.Stay`."""
        task = self._executor.submit(_hosted("serve"), self._root, method, pickle.dumps(arguments))
        if (answer := self._await(task)) is None:
            self.gone.set()  # If a new one has the address, it is checked and sent the data anew.
            raise Lost(f"The worker {self.address} was restarted.")
        if isinstance(answer := pickle.loads(answer), Exception):
            if isinstance(answer, OSError):
                raise OSError(answer.errno, f"{answer.strerror}, on the worker {self.address}")
            raise answer
        return answer

    def _await(self, future: Future) -> Any:
        """Dask would keep a task for ever for the return of a worker that has died."""
        while not self.gone.is_set():
            try:
                return future.result(_LOOK_SECONDS)
            except TimeoutError:
                continue
            except (CancelledError, KilledWorker):
                self.gone.set()
        raise Lost(f"The worker {self.address} has gone.")


def _hosted(name: str) -> Callable[..., Any]:
    """A function of `host`, in a form that a scheduler without the zoo can pass on."""

    def zoo_task(*arguments: Any) -> Any:
        return resolve_name(f"zoo.experiments.pools.host:{name}")(*arguments)

    return zoo_task
