"""GPS against PyG's layer."""

import pytest
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Batch

import zoo
from datamodules import Synthetic, UsageError
from tests.graphs.support import graphs, untrained
from tests.graphs.test_models import ODD_SIZES, as_torch
from zoo.nn import transformer


def as_pygs(layer, width, heads):
    local = layer.local
    net = nn.Sequential(as_torch(local.first), nn.ReLU(), as_torch(local.second))
    conv = pyg.GINEConv(net, edge_dim=2) if local.edges else pyg.GINConv(net)
    made = pyg.GPSConv(width, None, heads)
    made.conv, conv.eps.data = conv, local.eps.data
    conv.nn[0], conv.nn[2] = as_torch(local.first), as_torch(local.second)
    if local.edges:
        conv.lin = as_torch(local.edges)
    asking = as_torch(layer.attention.asking)
    made.attn.in_proj_weight, made.attn.in_proj_bias = asking.weight, asking.bias
    made.attn.out_proj = as_torch(layer.attention.answering)
    made.mlp[0], made.mlp[3] = as_torch(layer.first), as_torch(layer.second)
    made.norm1, made.norm2, made.norm3 = layer.norms
    made.norm_with_batch = False
    return made.eval()


@pytest.mark.parametrize("edge_attr", [False, True])
def test_gps_is_pygs_gpsconv_on_graphs_of_any_size(edge_attr):
    items = graphs(sizes=[*ODD_SIZES, 20, 40], edge_attr=edge_attr)
    plain = {"degree_features": False, "walk_encoding": 0, "layers": 2, "hidden": 8, "heads": 2}
    model = untrained("GPS", items, {"scaling": "none"}, **plain)
    batch, encoder = Batch.from_data_list(items), model.encoder
    h = encoder.nodes.first(batch.x)
    for layer in encoder.nodes.layers:
        bonds = {"edge_attr": batch.edge_attr} if edge_attr else {}
        h = as_pygs(layer, 8, 2)(h, batch.edge_index, batch.batch, **bonds)
    expected = encoder.hidden(pyg.global_add_pool(h, batch.batch) * encoder.factor).relu()
    torch.testing.assert_close(model.embed(items), expected.detach(), rtol=1e-3, atol=1e-3)


def test_whole_graphs_get_positions_by_default_and_one_graph_has_a_limit(monkeypatch):
    assert untrained("GPS", graphs(12)).encoder.needs.walk_steps == 12
    model = zoo.models.GPS()
    model.attach(Synthetic(60))
    monkeypatch.setattr(transformer, "MAX_NODES", 59)
    with pytest.raises(UsageError, match="at most 59, and not 60"):
        model.predict(Synthetic(60))
