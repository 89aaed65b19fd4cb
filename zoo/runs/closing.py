"""What a run adds to its validation and test scores: training scores, and how much was scored."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from lightning.pytorch import Trainer

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.batching.examples import Items
from datamodules.batching.loaders import EvaluationLoader, Share
from datamodules.batching.sampler import Layerwise
from zoo.module import GraphModule
from zoo.nn.region import Inputs, Region
from zoo.outputs.pictures import sample
from zoo.tasks import Task
from zoo.training.distributed import collect_rows

#: Of more training items than this, a fixed sample is scored.
MAX_TRAINING_ITEMS = 10_000


def training_scores(
    trainer: Trainer, model: GraphModule, data: GraphDataModule
) -> dict[str, float | None]:
    """The metrics of the training items, measured as in a test. `train/loss` stays the epoch's.

    Pairs have none: training draws them afresh, and its links are the model's own input.
    """
    task = model.task
    if task.wants.pairs:
        return {}
    scores, target = training_sample(trainer, model, data)
    with torch.no_grad():
        metrics = task.measure(scores, target, task.metrics) | task.totals(
            task.bare(scores), target
        )
    values = {f"train/{name}": float(value) for name, value in metrics.items()}
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def training_sample(
    trainer: Trainer, model: GraphModule, data: GraphDataModule
) -> tuple[torch.Tensor, torch.Tensor]:
    """The scores and the targets of the training items, or of a sample of them."""
    items = data.examples.evaluation("train")
    rows = sample(len(items.nodes), MAX_TRAINING_ITEMS)
    share = Share(trainer.global_rank, trainer.world_size)
    scored = Items(items.nodes[rows], items.target[rows])
    batch = EvaluationLoader(data.scoring_sampler, scored, model.encoder.needs, True, share).batch
    # A stage of the Trainer would pass these to loggers and callbacks as validation scores.
    home, device = model.device, trainer.strategy.root_device
    try:
        batch = batch.to(device, model.dtype)
        with torch.no_grad():
            with trainer.precision_plugin.test_step_context(), model.sharing_tables(trainer):
                scores = model.to(device).eval().scores(batch)
            parts = [collect_rows(trainer.world_size, batch, x) for x in (scores, batch.target)]
    finally:
        model.to(home)
    return trainer.strategy.broadcast((parts[0].cpu(), parts[1].cpu()))


def training_region(model: GraphModule, data: GraphDataModule) -> Region | None:
    """Where the inputs of the training items lie, or those of a sample of them."""
    rows, needs = data.examples.evaluation("train").nodes, model.encoder.needs
    if not needs.features or needs.adjacency_rows:
        return None
    rows = np.unique(rows[sample(len(rows), MAX_TRAINING_ITEMS)])
    request = Layerwise(data.scoring_sampler, rows)
    return Region.of(model.output_of(Inputs(needs), Batch(request, None, torch.empty(0))).float())


def counts(task: Task, data: GraphDataModule, metrics: Iterable[str]) -> dict[str, dict[str, int]]:
    """For each unit, how many each stage scored. A sample's size has `train_total` beside it."""
    found: dict[str, dict[str, int]] = {}
    for stage in dict.fromkeys(key.partition("/")[0] for key in metrics if key != "train/loss"):
        if stage not in ("val", "test") and (stage != "train" or task.wants.pairs):
            continue  # A user's callback has logged it.
        for unit, count in task.count(data, stage).items():
            found.setdefault(unit, {})[stage] = count
            if stage == "train" and count > MAX_TRAINING_ITEMS:
                found[unit] |= {"train": MAX_TRAINING_ITEMS, "train_total": count}
    return found
