"""Weights & Biases, diagnostics and reports. A run without W&B imports none of them."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from datamodules.errors import UsageError

if TYPE_CHECKING:
    from lightning.pytorch import Trainer
    from lightning.pytorch.loggers import Logger

    from datamodules.base import GraphDataModule
    from zoo.module import GraphModule

__all__ = ["Experiment", "Refused", "abandon", "begin", "finish", "loggers_for"]


class Refused(UsageError):
    """W&B will not take runs under this entity or project."""


class Experiment(NamedTuple):
    """A run's place: `job` is bench or tune, and `method` a recipe's or a trial's name."""

    job: str
    name: str
    method: str = ""

    @property
    def group(self) -> str:
        return f"{self.job}-{self.name}"


def loggers_for(
    config: dict[str, Any], run_dir: Path, experiment: Experiment | None = None
) -> list["Logger"]:
    """The loggers that `--wandb` asks for. It also readies any WandbLogger in `config`."""
    given = config["trainer"].get("logger")
    named = [
        logger
        for logger in (given if isinstance(given, list) else [given])
        if isinstance(logger, dict) and logger["class_path"].endswith("WandbLogger")
    ]
    if not config.get("wandb") and not named:
        return []
    from zoo.tracking.wandb_run import prepare

    return prepare(config, named, Path(run_dir), experiment)


def begin(trainer: "Trainer") -> None:
    """Open each W&B logger's run, so that a refusal comes before any training."""
    from lightning.pytorch.loggers import WandbLogger

    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            from zoo.tracking.wandb_run import open_run

            open_run(logger)


def finish(
    trainer: "Trainer",
    model: "GraphModule",
    datamodule: "GraphDataModule",
    config: dict[str, Any],
    result: dict[str, Any],
    run_dir: Path,
    experiment: Experiment | None = None,
) -> None:
    """Give each W&B logger the summary, pictures and checkpoint, and close its run."""
    from lightning.pytorch.loggers import WandbLogger

    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            from zoo.tracking.wandb_run import conclude

            conclude(logger, model, datamodule, config, result, Path(run_dir), experiment)


def abandon() -> None:
    """Close as failed a W&B run that an error left open, so that the next run gets its own."""
    if module := sys.modules.get("zoo.tracking.wandb_run"):
        module.abandon()
