"""A run's dealings with Weights & Biases, which is imported only if the run logs there."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger, WandbLogger

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.module import GraphModule
from zoo.storage.records import Result, StoredConfig
from zoo.tracking.experiment import Experiment
from zoo.tracking.labels import RunLabels, labels_of


@dataclass(frozen=True)
class Tracker:
    """`model` is the model's registered name, and `folder` the run's."""

    config: StoredConfig
    model: str
    folder: Path
    experiment: Experiment | None
    #: Where W&B keeps its files, if not in the run's folder.
    logs: Path | None = None

    def loggers(self, asked: Any, resumed: bool) -> list[Logger]:
        """The logger for `--wandb`. It also readies any WandbLogger's settings in `asked`."""
        named = [
            logger
            for logger in (asked if isinstance(asked, list) else [asked])
            if isinstance(logger, dict) and logger["class_path"].endswith("WandbLogger")
        ]
        if not (project := self.config["wandb"]) and not named:
            return []
        from zoo.tracking.wandb_run import adjust, logger_for

        if project and named:
            raise UsageError("Give either --wandb or a WandbLogger in --trainer.logger, not both.")
        if project:
            folder = self.logs or self.folder
            return [logger_for(project, self._labels, folder, self.experiment, resumed)]
        for logger in named:
            adjust(logger, self.experiment)
        return []

    def begin(self, trainer: Trainer) -> None:
        """Open each W&B logger's run, so that a refusal comes before any training."""
        for logger in _wandb_loggers(trainer):
            from zoo.tracking.wandb_run import open_run

            open_run(logger)

    def finish(
        self, trainer: Trainer, model: GraphModule, datamodule: GraphDataModule, result: Result
    ) -> None:
        """Give each W&B logger the summary, pictures and checkpoint, and close its run."""
        for logger in _wandb_loggers(trainer):
            from zoo.tracking.wandb_run import conclude

            conclude(logger, model, datamodule, self._labels, result, self.folder)

    @property
    def _labels(self) -> RunLabels:
        return labels_of(self.config, self.model, self.experiment)


def abandon() -> None:
    """Close as failed a W&B run that an error left open, so that the next run gets its own."""
    if module := sys.modules.get("zoo.tracking.wandb_run"):
        module.abandon()


def _wandb_loggers(trainer: Trainer) -> list[WandbLogger]:
    return [logger for logger in trainer.loggers if isinstance(logger, WandbLogger)]
