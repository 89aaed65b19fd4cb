"""Outputs and gradients against dense formulas and PyG's layers."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import example, given
from torch.func import functional_call
from torch.nn import functional
from torch_geometric import nn as pyg

from tests.core.graphs import (
    Given,
    assert_same_values_and_gradients,
    built,
    dense_adjacency,
    graphs,
    make_graph,
    tensors,
    whole_output,
)
from zoo.ops import backends, propagation


@pytest.fixture(params=["kernel", "kernel, kept product", "gather and scatter"])
def backend(request, monkeypatch):
    if request.param == "gather and scatter":
        monkeypatch.setattr(backends, "has_kernel", lambda *_: False)
        monkeypatch.setattr(backends, "embedding_bag", None)
    if request.param != "kernel, kept product":
        monkeypatch.setattr("zoo.ops.affine._MAX_KEPT", 0)


def normalised(graph, kind, self_loops=True):
    matrix = dense_adjacency(graph)
    _, (src, dst), weight = tensors(graph)
    loops = torch.full((graph.num_nodes,), float(self_loops)).double()
    loops[src[src == dst]] = 1.0 if weight is None else weight[src == dst]
    matrix = matrix.fill_diagonal_(0) + loops.diag()
    incoming, outgoing = (matrix.sum(axis).reciprocal().nan_to_num(posinf=0) for axis in (1, 0))
    return {
        "sum": matrix,
        "row": incoming[:, None] * matrix,
        "column": matrix * outgoing,
        "symmetric": incoming.sqrt()[:, None] * matrix * incoming.sqrt(),
        "directed": incoming.sqrt()[:, None] * matrix * outgoing.sqrt(),
    }[kind]


def affine(x, linear):
    return x @ linear.weight + (0 if linear.bias is None else linear.bias)


@pytest.mark.parametrize(
    ("kind", "self_loops"),
    [(kind, True) for kind in ("symmetric", "row", "column", "sum")] + [("directed", False)],
)
@given(graph=graphs())
@example(graph=make_graph(4, []))
@example(graph=make_graph(3, [(0, 0), (0, 0), (0, 1), (0, 1)], sparse=True))
def test_convolutions_match_the_dense_formula(backend, kind, self_loops, graph):
    data = Given(graph)
    options = {"normalization": kind, "self_loops": self_loops}
    model = built("VanillaGNN", data) if kind == "sum" else built("GCN", data, **options)
    matrix = normalised(graph, kind, self_loops)
    first, second = (stage.layer.linear for stage in model.encoder.stages)
    expected = affine(matrix @ affine(matrix @ tensors(graph)[0], first).relu(), second)
    assert_same_values_and_gradients(whole_output(model, data), expected, model)


def test_the_worked_example():
    data = Given(make_graph(4, [(0, 1), (0, 2), (0, 3), (2, 3)]), "undirected")
    built("GCN", data)
    block = data.in_use.sampler.whole(data.in_use.needs).blocks[0]
    matrices = {
        kind: propagation(block, kind, True).to_dense()
        for kind in ("sum", "row", "column", "symmetric")
    }
    assert propagation(block, "sum").to_dense().sum(1).tolist() == [3, 1, 2, 2]
    assert matrices["sum"].sum(1).tolist() == [4, 2, 3, 3]
    torch.testing.assert_close(matrices["row"].sum(1), torch.ones(4))
    torch.testing.assert_close(matrices["column"].sum(0), torch.ones(4))
    assert matrices["symmetric"][0, 1].item() == pytest.approx(8**-0.5)


@given(graphs())
def test_gcn_matches_gcnconv(graph):
    data = Given(graph)
    model = built("GCN", data, hidden=[7, 2])
    h, edges, weight = tensors(graph)
    for index, stage in enumerate(model.encoder.stages):
        linear = stage.layer.linear
        state = {"lin.weight": linear.weight.t(), "bias": linear.bias}
        inputs = (h.relu() if index else h, edges, weight)
        h = functional_call(pyg.GCNConv(*linear.weight.shape), state, inputs)
    assert_same_values_and_gradients(whole_output(model, data), h, model)


@given(graph=graphs(weighted=False))
def test_gat_matches_gatconv(backend, graph):
    data = Given(graph)
    model = built("GAT", data, heads=2, output_heads=3)
    h, edges, _ = tensors(graph)
    for stage in model.encoder.stages:
        layer = stage.layer
        conv = pyg.GATConv(h.shape[1], layer.source.shape[1], layer.heads, concat=layer.join)
        state = {"lin.weight": layer.linear.weight.t(), "bias": layer.bias}
        state |= {"att_src": layer.source[None], "att_dst": layer.destination[None]}
        h = functional_call(conv, state, (h, edges))
        h = functional.elu(h) if layer.join else h
    assert_same_values_and_gradients(whole_output(model, data), h, model)


def test_gat_counts_a_weight_of_two_as_two_edges():
    twice, weighted = make_graph(3, [(0, 2), (0, 2), (1, 2)]), make_graph(3, [(0, 2), (1, 2)])
    weighted.edge_weight = np.array([2, 1], dtype=np.float32)
    model = built("GAT", Given(twice))
    outputs = (model.predict(Given(each, accept_drift=True), True) for each in (twice, weighted))
    torch.testing.assert_close(*outputs)


@given(graphs())
def test_appnp_matches_pyg(graph):
    data = Given(graph)
    model = built("APPNP", data, steps=4, alpha=0.2)
    x, edges, weight = tensors(graph)
    first, second = (stage.layer for stage in model.encoder.mlp.stages)
    expected = pyg.APPNP(4, 0.2)(affine(affine(x, first).relu(), second), edges, weight)
    assert_same_values_and_gradients(whole_output(model, data), expected, model)


@given(graphs())
def test_gcnii_matches_gcn2conv(graph):
    data = Given(graph)
    model = built("GCNII", data, layers=3, alpha=0.2, theta=0.7)
    x, edges, weight = tensors(graph)
    h = start = affine(x, model.encoder.first).relu()
    for index, mix in enumerate(model.encoder.mixes):
        conv = pyg.GCN2Conv(8, 0.2, 0.7, index + 1)
        h = functional_call(conv, {"weight1": mix.weight}, (h, start, edges, weight)).relu()
    assert_same_values_and_gradients(
        whole_output(model, data), affine(h, model.encoder.head), model
    )


@given(graphs(weighted=False))
def test_separate_directions_match_dirgnnconv(graph):
    data = Given(graph)
    model = built("GCN", data, layers=1, directed=True)
    x, edges, _ = tensors(graph)
    layer, state = model.encoder.stages[0].layer, {}
    for name, side in (("conv_in", layer.along), ("conv_out", layer.against)):
        state |= {f"{name}.lin.weight": side.linear.weight.t(), f"{name}.bias": side.linear.bias}
    conv = pyg.DirGNNConv(pyg.GCNConv(5, 3), root_weight=False)
    conv.conv_in.add_self_loops = conv.conv_out.add_self_loops = True
    expected = functional_call(conv, state, (x, edges))
    assert_same_values_and_gradients(whole_output(model, data), expected, model)


@pytest.mark.parametrize("jump", ["max", "cat"])
@given(graph=graphs())
def test_the_stack_options_follow_their_order(jump, graph):
    data = Given(graph)
    options = {"residual": True, "norm": "layer", "activation": "tanh", "l2": True, "jump": jump}
    model = built("GCN", data, layers=3, **options)
    matrix, h, outputs = normalised(graph, "symmetric"), tensors(graph)[0], []
    for index, stage in enumerate(model.encoder.stages):
        h = affine(matrix @ h, stage.layer.linear) + (h if index else h @ stage.residual.weight)
        h = functional.layer_norm(h, [8], stage.norm.weight, stage.norm.bias).tanh()
        outputs.append(h := h / h.norm(dim=1, keepdim=True))
    joined = pyg.JumpingKnowledge(jump)(outputs)
    torch.testing.assert_close(model.embed(data), joined)
    expected = affine(joined, model.encoder.head)
    assert_same_values_and_gradients(whole_output(model, data), expected, model)


@pytest.mark.parametrize("name", ["MLP", "AdjacencyMLP"])
@given(graph=graphs())
def test_the_mlps_match_the_dense_formula(name, graph):
    data = Given(graph)
    model = built(name, data)
    x = tensors(graph)[0]
    x = x if name == "MLP" else torch.cat([dense_adjacency(graph), x], 1)
    first, second = (stage.layer for stage in model.encoder.stages)
    hidden = affine(x, first).relu()
    torch.testing.assert_close(model.embed(data), hidden)
    assert_same_values_and_gradients(whole_output(model, data), affine(hidden, second), model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(graph=graphs())
def test_the_maximum_matches_a_loop(backend, dtype, graph):
    data = Given(graph)
    built("GCN", data)
    operator = propagation(data.in_use.sampler.whole(data.in_use.needs).blocks[0], "sum")
    x = torch.randn(graph.num_nodes, 11, dtype=dtype, requires_grad=True)
    rows = [x[row > 0].amax(0) if row.any() else 0 * x[0] for row in dense_adjacency(graph)]
    ours, expected = operator.max(x), torch.stack(rows)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (ours, expected)))


@given(graphs())
def test_the_transpose_for_accelerators_equals_the_one_for_cpus(graph):
    data = Given(graph)
    built("GCN", data)
    pattern = propagation(
        data.in_use.sampler.whole(data.in_use.needs).blocks[0], "row", True
    ).pattern
    with patch("zoo.ops.pattern._MIN_COUNTED", 0):
        flipped, order = pattern.transposed
    torch.testing.assert_close(
        pattern.transposed_by_sorting(), (flipped.indptr, flipped.cols, order)
    )
