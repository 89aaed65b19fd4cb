"""From the user's flags to the config and the data that every candidate shares."""

import zlib
from collections.abc import Sequence

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.core.wants import PAIRS
from datamodules.errors import UsageError
from zoo.config.flags import Flag, flag_names
from zoo.config.resolved import Config, resolve
from zoo.experiments.auto.candidates import SAMPLING, is_large
from zoo.experiments.runner import takes_one_device
from zoo.registry import MODELS
from zoo.tasks import Metric, Task
from zoo.tasks.probe import can_probe


def read_data(flags: Sequence[str | Flag]) -> tuple[Config, GraphDataModule]:
    """The config's model is `Constant`. A large graph is sampled, unless the user says how."""
    for name in flag_names(flags):
        if name.partition(".")[0] == "--model":
            raise UsageError(f"zoo auto chooses the model. Leave {name} out, or use `zoo fit`.")
        if name == "--ckpt_path":
            raise UsageError("--ckpt_path does not apply here. To resume, repeat the command.")
        if name in ("--refit", "--init_from", "--freeze"):
            raise UsageError(f"{name} does not apply here. It is for `zoo fit`.")
    config = resolve([*flags, f"--model={MODELS.own_name('Constant')}"])
    if config.ensemble > 1:
        raise UsageError("zoo auto blends models of its own choice. Leave --ensemble out.")
    if not takes_one_device(config.trainer):
        raise UsageError("Each candidate takes one device. Spread them with --devices instead.")
    if config.trainer["devices"] == "auto":
        config = config.derive({"trainer.devices": 1})
    data = config.build("data")
    if data.usual_task and not data.task:
        # Or each candidate would take the task that it prefers.
        config = config.derive({"data.task": data.usual_task})
        data = config.build("data")
    data.prepare_data()
    if data.wants.family == PAIRS.family and not can_probe(data.dataset.target, data.parts, "val"):
        # Without labels, hidden links are what compares one objective with another.
        config = config.derive({"data.hide_links": config.given.get("data.hide_links", True)})
        data = config.build("data")
    if data.fanout is None and is_large(data):
        config = config.derive({k: v for k, v in SAMPLING.items() if config.given.get(k) is None})
        data = config.build("data")
    return config, data


def choosing_metric(task: Task, data: GraphDataModule, asked: str | None) -> Metric:
    """What ranks the candidates."""
    name = task.validation_key("--metric", asked or task.monitor)
    if task.wants.pairs and name == "val/loss":
        # Each objective has a loss of its own.
        name = f"val/{task.headline(data)}"
        if asked or name == "val/loss":
            raise UsageError("These models' losses cannot be compared. Choose another --metric.")
    return task.metric(name)


def is_same(data: GraphDataModule, recorded: str | list[str | int]) -> bool:
    """Whether a search has recorded this data: by its key, or in format 1 by some checksums."""
    if isinstance(recorded, str):
        return recorded == data.spec.origin.key
    dataset = data.dataset
    read = dataset.rows.features, dataset.target.values if dataset.target else None
    found = (each for each in (*read, *dataset.structure.inputs()) if each is not None)
    arrays = (each if isinstance(each, np.ndarray) else each.data for each in found)
    checksums = {zlib.crc32(np.ascontiguousarray(each).data) for each in arrays}
    return set(recorded) <= {data.fingerprint, data.split_key, data.evaluation_digest, *checksums}
