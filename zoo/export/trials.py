"""Random graphs to try an exported file on, and what the model itself makes of them."""

import copy
import warnings
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from datamodules.batching.batch import Batch
from datamodules.batching.sampler import Layerwise, Sampler
from datamodules.collection.graphs import GraphArrays
from datamodules.collection.sampler import CollectionSampler
from datamodules.core.graph import Graph
from datamodules.core.parallel_edges import adjacency_of
from datamodules.core.spec import GraphSpec, Scaling
from datamodules.network.sampler import EdgeFeatures, NetworkSampler
from zoo.export.lookups import spreaders_of
from zoo.module import GraphModule
from zoo.nn import Encoder

Inputs: TypeAlias = dict[str, Tensor]


def random_graph(spec: GraphSpec, encoder: Encoder, nodes: int, edges: int) -> Inputs:
    """Dense ones have self-loops and repeated edges, and sparse ones isolated nodes."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(nodes, spec.num_features, generator=generator)
    # Wide features are bags of words. Filling them would saturate the outputs and hide errors.
    x *= torch.rand(x.shape, generator=generator) < 32 / spec.num_features
    x[2::7] = 0
    x = _unscaled(x, spec.scaling)
    inputs = {"x": x, "edge_index": torch.randint(nodes, (2, edges), generator=generator)}
    if spec.num_edge_features:
        inputs["edge_attr"] = torch.randn(edges, spec.num_edge_features, generator=generator)
    if spec.weighted:
        inputs["edge_weight"] = 0.1 + 2 * torch.rand(edges, generator=generator)
    if spec.num_edge_features and (count := edges // 4):
        # Some edges are listed both ways with equal values, which an undirected graph counts once.
        inputs["edge_index"][:, -count:] = inputs["edge_index"][:, :count].flip(0)
        for name in inputs.keys() - {"x", "edge_index"}:
            inputs[name][-count:] = inputs[name][:count]
    if own_width := spec.packed.get("width"):
        inputs["graph_features"] = _unscaled(
            torch.randn(1, own_width, generator=generator), spec.packed["scaling"]
        )
    if encoder.needs.fingerprints:
        graphs = _as_collection(_as_graph(inputs))
        inputs["fingerprints"] = torch.tensor(graphs.fingerprints(np.arange(1)))
    for spreader in spreaders_of(encoder):
        count = len(spreader.known["seeds"])
        inputs["labelled"] = torch.randint(-count, count, (nodes,), generator=generator).clamp(-1)
    return inputs


def _unscaled(rows: Tensor, scaling: Scaling) -> Tensor:
    return rows * torch.tensor(scaling.get("std") or 1.0) + torch.tensor(scaling.get("mean") or 0.0)


def predictions_for(model: GraphModule, inputs: Inputs) -> Tensor:
    from torch_geometric.data import Data

    from datamodules.sources.pyg.module import PyGDataset

    spec, graph = model.task.spec, _as_graph(inputs)
    sampler: Sampler
    if "labelled" in inputs:  # A data module would refuse labels on another graph.
        model = copy.deepcopy(model)
        for spreader in spreaders_of(model.encoder):
            spreader.rows = inputs["labelled"]
        edges = EdgeFeatures.of(graph, spec.edge_scaling, spec.direction)
        adjacency = adjacency_of(graph, spec.direction)
        sampler = NetworkSampler(adjacency, graph.features, spec.scaling, None, edges)
    elif inputs.keys() & {"graph_features", "fingerprints"}:  # A Data has no place for them.
        own = inputs.get("graph_features", torch.ones(1, 1)).numpy()
        sampler = CollectionSampler(_as_collection(graph), own, spec)
    else:
        data = PyGDataset(Data(**inputs), accept_drift=True)
        with warnings.catch_warnings(action="ignore"):  # The inputs are unlike those of training.
            return model.predict(data, probabilities=True)
    batch = Batch(Layerwise(sampler, np.arange(sampler.num_rows)), None, torch.empty(0))
    with model.evaluating():
        return model.answer(batch.to(model.device, model.dtype), "predictions")


def _as_graph(inputs: Inputs) -> Graph:
    given = {name: value.numpy() for name, value in inputs.items()}
    graph = Graph(given["edge_index"], given["x"], edge_weight=given.get("edge_weight"))
    graph.edge_features = given.get("edge_attr")
    return graph


def _as_collection(graph: Graph) -> GraphArrays:
    return GraphArrays.of(graph, np.zeros(graph.num_nodes, np.int64), 1)
