from dataclasses import replace

from datamodules.core.spec import GraphSpec
from zoo.models.mlp import MLP
from zoo.nn import Encoder


class AdjacencyMLP(MLP):
    """The naive baseline: an MLP over a node's adjacency row joined to its features."""

    citation = "A baseline with no single source"
    inductive = False

    def input_width(self, spec: GraphSpec) -> int:
        return spec.num_nodes + spec.num_features

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Encoder:
        encoder = super().build_encoder(spec, out_width)
        encoder.needs = replace(encoder.needs, adjacency_rows=True)
        return encoder
