"""Each of PyG's layers trains by name and agrees with plain PyG, or is refused with a reason."""

import copy
import json
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as geometric
from torch_geometric.data import Data

import zoo
from datamodules import Synthetic, UsageError
from tests.core.graphs import Given, built, make_graph, quiet_trainer, tensors, training_batch
from zoo.nn import pyg

USABLE = [name for name in pyg.NAMES if name not in pyg.REFUSED]
ARGUMENTS = {"ChebConv": {"K": 3}, "GATv2Conv": {"heads": 2}, "TransformerConv": {"heads": 4}}
# These read one hop and count no degrees of neighbours.
LOCAL = {"SAGEConv", "GraphConv", "GATConv", "GATv2Conv", "GINConv", "EdgeConv", "PNAConv"}
NOT_LOCAL = {"GCNConv", "ChebConv", "TAGConv", "SGConv", "APPNP", "GPSConv", "GatedGraphConv"}


def plain_pyg(model, graph):
    """The model's layers, called by hand on the edges as they were listed."""
    x, edges, weight = tensors(graph)
    name, encoder, start = model.settings["conv"], model.encoder, []
    if name in ("GCN2Conv", "FAConv"):
        x = encoder.first(x).relu()
        encoder, start = encoder.stack, [x]
    more = {}
    if name in pyg.NEED_EDGE_FEATURES:
        more["edge_attr"] = weight[:, None]
    elif name in ("RGCNConv", "FastRGCNConv", "RGATConv"):
        more["edge_type"] = torch.zeros_like(edges[0])
    for stage in encoder.stages:
        layer = stage.layer
        assert type(layer.conv) is getattr(geometric, name)
        x = layer.before(x) if layer.before else x
        if name in ("HGTConv", "HANConv", "HeteroConv"):
            x = layer.conv({"node": x}, {("node", "r0", "node"): edges})["node"]
        else:
            x = layer.conv(x, *start, edges, **more)
        x = layer.after(x) if layer.after else x
        x = x.relu() if stage.activation else x
    return encoder.head(x) if encoder.head else x


def test_at_least_forty_layers_are_usable():
    assert len(USABLE) >= 40


@pytest.mark.parametrize("name", USABLE)
def test_validation_predict_and_plain_pyg_agree(name):
    graph = make_graph(60, 90, weighted=name in pyg.NEED_EDGE_FEATURES, sparse=len(name) % 2)
    data = Given(graph)
    torch.manual_seed(0)
    model = zoo.models.PyG(name, ARGUMENTS.get(name), hidden=8).double()
    model.attach(data)
    before, trainer = copy.deepcopy(model.state_dict()), quiet_trainer(precision="64-true")
    trainer.fit(model, datamodule=data)
    assert any(not value.equal(before[key]) for key, value in model.named_parameters())
    with torch.no_grad():
        expected = plain_pyg(model.eval(), graph)
        x, edges, weight = tensors(graph)
        torch.testing.assert_close(model.as_module()(x, edges, weight), expected)
    val = graph.split.val
    loss = torch.nn.functional.cross_entropy(expected[val], torch.tensor(graph.target[val]))
    assert trainer.callback_metrics["val/loss"].item() == pytest.approx(loss.item())
    torch.testing.assert_close(model.predict(data, True), expected.softmax(1))
    torch.testing.assert_close(model.predict(Given(graph, fanout=[1]), True), expected.softmax(1))
    if name in LOCAL | NOT_LOCAL:
        batch = training_batch(model, model.attach(Given(graph)))
        assert (len(batch.graph.nodes) < 60) == (name in LOCAL)


