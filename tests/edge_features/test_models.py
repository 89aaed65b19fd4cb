"""Edge features reach the layers with the right edges, in every kind of batch."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from torch import nn
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GATv2Conv, GINEConv

from datamodules import PyGDataset, UsageError
from datamodules.batching.batch import Needs
from datamodules.batching.sampler import Seeds
from datamodules.storage import mapped
from tests.core.graphs import (
    Given,
    built,
    graphs,
    make_graph,
    quiet_trainer,
    tensors,
    training_batch,
    whole_output,
)
from zoo.explanations.field import Field
from zoo.export import export
from zoo.nn.dropout import drop_edges
from zoo.nn.mixture import Mixture
from zoo.nn.whole import listed_edges

DIRECTIONS = ["forward", "reverse", "undirected"]
READS = Needs(hops=1, edge_features=True)


def featured(graph, levels=50):
    """With a quarter of its edges also listed the other way, and some repeated."""
    rng, count = np.random.default_rng(0), graph.edges.shape[1]
    values = rng.integers(-levels, levels, (count, 2)).astype(np.float32) / levels
    again = np.r_[np.arange(count), np.arange(count // 4), np.arange(count // 8)]
    edges, values = graph.edges[:, again], values[again]
    edges[:, count : count + count // 4] = edges[::-1, count : count + count // 4].copy()
    values[len(values) - count // 8 :: 2] += 1
    weight = None if graph.edge_weight is None else graph.edge_weight[again]
    return replace(graph, edges=edges, edge_weight=weight, edge_features=values)


def messages(graph, direction):
    """Each message's source, destination, weight and features, with how often it is sent."""
    weights = np.ones(graph.edges.shape[1]) if graph.edge_weight is None else graph.edge_weight
    listed = Counter(map(tuple, np.column_stack([*graph.edges, weights, graph.edge_features])))
    turned = Counter({(v, u, *rest): count for (u, v, *rest), count in listed.items()})
    return {"forward": listed, "reverse": turned, "undirected": listed | turned}[direction]


def messages_of(block, nodes):
    weight = torch.ones(len(block.cols)) if block.weight is None else block.weight
    columns = [nodes[block.cols], nodes[block.rows], weight, block.edge_attr]
    return Counter(map(tuple, np.column_stack(columns)))


def as_tensors(sent):
    table = torch.tensor(list(sent.elements())).double()
    return table[:, :2].T.long(), table[:, 3:]


@pytest.mark.parametrize("direction", DIRECTIONS)
@given(graph=graphs())
def test_blocks_and_traced_edges_hold_each_message(direction, graph):
    graph = featured(graph, levels=1)
    expected = messages(graph, direction)
    whole = Given(graph, direction).sampler.whole(replace(READS, both_directions=True))
    assert messages_of(whole.blocks[0].listed, whole.nodes) == expected
    against = Counter({(v, u, *rest): count for (u, v, *rest), count in expected.items()})
    assert messages_of(whole.blocks[0].reverse.listed, whole.nodes) == against

    (_, edges, weight), rows = tensors(graph), torch.tensor(graph.edge_features)
    src, dst, numbers = listed_edges(*edges, rows, weight, direction, graph.num_nodes + 1)
    weight = torch.ones(len(rows)) if weight is None else weight
    table = np.column_stack([src, dst, weight[numbers], rows[numbers]])
    assert Counter(map(tuple, table[table[:, 0] < graph.num_nodes])) == expected


def copied(layer, edge_dim):
    heads, width = layer.score.shape
    conv = GATv2Conv(len(layer.source.weight), width, heads, layer.join, edge_dim=edge_dim)
    weights = {"att": layer.score[None], "bias": layer.bias}
    for theirs, ours in (("lin_l", layer.source), ("lin_r", layer.destination)):
        weights |= {f"{theirs}.weight": ours.weight.T, f"{theirs}.bias": ours.bias}
    weights |= {"lin_edge.weight": layer.edge.weight.T} if edge_dim else {}
    return lambda *inputs: torch.func.functional_call(conv, weights, inputs)


def assert_matches(ours, reference, model):
    torch.testing.assert_close(ours, reference)
    weights = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), weights, retain_graph=True) for y in (ours, reference))
    )


