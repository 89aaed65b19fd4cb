"""A batch of graphs is what the sampler of one graph gives for their union."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from datamodules.batching.batch import Needs
from datamodules.batching.sampler import Seeds
from datamodules.collection import sampler
from datamodules.collection.graphs import GraphArrays
from datamodules.core.parallel_edges import adjacency_of
from datamodules.core.scaling import fit_scaling
from datamodules.core.spec import GraphSpec, unscaled
from datamodules.network.sampler import EdgeFeatures, NetworkSampler

SIZES = np.array([5, 0, 9, 1, 7, 12])
DEGREES = ((0, 1.0, 2.0, 0.5, 1.5), (1, 0.0, 1.0, 0.0, 1.0))


def collection(kind):
    """Trees whose nodes are of six kinds, or graphs with loops and parallel edges."""
    rng = np.random.default_rng(0)
    if kind == "coded":
        edges = [rng.permutation([n, rng.integers(n)]) for size in SIZES for n in range(1, size)]
        counts = (SIZES - 1).clip(0)
    else:
        edges, counts = [rng.integers(n, size=2) for n in SIZES for _ in range(3 * n)], 3 * SIZES
    pointers = (np.append(0, np.cumsum(each)) for each in (SIZES, counts))
    features = rng.random((SIZES.sum(), 3), np.float32)
    found = GraphArrays(*pointers, np.array(edges, np.int32).T, features)
    found.edge_features = rng.integers(2, size=(len(edges), 2)).astype(np.float32)
    found.edge_type, found.inverse_types = rng.integers(2, size=len(edges)), [2, 3, 0, 1]
    if kind == "coded":
        found.features, found.node_codes = features[:6], rng.integers(6, size=SIZES.sum())
    if kind == "weighted":
        found.edge_weight = rng.random(len(edges), np.float32)
    return found


def tensors(block):
    if block is None:
        return None
    names = "indptr", "cols", "weight", "degrees", "edge_attr", "edge_type", "num_dst", "num_src"
    own = {name: getattr(block, name) for name in names}
    return own | {"listed": tensors(block.listed), "reverse": tensors(block.reverse)}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("direction", ["undirected", "forward", "reverse"])
@pytest.mark.parametrize("kind", ["coded", "tangled", "weighted"])
def test_a_batch_is_that_of_the_union(kind, direction, large, monkeypatch):
    monkeypatch.setattr(sampler, "_LAID_OUT_VALUES", 0 if large else 2**27)
    graphs, chosen = collection(kind), np.array([4, 1, 0, 5, 4, 3])
    union = graphs.taking(chosen)
    scaling = fit_scaling("standard", union.features, np.arange(9))
    of_edges = fit_scaling("standard", union.edge_features, np.arange(9))
    spec = GraphSpec("regression", len(SIZES), 3, direction=direction, scaling=scaling)
    spec = replace(spec, num_edge_features=2, edge_scaling=of_edges, packed={"scaling": unscaled()})
    ours = sampler.CollectionSampler(graphs, np.zeros((len(SIZES), 1), np.float32), spec)
    edges = EdgeFeatures.of(union, of_edges, direction)
    plain = NetworkSampler(adjacency_of(union, direction), union.features, scaling, None, edges)
    full = Needs(2, True, True, degree_inputs=DEGREES, edge_features=True, edge_types=True)
    for needs in (full, Needs(3), Needs(0), Needs(1, features=False), full):
        found = ours.sample(Seeds(chosen), needs).inner
        expected = plain.sample(Seeds(np.arange(union.num_nodes)), needs)
        torch.testing.assert_close(
            [found.x, *map(tensors, found.blocks)], [expected.x, *map(tensors, expected.blocks)]
        )
