"""The short list of models to try, from what the data is like."""

from dataclasses import dataclass, field
from typing import Any

from datamodules.base import GraphDataModule
from datamodules.core.tamed_scaling import WIDE
from zoo.models.suggestions import FEW_LABELS, HUBS, LARGE
from zoo.models.trees import MAX_OUTPUTS

#: How a large graph is sampled, unless the user says. Short epochs let the clock stop them.
SAMPLING = {"data.fanout": [10, 5], "data.batch_size": 1024}
STEPS_PER_EPOCH = 100


@dataclass(frozen=True)
class Candidate:
    """`settings` are those that differ from the model's own defaults on this data.

    Attributes:
        first_epochs: What it gets before it must lead to get more.
        uses_graph: Whether it sees anything but each node's own columns.
        is_random: Whether another seed gives another model.
    """

    name: str
    model: str
    settings: dict[str, Any] = field(default_factory=dict)
    first_epochs: int = 100
    patience: int = 100
    max_epochs: int = 3000
    uses_graph: bool = True
    is_random: bool = True


def is_large(data: GraphDataModule) -> bool:
    graph = data.graph
    return not (graph.linked or graph.packed) and graph.num_nodes + len(data.adjacency.cols) > LARGE


def shortlist(data: GraphDataModule, outputs: int) -> list[Candidate]:
    """In the order of their first turns, so that a short budget still tries what matters most."""
    once: dict[str, Any] = {"first_epochs": 1, "max_epochs": 1, "is_random": False}
    boosted: dict[str, Any] = {"patience": 8, "max_epochs": 200}
    paced: dict[str, Any] = {"first_epochs": 3, "patience": 5} if data.fanout else {}
    if data.spec.schema:
        paced = {"first_epochs": 3, "patience": 8}
    if data.spec.packed:
        paced = {"first_epochs": 15, "patience": 30, "max_epochs": 120}
    hops = max(2, len(data.fanout or ()))
    first, *networks = (
        Candidate(name, model, settings, **paced) for name, model, settings in _networks(data)
    )
    alone = not data.graph.features_from_edges
    candidates = [
        Candidate("Constant", "Constant", uses_graph=False, **once),
        Candidate("Trees", "Trees", {"hops": hops}, **boosted),
        first,
        Candidate("Trees, columns alone", "Trees", {"hops": 0}, uses_graph=not alone, **boosted),
        Candidate("MLP", "MLP", {}, uses_graph=not alone, **paced),
        Candidate("LabelPropagation", "LabelPropagation", {"steps": 5} if paced else {}, **once),
        *networks,
    ]
    return [
        each
        for each in candidates
        if not (each.model == "LabelPropagation" and (data.spec.schema or data.spec.packed))
        and (each.model != "Trees" or outputs <= MAX_OUTPUTS)
        and (alone or each.name not in ("Trees, columns alone", "MLP"))
    ]


def _networks(data: GraphDataModule) -> list[tuple[str, str, dict[str, Any]]]:
    spec = data.spec
    found: list[tuple[str, str, dict[str, Any]]] = [("GraphSAGE", "GraphSAGE", {})]
    if spec.packed:
        return [
            ("GIN", "GIN", {}),
            ("GIN, virtual node", "GIN", {"virtual_node": True}),
            ("GIN, walks", "GIN", {"walk_encoding": 12}),
            ("GraphSAGE, max readout", "GraphSAGE", {"readout": "max", "layers": 3}),
        ]
    if spec.num_edge_features:
        # The only one that reads them, so it goes first.
        found.insert(0, ("GATv2", "GATv2", {"heads": 4, "layers": max(2, len(data.fanout or ()))}))
    if spec.schema:
        further = {"layers": max(2, len(spec.schema["fanout"])) + 1}
        return [*found, ("GAT", "GAT", {}), ("GraphSAGE, a hop further", "GraphSAGE", further)]
    if data.fanout:
        pooled = {"aggregator": "pool", "layers": len(data.fanout)}
        return [*found, ("GCN", "GCN", {}), ("GraphSAGE, pool", "GraphSAGE", pooled)]
    residual = {"residual": True, "head": True}
    if len(data.parts.train) < FEW_LABELS and spec.num_features > WIDE:
        # Few labels on words: smooth far, and learn from the unlabelled nodes too.
        consistent = {"consistency": 0.7, "node_dropout": 0.3}
        return [
            ("GCN, consistent", "GCN", consistent),
            ("GCNII, consistent", "GCNII", consistent),
            ("APPNP, consistent", "APPNP", consistent),
            *found,
        ]
    if spec.num_features > WIDE:
        noisy = {"hidden": 128, "norm": "none", "input_dropout": 0.2, **residual}
        return [
            *found,
            ("GCN", "GCN", {}),
            ("GraphSAGE, wide", "GraphSAGE", noisy),
            ("APPNP", "APPNP", {"steps": 5, "alpha": 0.2}),
        ]
    hubs = spec.profile.get("neighbour_degree", 0) > HUBS
    deep = {"layers": 6 if hubs else 12, "norm": "batch", "dropout": 0.1, "weight_decay": 0.0}
    deep["lr"] = 0.03
    shallow = {"layers": 2, "norm": "none", "dropout": 0.1, "weight_decay": 5e-4}
    return [
        *found,
        ("GraphSAGE, deep", "GraphSAGE", deep | residual),
        ("GCN", "GCN", {"residual": "linear"}),
        ("GraphSAGE, shallow", "GraphSAGE", shallow | residual),
        ("GraphSAGE, max", "GraphSAGE", {"aggregator": "max", "layers": 3}),
    ]