@pytest.mark.parametrize("edge_dim", [None, 2])
@pytest.mark.parametrize("direction", ["forward", "undirected"])
def test_gatv2_agrees_with_pyg_in_every_kind_of_batch(direction, edge_dim):
    graph = featured(make_graph(60, 70, sparse=direction == "forward"))
    edges, rows = as_tensors(messages(graph, direction))
    if not edge_dim:
        graph, rows = replace(graph, edge_features=None), None
        edges = edges.unique(dim=1) if direction == "undirected" else edges
    data = Given(graph, direction)
    model = built("GATv2", data, heads=2, output_heads=3, edge_messages=False)
    first, second = (copied(stage.layer, edge_dim) for stage in model.encoder.stages)
    x = tensors(graph)[0]
    expected = second(nn.functional.elu(first(x, edges, rows)), edges, rows)
    assert_matches(whole_output(model, data), expected, model)

    pruned = training_batch(model, data).graph
    assert len(pruned.nodes) < 60
    assert_matches(model.encoder(pruned), expected[graph.split.train], model)
    layerwise = model.predict(Given(graph, direction, fanout=[1]), True)
    torch.testing.assert_close(layerwise, expected.softmax(1))

    sampled = data.in_use.sampler.sample(Seeds(np.arange(20)), model.encoder.needs, [2, 2])
    sampled, layers = sampled.to(model.device, model.dtype), [first, second]
    h = x[sampled.nodes]
    for block, layer in zip(sampled.blocks, layers, strict=True):
        assert block.indptr.diff().max() == 2
        block = block.listed or block
        block.scale = None  # PyG does not let a sample stand in for all neighbours.
        if edge_dim:
            assert not messages_of(block, sampled.nodes) - messages(graph, direction)
        h = layer(h, torch.stack([block.cols.long(), block.rows]), block.edge_attr)[: block.num_dst]
        h = nn.functional.elu(h) if layer is first else h
    assert_matches(model.encoder(sampled), h, model)


def test_gatv2_adds_an_edge_to_its_message_and_weighs_it():
    graph = featured(make_graph(8, 24, weighted=True))
    data = Given(graph)
    model = built("GATv2", data, layers=1)
    layer, x = model.encoder.stages[0].layer, tensors(graph)[0]
    expected = []
    for node in range(8):
        heard = [edge for edge in messages(graph, "forward").elements() if edge[1] == node]
        table = torch.tensor([edge for edge in heard if edge[0] != node]).reshape(-1, 5).double()
        loop = max((edge[2] for edge in heard if edge[0] == node), default=1)
        own = torch.tensor([node, node, loop, *table[:, 3:].mean(0).nan_to_num()])
        table = torch.cat([table, own[None]])
        sent = layer.source(x[table[:, 0].long()]) + layer.edge(table[:, 3:])
        score = nn.functional.leaky_relu(sent + layer.destination(x[[node]]), 0.2) @ layer.score[0]
        expected.append((score + table[:, 2].log()).softmax(0) @ sent + layer.bias)
    assert_matches(whole_output(model, data), torch.stack(expected), model)


@pytest.mark.parametrize(
    "name",
    [
        "GINE",
        "NN",
        "Transformer",
        "GAT",
        "GATv2",
        "GEN",
        "General",
        "CG",
        "GMM",
        "PDN",
        "PNA",
        "ResGatedGraph",
        "RGAT",
    ],
)
def test_layers_of_pyg_get_them_by_name(name):
    graph = featured(make_graph(60, 70))
    data = Given(graph, "undirected")
    model = built("PyG", data, conv=name, head=False)
    x, more = tensors(graph)[0], {}
    edges, more["edge_attr"] = as_tensors(messages(graph, "undirected"))
    more |= {"edge_type": torch.zeros_like(edges[0])} if name == "RGAT" else {}
    for stage in model.encoder.stages:
        layer = stage.layer
        x = layer.conv(layer.before(x) if layer.before else x, edges, **more)
        x = x.relu() if stage.activation else x
    assert model.encoder.needs.whole_graph == (name == "PDN")
    torch.testing.assert_close(model.predict(data, True), x.softmax(1))
    sampled = Given(graph, "undirected", fanout=[1])
    torch.testing.assert_close(model.predict(sampled, True), x.softmax(1))


class Net(nn.Module):
    def __init__(self, in_channels, out_channels, edge_dim):
        super().__init__()
        self.conv = GINEConv(nn.Linear(in_channels, out_channels), edge_dim=edge_dim)

    def forward(self, x, edge_index, edge_attr):
        return self.conv(x, edge_index, edge_attr)


class Centred(Net):
    def forward(self, x, edge_index, edge_attr):
        return self.conv(x, edge_index, edge_attr - edge_attr.mean(0))


