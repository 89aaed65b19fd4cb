"""Random graphs to try an exported file on, and what the model itself makes of them."""

import warnings
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from datamodules.batching.batch import Batch, Needs
from datamodules.batching.sampler import Layerwise
from datamodules.collection.graphs import GraphArrays
from datamodules.collection.sampler import CollectionSampler
from datamodules.core.graph import Graph
from datamodules.core.spec import GraphSpec, Scaling
from zoo.module import GraphModule

Inputs: TypeAlias = dict[str, Tensor]


def random_graph(spec: GraphSpec, needs: Needs, nodes: int, edges: int) -> Inputs:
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
    if needs.fingerprints:
        inputs["fingerprints"] = torch.tensor(_as_collection(inputs).fingerprints(np.arange(1)))
    return inputs


def _unscaled(rows: Tensor, scaling: Scaling) -> Tensor:
    return rows * torch.tensor(scaling.get("std") or 1.0) + torch.tensor(scaling.get("mean") or 0.0)


def predictions_for(model: GraphModule, inputs: Inputs) -> Tensor:
    from torch_geometric.data import Data

    from datamodules.sources.pyg.module import PyGDataset

    if not inputs.keys() & {"graph_features", "fingerprints"}:
        data = PyGDataset(Data(**inputs), accept_drift=True)
        with warnings.catch_warnings(action="ignore"):  # The inputs are unlike those of training.
            return model.predict(data, probabilities=True)
    # A Data has no place for a graph's own columns.
    own = inputs.get("graph_features", torch.ones(1, 1)).numpy()
    sampler = CollectionSampler(_as_collection(inputs), own, model.task.spec)
    batch = Batch(Layerwise(sampler, np.arange(1)), None, torch.empty(0))
    with model.evaluating():
        return model.answer(batch.to(model.device, model.dtype), "predictions")


def _as_collection(inputs: Inputs) -> GraphArrays:
    given = {name: value.numpy() for name, value in inputs.items()}
    graph = Graph(given["edge_index"], given["x"], edge_weight=given.get("edge_weight"))
    graph.edge_features = given.get("edge_attr")
    return GraphArrays.of(graph, np.zeros(graph.num_nodes, np.int64), 1)
