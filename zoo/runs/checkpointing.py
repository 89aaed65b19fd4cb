"""The callback that picks the best epoch, stops early, and keeps a run's files up to date."""

import copy
import math
import time
from dataclasses import dataclass, field

import lightning
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from zoo.config.resolved import dump
from zoo.errors import Interrupted
from zoo.module import GraphModule
from zoo.runs import snapshot as snapshots
from zoo.runs.folder import RunFolder
from zoo.runs.signals import StopRequest
from zoo.runs.snapshot import Snapshot
from zoo.storage import checkpoint as checkpoints
from zoo.storage.atomic import write_text
from zoo.storage.records import StoredConfig

#: An abandoned epoch costs itself and at most this much earlier work.
SNAPSHOT_SECONDS = 0.5
#: A kill costs at most this much work, unless writing would then take over 5% of the time.
WRITE_SECONDS = 3.0
_RATES = ("optimizer", "optimizer_args", "lr", "weight_decay", "lr_scheduler", "lr_scheduler_args")
_NOT_OF_A_SNAPSHOT = ("run", "config", "calibration", "upgraded_from", "own")


@dataclass
class Record:
    """What the run has seen: a row of metrics for each epoch, and its best score."""

    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None
    best_score: float | None = None


class Checkpointer(Checkpoint):
    """Holds snapshots in memory, and writes them on a timer and when training ends in any way.

    Lightning steps some schedulers after the last hook of an epoch, so snapshots wait for the
    first hook of the next. The class's attributes are set once the data has been read.
    """

    config: StoredConfig
    evaluation_digest: str
    inputs: list[str]
    folder: RunFolder | None = None

    def __init__(self, run_id: str, resumed: Snapshot | None, managed: bool = False) -> None:
        self.run_id, self._resumed = run_id, resumed
        self.stop = StopRequest()
        self.record = Record()
        #: The newest snapshot. Under `best` it holds the best one, if that is an earlier one.
        self.latest: Snapshot | None = None
        self._written: Snapshot | None = None
        self._written_best: Snapshot | None = None
        self._best: Snapshot | None = None
        self._improved = self._validated = self._started = False
        self._snapshot_due = 0.0
        # A folder that a user has chosen shows at once that it can be written and resumed.
        self._write_due = time.monotonic() + WRITE_SECONDS if managed else 0.0

    @property
    def kept(self) -> Snapshot | None:
        """The snapshot that `best.ckpt` holds."""
        return self.latest and (self.latest["best"] or self.latest)

    @property
    def is_resumed(self) -> bool:
        return self._resumed is not None

    @property
    def has_trained(self) -> bool:
        """Whether an epoch has been saved since this command began."""
        start = -1 if self._resumed is None else self._resumed["epoch"]
        return self.latest is not None and self.latest["epoch"] > start

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, GraphModule)
        self._model = pl_module
        if (saved := self._resumed) is None:
            return
        settings, before = pl_module.settings, saved["hyper_parameters"]
        changed = {name for name in _RATES if settings[name] != before.get(name, settings[name])}
        snapshots.restore(trainer, saved, "optimizer" not in changed, not changed)
        if "run" in saved and saved["config"]["keep"] in ("best", self.config["keep"]):
            self.record = Record(**saved["run"]["record"])
            if self.config["keep"] == "best" and self.record.best_epoch is not None:
                self._best = saved["best"] or _without_best(saved)
        elif "run" in saved:
            # The best weights so far were not kept, so the search starts again.
            self.record = Record(saved["run"]["record"]["history"])
        snapshots.restore_random_state(trainer, saved)
        self._snapshot(trainer)
        self._stop_if_stale(trainer, trainer.current_epoch)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._started and self._resumed is not None:
            snapshots.restore_random_state(trainer, self._resumed)
        self._started = True
        now = time.monotonic()
        agreed = [self.stop.signal, now >= self._write_due, now >= self._snapshot_due]
        if trainer.world_size > 1:
            votes = torch.tensor(agreed, dtype=torch.int32, device=trainer.strategy.root_device)
            agreed = trainer.strategy.reduce(votes, reduce_op="max").tolist()
        if agreed[0]:
            self.stop.hold()
        if self._improved or any(agreed):
            self._snapshot(trainer)
        if agreed[0] or agreed[1]:
            self.write()
        if agreed[0]:
            # A launcher kills the whole job when any process exits, so wait for the files.
            trainer.strategy.barrier()
            raise Interrupted(agreed[0], "")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, record, task = trainer.current_epoch, self.record, self._model.task
        row: dict[str, float] = {"epoch": epoch}
        for name, value in sorted(trainer.callback_metrics.items()):
            # Lightning keeps the values of the last validation, however old.
            if self._validated or not name.startswith("val/"):
                row[name] = float(value)
        self._validated = False
        record.history.append(row)
        score, sign = row.get(task.monitor, math.nan), 1 if task.mode == "max" else -1
        if math.isfinite(score):
            if record.best_score is None or sign * score > sign * record.best_score:
                record.best_epoch, record.best_score = epoch, score
                self._improved = self.config["keep"] == "best"
            self._stop_if_stale(trainer, epoch + 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._snapshot(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Give the kept weights to the other processes, which have no snapshots.

        Lightning sends only tensors, and only as a stage starts. That is enough for the tasks on
        pairs, whose weights may be too large to send in one piece.
        """
        if trainer.world_size > 1 and not self._model.task.wants.pairs:
            weights = trainer.strategy.broadcast(self.kept and self.kept["state_dict"])
            if weights and not trainer.is_global_zero:
                pl_module.load_state_dict(weights)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Snapshot
    ) -> None:
        """Make the checkpoints of a user's own callbacks stand alone too."""
        checkpoint["config"] = copy.deepcopy(self.config)

    def write(self, finished: bool = False) -> None:
        """Bring the folder up to the newest snapshot. This needs no other process."""
        if self.folder and self.folder.resumed and not (finished or self.has_trained):
            return  # The new settings may yet be refused, and must not replace those that work.
        started, latest, kept = time.monotonic(), self.latest, self.kept
        if self.folder and latest and kept and latest is not self._written:
            path, history = self.folder.path, self.record.history
            if kept is not self._written_best and kept["epoch"] >= 0:
                checkpoints.write(self._checkpoint(kept), path / "best.ckpt")
                self._written_best = kept
            checkpoints.write(self._checkpoint(latest), path / "last.ckpt")
            self.folder.write_metrics([row for row in history if row["epoch"] <= latest["epoch"]])
            if self._written is None:
                write_text(path / "config.yaml", dump(self.config))
            if self._resumed is not None and self.has_trained:
                (path / "result.json").unlink(missing_ok=True)  # It describes earlier weights.
            self._written = latest
        now = time.monotonic()
        self._write_due = now + max(WRITE_SECONDS, 20 * (now - started))

    def adopt(self, model: GraphModule, history: list[dict[str, float]], epoch: int) -> None:
        """Take weights that were trained elsewhere. With no `history`, they are yet to be."""
        self._model, self.record = model, Record(history, epoch if history else None)
        selection = {"best_epoch": self.record.best_epoch, "best_score": None}
        kept = {"state_dict": model.state_dict(), "epoch": epoch, "selection": selection}
        kept |= {"members": [], "best": None}
        self.latest = kept | {"epoch": len(history) - 1, "best": kept}

    def write_calibration(self) -> None:
        """Add the model's calibration to the checkpoints that hold the kept weights."""
        if self.folder and (kept := self.kept) and self._model.task.calibration:
            checkpoint = self._checkpoint(kept)
            checkpoints.write(checkpoint, self.folder.path / "best.ckpt")
            if kept is self.latest:
                checkpoints.write(checkpoint, self.folder.path / "last.ckpt")

    def _stop_if_stale(self, trainer: Trainer, epochs: int) -> None:
        patience, best = self.config["patience"], self.record.best_epoch
        validated = [row for row in self.record.history[-1:] if self._model.task.monitor in row]
        long_enough = epochs >= (trainer.min_epochs or 0)
        if patience and validated and long_enough and best is not None and epochs > best + patience:
            others = map(self._epoch_of_best, self._model.task.also_resets_patience)
            if all(epochs > epoch + patience for epoch in others):
                trainer.should_stop = True

    def _epoch_of_best(self, key: str) -> float:
        best = max if self._model.task.metric(key).higher_is_better else min
        rows = (row for row in self.record.history if key in row)
        return best(rows, key=lambda row: row[key], default={"epoch": 0})["epoch"]

    def _snapshot(self, trainer: Trainer) -> None:
        for weight in self._model.parameters():
            if not math.isfinite(weight.detach().sum(dtype=torch.float32)):
                epoch = trainer.current_epoch - 1
                raise self._model.diverged(f"The weights became NaN or infinite in epoch {epoch}")
        if snapshot := snapshots.take(trainer):
            best = {"best_epoch": self.record.best_epoch, "best_score": self.record.best_score}
            snapshot |= {"best": None if self._improved else self._best, "selection": best}
            self.latest = snapshot
            self._best = snapshot if self._improved else self._best
        self._improved = False
        self._snapshot_due = time.monotonic() + SNAPSHOT_SECONDS

    def _checkpoint(self, snapshot: Snapshot) -> Snapshot:
        history = [row for row in self.record.history if row["epoch"] <= snapshot["epoch"]]
        checkpoint = snapshot | {
            "pytorch-lightning_version": lightning.__version__,
            "hyper_parameters": self._model.constructor_arguments,
            "config": self.config,
            "run": {
                "id": self.run_id,
                "resumed": self.is_resumed,
                "inputs": self.inputs,
                "evaluation_digest": self.evaluation_digest,
                "record": {"history": history, **snapshot["selection"]},
            },
        }
        self._model.on_save_checkpoint(checkpoint)
        return checkpoint


def _without_best(checkpoint: Snapshot) -> Snapshot:
    return {key: value for key, value in checkpoint.items() if key not in _NOT_OF_A_SNAPSHOT}