class EdgesAlone(Net):
    def forward(self, x, edge_index, edge_attr):
        return self.conv(torch.ones_like(x), edge_index, edge_attr)


@pytest.mark.parametrize("net", [Net, Centred, EdgesAlone])
def test_a_module_gets_them_and_the_probe_follows_them(net):
    graph = featured(make_graph(60, 70))
    data = Given(graph)
    model = built("Module", data, net=net, hidden=None, dropout=None)
    needs, (x, edges, _) = model.encoder.needs, tensors(graph)
    assert (needs.whole_graph, needs.hops) == (net is Centred, 1)
    expected = model.encoder.net(x, edges, torch.tensor(graph.edge_features).double())
    torch.testing.assert_close(model.predict(data, True), expected.softmax(1))


def test_a_model_of_pyg_is_sampled_with_them():
    graph = featured(make_graph(60, 70))
    data = Given(graph, "undirected", fanout=[60, 60])
    model = built("Module", data, net="torch_geometric.nn.models.GAT")
    x, (edges, rows) = tensors(graph)[0], as_tensors(messages(graph, "undirected"))
    batch = training_batch(model, data).graph
    expected = model.encoder.net(x, edges, edge_attr=rows)
    assert not expected.allclose(model.encoder.net(x, edges))
    torch.testing.assert_close(model.encoder(batch), expected[batch.nodes[:20]])


def test_a_wrong_edge_dim_is_refused_and_none_leaves_them_out():
    data = Given(featured(make_graph(9, 20)))
    with pytest.raises(UsageError, match="edge_dim to 3, but the edges have 2 features"):
        built("PyG", data, conv="GAT", conv_args={"edge_dim": 3})
    assert not built(
        "PyG", data, conv="GAT", conv_args={"edge_dim": None}
    ).encoder.needs.edge_features


@pytest.mark.parametrize("name", ["GCN", "PyG", "Module"])
def test_other_models_say_that_they_ignore_them_and_do(name):
    graph = featured(make_graph(30, 60))
    data, bare = (Given(g, "undirected") for g in (graph, replace(graph, edge_features=None)))
    model = built(name, data)
    with pytest.warns(UserWarning, match="ignores the edge features"):
        quiet_trainer(precision="64-true", max_epochs=1).fit(model, datamodule=data)
    assert model.predict(data, True).equal(model.predict(bare, True))


def test_edge_dropout_keeps_each_edge_with_its_features():
    graph = featured(make_graph(30, 90, weighted=True))
    whole = Given(graph, "undirected").sampler.whole(READS)
    kept = messages_of(drop_edges(whole.blocks[0], 0.5).listed, whole.nodes)
    everything = messages(graph, "undirected")
    assert not kept - everything
    assert 0.3 < kept.total() / everything.total() < 0.7


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("hiding", [{"task": "link"}, {"inductive": True}])
def test_hidden_edges_reach_neither_training_nor_the_scaling(direction, hiding):
    graph = featured(make_graph(40, 120))

    def seen(graph):
        data = Given(graph, direction, scaling="tamed", **hiding)
        view = built("GATv2", data).attach(data)
        whole = view.training_sampler().whole(READS)
        return view, messages_of(whole.blocks[0].listed, whole.nodes)

    view, before = seen(graph)
    if "task" in hiding:
        held = {frozenset(p) for s in ("val", "test") for p in view.examples.evaluation(s).nodes}
        hidden = np.array([frozenset(pair) in held for pair in graph.edges.T])
    else:
        hidden = ~np.isin(graph.edges, graph.split.train).all(0)
    assert before and hidden.any()
    changed = graph.edge_features + np.float32(9) * hidden[:, None]
    assert seen(replace(graph, edge_features=changed))[1] == before


def test_a_memory_mapped_graph_keeps_them(monkeypatch):
    monkeypatch.setattr(mapped, "MIN_BYTES", 0)
    monkeypatch.setattr(Given, "source_key", lambda _: "edge features")
    graph = featured(make_graph(30, 90, weighted=True))
    for data in (Given(graph, "undirected"), Given(None, "undirected")):
        whole = data.sampler.whole(READS)
        assert not data.adjacency.spans.flags.writeable
        assert messages_of(whole.blocks[0].listed, whole.nodes) == messages(graph, "undirected")


def pyg_data(graph):
    x, edges, weight = tensors(graph)
    rows = torch.tensor(graph.edge_features).exp() * 100
    return Data(x.float(), edges, rows, torch.tensor(graph.target), edge_weight=weight)


