"""Typed messages, RGCN and HGT against PyG, and PyG's own modules on the real types."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch_geometric.nn as geometric
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.transforms import ToUndirected

import zoo
from datamodules import Database, Graph, PyGDataset, UsageError
from datamodules.batching.batch import Needs
from datamodules.batching.sampler import Seeds
from tests.core.graphs import (
    Given,
    assert_same_values_and_gradients,
    built,
    tensors,
    training_batch,
    whole_output,
)
from tests.typed.graphs import CITES, WRITES, both_ways, library, typed_graph

NEEDS = Needs(1, edge_types=True)


def messages(graph, direction, seeds, fanout=None):
    batch = Given(graph, direction).sampler.sample(Seeds(np.array(seeds)), NEEDS, fanout)
    block = batch.blocks[0].listed
    ends = batch.nodes[block.cols], batch.nodes[block.rows], block.edge_type
    return Counter(zip(*(each.tolist() for each in ends), strict=True))


def of_triples(triples, **more):
    src, dst, types = np.array(triples).T
    features, target = np.eye(6), np.arange(6) % 2
    return Graph(np.stack([src, dst]), features, target, edge_type=types, **more)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 1)), min_size=1),
    st.permutations(range(6)),
)
def test_each_edge_sends_its_type_one_way_and_the_inverse_back(triples, order):
    graph = of_triples(triples, relation_names=["a", "b"], inverse_types=[2, 3, 0, 1])
    back = [(dst, src, kind) for src, dst, kind in triples]
    inverses = [(dst, src, kind + 2) for src, dst, kind in triples if src != dst]
    expected = {"forward": triples, "reverse": back, "undirected": triples + inverses}
    for direction, wanted in expected.items():
        found = messages(graph, direction, order[:4])
        assert found == Counter(each for each in wanted if each[1] in order[:4])
        assert messages(graph, direction, order[:4], [1]) <= found


def test_relations_that_are_listed_both_ways_get_no_further_inverse():
    triples = [(0, 1, 0), (1, 0, 0), (2, 3, 1), (3, 2, 2), (4, 5, 3)]
    assert Given(of_triples(triples), "undirected").spec.inverse_types == [0, 2, 1, 4, 3]
    assert messages(of_triples(triples), "undirected", range(6)) == Counter([*triples, (5, 4, 4)])


@pytest.mark.parametrize(("bases", "aggregator"), [(0, "mean"), (2, "sum"), (0, "max")])
def test_rgcn_agrees_with_pyg(bases, aggregator):
    data = Given(graph := typed_graph(edges=200), "undirected")
    model = built("RGCN", data, bases=bases, aggregator=aggregator)
    h = tensors(graph)[0]
    for stage in model.encoder.stages:
        ours = stage.layer
        conv = geometric.RGCNConv(*ours.root.weight.shape, 6, bases or None, aggr=aggregator)
        conv.weight, conv.comp = ours.weight, ours.mix
        conv.root, conv.bias = ours.root.weight, ours.root.bias
        h = conv(h, *both_ways(graph)).double()
        h = h.relu() if stage.activation else h
    assert_same_values_and_gradients(whole_output(model, data), h, model)


def test_hgt_agrees_with_pyg():
    hetero = ToUndirected(merge=False)(library())
    data = Database(hetero)
    model = built("HGT", data, heads=2, layers=1)
    ours, kinds = model.encoder.stages[0].layer, ["paper", "author"]
    conv = geometric.HGTConv(8, 8, (kinds, sorted(hetero.edge_types)), heads=2).double()
    with torch.no_grad():
        for number, kind in enumerate(kinds):
            for name in ("weight", "bias"):
                key, value = getattr(ours.sent, name)[number].chunk(2, -1)
                joined = torch.cat([key, getattr(ours.query, name)[number], value], -1)
                getattr(conv.kqv_lin.lins[kind], name).copy_(joined.t())
                getattr(conv.out_lin.lins[kind], name).copy_(getattr(ours.output, name)[number].t())
            conv.skip[kind].copy_(ours.gate[number])
        conv.k_rel.weight.copy_(ours.key.transpose(0, 1).flatten(0, 1))
        conv.v_rel.weight.copy_(ours.value.transpose(0, 1).flatten(0, 1))
        for prior, relation in zip(ours.prior, sorted(hetero.edge_types), strict=True):
            conv.p_rel["__".join(relation)].copy_(prior.flatten())
    block = data.in_use.sampler.whole(model.encoder.needs).blocks[0]
    x = torch.randn(102, 8, dtype=torch.float64, requires_grad=True)
    theirs = conv(
        dict(zip(kinds, x.split(90), strict=True)), dict(sorted(hetero.edge_index_dict.items()))
    )
    sides = ours(x, block), torch.cat([theirs[kind] for kind in kinds])
    torch.testing.assert_close(*sides)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in sides))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RGCN", {"aggregator": "pool"}),
        ("HGT", {}),
        ("GCN", {}),
        ("PyG", {"conv": "RGATConv"}),
        ("PyG", {"conv": "HGTConv"}),
        ("PyG", {"conv": "HeteroConv"}),
    ],
)
def test_pruned_batches_and_layers_one_by_one_give_what_the_whole_graph_does(name, options):
    data = Database(hetero := library(300, 150, author_width=0))
    model = built(name, data, **options)
    whole, batch = whole_output(model, data), training_batch(model, data.in_use)
    assert len(batch.graph.nodes) < 450
    torch.testing.assert_close(model(batch), whole[:300][hetero["paper"].train_mask])
    sampled = Database(hetero, fanout=[2, 2])
    torch.testing.assert_close(model.predict(sampled, True), whole[:300].softmax(1))


@pytest.mark.parametrize("name", ["RGCN", "HGT"])
def test_a_weight_of_two_counts_as_the_edge_listed_twice(name):
    count = (plain := typed_graph()).edges.shape[1]
    plain.edge_weight = np.ones(count)
    weighted = replace(plain, edge_weight=1.0 + (np.arange(count) < 30))
    repeated = plain.with_edges(np.r_[:count, :30])
    model = built(name, Given(weighted, "undirected"))
    one, other = (model.predict(Given(each), True) for each in (weighted, repeated))
    torch.testing.assert_close(one, other)
    assert not one.allclose(model.predict(Given(plain), True))


class Relational(torch.nn.Module):
    def __init__(self, num_relations):
        super().__init__()
        self.conv = geometric.FastRGCNConv(tensors(typed_graph())[0].shape[1], 3, num_relations)

    def forward(self, x, edge_index, edge_type):
        return self.conv(x, edge_index, edge_type)


def test_a_module_gets_the_inverses_only_if_it_has_room_for_them():
    graph = typed_graph()
    x, edges, _ = tensors(graph)
    data = PyGDataset(
        Data(x, edges, y=torch.tensor(graph.target), edge_type=torch.tensor(graph.edge_type)),
        adapt=False,
    )
    for count, listed in ((3, (edges, torch.tensor(graph.edge_type))), (6, both_ways(graph))):
        net = Relational(count)
        model = zoo.models.Module(net)
        model.attach(data)
        torch.testing.assert_close(model.predict(data, True), net(x.float(), *listed).softmax(1))
    with pytest.raises(UsageError, match="num_relations=2, but the graph has 3"):
        zoo.models.Module(Relational(2)).attach(data)


class Sage(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = geometric.SAGEConv((-1, -1), 4), geometric.SAGEConv((-1, -1), 3)

    def forward(self, x, edge_index):
        return self.last(self.first(x, edge_index).relu(), edge_index)


def test_a_net_from_to_hetero_gets_its_own_dictionaries():
    hetero = ToUndirected()(library())
    net, data = geometric.to_hetero(Sage(), hetero.metadata()), Database(hetero, scaling="none")
    model = zoo.models.Module(net)
    model.attach(data)
    expected = net(hetero.x_dict, hetero.edge_index_dict)["paper"].softmax(1)
    torch.testing.assert_close(model.predict(data, True), expected)


def test_a_stacked_heterogeneous_layer_knows_each_relation_and_its_inverse():
    model = built("PyG", Database(library()), conv="HANConv")
    back = [("paper", "rev_writes", "author"), ("paper", "rev_cites", "paper")]
    assert model.encoder.stages[0].layer.conv.metadata[1] == [WRITES, CITES, *back]
    assert model.encoder.needs.whole_graph
