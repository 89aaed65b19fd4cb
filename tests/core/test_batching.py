"""Pruning, sampling, layer-wise inference and shares never change what is computed."""

import itertools
from collections import Counter

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from torch.utils._python_dispatch import TorchDispatchMode

import zoo
from datamodules import Synthetic, UsageError
from datamodules.batching import neighbours
from datamodules.batching.batch import Needs
from datamodules.batching.loaders import Share
from datamodules.batching.sampler import Seeds
from datamodules.core.adjacency import Adjacency
from datamodules.core.splits import random_split
from tests.core.graphs import (
    Given,
    assert_same_values_and_gradients,
    built,
    graphs,
    make_graph,
    training_batch,
    whole_output,
)
from zoo.models.direct import DirectModel
from zoo.ops import propagation
from zoo.training import layerwise, machine

OPTIONS = {
    "GCN": [
        {"layers": 3, "residual": True, "jump": "cat"},
        {"normalization": "column", "directed": True},
    ],
    "GraphSAGE": [{}, {"aggregator": "pool"}, {"aggregator": "lstm"}],
    "GAT": [{"heads": 2}],
    "GATv2": [{"heads": 2}],
    "APPNP": [{"steps": 3}],
    # The consistency loss reads every node, so it would rule pruning out.
    "GRAND": [{"steps": 3, "consistency": 0.0, "input_dropout": rate} for rate in (0.0, 0.5)],
    "GCNII": [{"layers": 3}],
}
MODELS = [
    (name, options)
    for name in zoo.models.__all__
    if "classification" in getattr(zoo.models, name).tasks
    and not issubclass(getattr(zoo.models, name), DirectModel)  # They have no gradients to compare.
    for options in OPTIONS.get(name, [{}])
]
every_model = pytest.mark.parametrize(("name", "options"), MODELS, ids=str)


@pytest.mark.parametrize("direction", ["forward", "reverse", "undirected"])
@given(graph=graphs())
def test_adjacency_holds_the_edges(direction, graph):
    weights = np.ones(graph.edges.shape[1]) if graph.edge_weight is None else graph.edge_weight
    expected = np.zeros((graph.num_nodes,) * 2)
    for (u, v), weight in zip(graph.edges.T, weights, strict=True):
        expected[(v, u) if direction == "forward" else (u, v)] += weight
    if direction == "undirected":
        expected = np.maximum(expected, expected.T)
        expected = expected.clip(max=1) if graph.edge_weight is None else expected
    adjacency = Adjacency.build(graph.edges, graph.num_nodes, graph.edge_weight, direction)
    np.testing.assert_array_equal(adjacency.matrix().toarray(), expected)


def test_a_hubs_row_is_sorted_with_its_weights():
    sources = np.random.default_rng(0).permutation(3000)
    adjacency = Adjacency.build(np.stack([sources, 0 * sources]), 3000, sources / 2)
    np.testing.assert_array_equal(adjacency.cols, np.arange(3000))
    np.testing.assert_array_equal(adjacency.weight, np.arange(3000) / 2)


@pytest.mark.parametrize(
    ("edges", "weight"), [([0, 2], None), ([-1, 0], None), ([0, 1], -1.0), ([0, 1], np.nan)]
)
def test_bad_edges_never_reach_the_compiled_loops(edges, weight):
    with pytest.raises(UsageError, match=r"(?i)edge"):
        Adjacency.build(np.array([edges]).T, 2, weight and np.array([weight]))


# GPS attends to the whole graph.
@pytest.mark.parametrize(("name", "options"), [m for m in MODELS if m[0] != "GPS"], ids=str)
@pytest.mark.parametrize("fanout", [None, [-1], [100]])
@pytest.mark.parametrize("sparse", [False, True])
def test_pruned_and_unlimited_batches_equal_the_whole_graph(name, options, fanout, sparse):
    data = Given(make_graph(60, 70, sparse=sparse), fanout=fanout)
    model = built(name, data, **options)
    batch = training_batch(model, data)
    seeds = batch.graph.nodes[: len(batch.target)]
    assert sorted(seeds.tolist()) == data.parts.train.tolist()
    assert len(batch.graph.nodes) < 60
    assert_same_values_and_gradients(model(batch), whole_output(model, data)[seeds], model)


@every_model
@pytest.mark.parametrize("spill_share", [0.25, 0])
def test_layer_by_layer_inference_is_exact(name, options, spill_share, monkeypatch):
    monkeypatch.setattr(layerwise, "CPU_CHUNK_VALUES", 200)
    monkeypatch.setattr(machine, "SPILL_SHARE", spill_share)
    graph = make_graph(40, 70, weighted=name != "GraphSAGE")
    whole, sampled = Given(graph), Given(graph, fanout=[1])
    model = built(name, whole, **options)
    torch.testing.assert_close(model.predict(sampled, True), model.predict(whole, True))
    torch.testing.assert_close(model.embed(sampled), model.embed(whole))
    with torch.no_grad():
        some = model(sampled.val_dataloader().batch)
        torch.testing.assert_close(some, whole_output(model, whole)[whole.parts.val])


def test_batch_norm_sees_every_node():
    data = Given(make_graph(60, 30))
    model = built("GCN", data, norm="batch").train()
    batch = training_batch(model, data)
    expected = whole_output(model, data)[data.parts.train]
    torch.testing.assert_close(model.task.scores(model(batch), batch), expected)


