"""The compiled float32 kernels against dense formulas in double precision."""

import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import example, given
from torch import nn
from torch.nn.functional import cross_entropy, leaky_relu

from datamodules.batching.batch import Block
from datamodules.core.compiling import kernel
from tests.core.graphs import Given, built, graphs, make_graph, training_batch
from zoo.aggregators.layer import SAGELayer
from zoo.nn.stack import NORMS, Stage
from zoo.ops import SparseOperator, affine, entropy, rectify, threads
from zoo.ops.attention import attend
from zoo.ops.dynamic_attention import attend_dynamically
from zoo.ops.lanes import exp, load, store
from zoo.ops.pattern import Pattern

NODES = 40


@pytest.fixture(params=[1, 3], ids=["one part", "three parts"])
def parts(request, monkeypatch):
    monkeypatch.setattr(threads, "parts_for", lambda work: request.param)
    monkeypatch.setattr("zoo.ops.operator._MIN_ENTRIES", 0)
    monkeypatch.setattr(affine, "_MIN_WORK", 0)
    monkeypatch.setattr(rectify, "_MIN_VALUES", 0)
    torch.manual_seed(0)


def operator_of(matrix, entries=None):
    """`entries` may name places whose value is 0."""
    csr = (matrix != 0 if entries is None else entries).float().to_sparse_csr()
    pattern = Pattern(csr.crow_indices().int(), csr.col_indices().int(), tuple(matrix.shape))
    return SparseOperator(pattern, matrix[pattern.rows, pattern.cols].float())


def weighted_edges(rows=NODES - 7):
    """Each row has a loop, the first is a hub, and some entries weigh nothing."""
    entries = torch.rand(rows, NODES) < 0.3
    entries[0] = True
    matrix = (entries * torch.randint(4, entries.shape)).double().fill_diagonal_(1.0)
    return matrix, operator_of(matrix, entries | (matrix > 0))


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_agree(ours, reference, inputs, tolerance=2e-5):
    probe = torch.randn_like(ours)
    sides = [
        (each, *torch.autograd.grad((each * probe).sum(), inputs, retain_graph=True))
        for each in (ours, reference)
    ]
    for mine, theirs in zip(*sides, strict=True):
        scale = max(1.0, theirs.detach().abs().max().item())
        torch.testing.assert_close(mine.double(), theirs.double(), rtol=0, atol=tolerance * scale)


def dense_attention(score, matrix):
    """`score` is destinations × sources × heads."""
    return (score + matrix.log()[:, :, None]).softmax(1)


def dense_gat(matrix, h, source, destination, mask=1):
    h = h.double().unflatten(1, source.shape)
    score = (h * source).sum(2)[None] + (h[: len(matrix)] * destination).sum(2)[:, None]
    attention = dense_attention(leaky_relu(score, 0.2), matrix) * mask
    return torch.einsum("dsh,shw->dhw", attention, h).flatten(1)


def test_the_exponential_is_exact_to_single_precision():
    @kernel()
    def exponentials(x, out):
        for at in range(0, len(x), 8):
            store(out, at, exp(load(x, at, 8)))

    x = np.append(np.linspace(-20, 0, 4093), [-np.inf, -1e30, np.nan]).astype(np.float32)
    exponentials(x, out := np.empty_like(x))
    np.testing.assert_allclose(out, np.exp(x.astype(float)), rtol=3e-6)


@pytest.mark.parametrize("weighted", [True, False])
def test_a_sparse_product(parts, weighted, monkeypatch):
    matrix, operator = weighted_edges()
    if not weighted:
        operator = SparseOperator(operator_of(matrix).pattern)
        matrix = (matrix != 0).double()
    monkeypatch.setattr("zoo.ops.backends.embedding_bag", None)
    monkeypatch.setattr("zoo.ops.backends.has_kernel", lambda *_: True)
    (x,) = leaves((NODES, 3))
    assert_agree(operator @ x, matrix @ x.double(), [x])


def test_too_few_rows_are_refused_and_never_read_past(parts):
    _, operator = weighted_edges()
    with pytest.raises((RuntimeError, IndexError)):
        operator @ torch.ones(5, 3)
    with pytest.raises(RuntimeError, match="shape"):
        attend(operator, torch.ones(5, 8), torch.ones(8, 1), torch.ones(8, 1), 0)


@pytest.mark.parametrize(("heads", "size"), [(8, 1), (1, 3), (4, 24)])
def test_gat(parts, heads, size):
    matrix, operator = weighted_edges()
    inputs = leaves((NODES, heads * size), (heads, size), (heads, size))
    assert_agree(attend(operator, *inputs, 0), dense_gat(matrix, *inputs), inputs)


