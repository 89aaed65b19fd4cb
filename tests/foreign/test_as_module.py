"""`as_module()` computes what `predict` does, and PyG's explainers can mask it."""

import pytest
import torch
from hypothesis import given
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import GCNConv
from torch_geometric.utils import k_hop_subgraph, to_undirected

import zoo
from datamodules import Synthetic, UsageError
from tests.core.graphs import Given, built, graphs, make_graph, tensors

MODELS = [
    ("GCN", {}),
    ("VanillaGNN", {"jump": "cat", "residual": True}),
    ("GraphSAGE", {}),
    ("GraphSAGE", {"aggregator": "max"}),
    ("GraphSAGE", {"aggregator": "lstm"}),
    ("GAT", {"heads": 2}),
    ("APPNP", {"steps": 2}),
    ("GRAND", {"steps": 2}),
    ("GCNII", {"layers": 2}),
    ("PyG", {"conv": "ChebConv"}),
    ("PyG", {"conv": "GATConv"}),
    ("Module", {"net": "torch_geometric.nn.models.GCN"}),
]


def explainer(module):
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    return Explainer(module, GNNExplainer(epochs=3), "model", config, "attributes", "object")


@pytest.mark.parametrize("direction", ["forward", "reverse", "undirected"])
@given(graph=graphs())
def test_it_takes_any_graph_as_listed(direction, graph):
    model = built("GCN", Given(make_graph(20, 50), direction, scaling="l2"))
    expected = model.predict(Given(graph, accept_drift=True), True)
    actual = model.as_module()(*tensors(graph)).softmax(1)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("name", "options"), MODELS, ids=str)
def test_gnnexplainer_finds_the_edges_and_features_within_reach(name, options):
    graph = make_graph(40, 40)
    model = built(name, Given(graph, "undirected", scaling="standard"), **options)
    x, edges, _ = tensors(graph)
    module = model.as_module()
    torch.testing.assert_close(module(x, edges).softmax(1), model.predict(Given(graph), True))
    node = int(edges.flatten().mode().values)
    explained = explainer(module)(x, edges, index=node)
    near = torch.zeros(40, dtype=torch.bool)
    near[k_hop_subgraph(node, 2, to_undirected(edges), num_nodes=40)[0]] = True
    own, far = (edges == node).any(0) & (edges[0] != edges[1]), ~near[edges].all(0)
    assert explained.edge_mask[own].sum() > 0 and far.any() and not explained.edge_mask[far].any()
    assert explained.node_mask[near].sum() > 0 and not explained.node_mask[~near].any()
    torch.testing.assert_close(module(x, edges).softmax(1), model.predict(Given(graph), True))


@pytest.mark.parametrize("name", ["GCN", "PyG"])
@pytest.mark.parametrize("direction", ["forward", "undirected", "both"])
def test_a_mask_acts_as_it_does_in_pygs_own_layer(name, direction):
    pairs = torch.tensor(make_graph(12, 30).edges)
    pairs = to_undirected(pairs[:, pairs[0] != pairs[1]])
    edges = pairs[:, torch.randperm(pairs.shape[1])][:, : None if direction == "undirected" else 25]
    graph, both = make_graph(12, edges.T.tolist()), direction == "both"
    options = {"layers": 1, "directed": both} | ({"conv": "GCNConv"} if name == "PyG" else {})
    model = built(name, Given(graph, "forward" if both else direction), **options)
    x, mask, layer = tensors(graph)[0], torch.rand(edges.shape[1]), model.encoder.stages[0].layer

    def reference(layer, edges):
        conv = GCNConv(5, 3).double()
        if name == "PyG":
            conv.load_state_dict(layer.conv.state_dict())
        else:
            conv.load_state_dict({"lin.weight": layer.linear.weight.T, "bias": layer.linear.bias})
        set_masks(conv, mask, edges, apply_sigmoid=False)
        return conv(x, edges)

    sides = [(layer.along, edges), (layer.against, edges.flip(0))] if both else [(layer, edges)]
    expected = torch.stack([reference(*side) for side in sides]).mean(0)
    actual = explainer(model.as_module()).get_masked_prediction(x, edges, edge_mask=mask)
    torch.testing.assert_close(actual, expected)


def test_a_subclass_of_a_layer_is_masked_as_its_base_is():
    graph = make_graph(12, 30)
    x, edges, _ = tensors(graph)
    mask, outputs = torch.rand(30), []
    for conv in (GCNConv, type("Heir", (GCNConv,), {})):
        module = built("PyG", Given(graph), conv=conv).as_module()
        outputs.append(explainer(module).get_masked_prediction(x, edges, edge_mask=mask))
    torch.testing.assert_close(*outputs)


def test_regression_is_in_the_targets_units_and_lookups_are_refused():
    model = built("GCN", data := Synthetic(40, task="regression"))
    torch.testing.assert_close(model.as_module()(*tensors(data.graph)), model.predict(data))
    (walks := zoo.models.DeepWalk()).attach(Synthetic(40))
    with pytest.raises(UsageError, match="no function of features and edges"):
        walks.as_module()
