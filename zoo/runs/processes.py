"""Starts and joins a job's processes before Lightning would, so that they can share a folder."""

import atexit
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch.distributed
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.module import GraphModule
from zoo.training import internals
from zoo.training.distributed import refusing_together

# After a process dies, the first one has this long to notice, save and leave by itself.
_PATIENCE_SECONDS = 20.0
_saves: list[Callable[[], None]] = []


def check_strategy(trainer: Trainer) -> None:
    # A script may import ipykernel too, but only a running kernel imports its app.
    if trainer.world_size > 1 and "ipykernel.kernelapp" in sys.modules:
        raise UsageError("Several devices need a script or the command line, not a notebook.")
    known = isinstance(strategy := trainer.strategy, SingleDeviceStrategy | DDPStrategy)
    if not known or (strategy.launcher and not internals.launches_scripts(strategy.launcher)):
        raise UsageError("--trainer.strategy must be auto or ddp: no other strategy is supported.")


def join(trainer: Trainer) -> None:
    """Start this machine's other processes unless a launcher has, and connect to them all."""
    strategy = trainer.strategy
    if not isinstance(strategy, DDPStrategy):
        return
    environment, launcher = strategy.cluster_environment, strategy.launcher
    assert environment is not None and launcher is not None
    try:
        environment.validate_settings(trainer.num_devices, trainer.num_nodes)
    except ValueError as error:
        raise UsageError(f"{error} Set --trainer.devices and --trainer.num_nodes.") from error
    if strategy.root_device.type == "cuda" and not torch.distributed.is_nccl_available():
        # As on Windows. Lightning would ask for NCCL all the same.
        internals.choose_backend(strategy, strategy.process_group_backend or "gloo")
    if not environment.creates_processes_externally:
        if trainer.num_nodes > 1 and "MASTER_ADDR" not in os.environ:
            raise UsageError(
                "--trainer.num_nodes needs a launcher, such as torchrun or SLURM, or else "
                "MASTER_ADDR, MASTER_PORT and NODE_RANK on each machine."
            )
        children = internals.start_children(launcher)
        atexit.register(_end, children)
        threading.Thread(target=_watch, args=(children,), daemon=True).start()
    if not torch.distributed.is_initialized():
        # gloo's threads can abort an interpreter that shuts down around them.
        atexit.register(_leave)
    launcher.launch(strategy.setup_environment)


def attach(trainer: Trainer, model: GraphModule, data: GraphDataModule) -> GraphDataModule:
    """Read the data and build the model on all processes, after one download on each machine."""
    if trainer.local_rank == 0:
        # Before joining, so that a mistake shows before any child is started.
        model.attach(data)
    join(trainer)
    trainer.strategy.barrier()
    with refusing_together(trainer.world_size):
        return model.attach(data)


@contextmanager
def saving_if_blocked(save: Callable[[], None]) -> Iterator[None]:
    """NCCL may wait for a dead process without an error. Another thread then calls `save`."""
    _saves.append(save)
    try:
        yield
    finally:
        _saves.remove(save)


def _leave() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _watch(children: list[subprocess.Popen]) -> None:
    while not (failed := [child for child in children if child.poll()]):
        time.sleep(0.5)
    time.sleep(_PATIENCE_SECONDS)
    print(f"zoo: error: A process ended with status {failed[0].returncode}.", file=sys.stderr)
    try:
        for save in _saves[:]:
            save()
    except OSError as error:
        print(f"zoo: error: The latest epochs cannot be saved: {error}", file=sys.stderr)
    finally:
        _end(children)
        os._exit(1)


def _end(children: list[subprocess.Popen]) -> None:
    deadline = time.monotonic() + 2
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(max(0, deadline - time.monotonic()))
        child.kill()
