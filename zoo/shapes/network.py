"""One graph."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.core.tamed_scaling import WIDE
from datamodules.errors import UsageError
from datamodules.network.sampler import NetworkSampler
from zoo.nn import Encoder
from zoo.nn.aggregates import Aggregates
from zoo.outputs.pictures import Picture
from zoo.shapes.base import Model, Shape, Trial
from zoo.training import locality
from zoo.training.memory import check_full_batch_fits
from zoo.values import Values

#: With fewer labels than this, a network learns them by heart unless it is held back.
FEW_LABELS = 500
#: Past this neighbour degree, a few hops reach most of the graph.
HUBS = 16
#: Past this many nodes and messages, depth costs too much time and memory.
LARGE = 3_000_000


class NetworkShape(Shape):
    options = frozenset({"consistency", "degree_features"})
    explainer = "zoo.explanations.importance:Explainer"
    intake = "datamodules.sources.network_intake:NetworkIntake"
    sketch = "zoo.tracking.sketch:of_network"

    def encoder(self, model: Model, spec: GraphSpec, out_width: int | None) -> Encoder:
        encoder = model.build_encoder(spec, out_width)
        locality.settle(encoder, spec)
        return encoder

    def summaries(self, hops: int) -> nn.Module:
        return Aggregates(self.spec.num_features, hops)

    def suggested(self, amounts: bool) -> Values:
        spec, profile = self.spec, self.spec.profile
        shape: Values
        words = spec.num_features - len(spec.scaling.get("measured", ()))
        words -= spec.kinds.get("measured", 0) + spec.vectors.get("count", 0)
        if spec.vectors and profile["labels"] < FEW_LABELS:
            # Without its own words a node must heed its neighbours. Other inputs cannot be spared.
            noisy: Values = {"input_dropout": 0.2, "node_dropout": 0.5, "lr": 0.005}
            return {"degree_features": False} | (noisy if words > WIDE else {"input_dropout": 0.0})
        if profile["wide"] and profile["labels"] < FEW_LABELS and words > WIDE:
            # Each model's own defaults were made for a few labels on bags of words.
            return {"degree_features": False}
        hidden = 128 if spec.num_classes > 16 else 64
        if spec.num_features <= 32 and spec.num_classes <= 4:
            hidden = 32
        if profile["wide"]:
            shape = {"layers": 2, "norm": "layer", "dropout": 0.5, "weight_decay": 5e-4}
        elif profile["minority"] < FEW_LABELS:
            shape = {"layers": 3, "norm": "layer", "dropout": 0.3, "weight_decay": 5e-4}
        elif profile["batched"] or profile["size"] > LARGE:
            # Batch statistics would need the whole graph, or differ between samples and it.
            shape = {"layers": 3, "norm": "layer", "dropout": 0.2, "weight_decay": 0.0}
        else:
            layers = 4 if profile["neighbour_degree"] > HUBS else 6
            shape = {"layers": layers, "norm": "batch", "dropout": 0.2, "weight_decay": 0.0}
        if amounts and not profile["wide"]:
            # Heavy dropout biases an amount, and a layer norm hides how large the inputs are.
            shape |= {"dropout": 0.1} | ({"norm": "none"} if shape["norm"] == "layer" else {})
        if hops := profile["sampled_hops"]:
            shape["layers"] = max(hops, 2)
        always = {"residual": True, "head": True, "degree_features": True}
        return {"hidden": hidden, **shape, **always, "input_dropout": 0.0, "attention_dropout": 0.0}

    def networks(self, data: GraphDataModule) -> list[Trial]:
        spec, found = self.spec, [Trial("GraphSAGE", "GraphSAGE", {})]
        if spec.num_edge_features:
            # The only one that reads them, so it goes first.
            layers = max(2, len(data.fanout or ()))
            found.insert(0, Trial("GATv2", "GATv2", {"heads": 4, "layers": layers}))
        if data.fanout:
            pooled: Values = {"aggregator": "pool", "layers": len(data.fanout)}
            return [*found, Trial("GCN", "GCN", {}), Trial("GraphSAGE, pool", "GraphSAGE", pooled)]
        residual: Values = {"residual": True, "head": True}
        if len(data.parts.train) < FEW_LABELS and spec.num_features > WIDE:
            # Few labels on words: smooth far, and learn from the unlabelled nodes too.
            consistent: Values = {"consistency": 0.7, "node_dropout": 0.3}
            return [
                Trial("GCN, consistent", "GCN", consistent),
                Trial("GCNII, consistent", "GCNII", consistent),
                Trial("APPNP, consistent", "APPNP", consistent),
                *found,
            ]
        if spec.num_features > WIDE:
            noisy: Values = {"hidden": 128, "norm": "none", "input_dropout": 0.2, **residual}
            return [
                *found,
                Trial("GCN", "GCN", {}),
                Trial("GraphSAGE, wide", "GraphSAGE", noisy),
                Trial("APPNP", "APPNP", {"steps": 5, "alpha": 0.2}),
            ]
        hubs = spec.profile.get("neighbour_degree", 0) > HUBS
        deep: Values = {
            "layers": 6 if hubs else 12,
            "norm": "batch",
            "dropout": 0.1,
            "weight_decay": 0.0,
        }
        deep["lr"] = 0.03
        shallow: Values = {"layers": 2, "norm": "none", "dropout": 0.1, "weight_decay": 5e-4}
        return [
            *found,
            Trial("GraphSAGE, deep", "GraphSAGE", deep | residual),
            Trial("GCN", "GCN", {"residual": "linear"}),
            Trial("GraphSAGE, shallow", "GraphSAGE", shallow | residual),
            Trial("GraphSAGE, max", "GraphSAGE", {"aggregator": "max", "layers": 3}),
        ]

    def pace(self, data: GraphDataModule) -> dict[str, int]:
        return {"first_epochs": 3, "patience": 5} if data.fanout else {}

    def baselines(self, data: GraphDataModule) -> list[Trial]:
        return [Trial("LabelPropagation", "LabelPropagation", {"steps": 5} if data.fanout else {})]

    def check_can_train(
        self, name: str, encoder: Encoder, data: GraphDataModule, device: torch.device
    ) -> None:
        if data.fanout is None:
            check_full_batch_fits(encoder, data, device)
        elif encoder.needs.whole_graph:
            raise UsageError(
                f"{name} cannot be sampled: {encoder.why_whole}. Leave --data.fanout out, or "
                "use a model that can be, such as GCN or GraphSAGE."
            )

    def why_not_plain(self, encoder: Encoder) -> str:
        if self.spec.has_made_up_columns:
            return (
                "has weights for the kinds or the nodes of one typed graph, so it is no function "
                "of features and edges. Use `zoo predict`, or zoo.Predictor."
            )
        return super().why_not_plain(encoder)

    def error_pictures(
        self,
        draw: Callable[[np.ndarray], dict[str, Picture]],
        data: GraphDataModule,
        rows: np.ndarray,
    ) -> dict[str, Picture]:
        sampler = data.scoring_sampler
        assert isinstance(sampler, NetworkSampler)
        return draw(np.diff(sampler.adjacency.indptr)[rows])