@pytest.mark.parametrize(("degree", "fanout"), [(5, 2), (5, 4), (67, 66)])
def test_every_set_of_neighbours_is_equally_likely(degree, fanout):
    count = 6000
    indptr = np.arange(count + 1) * degree
    _, chosen, scale = neighbours.choose_edges(indptr, np.arange(count), fanout, np.uint64(7))
    draws = Counter(map(tuple, np.sort((chosen % degree).reshape(count, fanout)).tolist()))
    assert set(draws) == set(itertools.combinations(range(degree), fanout))
    assert scipy.stats.chisquare(list(draws.values())).pvalue > 0.001
    np.testing.assert_allclose(scale, degree / fanout)


def test_sampled_blocks_hold_real_edges_up_to_the_fanout():
    data = Synthetic(300, 3000)
    matrix, seeds = data.adjacency.matrix().toarray(), np.arange(10, 30)
    graph = data.sampler.sample(Seeds(seeds), Needs(hops=3), [4, 2], key=[1])
    nodes = graph.nodes.numpy()
    assert len(set(nodes)) == len(nodes)
    np.testing.assert_array_equal(graph.x, data.graph.features[nodes])
    assert [block.num_dst for block in graph.blocks] == [
        *(block.num_src for block in graph.blocks[1:]),
        20,
    ]
    for block, fanout in zip(graph.blocks, [2, 2, 4], strict=True):
        assert matrix[nodes[block.rows], nodes[block.cols]].all()
        degrees = matrix[nodes[: block.num_dst]].sum(1)
        np.testing.assert_array_equal(block.indptr.diff(), degrees.clip(max=fanout))


def test_sampled_gcn_uses_whole_graph_degrees_and_is_unbiased():
    data = Given(make_graph(8, 40, weighted=True))
    built("GCN", data, layers=1)

    def operator(fanout, key):
        graph = data.sampler.sample(Seeds(np.arange(8)), data.in_use.needs, fanout, [key])
        return propagation(graph.blocks[0], "symmetric", True).to_dense()

    mean = torch.stack([operator([2], key) for key in range(600)]).mean(0)
    torch.testing.assert_close(mean, operator(None, 0), atol=0.04, rtol=0)


def test_an_epoch_covers_each_training_node_once_and_follows_the_seed():
    def epochs(seed):
        torch.manual_seed(seed)
        data = Synthetic(200, fanout=[2], batch_size=32)
        data.needs = Needs(hops=1)
        loader = data.train_dataloader()
        passes = [list(loader), list(loader)]
        for batches in passes:
            scored = torch.cat([batch.graph.nodes[: len(batch.target)] for batch in batches])
            assert sorted(scored.tolist()) == data.parts.train.tolist()
        return [torch.cat([batch.graph.nodes for batch in batches]).tolist() for batches in passes]

    first, second = epochs(0)
    assert first != second
    assert epochs(0) == [first, second] != epochs(1)


@pytest.mark.parametrize("world_size", [2, 3, 11])
@pytest.mark.parametrize("fanout", [None, [2, 1]])
def test_the_shares_average_to_one_process(world_size, fanout):
    data = Given(make_graph(22, 90), fanout=fanout, class_weights=True)
    model = built("GCN", data)

    def loss(share):
        loader = data.train_dataloader()
        loader.share = share
        return model.loss(next(iter(loader)).to(model.device, model.dtype))

    shares = torch.stack([loss(Share(rank, world_size)) for rank in range(world_size)])
    assert_same_values_and_gradients(shares.mean(), loss(Share(0, 1)), model)


@pytest.mark.parametrize("options", [{}, {"norm": "batch"}, {"consistency": 1.0}], ids=str)
@pytest.mark.parametrize("fanout", [None, [3]])
def test_inductive_training_never_sees_held_out_nodes(options, fanout):
    def loss(graph):
        data = Given(graph, inductive=True, fanout=fanout, scaling="standard")
        model = built("GCN", data, **options).train()
        return model.loss(training_batch(model, data))

    graph = make_graph(30, 200)
    before = loss(graph)
    hidden = np.concatenate(graph.split[1:])
    graph.features[hidden] = np.nan
    graph.edges = graph.edges[:, ~np.isin(graph.edges, hidden).any(0)]
    torch.testing.assert_close(loss(graph), before)


@pytest.mark.parametrize("name", ["GCN", "VanillaGNN", "GraphSAGE", "AdjacencyMLP", "GAT", "GCNII"])
def test_no_tensor_grows_with_edges_times_width_or_nodes_squared(name):
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            parts = result if isinstance(result, tuple) else [result]
            sizes.extend(part.numel() for part in parts if isinstance(part, torch.Tensor))
            return result

    data = Synthetic(600, 6000)
    model = built(name, data, hidden=32, **({"heads": 2} if name == "GAT" else {})).train()
    with Watch():
        model.loss(training_batch(model, data)).backward()
    assert 600 * 8 < max(sizes) < 6000 * 32 / 4


def test_random_splits_are_stratified_and_keep_rare_classes_in_training():
    classes = np.repeat([0, 1, 2], [900, 99, 1])
    split = random_split(np.arange(1000), classes, 0.1, 300, seed=0)
    assert sorted(np.concatenate(split)) == list(range(1000))
    counts = [np.bincount(classes[part], minlength=3) for part in split]
    np.testing.assert_allclose(counts, [[540, 59, 1], [90, 10, 0], [270, 30, 0]], atol=1)
    assert counts[0][2] == 1
    assert set(random_split(np.arange(1000), classes, 0.1, 300, seed=1).val) != set(split.val)
