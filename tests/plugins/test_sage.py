"""The layer against PyG's SAGEConv and per-node formulas."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.nn import SAGEConv, aggr

from datamodules.batching.batch import Block
from datamodules.errors import UsageError
from zoo.aggregators import LSTM, Max, Mean, Pool, Sum
from zoo.aggregators.adapter import Adapter, build
from zoo.aggregators.layer import SAGELayer
from zoo.nn import buckets

NODES = 7
node = st.integers(0, NODES - 1)
edge_lists = st.lists(st.tuples(node, node), max_size=30)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def edge_index(pairs):
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).T


def block_of(edges, nodes=NODES, weight=None, num_dst=None):
    order = (edges[1] * nodes + edges[0]).argsort(stable=True)
    num_dst = num_dst or nodes
    order = order[edges[1, order] < num_dst]
    indptr = torch.searchsorted(edges[1, order], torch.arange(num_dst + 1)).int()
    weight = None if weight is None else weight[order]
    return Block(indptr, edges[0, order].int(), num_dst, nodes, weight)


def with_hub(nodes=300):
    ring = torch.stack([torch.randint(nodes, (3 * nodes,)), torch.randint(nodes - 1, (3 * nodes,))])
    return torch.cat([ring, torch.stack([torch.arange(nodes), torch.zeros(nodes).long()])], 1)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for item in result if isinstance(result, tuple | list) else [result]:
            if isinstance(item, torch.Tensor):
                self.size = max(self.size, item.untyped_storage().nbytes() // item.element_size())
        return result


@pytest.mark.parametrize(
    ("ours", "args", "theirs"),
    [
        (Mean, {}, {"aggr": "mean"}),
        (Sum, {}, {"aggr": "sum"}),
        (Max, {}, {"aggr": "max"}),
        (Pool, {}, {"aggr": "max", "project": True}),
        (Pool, {"reduce": "mean"}, {"aggr": "mean", "project": True}),
        (aggr.StdAggregation, {}, {"aggr": "std"}),
        (aggr.MultiAggregation, {"aggrs": ["mean", "min"]}, {"aggr": ["mean", "min"]}),
    ],
)
@given(pairs=edge_lists, out_width=st.sampled_from([2, 9]), num_dst=st.integers(1, NODES))
@example(pairs=[], out_width=2, num_dst=NODES)
@example(pairs=[(1, 1), (0, 1), (0, 1), (1, 2)], out_width=9, num_dst=NODES)
def test_values_and_gradients_match_sageconv(ours, args, theirs, pairs, out_width, num_dst):
    layer = SAGELayer(5, out_width, ours, args).double()
    peer = SAGEConv(5, out_width, **theirs).double()
    linears = [(layer.neighbours, peer.lin_l), (layer.root, peer.lin_r)]
    if ours is Pool:
        linears.append((layer.aggregate.aggregator.transform, peer.lin))
    for mine, other in linears:
        mine.weight.data = other.weight.data.T.contiguous()
        if other.bias is not None:
            mine.bias.data = other.bias.data.clone()
    x = torch.randn(NODES, 5, dtype=torch.float64, requires_grad=True)
    edges = edge_index(pairs)
    got, expected = layer(x, block_of(edges, num_dst=num_dst)), peer(x, edges)[:num_dst]
    assert_close(got, expected)
    upstream = torch.randn_like(got)
    mine = torch.autograd.grad(got, [x, *(a.weight for a, _ in linears)], upstream)
    other = torch.autograd.grad(expected, [x, *(b.weight for _, b in linears)], upstream)
    assert_close(mine, (other[0], *(gradient.T for gradient in other[1:])))


class Weighted(aggr.Aggregation):
    def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2, edge_weight=None):
        return self.reduce(x * edge_weight[:, None], index, ptr, dim_size, dim)


@given(pairs=edge_lists)
def test_edge_weights_follow_the_dense_formula(pairs):
    edges, x = edge_index(pairs), torch.randn(NODES, 3)
    weight = torch.rand(edges.shape[1]) + 0.1
    matrix = torch.zeros(NODES, NODES).index_put((edges[1], edges[0]), weight, accumulate=True)
    mean = matrix / matrix.sum(1, keepdim=True).clamp(min=1e-9)
    block, pool = block_of(edges, weight=weight), Pool(3, 4, "mean")
    assert_close(Adapter(Sum())(x, block), matrix @ x)
    assert_close(Adapter(Weighted())(x, block), matrix @ x)
    assert_close(Adapter(Mean())(x, block), mean @ x)
    assert_close(Adapter(pool)(x, block), mean @ pool.transform(x).relu())
    assert_close(Adapter(Max())(x, block), Adapter(Max())(x, block_of(edges)))


@pytest.mark.parametrize("cls", [Mean, Sum, Max, Pool])
def test_no_tensor_of_edges_by_width_is_made(cls):
    edges, layer = torch.randint(50, (2, 2000)), SAGELayer(32, 32, cls)
    with LargestTensor() as largest:
        layer(torch.randn(50, 32, requires_grad=True), block_of(edges, 50)).sum().backward()
    assert 0 < largest.size <= 2000 * 4


@pytest.mark.parametrize("cls", [LSTM, aggr.LSTMAggregation, aggr.GRUAggregation])
def test_recurrent_aggregators_read_each_node_as_if_alone(cls):
    edges, x = with_hub(60), torch.randn(60, 3)
    adapter = Adapter(cls(3, 4)).eval()
    rnn = next(adapter.aggregator.children())
    got = adapter(x, block_of(edges, 60))
    for v in range(60):
        neighbours = edges[0, edges[1] == v].sort().values
        assert_close(got[v], rnn(x[neighbours])[0][-1] if len(neighbours) else torch.zeros(4))


@pytest.mark.parametrize("cls", [LSTM, aggr.GRUAggregation, aggr.LCMAggregation])
def test_a_hub_does_not_pad_the_other_nodes(cls):
    edges, layer = with_hub(), SAGELayer(8, 8, cls).eval()
    with LargestTensor() as largest, torch.no_grad():
        layer(torch.randn(300, 8), block_of(edges, 300))
    assert largest.size < 300 * 300 * 8 / 10


def test_padded_buckets_are_few_and_hold_each_node_once():
    degrees = torch.arange(200)
    block = buckets.block_of_messages(torch.repeat_interleave(degrees), 200)
    found = buckets.degree_buckets(block, padded=True)
    assert len(found) == 8
    assert sum(bucket.neighbours.numel() for bucket in found) < 2 * degrees.sum()
    assert sorted(torch.cat([bucket.nodes for bucket in found]).tolist()) == list(range(1, 200))
    for bucket in found:
        for before, after, n in zip(bucket[1], bucket.shuffled(), bucket.degree, strict=True):
            assert torch.equal(after[:n].sort().values, before[:n])


def test_lstm_reshuffles_in_training_and_repeats_in_evaluation():
    layer, x, block = SAGELayer(3, 4, LSTM), torch.randn(60, 3), block_of(with_hub(60), 60)
    assert not torch.allclose(layer(x, block), layer(x, block))
    layer.eval()
    assert torch.equal(layer(x, block), layer(x, block))


def test_lstm_takes_unsorted_messages_or_pointers():
    lstm, x, index = LSTM(3, 4).eval(), torch.randn(5, 3), torch.tensor([2, 0, 2, 0, 2])
    got = lstm(x, index, dim_size=4)
    assert_close(got[2], lstm.lstm(x[::2])[0][-1])
    assert_close(got, lstm(x[[1, 3, 0, 2, 4]], ptr=torch.tensor([0, 2, 2, 5, 5])))


def test_recomputing_small_buckets_keeps_values_and_gradients(monkeypatch):
    edges, layer = with_hub(60), SAGELayer(3, 4, LSTM, width=4).eval()
    x = torch.randn(60, 3, requires_grad=True)

    def step():
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            out = layer(x, block_of(edges, 60))
        gradients = torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])
        return (out, *gradients), sum({id(t): t.numel() for t in saved}.values())

    expected, stored = step()
    monkeypatch.setattr(buckets, "RECOMPUTE_ABOVE", 0)
    assert step()[1] < stored / 2
    monkeypatch.setattr(buckets, "BUCKET_SIZE", 16)
    assert_close(step()[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cls", [Mean, Max, Pool, LSTM, aggr.LCMAggregation, aggr.MinAggregation])
def test_without_edges_every_parameter_still_gets_a_gradient(cls):
    layer = SAGELayer(300, 4, cls, width=4)
    layer(torch.randn(NODES, 300), block_of(edge_index([]))).sum().backward()
    assert all(parameter.grad is not None for parameter in layer.parameters())


@pytest.mark.parametrize("cls", [Mean, Sum, Max, Pool, LSTM, Weighted])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mixed", [False, True])
def test_half_precision_stays_close(cls, dtype, mixed):
    layer, x = SAGELayer(6, 4, cls).eval(), torch.randn(NODES, 6)
    block = block_of(torch.randint(NODES, (2, 20)))
    expected = layer(x, block)
    with torch.autocast("cpu", dtype, enabled=mixed):
        got = layer(x, block) if mixed else layer.to(dtype)(x.to(dtype), block)
    got.sum().backward()
    assert_close(got.float(), expected, atol=0.1, rtol=0.05)


def unsorted_block(edges, nodes):
    block = Block(None, edges[0], nodes, nodes)
    block.rows = edges[1]
    return block


@pytest.mark.parametrize("cls", [Mean, Sum, Max, Pool, aggr.MinAggregation])
def test_the_export_path_agrees(cls):
    layer, x, edges = SAGELayer(3, 4, cls), torch.randn(60, 3), with_hub(60)
    assert_close(layer(x, unsorted_block(edges, 60)), layer(x, block_of(edges, 60)))


def test_bucketing_refuses_export():
    with pytest.raises(UsageError, match="cannot be exported"):
        SAGELayer(3, 4, LSTM)(torch.randn(60, 3), unsorted_block(with_hub(60), 60))


def test_overriding_forward_drops_the_inherited_fast_path():
    class Doubled(Mean):
        def forward(self, x, *args, **kwargs):
            return 2 * super().forward(x, *args, **kwargs)

    x, block = torch.randn(60, 3), block_of(with_hub(60), 60)
    assert_close(Adapter(Doubled())(x, block), 2 * Adapter(Mean())(x, block))


def test_widths_reach_a_base_class_through_kwargs():
    class Deep(aggr.GRUAggregation):
        def __init__(self, depth=2, **kwargs):
            super().__init__(num_layers=depth, **kwargs)

    gru = build(Deep, 3, 5, {"depth": 3}).gru
    assert (gru.input_size, gru.hidden_size, gru.num_layers) == (3, 5, 3)
