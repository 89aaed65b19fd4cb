"""What a resumed run must keep, so that its best weights and score so far still mean the same."""

import re
from collections.abc import Iterator
from typing import Any

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.config.settings import Settings, by_flag
from zoo.module import GraphModule
from zoo.storage.records import Checkpoint, FlagValues, StoredConfig
from zoo.storage.upgrade import assumed, assumed_arguments

_SPLIT = ("split", "split_index", "split_seed", "val_size", "test_size", "target", "split_column")
_FITTED = (
    *("scale_target", "features", "ignore", "categorical", "positive", "text"),
    *("edge_target", "time_column", "until", "lag"),
)
# The embedding task validates on pairs that these settings draw.
_PAIRS = ("pairs", "walk_length", "window", "p", "q", "hops", "negatives", "inductive")
# Any other setting of a model, a plug-in's included, may change what its weights compute.
TRAINING_ONLY = re.compile(r"(lr|optimizer|consistency)(_\w+)?|(\w+_)?(dropout|weight_decay)")


def check_resumable(
    config: StoredConfig, model: GraphModule, datamodule: GraphDataModule, saved: Checkpoint
) -> None:
    """`config` holds the settings as they have come out now."""
    stored = saved.get("config", config)
    # Where nothing says what a flag was, its class has gained it since, and it has its default.
    defaults = Settings({"model": type(model), "data": type(datamodule)}).cli.arguments("data")
    before = {f"data.{name}": action.default for name, action in defaults.items()}
    before |= assumed(stored) | by_flag(stored)
    for change in _changes(by_flag(config), before, model, datamodule, saved):
        raise UsageError(
            f"A run resumes with the model, graph and split that it began with, but {change} has "
            "changed. Start a new run, or score this model with `zoo test`."
        )


def _changes(
    now: FlagValues,
    before: FlagValues,
    model: GraphModule,
    datamodule: GraphDataModule,
    saved: Checkpoint,
) -> Iterator[str]:
    if now["monitor"] != (before["monitor"] or type(model.task).monitor):
        yield "--monitor"
    recalibrated = now["calibrate"] != before["calibrate"]
    if recalibrated and model.task.calibration_changes([model.task.monitor.partition("/")[2]]):
        yield "--calibrate"
    assert model.spec is not None
    if datamodule.fingerprint != model.spec.fingerprint:
        yield "the graph"
    draws_pairs = datamodule.wants.pairs and not datamodule.wants.links
    for name in _SPLIT + _FITTED + (_PAIRS if draws_pairs else ()):
        if (flag := f"data.{name}") in now and now[flag] != before[flag]:
            yield f"--{flag}"
    arguments = model.constructor_arguments
    lacking = {k: v for k, v in assumed_arguments(saved, "model").items() if k in arguments}
    for name, value in (lacking | saved["hyper_parameters"]).items():
        if not TRAINING_ONLY.fullmatch(name) and _plain(arguments[name]) != _plain(value):
            yield f"--model.{name}"
    # The same flags can name files whose content has changed.
    scored = saved["run"]["evaluation_digest"] if "run" in saved else None
    if scored not in (None, datamodule.evaluation_digest):
        yield "the split or a label"
    # A fine-tuned model's rows were moved from the start.
    has_moved = datamodule.provenance.has_moved and not model.spec.inherited
    if not datamodule.is_as_trained or has_moved:
        yield "a feature, the split or a label"


def _plain(value: Any) -> Any:
    """A tuple as a list, and a name in lower case."""
    if isinstance(value, tuple):
        return list(value)
    return value.lower() if isinstance(value, str) else value
