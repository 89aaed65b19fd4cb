"""Runs `zoo` in other processes, which fork from one that has paid for the imports."""

import multiprocessing
import os
import socket
import sys

PRELOADED = ["zoo.experiments.bench"]
# The zoo imports these only when a run comes to need them.
PRELOADED += ["zoo.aggregators", "datamodules.tables.base", "scipy.optimize"]


def context():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    found = multiprocessing.get_context("forkserver")
    found.set_forkserver_preload(PRELOADED)
    return found


def in_another_process(*commands, path=()):
    """`path` goes in front of its `sys.path`."""
    _run([{}], commands, path)


def in_two_processes(*commands):
    in_job(1, 2, *commands)


def in_job(machines, devices, *commands, expect=None):
    """As torchrun would start them. `expect` has each process's exit status, if not 0."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}
    job |= {"TORCHELASTIC_RUN_ID": "test"}
    job |= {"WORLD_SIZE": machines * devices, "LOCAL_WORLD_SIZE": devices}
    ranks = [
        job | {"RANK": rank, "GROUP_RANK": rank // devices, "LOCAL_RANK": rank % devices}
        for rank in range(machines * devices)
    ]
    counts = [f"--trainer.devices={devices}", f"--trainer.num_nodes={machines}"]
    _run(ranks, [[*command, *counts] for command in commands], (), expect)


def _run(environments, commands, path, expect=None):
    commands = [list(map(str, command)) for command in commands]
    processes = [
        context().Process(target=_main, args=({**os.environ, **own}, commands, path))
        for own in environments
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(300)
        assert [process.exitcode for process in processes] == (expect or [0] * len(processes))
    finally:
        for process in processes:
            process.kill()


def _main(environment, commands, path):
    import torch
    from lightning.pytorch.utilities import rank_zero_only

    from zoo.cli import main

    os.environ.clear()
    os.environ.update({name: str(value) for name, value in environment.items()})
    rank_zero_only.rank = int(environment.get("RANK", 0))  # Lightning read it on import.
    sys.path[:0] = map(str, path)
    for command in commands:
        if status := main(command):
            print(command, file=sys.stderr)
            sys.exit(status)
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # The first process may still be writing the checkpoint.
