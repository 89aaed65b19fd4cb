"""What a run shows: notes on the data, one progress bar, and a closing table."""

import sys
import time
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm.auto import tqdm

from datamodules.base import GraphDataModule
from zoo.module import GraphModule
from zoo.runs.wording import worded
from zoo.tasks import Task

_BAR_SECONDS = 0.2
_LINE_SECONDS = 10.0
_STAGES = ("train", "val", "test")


class Progress(Callback):
    """A bar on a terminal or in a notebook. In a log file, a line every few seconds."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            self._bar = tqdm(
                total=max(trainer.max_epochs or 0, 0) or None,
                initial=trainer.current_epoch,
                unit=" epochs",
                leave=False,
                dynamic_ncols=True,
            )
        self._due = time.monotonic() + (_LINE_SECONDS if self._bar is None else _BAR_SECONDS)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if (now := time.monotonic()) < self._due or not trainer.is_global_zero:
            return
        parts = [f"{name} {value:.4f}" for name, value in sorted(trainer.callback_metrics.items())]
        if trainer.num_training_batches > 1:
            parts.insert(0, f"step {batch_idx + 1}/{trainer.num_training_batches}")
        if self._bar is None:
            print(f"epoch {trainer.current_epoch}: {', '.join(parts)}", file=sys.stderr)
        else:
            self._bar.n = trainer.current_epoch
            self._bar.set_postfix_str(", ".join(parts))
        self._due = now + (_LINE_SECONDS if self._bar is None else _BAR_SECONDS)

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    on_exception = teardown


def show_notes(datamodule: GraphDataModule) -> None:
    for note in datamodule.notes:
        print(worded(note), flush=True)


def show_choices(model: GraphModule) -> None:
    """What unset settings have become, where that follows from the data."""
    if model.spec is None or not model.spec.profile:
        return
    choices = [f"{name} {value}".lower() for name, value in model.adapted.items() if value]
    if skewed := model.spec.scaling.get("skewed"):
        choices.append(f"{skewed:,} skewed column{'s' * (skewed > 1)} straightened")
    choices += ["the logarithm of the target"] * model.spec.log_target
    print(f"For this graph: {', '.join([*choices, f'best epoch by {model.task.monitor}'])}")


def _digits(value: float) -> str:
    return f"{value:.3e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


def show_metrics(metrics: dict[str, float | None], task: Task) -> None:
    """A row for each metric, and a column for each split."""
    stages = [stage for stage in _STAGES if any(key.startswith(f"{stage}/") for key in metrics)]
    names = list(dict.fromkeys(key.partition("/")[2] for key in metrics))
    rows = [["metric", *stages]]
    for name in names:
        values = (metrics.get(f"{stage}/{name}") for stage in stages)
        rows.append([name, *("-" if value is None else _digits(value) for value in values)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows if stages else []:
        padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        print("  ".join([name.ljust(widths[0]), *padded]))
    for remark in task.remarks() if stages else []:
        print(remark)