@pytest.mark.parametrize(
    ("name", "options", "direction"),
    [
        ("GATv2", {"heads": 2}, "undirected"),
        ("GATv2", {"heads": 2, "directed": True}, "reverse"),
        ("PyG", {"conv": "GINE", "directed": True}, "forward"),
    ],
)
def test_as_module_takes_them_and_can_be_explained(name, options, direction):
    data = pyg_data(featured(make_graph(20, 50, weighted=name == "GATv2")))
    model = built(name, PyGDataset(data, direction=direction), **options).float()
    module, inputs = model.as_module(), {"edge_attr": data.edge_attr}
    inputs["edge_weight"] = None if data.edge_weight is None else data.edge_weight.float()
    output = module(data.x, data.edge_index, **inputs)
    torch.testing.assert_close(output.softmax(1), model.predict(data, True))
    with pytest.raises(UsageError, match=r"pass edge_attr= of shape \(68, 2\)"):
        module(data.x, data.edge_index)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(module, GNNExplainer(3), "model", config, edge_mask_type="object")
    mask = explainer(data.x, data.edge_index, index=0, **inputs).edge_mask
    assert mask.isfinite().all() and mask[data.edge_index[1] == 0].any()


@pytest.mark.parametrize(("suffix", "weighted"), [(".pt2", False), (".onnx", True)])
def test_an_exported_file_takes_them(tmp_path, suffix, weighted):
    data = pyg_data(featured(make_graph(20, 50, weighted)))
    model = built("GATv2", PyGDataset(data), heads=2, layers=1).float()
    if suffix == ".onnx":
        pytest.importorskip("onnxscript")
    inputs = export(model, tmp_path / f"model{suffix}")["inputs"]
    assert list(inputs) == ["x", "edge_index", "edge_attr", "edge_weight"][: 3 + weighted]
    if suffix == ".pt2":
        output = torch.export.load(tmp_path / "model.pt2").module()(*(data[k] for k in inputs))
        torch.testing.assert_close(output, model.predict(data, True))


def test_a_new_graph_is_checked_for_them():
    data = pyg_data(featured(make_graph(40, 100)))
    model = built("GATv2", PyGDataset(data))
    with pytest.raises(UsageError, match=r"Edge column . of edge_attr: the values .* are far"):
        model.predict(Data(data.x, data.edge_index, 1000 * data.edge_attr))
    for rows, has in ((None, "none"), (data.edge_attr[:, 0], "1")):
        with pytest.raises(
            UsageError, match=f"2 edge features, from 'edge_attr', but .* has {has}"
        ):
            model.predict(Data(data.x, data.edge_index, rows))


def test_a_model_trained_without_them_leaves_them_out():
    data = pyg_data(featured(make_graph(40, 100)))
    bare = Data(data.x, data.edge_index, y=data.y)
    model = built("GATv2", PyGDataset(bare))
    with pytest.warns(UserWarning, match="edge_attr is not used"):
        assert model.predict(data, True).equal(model.predict(bare, True))


def test_a_blend_gives_each_member_the_edges_that_it_was_trained_on():
    data = Given(featured(make_graph(30, 60)), "undirected")
    members = [built(name, data) for name in ("GATv2", "GCN")]
    mixture = Mixture(3, [member.encoder for member in members], [0.25, 0.75]).double()
    first, second = (member.outputs_of(data.sampler, np.arange(30)) for member in members)
    whole = data.sampler.whole(mixture.needs).to(torch.device("cpu"), torch.float64)
    torch.testing.assert_close(mixture(whole), 0.25 * first + 0.75 * second)


@pytest.mark.parametrize("direction", ["forward", "undirected"])
def test_an_explanation_cuts_links_with_their_features(direction):
    graph = featured(make_graph(20, 60))
    data = Given(graph, direction)
    model = built("GATv2", data, directed=direction == "forward")
    field = Field(model, data.in_use.sampler, np.array([0]))
    gone = field.neighbours()[:2]
    keep = ~((graph.edges == 0) & np.isin(graph.edges[::-1], gone)).any(0)
    cut = replace(graph, edges=graph.edges[:, keep], edge_features=graph.edge_features[keep])
    expected = model.predict(Given(cut, direction), True)[:1]
    assert not expected.allclose(field.outputs.softmax(1))
    torch.testing.assert_close(field.without_links(gone).softmax(1), expected)