@pytest.mark.parametrize("name", sorted(set(geometric.conv.__all__) - set(USABLE)))
def test_every_other_layer_is_refused_with_its_reason(name):
    with pytest.raises(UsageError, match=rf"{name} cannot be stacked: it \w+ \w+"):
        zoo.models.PyG(name.lower())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model PyG", "needs a layer"),
        ("--model PyG --model.conv ChebCon", "Did you mean ChebConv"),
        ("--model ChebConv --model.conv GCNConv", "disagree"),
        ("--model ChebConv --model.conv_args.k 3", "its arguments: K, normalization"),
        ("--model ChebConv --model.conv_args.out_channels 3", "Widths follow --model.hidden"),
        ("--model GATConv --model.conv_args.heads 5", "no multiple of the 5 heads"),
        ("--model NNConv", "needs features on the edges"),
        ("--model GCN2Conv --model.jump cat", "allows no jump"),
        ("--model GCNConv --data.fanout [3,3]", "cannot be sampled: its output on a pruned batch"),
    ],
)
def test_mistakes_are_named(cli, flags, message):
    assert message in cli("fit", "--data", "KarateClub", *flags.split(), expect=2).stderr


def test_weights_reach_a_layer_that_takes_them_and_others_warn():
    graph = make_graph(30, 90, weighted=True)
    model = built("PyG", Given(graph), conv="GCNConv", layers=1)
    expected = model.encoder.stages[0].layer.conv(*tensors(graph)).softmax(1)
    torch.testing.assert_close(model.predict(Given(graph), True), expected)
    assert model.unread == ()
    assert built("PyG", Given(graph), conv="SAGEConv").unread == ("edge weights",)


@pytest.mark.parametrize("name", ["GCNConv", "SGConv", "APPNP"])
def test_cached_layers_keep_nothing_of_the_last_graph(name):
    first, second = Given(make_graph(20, 50)), Given(make_graph(20, 50, seed=1))
    cached = built("PyG", first, conv=name, conv_args={"cached": True})
    cached.predict(first)
    expected = built("PyG", first, conv=name).predict(second, True)
    torch.testing.assert_close(cached.predict(second, True), expected)


@pytest.mark.parametrize("name", ["ChebConv", "TAGConv", "SGConv", "SSGConv", "MixHopConv"])
def test_wide_features_are_propagated_in_slices_to_the_same_result(name):
    data = Synthetic(30, num_features=1433)
    sliced = built("PyG", data, conv=name)
    assert sliced.encoder.stages[0].layer.conv.decomposed_layers > 1
    at_once = built("PyG", data, conv=name, conv_args={"decomposed_layers": 1})
    torch.testing.assert_close(sliced.predict(data, True), at_once.predict(data, True))


def test_pna_scales_by_the_graphs_degrees_and_a_checkpoint_keeps_them():
    model, data = zoo.models.PyG("PNAConv", hidden=8), Synthetic(40)
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint("model.ckpt")
    histogram = torch.tensor(data.adjacency.indptr).diff().bincount()
    reference = geometric.DegreeScalerAggregation("mean", "identity", histogram)
    scaler = zoo.load("model.ckpt").encoder.stages[0].layer.conv.aggr_module
    torch.testing.assert_close(scaler.avg_deg_log, reference.avg_deg_log)


def test_a_layer_exports_or_says_why_not(cli):
    for name, status in (("SAGEConv", 0), ("GPSConv", 2)):
        cli("fit", "--model", name, "--data=Synthetic", "--trainer.max_epochs=1", "--run_dir", name)
        done = cli("export", "--ckpt_path", name, "--output", f"{name}.pt2", expect=status)
        assert Path(f"{name}.pt2").exists() != ("cannot be exported" in done.stderr)
    x, edges = torch.randn(5, 16), torch.tensor([[0, 1, 2], [1, 2, 4]])
    expected = zoo.load("SAGEConv").predict(Data(x=x, edge_index=edges), True)
    torch.testing.assert_close(torch.export.load("SAGEConv.pt2").module()(x, edges), expected)
    assert json.loads(Path("SAGEConv/result.json").read_text())["method"] == "PyG(SAGEConv)"
