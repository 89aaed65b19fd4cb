"""Small settings, comparisons, and callbacks that make things go wrong on cue."""

import json
import os
import signal
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback

from datamodules import Synthetic, UsageError

DATA = ["--data", "Synthetic", "--data.num_nodes", "80", "--data.num_features", "6"]
SMALL = ["--model", "GCN", "--model.hidden", "8", *DATA]
SAMPLED = ["--data.fanout", "[3,3]", "--data.batch_size", "16"]


def epochs(count):
    return ["--trainer.max_epochs", str(count)]


def callback(name, /, **arguments):
    described = {"class_path": f"tests.runs.support.{name}", "init_args": arguments}
    return ["--trainer.callbacks", json.dumps(described)]


NO_CALLBACKS = ["--trainer.callbacks", "null"]


def read(path):
    return torch.load(path, weights_only=True)


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def assert_same_run(one, other):
    assert Path(one, "metrics.csv").read_text() == Path(other, "metrics.csv").read_text()
    for key in ("epochs", "best_epoch", "metrics"):
        assert result(one)[key] == result(other)[key]
    for name in ("best.ckpt", "last.ckpt"):
        first, second = read(Path(one, name)), read(Path(other, name))
        assert first["global_step"] == second["global_step"]
        assert first["lr_schedulers"] == second["lr_schedulers"]
        torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)


class Fetched(Synthetic):
    """Has a download with no lock of its own, and records which ranks did it."""

    def download(self):
        if not Path("fetched").exists():
            with Path("downloads").open("a") as log:
                print(os.environ.get("LOCAL_RANK", 0), file=log)
            time.sleep(0.2)
            Path("fetched").touch()


class UnreadableOnSecond(Synthetic):
    def read(self):
        if os.environ.get("LOCAL_RANK") == "1":
            raise UsageError("The second process cannot read this.")
        return super().read()


class Signal(Callback):
    """Signals this process in the middle of an epoch, which then takes `linger` seconds more."""

    def __init__(self, name: str, epoch: int, rank: int = 0, linger: float = 0.0):
        self.name, self.epoch, self.rank, self.linger = name, epoch, rank, linger

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if (trainer.current_epoch, trainer.global_rank, index) == (self.epoch, self.rank, 0):
            os.kill(os.getpid(), getattr(signal, self.name))
            for _ in range(int(self.linger * 100)):
                time.sleep(0.01)


class Poison(Callback):
    def __init__(self, epoch: int):
        self.epoch = epoch

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if trainer.current_epoch == self.epoch:
            next(module.parameters()).grad.fill_(float("nan"))


class FullDisk(Callback):
    def on_train_start(self, trainer, module):
        import resource  # Windows has none, and runs other tests that import this file.

        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, hard))


class KilledWhileSaving(Callback):
    def on_train_end(self, trainer, module):
        def save(checkpoint, file):
            file.write(b"PK half a checkpoint")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)

        torch.save = save
