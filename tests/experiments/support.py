"""Shared by the tests of experiments. Worker processes import it by name."""

import json
import multiprocessing
import os
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import torch
from lightning.pytorch import Callback

TINY = ["--data.num_nodes", "80", "--trainer.max_epochs", "3"]


def read_csv(path):
    return pd.read_csv(path)


def runs_of(by_seed, metric="test/acc", **columns):
    """A results table from each method's scores by seed. `None` is a failed run."""
    from zoo.experiments import results

    setting = {"data": "Cora", "task": "classification", "split": "public", "split_index": 0}
    return results.as_frame(
        [
            setting
            | {"model": model, "seed": seed, "epochs": 10, "seconds": 1.0, metric: value}
            | {"status": "failed" if value is None else "ok"}
            | columns
            for model, values in by_seed.items()
            for seed, value in enumerate(values)
        ]
    )


class Mishap(Callback):
    """Befalls the first run with this seed, or with `always` each. It notes the process's id."""

    def __init__(self, kind: str, note: str, seed: int = 0, always: bool = False):
        self.kind, self.note, self.seed, self.always = kind, Path(note), seed, always

    def on_train_epoch_end(self, trainer, model):
        if torch.initial_seed() != self.seed or (self.note.exists() and not self.always):
            return
        with self.note.open("a") as file:
            print(os.getpid(), file=file)
        if self.kind == "crash":
            os._exit(9)
        if self.kind == "kill":
            os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)
        if self.kind == "terminate":
            os.kill(os.getpid(), signal.SIGTERM)
        else:
            time.sleep(600)


def mishap(kind, **options):
    """The flag for a Mishap, whose note is `mishap.txt`."""
    arguments = {"kind": kind, "note": str(Path("mishap.txt").absolute()), **options}
    callback = {"class_path": f"{__name__}.Mishap", "init_args": arguments}
    return f"--trainer.callbacks={json.dumps([callback])}"


def eventually(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < end:
        time.sleep(0.02)
    return found


@contextmanager
def once_hanging(act):
    """Calls `act` with the process in which a Mishap hangs. Yields a wait for that one's end."""
    note, hanging = Path("mishap.txt").absolute(), []

    def watch():
        pid = eventually(lambda: note.exists() and note.read_text())
        hanging.append(psutil.Process(int(pid)))
        act(hanging[0])

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    yield lambda: eventually(lambda: not hanging[0].is_running())
    watcher.join()


def scores(folder):
    """A benchmark's rows, without what the clock decides."""
    return read_csv(f"{folder}/results.csv").drop(columns="seconds")
