"""Scores a model, and describes the outcome as `result.json` does."""

import math
import platform
from functools import cache
from importlib import metadata

import torch
from lightning.pytorch import Trainer

import zoo
from datamodules.base import GraphDataModule
from zoo.module import GraphModule
from zoo.registry import DATA, MODELS
from zoo.storage.records import FORMAT_VERSION, Description, Metrics

_version = cache(metadata.version)


def evaluate(
    trainer: Trainer, model: GraphModule, datamodule: GraphDataModule, stage: str, seed: int
) -> Metrics:
    """The metrics of `val` or `test`: none for an empty split, and `None` where undefined."""
    if len(datamodule.examples.evaluation(stage).nodes) == 0:
        return {}
    torch.manual_seed(seed)
    run = trainer.validate if stage == "val" else trainer.test
    scores = run(model, datamodule=datamodule, verbose=False)
    return {
        name: value if math.isfinite(value) else None
        for part in scores
        for name, value in part.items()
    }


def describe(
    trainer: Trainer, model: GraphModule, datamodule: GraphDataModule, seed: int
) -> Description:
    name, data = MODELS.entry_of(type(model)).name, DATA.entry_of(type(datamodule)).name
    if data in ("Planetoid", "WikipediaNetwork"):
        data = vars(datamodule)["name"]
    return {
        "format_version": FORMAT_VERSION,
        "model": name,
        "method": model.method_name(name, model.settings),
        "data": data,
        "task": datamodule.spec.task,
        "seed": seed,
        "variant": getattr(datamodule, "variant", None),
        "split": datamodule.split,
        "split_index": datamodule.split_index,
        "split_seed": datamodule.split_seed,
        "evaluation_digest": datamodule.evaluation_digest,
        "direction": datamodule.direction,
        "monitor": model.task.monitor,
        "headline": model.task.headline(datamodule),
        "device": trainer.strategy.root_device.type,
        "processes": trainer.world_size,
        "precision": str(trainer.precision),
        "versions": {
            "zoo": zoo.__version__,
            "python": platform.python_version(),
            **{name: _version(name) for name in ("torch", "lightning", "torch-geometric")},
        },
    }