def test_gat_takes_scores_whose_exponentials_would_overflow(parts):
    matrix, operator = weighted_edges()
    h, *vectors = leaves((NODES, 8), (8, 1), (8, 1))
    large = [1000 * vector for vector in vectors]
    ours = attend(operator, h, *large, 0)
    torch.testing.assert_close(ours, dense_gat(matrix, h, *large).float(), rtol=0, atol=1e-3)
    assert torch.autograd.grad(ours.sum(), h)[0].isfinite().all()
    assert attend(operator, h * torch.nan, *vectors, 0).isnan().all()


def dropout_mask(operator, heads, rate):
    """Reads the seed's draws off an attention that is even, one source at a time."""
    columns, zeros = [], torch.zeros(heads, 1)
    for source in torch.eye(NODES):
        torch.manual_seed(1)
        columns.append(attend(operator, source[:, None].repeat(1, heads), zeros, zeros, rate) > 0)
    torch.manual_seed(1)
    return torch.stack(columns, 1) / (1 - rate)


def test_gat_drops_the_same_attention_in_both_passes(parts):
    matrix, operator = weighted_edges()
    inputs = leaves((NODES, 8), (8, 1), (8, 1))
    mask = dropout_mask(operator, 8, 0.6)
    assert mask[matrix > 0].mean() == pytest.approx(1, abs=0.08)
    ours = attend(operator, *inputs, 0.6)
    assert_agree(ours, dense_gat(matrix, *inputs, mask), inputs)
    assert not torch.equal(ours, attend(operator, *inputs, 0.6))


@pytest.mark.parametrize(
    ("heads", "size", "edges", "rate"),
    [(8, 1, "none", 0.5), (4, 24, "scored", 0), (8, 1, "sent", 0)],
)
def test_gatv2(parts, heads, size, edges, rate):
    (matrix, operator), width = weighted_edges(), heads * size
    inputs = leaves((NODES, width), (len(matrix), width), (heads, size), (2, width))
    sent, received, scoring, table = inputs
    features = torch.randn(*matrix.shape, 2).relu() * (edges != "none")
    mask = dropout_mask(operator, heads, rate) if rate else 1
    listed = features[operator.pattern.rows, operator.pattern.cols], table
    options = () if edges == "none" else (listed, edges == "sent")
    ours = attend_dynamically(operator, sent, received, scoring, rate, *options)
    both = sent.double() + features.double() @ table.double()
    bent = leaky_relu(both + received[:, None], 0.2).unflatten(2, (heads, size))
    attention = dense_attention((bent * scoring).sum(3), matrix) * mask
    messages = (both if edges == "sent" else sent.expand_as(both)).unflatten(2, (heads, size))
    reference = (attention[..., None] * messages).sum(1).flatten(1)
    assert_agree(ours, reference, inputs[: 3 if edges == "none" else 4])


@pytest.mark.parametrize("name", ["GAT", "GATv2"])
@given(graph=graphs())
@example(graph=make_graph(4, []))
def test_fused_attention_gives_what_double_precision_does_edge_by_edge(name, graph):
    data = Given(graph)
    model = built(name, data, attention_dropout=0.0)
    sides = []
    for dtype in (torch.float64, torch.float32):
        loss = model.to(dtype).loss(training_batch(model, data))
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        sides.append([each.double() for each in (loss, *gradients)])
    torch.testing.assert_close(*sides, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["GAT", "GATv2"])
def test_attention_holds_nothing_per_edge(name):
    data = Given(make_graph(100, 20_000))
    model = built(name, data).float().train()
    batch = training_batch(model, data)
    model.loss(batch).backward()
    with torch.profiler.profile(profile_memory=True) as profile:
        model.loss(batch).backward()
    sizes = [event.cpu_memory_usage for event in profile.events()]
    assert 0 < max(sizes) < 4 * min(len(block.cols) for block in batch.graph.blocks)


