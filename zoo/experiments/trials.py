"""One seed of a study's trial. It needs no access to the study, and so runs on any worker."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from lightning.pytorch import Callback, Trainer
from optuna.trial import TrialState

from datamodules.errors import UsageError
from zoo.config.resolved import Config
from zoo.experiments.runner import run_once
from zoo.tracking.experiment import Experiment

_EPOCHS_BETWEEN_LOOKS = 10


class Scored(NamedTuple):
    """`value` is `None` for a pruned run. `curve` is what pruning saw, by the count of epochs."""

    value: float | None
    curve: dict[int, float]
    trained_on: str


class Pruning(Callback):
    """Ends a run whose best monitored value so far is behind those of the study's trials.

    It compares with the trials that were complete when it was made.
    """

    def __init__(self, study: optuna.Study) -> None:
        self.direction, self.pruner = study.direction, study.pruner
        self.complete = study.get_trials(states=[TrialState.COMPLETE])
        self.curve: dict[int, float] = {}
        self.pruned = False

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        sampler = optuna.samplers.RandomSampler()
        study = optuna.create_study(direction=self.direction, pruner=self.pruner, sampler=sampler)
        study.add_trials(self.complete)
        self.trial, self.best = study.ask(), -math.inf

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        value = trainer.callback_metrics.get(model.task.monitor)
        if trainer.state.fn != "fit" or trainer.sanity_checking or value is None:
            return
        self.best = max(self.best, float(value) * (-1 if model.task.mode == "min" else 1))
        epochs = trainer.current_epoch + 1
        if epochs % _EPOCHS_BETWEEN_LOOKS == 0:
            # The monitored metric may point the other way from the study's.
            self.curve[epochs] = -self.best if self.direction.name == "MINIMIZE" else self.best
            self.trial.report(self.curve[epochs], epochs)
            if self.trial.should_prune():
                self.pruned = trainer.should_stop = True


def score(
    metric: str,
    seed: int,
    pruning: Pruning | None,
    experiment: Experiment,
    config: Config,
    folder: Path,
    device: str | None,
) -> Scored:
    options = {"test": False, "callbacks": [pruning] if pruning else [], "experiment": experiment}
    try:
        result = run_once(config, seed, folder, device, **options)
    finally:
        for checkpoint in folder.rglob("*.ckpt"):
            checkpoint.unlink()
    value, curve = result["metrics"].get(metric), pruning.curve if pruning else {}
    if pruning and pruning.pruned:
        return Scored(None, curve, result["trained_on"])
    if value is None or not math.isfinite(value):
        raise UsageError(f"The run gave no {metric}. Choose another --metric.")
    return Scored(value, curve, result["trained_on"])
