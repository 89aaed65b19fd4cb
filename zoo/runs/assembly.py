"""From a configuration or a checkpoint to a model, its data and a Trainer."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import (
    Checkpoint,
    ProgressBar,
    StochasticWeightAveraging,
    WeightAveraging,
)

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.module import GraphModule
from zoo.runs import display, processes
from zoo.runs.config import Config, Settings, settings_of
from zoo.runs.flags import split, take_value
from zoo.storage import checkpoint as checkpoints

# The model learnt with these, and the data module takes them from its spec.
_LEARNT = ("task", "direction", "scaling", "log_target")


class Parts(NamedTuple):
    model: GraphModule
    datamodule: GraphDataModule
    trainer: Trainer


def restore(args: list[str]) -> Parts:
    """The parts for `--ckpt_path X [--data ...] [--trainer...]`, attached and ready to predict."""
    return restore_with_origin(args)[0]


def restore_with_origin(args: list[str]) -> tuple[Parts, Config, dict[str, Any]]:
    """The parts, the configuration that they were made from, and the checkpoint."""
    flags = split(args)
    if (path := take_value(flags, "ckpt_path")) is None:
        raise UsageError("Name a checkpoint or a run folder with --ckpt_path.")
    for key, _ in flags:
        if key in ("run_dir", "patience", "keep", "monitor", "wandb"):
            raise UsageError(f"--{key} is only for `zoo fit`.")
    checkpoint = checkpoints.read(checkpoints.locate(path))
    config = settings_of(checkpoint, flags, training=False).config()
    parts = attached(assemble(config, checkpoint), config)
    if parts.trainer.is_global_zero:
        display.show_notes(parts.datamodule)
    return parts, config, checkpoint


def assemble(
    config: Config, checkpoint: dict[str, Any] | None, callbacks: Iterable[Callback] = ()
) -> Parts:
    """Seed, and make the parts. The model gets the checkpoint's weights, and no data is read."""
    settings = Settings()
    settings.add_config(config)
    cli, parsed = settings.cli, settings.parse()
    seed_everything(config["seed_everything"], verbose=False)
    model, datamodule = cli.instantiate(parsed, "model"), cli.instantiate(parsed, "data")
    options = dict(vars(cli.instantiate(parsed, "trainer")))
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
    trainer = cli.make_trainer(options)
    processes.check_strategy(trainer)
    # Lightning's SIGTERM handler runs a collective inside the handler, and exits with status 0.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    if checkpoint is not None:
        _check_learnt(config, checkpoint["graph_spec"])
        checkpoints.load_weights(model, checkpoint)
        if trainer.precision != "64-true":
            model.float()
    return Parts(model, datamodule, trainer)


def attached(parts: Parts, config: Config) -> Parts:
    """`parts` with the data read, as the model's view of it, and the model built."""
    model, datamodule, trainer = parts
    datamodule = processes.attach(trainer, model, datamodule)
    if config["monitor"] is not None:
        model.task.monitor = model.task.validation_key("--monitor", config["monitor"])
    return Parts(model, datamodule, trainer)


def _check_learnt(config: Config, spec: dict[str, Any]) -> None:
    learnt = spec | {"scaling": spec["scaling"]["method"]}
    for name in _LEARNT:
        given = config["data"]["init_args"].get(name)
        if given and str(given).lower() != str(learnt[name]).lower():
            raise UsageError(
                f"The checkpoint was trained with --data.{name} {learnt[name]}, so it cannot use "
                f"{given}. Leave the flag out, or train a new model."
            )
