"""Readouts, GIN and the shared options, against PyG and dense formulas."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import AddRandomWalkPE

import zoo
from datamodules import PyGDataset, UsageError
from datamodules.batching.batch import Needs
from datamodules.batching.sampler import Seeds
from datamodules.collection import sampler, walk_encoding
from tests.graphs.support import graphs, untrained

ODD_SIZES = [5, 0, 1, 400, 3, 0, 7, 1, 4, 6, 2, 5]
PLAIN = {"norm": "none", "residual": False, "degree_features": False, "layers": 2, "hidden": 8}


def as_torch(linear):
    made = nn.Linear(*linear.weight.shape)
    made.weight.data, made.bias.data = linear.weight.data.T.clone(), linear.bias.data.clone()
    return made


@pytest.mark.parametrize("readout", ["sum", "mean", "max"])
@pytest.mark.parametrize("edge_attr", [False, True])
def test_gin_and_its_readout_are_pygs(edge_attr, readout):
    items = graphs(20, edge_attr=edge_attr)
    model = untrained("GIN", items, {"scaling": "none"}, readout=readout, **PLAIN)
    batch, encoder = Batch.from_data_list(items), model.encoder
    h = batch.x
    for stage in encoder.nodes.stages:
        ours = stage.layer
        conv = (
            pyg.GINEConv(nn.Linear(h.shape[1], 1), edge_dim=2) if edge_attr else pyg.GINConv(None)
        )
        conv.nn = nn.Sequential(as_torch(ours.first), nn.ReLU(), as_torch(ours.second))
        conv.eps.data = ours.eps.data
        if edge_attr:
            conv.lin = as_torch(ours.edges)
        h = conv(h, batch.edge_index, *[batch.edge_attr] * edge_attr).relu()
    pool = {"sum": pyg.global_add_pool, "mean": pyg.global_mean_pool, "max": pyg.global_max_pool}
    expected = encoder.hidden(pool[readout](h, batch.batch) * encoder.factor).relu()
    torch.testing.assert_close(model.embed(items), expected.detach(), rtol=1e-4, atol=1e-4)


def test_gin_on_wide_sparse_features_is_the_dense_formula():
    torch.manual_seed(0)
    x, edges = (torch.rand(30, 200) < 0.05).float(), torch.randint(30, (2, 80))
    data = Data(x=x, edge_index=edges, y=torch.arange(30) % 2)
    options = {"scaling": "none", "direction": "forward"}
    model = untrained("GIN", data, options, **PLAIN | {"head": False})
    assert model.spec.sparse_features
    layer = model.encoder.stages[0].layer
    summed = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]]) + (1 + layer.eps) * x
    expected = layer.second(layer.first(summed).relu()).relu()
    torch.testing.assert_close(model.embed(data), expected.detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("GCN", "GraphSAGE", "GAT", "GATv2", "VanillaGNN", "MLP")),
        *((name, {}) for name in ("APPNP", "GCNII", "GRAND")),
        ("GIN", {"virtual_node": True, "walk_encoding": 4, "jump": "cat"}),
        *(("GIN", {"readout": name}) for name in ("pool", "lstm", "attentional", "median")),
        ("GIN", {"readout": "set2set", "readout_args": {"processing_steps": 2}}),
        ("PyG", {"conv": "ChebConv", "conv_args": {"K": 3}}),
        ("Module", {"net": "torch_geometric.nn.models.GCN"}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_graphs_output_does_not_depend_on_its_batch(name, settings, monkeypatch):
    items = graphs(sizes=ODD_SIZES, edge_attr=True)
    model = untrained(name, items, **settings)
    data = model.attach(PyGDataset(items))
    together = model.outputs_of(data.sampler, np.arange(len(items)))
    alone = torch.cat([model.outputs_of(data.sampler, np.array([n])) for n in range(len(items))])
    assert together.isfinite().all() and len(together.unique(dim=0)) > len(items) / 2
    torch.testing.assert_close(alone, together, rtol=1e-4, atol=1e-4)
    monkeypatch.setattr(sampler, "_LAID_OUT_VALUES", 0)
    in_pieces = sampler.CollectionSampler(
        data.dataset.structure.graphs, data.graph.features, data.spec
    )
    torch.testing.assert_close(model.outputs_of(in_pieces, np.arange(len(items))), together)


def test_walk_encodings_are_pygs(monkeypatch):
    ring = torch.tensor([[0, 1, 2, 3, 4, 2], [1, 2, 3, 4, 0, 0]])
    items = [*graphs(5), Data(x=torch.ones(5, 3), edge_index=torch.cat([ring, ring.flip(0)], 1))]
    source = PyGDataset(items).sampler
    ours = source.sample(Seeds(np.array([5, 1])), Needs(0, walk_steps=6)).inner.x[:, 3:]
    theirs = [AddRandomWalkPE(6, "pe")(items[index].clone()).pe for index in (5, 1)]
    torch.testing.assert_close(ours, torch.cat(theirs))
    monkeypatch.setattr(walk_encoding, "MAX_WORK", 100)
    with pytest.raises(UsageError, match="too large for walks"):
        source.sample(Seeds(np.array([0])), Needs(0, walk_steps=7))


def test_a_virtual_node_carries_news_where_no_edge_leads():
    def change_in_the_last_node(virtual_node):
        model = untrained("GIN", graphs(), virtual_node=virtual_node)
        pair = [Data(x=torch.tensor([[v, 0, 0], [0.0, 1, 1]]), y=torch.tensor([0])) for v in (0, 1)]
        batch = model.attach(PyGDataset(pair)).sampler.sample(
            Seeds(np.arange(2)), model.encoder.needs
        )
        vectors = model.encoder.nodes(batch.inner)
        return (vectors[1] - vectors[3]).abs().max()

    assert change_in_the_last_node(False) < 1e-6 < 1e-3 < change_in_the_last_node(True)


class Centred(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.linear(x - x.mean(0))


class CentredApart(Centred):
    def forward(self, x, edge_index, batch):
        return self.linear(x - pyg.global_mean_pool(x, batch)[batch]).relu()


def test_a_module_that_mixes_the_graphs_of_a_batch_is_refused():
    with pytest.raises(UsageError, match="changes with the others in its batch"):
        untrained("Module", graphs(), net=Centred)
    model, items = untrained("Module", graphs(), net=CentredApart), graphs()
    torch.testing.assert_close(model.embed(items)[:1], model.embed(items[0]), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "many", "data", "settings", "cause"),
    [
        ("AdjacencyMLP", True, {}, {}, "tied to the nodes of one graph"),
        ("LabelPropagation", True, {}, {}, "nodes only"),
        ("GIN", True, {"fanout": [2]}, {}, "fanout does not apply"),
        ("MLP", True, {}, {"virtual_node": True}, "pass messages"),
        ("GIN", False, {}, {"readout": "max"}, "readout does not apply to one graph"),
        ("GIN", False, {}, {"virtual_node": True}, "virtual_node does not apply to one graph"),
        ("GIN", False, {}, {"walk_encoding": 3}, "walk_encoding does not apply to one graph"),
    ],
)
def test_what_cannot_work_is_refused(name, many, data, settings, cause):
    one = Data(x=torch.rand(10, 2), edge_index=torch.randint(10, (2, 9)), y=torch.arange(10) % 2)
    with pytest.raises(UsageError, match=cause):
        untrained(name, graphs() if many else one, data, **settings)


def test_trees_see_sums_means_and_maxima():
    items = graphs(sizes=ODD_SIZES)
    model = zoo.models.Trees(hops=0)
    model.attach(PyGDataset(items, scaling="none"))
    for row, item in zip(model.embed(items), items, strict=True):
        x = item.x if len(item.x) else torch.zeros(1, 3)
        expected = torch.cat([torch.tensor([len(item.x)]), x.sum(0), x.mean(0), x.amax(0)])
        torch.testing.assert_close(row, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("edge_attr", [False, True])
def test_as_module_takes_a_pyg_batch_and_an_explainer(edge_attr):
    from torch_geometric.explain import Explainer, GNNExplainer

    items = graphs(12, edge_attr=edge_attr)
    model, batch = untrained("GIN", items, virtual_node=True), Batch.from_data_list(items)
    module = model.as_module()
    scores = module(batch.x, batch.edge_index, edge_attr=batch.edge_attr, batch=batch.batch)
    torch.testing.assert_close(scores.softmax(1), model.predict(items, True), rtol=1e-4, atol=1e-4)
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(module, GNNExplainer(epochs=3), "model", config, "attributes", "object")
    found = explainer(items[0].x, items[0].edge_index, edge_attr=items[0].edge_attr)
    assert found.edge_mask.shape == (items[0].num_edges,) and found.edge_mask.std() > 0
