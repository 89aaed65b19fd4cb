"""What a run shows: notes on the data, one progress bar, and a closing table."""

import sys
import time
from collections.abc import Collection, Iterable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm.auto import tqdm

from datamodules.base import GraphDataModule
from zoo.config.python_messages import worded
from zoo.module import GraphModule
from zoo.storage.records import Result, Start
from zoo.tasks import Task

_BAR_SECONDS = 0.2
_LINE_SECONDS = 10.0
_STAGES = ("train", "val", "test")


class Progress(Callback):
    """A bar on a terminal or in a notebook. In a log file, a line every few seconds."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and (sys.stderr.isatty() or "ipykernel.kernelapp" in sys.modules):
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
    if model.spec is None or not model.spec.profile or model.spec.origin.refitted:
        return
    choices = [f"{name} {value}".lower() for name, value in model.adapted.items() if value]
    if skewed := model.spec.scaling.get("skewed"):
        choices.append(f"{skewed:,} skewed column{'s' * (skewed > 1)} straightened")
    choices += ["a loss for long-tailed amounts"] * model.spec.log_target
    print(f"For this graph: {', '.join([*choices, f'best epoch by {model.task.monitor}'])}")


def _digits(value: float) -> str:
    return f"{value:.3e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


def show_start(start: Start, model: GraphModule) -> None:
    """Which weights a fine-tuned model took, and which of them stay as they are."""
    what = f"{start['taken']:,} weights" if model.encoder.differentiable else "all that was learnt"
    parts = ", ".join(dict.fromkeys(name.rpartition(".")[0] for name in start["new"]))
    head = f"The head is new: {parts}." if parts else "The head is kept, too."
    frozen = " Only the head is trained." * any(not w.requires_grad for w in model.parameters())
    source = start["run"] or "the given model"
    print(f"Took {what} and the encoding of the inputs from {source}. {head}{frozen}")
    if start["moved"]:
        print(f"{start['moved']:,} items are left out of the test, since it has learnt from them.")


def show_member(number: int, result: Result) -> None:
    score = result["metrics"].get(monitor := result["monitor"])
    scored = "" if score is None else f", {monitor} {_digits(score)}"
    print(f"Member {number}: kept epoch {result['best_epoch']}{scored}", flush=True)


def show_kept(result: Result, by_monitor: bool) -> None:
    """How long training took, and whose weights the scores are of."""
    epochs, seconds = result["epochs"], result["seconds"]
    if run := result.get("refit"):
        print(
            f"Refitted on every labelled example, for {epochs} epoch{'s' * (epochs > 1)} in "
            f"{seconds:.1f} s.\nNothing is held out, so quote the scores of {run}, and not these.\n"
        )
        return
    if members := result.get("members"):
        print(f"Trained {len(members)} members in {seconds:.1f} s. Their mean is scored here.\n")
        return
    if epochs == 1:
        print(f"Trained 1 epoch in {seconds:.1f} s.\n")
        return
    which = f"the one with the best {result['monitor']}" if by_monitor else "the last"
    kept = f"kept epoch {result['best_epoch']}, {which}"
    print(
        f"Trained {epochs} epochs in {seconds:.1f} s, and {kept}."
        "\nAn epoch is one pass over the training data; the first is number 0."
        "\nThe kept epoch's weights are saved, and scored here.\n"
    )


def show_metrics(result: Result, task: Task) -> None:
    """A row for each metric and each unit that was scored; a column for each split and rule."""
    metrics, rules = result["metrics"], result.get("baselines", {})
    stages = [stage for stage in _STAGES if any(key.startswith(f"{stage}/") for key in metrics)]
    if not stages:
        return
    columns = [(stage, metrics) for stage in stages] + [(stages[-1], r) for r in rules.values()]
    rows = [["metric", *stages, *["baseline"] * len(rules), ""]]
    for name in dict.fromkeys(key.partition("/")[2] for key in metrics):
        values = (scores.get(f"{stage}/{name}") for stage, scores in columns)
        meaning = task.metrics[name].meaning if name in task.metrics else ""
        rows.append([name, *("-" if v is None else _digits(v) for v in values), meaning])
    rows += count_rows(result["scored"], [stage for stage, _ in columns], "-")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells, meaning in rows:
        padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:-1], strict=True))
        print("  ".join([name.ljust(widths[0]), *padded, meaning]).rstrip())
    for rule in rules:
        print(f'The baseline predicts "{rule}", and is scored on {stages[-1]}.')
    for remark in [*about_training(metrics, type(task)), *task.remarks()]:
        print(remark)


def count_rows(
    scored: dict[str, dict[str, int]], stages: Iterable[str], missing: str
) -> list[list[str]]:
    """For each unit: its name, a cell for each stage, and what the row means."""
    rows = []
    for unit, counts in scored.items():
        cells = [f"{counts[stage]:,}" if stage in counts else missing for stage in stages]
        total = counts.get("train_total")
        sampled = f"; for train, a sample of the {total:,}" if total else ""
        rows.append([unit, *cells, f"how many were scored{sampled}"])
    return rows


def about_training(metrics: Collection[str], task: type[Task]) -> list[str]:
    """Why the training column differs from the others."""
    if "train/loss" not in metrics:
        return []
    lines = ["The train loss was taken while the epoch ran, with any dropout on."]
    if task.wants.pairs:
        lines.append("Training draws new examples in each step, so it has no other scores.")
    return lines
