"""From a configuration and any checkpoint to a model, its data and a Trainer."""

from collections.abc import Iterable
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
from zoo.runs import devices, display, fine_tuning, processes
from zoo.storage import records
from zoo.training import internals

# The model learnt with these, and the data module takes them from its spec.
_OF_INPUTS = ("direction", "scaling")
_LEARNT = ("task", *_OF_INPUTS, "log_target")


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
    earlier: records.Checkpoint | None = None,
) -> Parts:
    """Seed, make the parts, give the model the checkpoint's weights, and read the data.

    A new run's model may start from an `earlier` one.
    """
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
    internals.lighten_hooks(trainer)
    internals.print_profile(trainer)
    model.learns = learns
    if checkpoint is not None:
        _check_learnt(config, checkpoint["graph_spec"], _LEARNT)
        load_weights(model, checkpoint)
    elif earlier is not None:
        _check_learnt(config, earlier["graph_spec"], _OF_INPUTS)
        fine_tuning.start(config, model, datamodule, earlier)
    if trainer.precision != "64-true" and (checkpoint or earlier):
        model.float()
    if config.freeze and learns:
        fine_tuning.freeze(model)
    datamodule = processes.attach(trainer, model, datamodule)
    if earlier is not None and config.ensemble == 1:
        fine_tuning.fit_new_head(model, datamodule)
    if config.monitor is not None:
        model.task.monitor = model.task.validation_key("--monitor", config.monitor)
    if config.coverage is not None:
        model.task.set_coverage(config.coverage)
    return Parts(model, datamodule, trainer)


def _check_learnt(config: Config, spec: records.Arguments, names: Iterable[str]) -> None:
    learnt = spec | {"scaling": spec["scaling"]["method"]}
    # `classification` also stands for several labels, and `regression` for several amounts.
    family = TASKS.load(spec["task"]).wants.family if spec.get("targets") else None
    for name in names:
        given = config.data.arguments.get(name)
        if given and str(given).lower() not in (str(learnt[name]).lower(), family):
            raise UsageError(
                f"The model was trained with --data.{name} {learnt[name]}, so it cannot use "
                f"{given}. Leave the flag out, or train a new model."
            )
