"""A stacked model's layer, used on linked tables."""

from typing import TYPE_CHECKING

import torch
from torch import nn

from datamodules.batching.batch import Needs
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.nn import Layer
from zoo.nn.relational import Relational
from zoo.nn.stack import ACTIVATIONS, Stack, Stage
from zoo.training import locality

if TYPE_CHECKING:
    from zoo.models.stacked import StackedModel

_UNSUPPORTED = ["jump", "directed", "l2", "degree_features", "consistency"]
_UNSUPPORTED += ["edge_dropout", "node_dropout", "input_dropout"]


def linked_encoder(
    model: "StackedModel", spec: GraphSpec, out_width: int | None
) -> Relational | None:
    """`None` for a model that passes no messages, which reads the target's own columns."""
    settings, name = model.hparams, type(model).__name__
    width, rate = settings["hidden"], settings["dropout"]
    if isinstance(width, list | tuple) or isinstance(rate, list | tuple):
        raise UsageError("Linked tables take one --model.hidden and --model.dropout, not lists.")
    for option in filter(settings.get, _UNSUPPORTED):
        raise UsageError(f"--model.{option} does not apply to linked tables. Leave it out.")
    if settings["norm"] == "batch":
        raise UsageError("--model.norm batch would let later rows shape earlier ones. Use layer.")
    with torch.random.fork_rng(devices=[]):
        if not isinstance(layer := model.build_layer(width, width, False), Layer):
            return None
        trial = Stack([Stage(layer)], None, None, Needs(1, degrees=True), width, False)
        locality.settle(trial, GraphSpec(spec.task, 0, width, "forward"))
    if trial.needs.whole_graph or trial.needs.batch_statistics:
        why = trial.why_whole or "it mixes the rows of a batch"
        raise UsageError(f"This {name} cannot read linked tables: {why}.")

    def finish() -> Stage:
        norm = nn.LayerNorm(width) if settings["norm"] == "layer" else None
        activation = ACTIVATIONS[settings["activation"]]()
        return Stage(nn.Identity(), None, norm, activation, dropout=rate)

    if settings["layers"] is None:
        model.remember(layers=max(2, len(spec.schema["fanout"])))
    return Relational(
        spec.schema,
        settings["layers"],
        width,
        out_width or width,
        lambda: model.build_layer(width, width, False),
        finish,
        bool(settings["residual"]),
    )
