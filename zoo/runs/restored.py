"""The `Predictor` of a checkpoint, on the devices and in the precision that the flags name."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from torch import Tensor

from datamodules.batching.batch import leaving_devices
from datamodules.errors import UsageError
from zoo.base.steps import Output
from zoo.config.flags import Flag, split, take_safe, take_value
from zoo.config.lightning_cli import RunOptions
from zoo.config.resolved import Config
from zoo.config.settings import settings_of
from zoo.module import GraphModule
from zoo.outputs.destinations import check_spares
from zoo.predictor import Predictor
from zoo.runs import devices, display, result, score_warnings
from zoo.runs.assembly import assemble
from zoo.runs.inputs import present_inputs, stored_inputs
from zoo.storage import checkpoint as checkpoints
from zoo.storage.folders import own_files
from zoo.storage.records import Checkpoint, Metrics


class Restored(Predictor):
    """A `Trainer` shares its work among the job's processes."""

    model: GraphModule

    def __init__(self, config: Config, checkpoint: Checkpoint) -> None:
        model, data, self.trainer = assemble(config, checkpoint)
        super().__init__(model, data)
        self.seed, self.checkpoint = config.seed_everything, checkpoint

    @property
    def is_first(self) -> bool:
        return self.trainer.is_global_zero

    def metrics(self, stage: str) -> Metrics:
        """Those of `val` or `test`, or none for an empty split."""
        return result.evaluate(self.trainer, self.model, self.data, stage, self.seed)

    def _all_rows(self, wanted: Output) -> Tensor:
        self.model.predicts = wanted
        with leaving_devices():
            batches = self.trainer.predict(self.model, datamodule=self.data)
        return cast(list[Tensor], batches)[0]


def restore(args: Sequence[str | Flag], *outputs: Path | None, predicts: bool = False) -> Restored:
    """The predictor for `--ckpt_path X [--data ...]`, unless an output would replace an input."""
    flags = [each._replace(key="data.at") if each.key == "at" else each for each in split(args)]
    if (path := take_value(flags, "ckpt_path")) is None:
        raise UsageError("Name a checkpoint or a run folder with --ckpt_path.")
    safe = take_safe(flags)
    for key, _ in flags:
        if key not in ("seed_everything", "coverage") and hasattr(RunOptions, key):
            raise UsageError(f"--{key} is only for `zoo fit`.")
    checkpoint = checkpoints.read(file := checkpoints.locate(path))
    config = Config.of(settings_of(checkpoint, flags, safe, training=False))
    for output in filter(None, outputs):
        beside = (file.parent / name for name in own_files(file.parent))
        check_spares(output, [file, *beside, *present_inputs(config), *stored_inputs(checkpoint)])
    if predicts:
        changes = config.data.cls.settings_to_predict(config.data.arguments)
        config = config.derive({f"data.{name}": value for name, value in changes.items()})
    trained = config.trainer["precision"]
    if all(key != "trainer.precision" for key, _ in flags):
        precision = devices.stored_precision(config.trainer["accelerator"], trained)
        config = config.derive({} if precision == trained else {"trainer.precision": precision})
    predictor = Restored(config, checkpoint)
    if predictor.is_first:
        display.show_notes(predictor.data)
        score_warnings.show(predictor.data.warnings)
    return predictor
