"""A training step for each model that learns by gradients, and for each other kind of batch."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import zoo
from datamodules import Database, PyGDataset
from tests.core.graphs import Given, built, make_graph
from tests.graphs.support import graphs
from zoo.models.direct import DirectModel

SHOP = Path(__file__).parents[2] / "examples/shop/shop.yaml"
NODES = 400


def with_hub():
    """Node 0 hears all others and is heard by them: too many for one piece, or a bfloat16 sum."""
    spokes = [(0, node) for node in range(1, NODES)]
    others = np.random.default_rng(0).integers(NODES, size=(600, 2)).tolist()
    graph = make_graph(NODES, [*spokes, *(pair[::-1] for pair in spokes), *others], sparse=True)
    return replace(graph, split=graph.split._replace(**_first_node_trains(graph.split)))


def _first_node_trains(split):
    parts = {name: nodes[nodes > 0] for name, nodes in split._asdict().items()}
    return parts | {"train": np.append(0, parts["train"])}


def nodes(**options):
    return Given(with_hub(), "undirected", **options)


def links(**options):
    return nodes(task="link", **options)


def embeddings(**options):
    return nodes(task="embedding", **options)


def labels(**options):
    target = np.random.default_rng(0).integers(2, size=(NODES, 3))
    return Given(replace(with_hub(), target=target, class_names=None), **options)


def edge_features(**options):
    graph = with_hub()
    values = np.random.default_rng(0).normal(size=(graph.edges.shape[1], 2)).astype(np.float32)
    return Given(replace(graph, edge_features=values), **options)


def many_graphs(**_):
    return PyGDataset(graphs(20, edge_attr=True))


def linked_tables(**_):
    return Database(str(SHOP), "orders.returned")


STEPS = {
    name: (name, {}, nodes)
    for name in zoo.models.__all__
    if not issubclass(getattr(zoo.models, name), DirectModel)
} | {
    "GPS": ("GPS", {}, many_graphs),
    "GraphSAGE-max": ("GraphSAGE", {"aggregator": "max"}, nodes),
    "GraphSAGE-pool": ("GraphSAGE", {"aggregator": "pool"}, nodes),
    "GraphSAGE-std": ("GraphSAGE", {"aggregator": "std"}, nodes),
    "GCN-residual": ("GCN", {"residual": True, "norm": "layer", "layers": 3}, nodes),
    "GCN-links": ("GCN", {"edge_dropout": 0.0}, links),
    "GCN-deep": ("GCN", {"residual": True, "norm": "batch", "layers": 12}, nodes),
    "GRAND-wide": ("GRAND", {"norm": "batch", "input_dropout": 0.5}, nodes),
    "GCN-cca": ("GCN", {"embedding_loss": "cca"}, embeddings),
    "GCN-dgi": ("GCN", {"embedding_loss": "dgi"}, embeddings),
    "GCN-ncn": ("GCN", {"link_decoder": "ncn", "edge_dropout": 0.0}, links),
    "GCN-labels": ("GCN", {}, labels),
    "GATv2-edges": ("GATv2", {}, edge_features),
    "GIN-edges": ("GIN", {}, edge_features),
    "GIN-graphs": ("GIN", {"virtual_node": True}, many_graphs),
    "GraphSAGE-tables": ("GraphSAGE", {}, linked_tables),
}
#: Their steps drop edges, and the host must learn how many are left.
DROP_EDGES = ("GCN-cca",)


def step_of(case, **data_options):
    """The case's model, in double precision and evaluation mode, and its data."""
    name, options, make_data = STEPS[case]
    data = make_data(**data_options)
    return built(name, data, **options), data
