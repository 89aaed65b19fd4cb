"""From a configuration and any checkpoint to a model, its data and a Trainer."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import NamedTuple

from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import (
    Checkpoint,
    ProgressBar,
    StochasticWeightAveraging,
    WeightAveraging,
)

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.checkpoint import load_weights
from zoo.config.lightning_cli import trainer_mistakes
from zoo.config.resolved import Config
from zoo.module import GraphModule
from zoo.registry import TASKS
from zoo.runs import devices, display, processes
from zoo.storage import records
from zoo.training import internals

# The model learnt with these, and the data module takes them from its spec.
_LEARNT = ("task", "direction", "scaling", "log_target")


class Parts(NamedTuple):
    model: GraphModule
    datamodule: GraphDataModule
    trainer: Trainer


def assemble(
    config: Config,
    checkpoint: records.Checkpoint | None,
    callbacks: Iterable[Callback] = (),
    data: GraphDataModule | None = None,
    in_place: bool = False,
    learns: bool = False,
) -> Parts:
    """Seed, make the parts, give the model the checkpoint's weights, and read the data."""
    seed_everything(config.seed_everything, verbose=False)
    model, datamodule = config.build("model", in_place), data or config.build("data")
    options = dict(vars(config.build("trainer", in_place)))
    own = options["callbacks"] or []
    chosen = options["callbacks"] = [*(own if isinstance(own, list) else [own]), *callbacks]
    if any(isinstance(each, WeightAveraging | StochasticWeightAveraging) for each in chosen):
        raise UsageError(
            "Weight averaging would validate other weights than the run keeps. Leave that "
            "callback out, or use it with a Trainer of your own."
        )
    # Lightning adds a bar and a checkpoint callback of its own unless it is told not to.
    options["enable_progress_bar"] = any(isinstance(each, ProgressBar) for each in chosen)
    options["enable_checkpointing"] = any(isinstance(each, Checkpoint) for each in chosen)
    if options["enable_progress_bar"]:
        options["callbacks"] = [each for each in chosen if not isinstance(each, display.Progress)]
    options["accelerator"] = devices.usable(options["accelerator"], options["precision"])
    with trainer_mistakes():
        trainer = Trainer(**options)
    devices.spare_the_driver(trainer)
    devices.free_memory()
    processes.check_strategy(trainer)
    internals.leave_signals_alone(trainer)
    internals.print_profile(trainer)
    model.learns = learns
    if checkpoint is not None:
        _check_learnt(config, checkpoint["graph_spec"])
        load_weights(model, checkpoint)
        if trainer.precision != "64-true":
            model.float()
    elif model.spec is not None:
        _check_fine_tuning(config, model, datamodule)
    datamodule = processes.attach(trainer, model, datamodule)
    if config.monitor is not None:
        model.task.monitor = model.task.validation_key("--monitor", config.monitor)
    if config.coverage is not None:
        model.task.set_coverage(config.coverage)
    return Parts(model, datamodule, trainer)


def _check_fine_tuning(config: Config, model: GraphModule, data: GraphDataModule) -> None:
    """A model that has weights keeps its task."""
    _check_learnt(config, asdict(model.task.spec))
    if model.task.wants.pairs and not (data.task or model.preferred_task or data.usual_task):
        raise UsageError(
            f"The model was trained for {model.task.spec.task}, and cannot learn a target. To go "
            f"on with that task, pass --data.task {model.task.spec.task}. Or train a new model."
        )


def _check_learnt(config: Config, spec: records.Arguments) -> None:
    learnt = spec | {"scaling": spec["scaling"]["method"]}
    # `classification` also stands for several labels, and `regression` for several amounts.
    family = TASKS.load(spec["task"]).wants.family if spec.get("targets") else None
    for name in _LEARNT:
        given = config.data.arguments.get(name)
        if given and str(given).lower() not in (str(learnt[name]).lower(), family):
            raise UsageError(
                f"The model was trained with --data.{name} {learnt[name]}, so it cannot use "
                f"{given}. Leave the flag out, or train a new model."
            )
