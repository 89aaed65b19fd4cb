"""What a refit takes from the run that chose its model."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.config.resolved import Config, refit_settings
from zoo.models.blend import Blend
from zoo.registry import MODELS
from zoo.runs.assembly import Parts
from zoo.storage import checkpoint as checkpoints
from zoo.storage.records import Arguments, Checkpoint
from zoo.tasks.calibration import Calibration


def carried_calibration(config: Config, spec: GraphSpec) -> Calibration:
    """What the earlier run fitted on validation, if it suits a model of this spec."""
    assert config.refit is not None
    chosen = checkpoints.read(checkpoints.locate(config.refit))
    if _outputs(GraphSpec.of(chosen["graph_spec"])) != _outputs(spec):
        raise UsageError(
            f"The target's classes or its scale are no longer those of {config.refit}, so its "
            "choices do not carry over. Run `zoo fit` on this data, and refit that run."
        )
    return cast(Calibration, chosen.get("calibration", {}) if config.calibrate else {})


def _outputs(spec: GraphSpec) -> list[object]:
    several = [(each["name"], each.get("classes"), each.get("log_target")) for each in spec.targets]
    return [spec.task, spec.class_names, spec.log_target, several]


def refit_members(parts: Parts, config: Config, train: Callable[..., object]) -> None:
    """Train each member of a blend anew, for its own number of epochs."""
    if isinstance(blend := parts.model, Blend):
        if parts.trainer.world_size > 1:
            raise UsageError("A blend is refitted on one device. Leave --trainer.devices out.")
        blend.refitted = [_refitted(member, config, train) for member in blend.members]


def _refitted(member: Arguments, config: Config, train: Callable[..., object]) -> Checkpoint:
    chosen = checkpoints.read(checkpoints.locate(member["run"]))
    changes = {"model": MODELS.own_name(member["model"]), "ckpt_path": None, "wandb": None}
    changes |= {f"model.{name}": value for name, value in member["settings"].items()}
    changes |= refit_settings(chosen, Path(member["run"]))
    steps = chosen["config"]["trainer"].get("limit_train_batches")
    seed = chosen["config"]["seed_everything"]
    with TemporaryDirectory() as folder:
        own = {"seed_everything": seed, "trainer.limit_train_batches": steps, "run_dir": folder}
        train(config.derive(changes | own), test=False, quiet=True, managed=True)
        return checkpoints.read(checkpoints.locate(folder))