@pytest.mark.parametrize("rate", [0, 0.3])
@pytest.mark.parametrize("norm", ["batch", "layer", None])
def test_norm_relu_and_dropout_as_one(parts, norm, rate):
    stage = Stage(nn.Identity(), None, norm and NORMS[norm](24), nn.ReLU(), dropout=rate)
    plain = NORMS[norm](24).double() if norm else nn.Identity()
    weights = dict(stage.norm.named_parameters()) if norm else {}
    for weight in weights.values():
        weight.data.normal_()
    (x,) = leaves((300, 24))
    shifted = x + 10 * bool(norm)
    ours = stage(shifted, None)
    assert "Rectified" in ours.grad_fn.name()
    doubled = {name: weight.double() for name, weight in weights.items()}
    reference = torch.func.functional_call(plain, doubled, shifted.double()).relu()
    kept = ours[reference > 0] > 0
    assert kept.float().mean() == pytest.approx(1 - rate, abs=0.03)
    reference = reference * (ours > 0) / (1 - rate)
    slopes = [
        torch.autograd.grad(each.square().sum(), x, create_graph=True)[0]
        for each in (ours, reference)
    ]
    assert_agree(slopes[0] + ours, slopes[1] + reference, [x, *weights.values()], 1e-4)
    if norm == "batch":
        for buffer, expected in zip(stage.norm.buffers(), plain.buffers(), strict=True):
            torch.testing.assert_close(buffer, expected.to(buffer.dtype))


@pytest.mark.parametrize("classes", [2, 7])
def test_cross_entropy_with_two_derivatives_and_extreme_scores(parts, classes):
    (x,), target = leaves((200, classes)), torch.randint(classes, (200,))
    scores = x * torch.logspace(-2, 3, 200)[:, None]
    assert entropy.suits(scores, target)
    sides = entropy.total(scores, target, 1 / 200), cross_entropy(scores.double(), target)
    slopes = [torch.autograd.grad(each, x, create_graph=True)[0].square().sum() for each in sides]
    assert_agree(sides[0] + slopes[0] / 100, sides[1] + slopes[1] / 100, [x])
    assert entropy.total(scores.index_fill(0, torch.tensor(5), torch.nan), target, 1).isnan()


def test_dropout_draws_are_independent_across_rows_columns_and_steps(parts):
    stage = Stage(nn.Identity(), activation=nn.ReLU(), dropout=0.5)
    first, second = (stage(torch.ones(4000, 16), None) - 1 for _ in range(2))
    table = torch.cat([first[1:], first[:-1], second[1:]], 1)
    assert (table.t() @ table / len(table) - torch.eye(48)).abs().max() < 0.07


def test_constant_dense_features_are_propagated_once_until_they_change():
    data = Given(make_graph(30, 90))
    model = built("GCN", data).train()
    batch = training_batch(model, data)
    before = model(batch)
    kept = [each for each in batch.graph.blocks[0].cache.values() if getattr(each, "_product", 0)]
    product = kept[0]._product[2]
    assert torch.equal(model(batch), before) and kept[0]._product[2] is product
    batch.graph.x.mul_(2)
    changed = model(batch)
    batch.graph.x.requires_grad_()
    torch.testing.assert_close(model(batch), changed)
    assert not torch.allclose(changed, before)


def test_an_error_in_a_thread_reaches_the_caller_and_torchs_threads_stay():
    @threads.shared()
    def fails(part, parts):
        if part == parts - 1:
            raise MemoryError

    before = torch.get_num_threads()
    with pytest.raises(RuntimeError, match="lack of memory"):
        threads.run(fails, 2)
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("width", [3, 24], ids=["weights first", "edges first"])
def test_graphsage_on_many_rows(parts, width):
    matrix, operator = weighted_edges()
    block = Block(operator.pattern.indptr, operator.pattern.cols, *matrix.shape, operator.values)
    layer, (x,) = SAGELayer(20, width), leaves((NODES, 20))
    layer.neighbours.bias.data.normal_()
    means = matrix / matrix.sum(1, keepdim=True) @ x.double()
    own = x[: len(matrix)].double() @ layer.root.weight.double()
    reference = means @ layer.neighbours.weight.double() + layer.neighbours.bias + own
    assert_agree(layer(x, block), reference, [x, *layer.parameters()])


@pytest.mark.filterwarnings("ignore")
def test_tracing_does_not_turn_a_kernels_result_into_a_constant(parts):
    matrix, operator = weighted_edges()
    traced = torch.jit.trace(lambda x: operator @ x, torch.ones(NODES, 3), check_trace=False)
    x = torch.randn(NODES, 3)
    torch.testing.assert_close(traced(x), matrix.float() @ x, rtol=0, atol=1e-4)


def test_threads_let_go_of_their_arguments_at_once():
    @threads.shared()
    def mark(part, parts, rows):
        rows[part] = parts

    threads.run(mark, 2, rows := np.ones(3))
    assert rows.tolist() == [2, 2, 1]
    watched = weakref.ref(rows)
    gc.disable()
    try:
        threads.run(mark, 2, rows)
        del rows
        assert watched() is None
    finally:
        gc.enable()
