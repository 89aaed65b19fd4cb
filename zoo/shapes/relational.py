"""Linked tables: a stacked model's layer for each relation, down each row's tree of the past."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Needs
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.nn import Encoder, Layer
from zoo.nn.aggregates import Aggregates
from zoo.nn.encoder import Noise
from zoo.nn.fused_trees import FusedTrees
from zoo.nn.path_aggregates import PathAggregates
from zoo.nn.relational import RelationalEncoder
from zoo.nn.stack import ACTIVATIONS, Stack, Stage
from zoo.ops.trees import LANES
from zoo.outputs.pictures import Picture
from zoo.shapes.base import Model, Shape, Stacked, Trial
from zoo.training import locality
from zoo.values import Values


class RelationalShape(Shape):
    run_defaults: ClassVar[Mapping[str, int]] = {"max_epochs": 50, "patience": 8}
    explainer = "zoo.explanations.relational:RelationalExplainer"
    intake = "datamodules.sources.database.intake:DatabaseIntake"
    needs_sampler = "linked tables"
    sketch = "zoo.tracking.sketch:of_relational"

    @property
    def _hops(self) -> int:
        return max(2, len(self.spec.schema["fanout"]))

    def encoder(self, model: Model, spec: GraphSpec, out_width: int | None) -> Encoder:
        encoder = model.build_encoder(spec, out_width)
        locality.settle(encoder, spec)
        if not encoder.typed and (encoder.needs.hops or not model.inductive):
            raise UsageError(
                f"{model.shown_name} cannot read linked tables. Use GraphSAGE or Trees."
            )
        return encoder

    def stack(self, model: Stacked, spec: GraphSpec, out_width: int | None) -> Encoder:
        """Each option is taken out as it is used, so that any other is refused."""
        options = model.stack_settings()
        width, rate, norm = (options.pop(name) for name in ("hidden", "dropout", "norm"))
        if norm == "batch":
            raise UsageError(
                "--model.norm batch would let later rows shape earlier ones. Use layer."
            )
        listed = isinstance(width, list | tuple) or isinstance(rate, list | tuple)
        if not _passes_messages(model, spec, 64 if listed else width):
            return model.build_stack(spec, out_width)  # It reads the target's own columns.
        if listed:
            raise UsageError(
                "Linked tables take one --model.hidden and --model.dropout, not lists."
            )
        layers, activation, l2 = (options.pop(name) for name in ("layers", "activation", "l2"))
        model.remember(layers=layers or self._hops)

        def finish() -> Stage:
            normalise = nn.LayerNorm(width) if norm == "layer" else None
            return Stage(nn.Identity(), None, normalise, ACTIVATIONS[activation](), l2, rate)

        encoder = RelationalEncoder(
            spec.schema,
            layers or self._hops,
            width,
            out_width or width,
            lambda: model.build_layer(width, width, False),
            finish,
            bool(options.pop("residual")),
            options.pop("jump"),
        )
        rates = (options.pop(f"{name}_dropout") or 0.0 for name in ("input", "node", "edge"))
        encoder.noise = Noise(*rates)
        del options["head"]  # It always has one.
        for name in filter(options.get, options):
            raise UsageError(f"--model.{name} does not apply to linked tables. Leave it out.")
        from zoo.aggregators.layer import SAGELayer  # It imports PyG, which takes a second.

        kinds = {
            type(x) is SAGELayer and x.kind for each in encoder.layers for x in each.children()
        }
        usual = (norm, activation, bool(l2), encoder.jump) == ("layer", "relu", False, None)
        if usual and width % LANES == 0 and kinds in ({"mean"}, {"sum"}):
            encoder.fused = FusedTrees(encoder, width, "mean" in kinds)
        return encoder

    def summaries(self, hops: int) -> nn.Module:
        spec = self.spec
        return PathAggregates(spec.schema, hops) if hops else Aggregates(spec.num_features, 0)

    def suggested(self, amounts: bool) -> Values:
        return {
            "hidden": 64,
            "layers": self._hops,
            "norm": "layer",
            "dropout": 0.1,
            "lr": 0.002,
            "weight_decay": 0.0,
            "input_dropout": 0.0,
            "attention_dropout": 0.0,
            "residual": True,
            "head": True,
        }

    def networks(self, data: GraphDataModule) -> list[Trial]:
        return [
            Trial("GraphSAGE", "GraphSAGE", {}),
            Trial("GAT", "GAT", {}),
            Trial("GraphSAGE, a hop further", "GraphSAGE", {"layers": self._hops + 1}),
        ]

    def pace(self, data: GraphDataModule) -> dict[str, int]:
        return {"first_epochs": 3, "patience": 8}

    def why_not_plain(self, encoder: Encoder) -> str:
        return (
            "reads linked tables, so it is no function of features and edges. "
            "Use `zoo predict`, or `zoo explain`."
        )

    def error_pictures(
        self,
        draw: Callable[[np.ndarray], dict[str, Picture]],
        data: GraphDataModule,
        rows: np.ndarray,
    ) -> dict[str, Picture]:
        pictures = draw(np.zeros(len(rows), np.int64)).items()
        return {name: each for name, each in pictures if each["kind"] != "degree"}


def _passes_messages(model: Stacked, spec: GraphSpec, width: int) -> bool:
    """Refuses a layer that would look beyond one row's tree."""
    with torch.random.fork_rng(devices=[]):
        if not isinstance(layer := model.build_layer(width, width, False), Layer):
            return False
        trial = Stack([Stage(layer)], None, None, Needs(1, degrees=True), width, False)
        locality.settle(trial, GraphSpec(spec.task, 0, width, "forward"))
    if trial.needs.whole_graph or trial.needs.batch_statistics:
        why = trial.why_whole or "it mixes the rows of a batch"
        raise UsageError(f"This {model.shown_name} cannot read linked tables: {why}.")
    return True
