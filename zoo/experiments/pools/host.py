"""What a Dask worker does for a client. Imports no torch.

It trains in a process of its own, which a signal or a kill can stop, and whose crash the worker
survives. That process and the client's files last for as long as the client holds its ticket: the
future of `begin`. Dask drops that for a client that has ended in any way.
"""

import multiprocessing
import os
import pickle
import re
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distributed import Worker, get_worker

from zoo.experiments.pools import transfer
from zoo.experiments.pools.process import Process

# Lightning would take a run for one rank of the job that started the workers.
_NOT_FOR_RUNS = re.compile(r"SLURM_|TORCHELASTIC_|(LOCAL_|NODE_)?RANK$")
_LOOK_SECONDS = 0.1
#: By worker, which has one device for all its threads and clients.
_devices: dict[str, threading.Lock] = defaultdict(threading.Lock)


class Stay:
    """One client's folder and process. The client calls these methods through `serve`."""

    def __init__(self, worker: Worker) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="zoo-", dir=worker.local_directory)).resolve()
        kept = {name: text for name, text in os.environ.items() if not _NOT_FOR_RUNS.match(name)}
        self.process, self._device = Process(worker.state.nthreads, kept), _devices[worker.id]
        self._outgoing: Iterator[transfer.Batch] = iter(())

    def store(self, batch: transfer.Batch) -> None:
        transfer.store(self.root, batch)

    def call(self, pickled: bytes) -> bytes:
        with self._device:
            return self.process.result(self.process.submit(pickled))

    def clear(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def fetch(self, folder: str, first: bool) -> transfer.Batch | None:
        """The folder's next batch. After the last, the folder is deleted."""
        if first:
            self._outgoing = transfer.batches(transfer.files_in(self.root / folder))
        if (batch := next(self._outgoing, None)) is None:
            self.clear(folder)
        return batch


_stays: dict[str, Stay] = {}


def begin() -> str:
    """The root of a new stay."""
    # A nanny's workers are daemons, which may have no child. Ours ends with its parent anyway.
    multiprocessing.current_process().daemon = False
    # With this setting of the nanny's, the child would get fresh pages for each large tensor.
    os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
    stay = Stay(worker := get_worker())
    _stays[str(stay.root)] = stay
    ticket = worker.get_current_task()
    threading.Thread(target=_end_with, args=(ticket, worker, stay), daemon=True).start()
    return str(stay.root)


def serve(root: str, method: str, arguments: bytes) -> bytes | None:
    """The pickled result or error, since Dask would log the arguments of a task that raises."""
    if (stay := _stays.get(root)) is None:
        return None
    try:
        return pickle.dumps(getattr(stay, method)(*pickle.loads(arguments)))
    except Exception as error:
        return pickle.dumps(error)


def _end_with(ticket: Any, worker: Worker, stay: Stay) -> None:
    while ticket in worker.state.tasks and worker.status.name not in ("closing", "closed"):
        time.sleep(_LOOK_SECONDS)
    del _stays[str(stay.root)]
    stay.process.close()
    shutil.rmtree(stay.root, ignore_errors=True)
