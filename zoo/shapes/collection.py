"""Many graphs, each with a target: an encoder of nodes, and a readout around it."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Subgraph
from datamodules.collection.sampler import CollectionSampler
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.nn import Encoder
from zoo.nn.mixture import Mixture
from zoo.nn.pooled_aggregates import PooledAggregates
from zoo.nn.whole import as_graphs
from zoo.outputs.pictures import Picture
from zoo.shapes.base import Model, Shape, Stacked, Trial
from zoo.training import locality
from zoo.values import Values

#: With fewer labelled graphs than this, a wider network only costs time.
MANY_GRAPHS = 2000


class CollectionShape(Shape):
    options = frozenset(
        {"consistency", "degree_features", "fingerprints"}
        | {"readout", "readout_args", "virtual_node", "walk_encoding"}
    )
    run_defaults: ClassVar[Mapping[str, int]] = {"max_epochs": 100, "patience": 40}
    explainer = "zoo.explanations.collection:CollectionExplainer"
    sketch = "zoo.tracking.sketch:of_collection"
    plain_rows = "1"
    position_steps = 12

    def encoder(self, model: Model, spec: GraphSpec, out_width: int | None) -> Encoder:
        assert out_width is not None
        if model.pools_itself:
            encoder = model.build_encoder(spec, out_width)
            if not encoder.typed and (encoder.needs.hops or not model.inductive):
                raise UsageError(f"{model.shown_name} predicts for nodes only. Use Trees or GIN.")
            return encoder
        nodes = model.build_encoder(spec, None) if model.inductive else None
        if nodes is None or not model.inductive:
            raise UsageError(
                f"{model.shown_name} is tied to the nodes of one graph. For many, use GIN."
            )
        locality.settle(nodes, spec)
        return model.readout_choice.around(nodes, spec, out_width, model.shown_name)

    def stack(self, model: Stacked, spec: GraphSpec, out_width: int | None) -> Encoder:
        return model.build_stack(spec, out_width, pooled=True)

    def summaries(self, hops: int) -> nn.Module:
        return PooledAggregates(self.spec.num_features, hops, self.spec.packed["width"])

    def suggested(self, amounts: bool) -> Values:
        spec, profile = self.spec, self.spec.profile
        return {
            "hidden": 128 if spec.num_edge_features and profile["labels"] >= MANY_GRAPHS else 64,
            "layers": 4,
            "norm": "batch",
            "residual": True,
            "head": True,
            "degree_features": True,
            "dropout": 0.0 if amounts else 0.1,
            "input_dropout": 0.0,
            "attention_dropout": 0.0,
            "lr": 0.003,
            "weight_decay": 0.0,
            "lr_scheduler": "ExponentialLR",
            "lr_scheduler_args": {"gamma": 0.96},
        }

    def networks(self, data: GraphDataModule) -> list[Trial]:
        return [
            Trial("GIN", "GIN", {}),
            Trial("GIN, virtual node", "GIN", {"virtual_node": True}),
            Trial("GIN, walks", "GIN", {"walk_encoding": 12}),
            Trial("GraphSAGE, max readout", "GraphSAGE", {"readout": "max", "layers": 3}),
            Trial("GPS", "GPS", {}),
        ]

    def pace(self, data: GraphDataModule) -> dict[str, int]:
        return {"first_epochs": 15, "patience": 30, "max_epochs": 120}

    def why_not_plain(self, encoder: Encoder) -> str:
        if self.spec.packed["width"] or encoder.needs.walk_steps:
            return (
                "reads columns of the whole graph or a walk encoding, so it is no function of "
                "features and edges. Use `zoo predict`, or train it without those."
            )
        if isinstance(encoder, Mixture):
            return "for whole graphs is no single function. Take a candidate's run."
        return super().why_not_plain(encoder)

    def plain_batch(self, graph: Subgraph, graph_of_node: Tensor, count: int) -> Subgraph:
        batch = as_graphs(graph, graph_of_node, count)
        batch.members.dtype = graph.blocks[0].dtype if graph.blocks else None
        return batch

    def plain_output(self, output: Tensor, nodes: Tensor) -> Tensor:
        return output[:1]

    def error_pictures(
        self,
        draw: Callable[[np.ndarray], dict[str, Picture]],
        data: GraphDataModule,
        rows: np.ndarray,
    ) -> dict[str, Picture]:
        sampler = data.sampler
        assert isinstance(sampler, CollectionSampler)
        by_size: Picture = {"kind": "size", "x_label": "nodes in the graph"}
        pictures = draw(sampler.graphs.sizes(rows)).items()
        return {
            name: each | by_size if each["kind"] == "degree" else each for name, each in pictures
        }
