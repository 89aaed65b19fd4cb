"""Turns an encoder of nodes into one of whole graphs, if it keeps the graphs of a batch apart."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.batching.sampler import Seeds
from datamodules.collection.graphs import GraphArrays
from datamodules.collection.sampler import CollectionSampler
from datamodules.core.graph import Graph
from datamodules.core.spec import GraphSpec, unscaled
from datamodules.errors import UsageError
from zoo.nn import Encoder
from zoo.nn.foreign import copy_of, describe
from zoo.registry import AGGREGATORS
from zoo.training.locality import probing, shaken

_TRIAL_SIZES = np.array([7, 12, 5])


class Pooling(NamedTuple):
    """A registered aggregator's name, and its arguments."""

    readout: str = "sum"
    arguments: dict[str, Any] | None = None

    def around(self, nodes: Encoder, spec: GraphSpec, out_width: int, name: str) -> Encoder:
        """`name` is the model's."""
        from zoo.aggregators.readout import Readout  # It imports PyG, which few runs need.

        aggregator = AGGREGATORS.load(self.readout)
        encoder = Readout(nodes, aggregator, self.arguments or {}, spec, out_width)
        encoder.foreign |= not aggregator.__module__.startswith("zoo.")
        if encoder.foreign and (fault := _mixes_graphs(encoder, spec)):
            raise UsageError(
                f"{name} with the readout {self.readout} cannot predict for each graph: {fault}."
            )
        return encoder


def _mixes_graphs(encoder: Encoder, spec: GraphSpec) -> str:
    sampler = _trial_graphs(spec)
    with probing():
        trial = shaken(copy_of(encoder).to("cpu", torch.float32).eval())
        try:
            alone, among = (
                trial(sampler.sample(Seeds(np.array(graphs)), trial.needs))[graphs.index(0)]
                for graphs in ([0], [1, 0, 2])
            )
        except Exception as error:
            return f"it fails on a small batch of graphs ({describe(error)})"
    if torch.allclose(alone, among, 1e-3, 1e-4 * float(alone.abs().max()), equal_nan=True):
        return ""
    return (
        "a graph's output changes with the others in its batch. A module that pools or "
        "normalises over nodes must take `batch`, each node's graph, and keep them apart"
    )


def _trial_graphs(spec: GraphSpec) -> CollectionSampler:
    rng, sizes = np.random.default_rng(0), _TRIAL_SIZES
    owners = np.repeat(np.arange(len(sizes)), sizes)
    sources = np.repeat(np.arange(len(owners)), 2)
    destinations = (np.cumsum(sizes) - sizes)[owners[sources]] + rng.integers(
        sizes[owners[sources]]
    )

    def values(*shape: int) -> np.ndarray:
        return rng.uniform(0.1, 1, shape).astype(np.float32)

    features = values(len(owners), spec.num_features) * (1 + owners[:, None]).astype(np.float32)
    union = Graph(np.stack([sources, destinations]), features)
    union.edge_weight = values(len(sources)) if spec.weighted else None
    if spec.num_edge_features:
        union.edge_features = values(len(sources), spec.num_edge_features)
    bare = replace(
        spec, scaling=unscaled(), edge_scaling=unscaled(), packed={"scaling": unscaled()}
    )
    own = values(len(sizes), max(spec.packed["width"], 1))
    return CollectionSampler(GraphArrays.of(union, owners, len(sizes)), own, bare)
