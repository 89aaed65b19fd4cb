"""A real Dask scheduler and workers on 127.0.0.1, each a process with folders of its own."""

import asyncio
import logging
import multiprocessing
import os
from multiprocessing import forkserver
from pathlib import Path

import distributed

from tests import forked

# Each command gives each worker a new process, which would import these again.
forked.PRELOADED += ["zoo.experiments.pools.cluster", "zoo.experiments.auto.turn"]
forked.PRELOADED += ["zoo.experiments.trials", "datamodules.sources.table_graph.module"]
LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def own_address(host, port, family):
    """For Dask's, which would point a socket at `host`. Its default host is a public one."""
    assert host == "127.0.0.1", host
    return host


class Servers:
    def __init__(self, folder):
        self.folder, self.processes, self.homes = Path(folder), {}, {}
        self.address = self._start(None, {})

    def add_worker(self, threads=1, version=None, port=0, scheduler=None, **environment):
        options = {"nthreads": threads, "port": port, "version": version}
        return self._start(scheduler or self.address, environment, **options)

    def stop(self, *addresses):
        for address in addresses or list(self.processes)[::-1]:
            self.processes[address].kill()
            self.processes.pop(address).join()

    def left_on_workers(self):
        # `rglob` fails if a worker deletes a folder meanwhile.
        walked = (each for home in self.homes.values() for each in os.walk(home))
        paths = (Path(top, name) for top, inner, files in walked for name in (*inner, *files))
        return [path for path in paths if path.name.startswith("zoo-")]

    def _start(self, scheduler, environment, **options):
        home = self.folder / str(len(list(self.folder.iterdir())))
        home.mkdir()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ZOO_", "XDG_"))}
        # A worker that fetched a data set for itself would find none.
        environment |= {"HOME": str(home), "ZOO_DATA_MIRROR": str(home / "none")}
        context = forked.context()
        forkserver.ensure_running()
        server = {k: v for k, v in vars(forkserver._forkserver).items() if k.endswith(_SHARED)}
        ours, theirs = context.Pipe()
        arguments = theirs, scheduler, home, inherited | environment, server
        # A daemon, as under a nanny.
        process = context.Process(target=_serve, args=arguments, kwargs=options, daemon=True)
        process.start()
        theirs.close()
        address = ours.recv()
        self.processes[address], self.homes[address] = process, home
        return address


_SHARED = ("_address", "_authkey")


def _serve(pipe, scheduler, home, environment, server, version=None, **options):
    import zoo

    os.chdir(home)
    os.environ.clear()
    os.environ.update(environment)
    logging.disable(logging.WARNING)
    distributed.utils._get_ip = own_address
    zoo.__version__ = version or zoo.__version__
    # The training processes fork from the tests' server too, where each would import torch.
    vars(forkserver._forkserver).update(server, ensure_running=lambda: None)
    context = forked.context()
    multiprocessing.get_context = lambda _=None: context

    async def serve():
        if scheduler is None:
            node = distributed.Scheduler(port=0, **LOOPBACK)
        else:
            own = {"local_directory": str(home), "memory_limit": 0}
            node = distributed.Worker(scheduler, **own, **options, **LOOPBACK)
        async with node:
            pipe.send(node.address)
            await node.finished()

    asyncio.run(serve())
