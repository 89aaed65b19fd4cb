"""The NCN decoder against dense matrices, and OGB's ranking against its definition."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import zoo
from datamodules import Synthetic, UsageError
from datamodules.batching import common_neighbours as search
from datamodules.batching.common_neighbours import CommonNeighbours
from datamodules.batching.loaders import Share
from datamodules.examples import links
from tests.core.graphs import (
    Given,
    assert_same_values_and_gradients,
    built,
    dense_adjacency,
    graphs,
    make_graph,
)
from tests.runs.support import assert_same_run, epochs, result
from zoo.decoders import ncn
from zoo.tasks import lists
from zoo.tasks.link import among_non_links

NCN = {"link_decoder": "ncn", "link_decoder_args": {"hidden": 6, "dropout": 0.0}}
DATA = ("--data", "Synthetic", "--data.num_nodes", 80, "--data.task", "link")
FIT = ("fit", "--model", "GCN", "--model.hidden", 8, *DATA, "--model.link_decoder", "ncn")


def linked(graph, *hidden):
    """Whether two different nodes have an edge, apart from the pairs in `hidden`."""
    matrix = dense_adjacency(graph) > 0
    matrix = (matrix | matrix.T).fill_diagonal_(False)
    for pairs in hidden:
        matrix[pairs[:, 0], pairs[:, 1]] = matrix[pairs[:, 1], pairs[:, 0]] = False
    return matrix.double()


def links_of(items):
    return items.nodes[items.target > 0]


def held_out(data):
    return [links_of(data.in_use.examples.evaluation(stage)) for stage in ("val", "test")]


def decoded(decoder, z, matrix, pairs):
    def stage(part, h):
        h = h @ part.layer.weight + part.layer.bias
        return F.layer_norm(h, h.shape[1:], part.norm.weight, part.norm.bias).relu()

    u, v = torch.tensor(pairs).long().T
    h = stage(decoder.ends, z[u] * z[v]) + stage(decoder.common, (matrix[u] * matrix[v]) @ z)
    return (stage(decoder.joint, h) @ decoder.head.weight + decoder.head.bias)[:, 0]


def reference(model, x, matrix, pairs):
    """A two-layer GCN and the decoder, on these edges alone."""
    looped = matrix + torch.eye(len(matrix))
    root = looped.sum(1).rsqrt()
    spread = root[:, None] * looped * root
    first, second = (stage.layer.linear for stage in model.encoder.stages)
    h = (spread @ torch.tensor(x).double() @ first.weight + first.bias).relu()
    return decoded(model.task.decoder, spread @ h @ second.weight + second.bias, matrix, pairs)


def scores_of(model, batch):
    batch = batch.to(model.device, model.dtype)
    return model.task.scores(model(batch), batch)


def attached(nodes=40, edges=260, **options):
    graph = make_graph(nodes, edges)
    data = Given(graph, "undirected", task="link", scaling="none", **options)
    return built("GCN", data, edge_dropout=0.0, **NCN), data, graph


@given(graphs())
def test_common_neighbours_are_the_product_of_two_rows(graph):
    nodes = np.arange(graph.num_nodes)
    pairs = np.stack(np.meshgrid(nodes, nodes), 2).reshape(-1, 2)
    found = CommonNeighbours.of(Given(graph, "undirected").adjacency, pairs)
    matrix = linked(graph).numpy()
    for (u, v), row in zip(pairs, np.split(found.nodes, found.indptr[1:-1]), strict=True):
        assert sorted(row) == np.flatnonzero(matrix[u] * matrix[v]).tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fanout": [99, 99]},
        {"inductive": True},
        {"nodes": 150, "edges": 2500, "batch_size": 1},  # So few pairs get a pruned batch.
    ],
    ids=str,
)
def test_a_step_sees_neither_its_own_links_nor_the_held_out_ones(options):
    model, data, graph = attached(**options)
    loader, shared = data.train_dataloader(), 0
    for step in range(3):
        items = loader.examples.training(loader.seed, 0, step)
        matrix = linked(graph, links_of(items), *held_out(data))
        if options.get("inductive"):
            unseen = np.concatenate([graph.split.val, graph.split.test])
            matrix[unseen], matrix[:, unseen] = 0, 0
        batch = loader.batch(0, step)
        shared += len(batch.common.cols)
        expected = reference(model, graph.features, matrix, items.nodes)
        assert_same_values_and_gradients(scores_of(model.train(), batch), expected, model)
    assert shared


def test_a_process_also_hides_the_links_of_the_others():
    model, data, _ = attached()
    loader, shares = data.train_dataloader(), []
    whole = scores_of(model, loader.batch(0, 0))
    for rank in range(2):
        loader.share = Share(rank, 2)
        shares.append(scores_of(model, loader.batch(0, 0)))
    torch.testing.assert_close(torch.cat(shares), whole)


@pytest.mark.parametrize("fanout", [None, [2, 2]])
@pytest.mark.parametrize("stage", ["val", "test"])
def test_evaluation_is_exact_and_sees_no_held_out_link(stage, fanout, monkeypatch):
    monkeypatch.setattr(ncn, "CHUNK_PAIRS", 7)
    model, data, graph = attached(fanout=fanout)
    pairs = data.in_use.examples.evaluation(stage).nodes
    with torch.no_grad():
        ours = scores_of(model, getattr(data, f"{stage}_dataloader")().batch)
        expected = reference(model, graph.features, linked(graph, *held_out(data)), pairs)
        torch.testing.assert_close(ours, expected)
        assert not torch.allclose(ours, reference(model, graph.features, linked(graph), pairs))


def test_the_decoder_is_scored_on_the_same_pairs_as_the_dot_product():
    _, data, graph = attached()
    plain = Given(graph, "undirected", task="link")
    built("GCN", plain)
    assert plain.in_use.evaluation_digest == data.in_use.evaluation_digest
    sampled = Given(graph, "undirected", task="link", rank_against="sampled")
    assert sampled.evaluation_digest != plain.in_use.evaluation_digest


def test_a_hidden_link_takes_its_edge_features_along():
    graph = make_graph(40, 260)
    values = np.random.default_rng(0).normal(size=(260, 2)).astype(np.float32)

    def first_step(values):
        torch.manual_seed(0)
        data = Given(replace(graph, edge_features=values), "undirected", task="link")
        model = built("GIN", data, **NCN)
        loader = data.train_dataloader()
        hidden = [links_of(loader.examples.training(loader.seed, 0, 0)), *held_out(data)]
        loader._sampler.edges = loader._sampler.edges._replace(scaling={"method": "none"})
        return scores_of(model, loader.batch(0, 0)), linked(graph, *hidden)[*graph.edges] > 0

    scores, shown = first_step(values)
    hidden = ~shown.numpy() & (graph.edges[0] != graph.edges[1])
    torch.testing.assert_close(first_step(values + hidden[:, None])[0], scores)
    assert not torch.allclose(first_step(values + ~hidden[:, None])[0], scores)


def test_mixed_precision_does_not_round_scores_into_ties():
    model, data, _ = attached()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        scores = scores_of(model.float(), data.test_dataloader().batch)
    assert not torch.equal(scores, scores.bfloat16().float())


def ogb(positive, negative):
    """The evaluator of the Open Graph Benchmark, with all links sharing their non-links."""
    optimistic = (negative > positive[:, None]).sum(1)
    pessimistic = (negative >= positive[:, None]).sum(1)
    found = {"mrr": np.mean(1 / ((optimistic + pessimistic) / 2 + 1))}
    if len(negative) >= 100:
        found["hits@100"] = np.mean(positive > np.sort(negative)[-100])
    return found


@given(st.sampled_from([1, 99, 100, 101, 300]), st.sampled_from([1, 5, 10**6]), st.integers(0, 99))
def test_ranks_follow_ogb_with_and_without_ties(count, levels, seed):
    rng = np.random.default_rng(seed)
    target = rng.permutation(np.repeat([1, 0], [50, count]))
    scores = rng.integers(levels, size=len(target)).astype(np.float32)
    ours = among_non_links(torch.tensor(scores), torch.tensor(target))
    assert ours == pytest.approx(ogb(scores[target == 1], scores[target == 0]))


def test_the_commands_give_the_dense_scores(cli, monkeypatch):
    monkeypatch.setattr(ncn, "_SEARCH_SIZE", 5000)
    options = {"val_size": 100, "test_size": 130, "scaling": "none", "rank_against": "sampled"}
    flags = [f"--data.{name}={value}" for name, value in options.items()]
    out = cli(*FIT, *flags, "--monitor", "val/hits@100", *epochs(3), "--run_dir", "run").stdout
    assert "sampled non-links" in out and "node's" not in out
    model, data = zoo.load("run").double(), Synthetic(80, task="link", **options)
    x, items = data.graph.features, data.examples.evaluation("test")
    with torch.no_grad():
        scores = reference(model, x, linked(data.graph, *held_out(data)), items.nodes).numpy()
        everyone = np.argwhere(np.ones((80, 80)))
        full = reference(model, x, linked(data.graph), everyone).view(80, 80).numpy()
    cli("test", "--ckpt_path", "run", "--output", "again.json")
    for metrics in (
        result("run")["metrics"],
        json.loads(Path("again.json").read_text())["metrics"],
    ):
        ranked = {name: metrics[f"test/{name}"] for name in ("mrr", "hits@100")}
        assert ranked == pytest.approx(ogb(scores[items.target > 0], scores[items.target == 0]))

    cli("predict", "--ckpt_path", "run", "--top_k", 2, "--output", "top.csv")
    cli("predict", "--ckpt_path", "run", "--pairs", "top.csv", "--output", "scored.csv")
    top, scored = pd.read_csv("top.csv"), pd.read_csv("scored.csv")
    new = np.where(linked(data.graph).numpy() + np.eye(80), -np.inf, full)
    np.testing.assert_allclose(top.score, -np.sort(-new)[:, :2].ravel(), atol=1e-4)
    np.testing.assert_allclose(scored.score, full[top.source, top.target], atol=1e-4)

    cli("embed", "--ckpt_path", "run", "--output", "z.csv")
    assert pd.read_csv("z.csv").shape == (80, 9)
    refused = cli("export", "--ckpt_path", "run", "--output", "model.pt2", expect=2)
    assert "common neighbours" in refused.stderr and not Path("model.pt2").exists()
    assert (
        "do not fit" in cli("test", "--ckpt_path=run", "--model.link_decoder=dot", expect=2).stderr
    )
    monkeypatch.setattr(lists, "MAX_DECODED_NODES", 79)
    assert "--pairs" in cli("predict", "--ckpt_path", "run", "--output", "x.csv", expect=2).stderr


def test_common_neighbours_find_links_that_features_cannot(cli):
    """In cliques of six with noise for features, two nodes are linked if they share neighbours."""
    pairs = [(u, v) for u in range(180) for v in range(u) if u // 6 == v // 6]
    pd.DataFrame(pairs, columns=["source", "target"]).to_csv("edges.csv", index=False)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(180, 3)), columns=list("abc"))
    noise.to_csv("nodes.csv", index_label="id")
    fit = ("fit", "--model", "MLP", "--data", "TableGraph", "--data.task", "link", *epochs(8))
    for name in ("dot", "ncn"):
        files = ("--data.edges", "edges.csv", "--data.nodes", "nodes.csv", "--run_dir", name)
        cli(*fit, *files, "--model.link_decoder", name)
    assert result("dot")["metrics"]["test/auroc"] < 0.7
    assert result("ncn")["metrics"]["test/auroc"] > 0.95


def test_a_resumed_run_equals_an_unbroken_one(cli):
    cli(*FIT, *epochs(3), "--run_dir", "whole")
    cli(*FIT, *epochs(1), "--run_dir", "parts")
    cli("fit", "--ckpt_path", "parts/last.ckpt", *epochs(3))
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.task ranking", "needs --data.task link"),
        ("--data.task embedding", "needs --data.task link"),
        ("--data.direction forward", "undirected"),
        ("--data.pairs walk", "Leave --data.pairs out"),
        ("--data.batch_size 9999", "Lower --data.batch_size"),
        ("--monitor val/mrr", "--data.rank_against sampled"),
        ("--monitor val/hits@100 --data.rank_against sampled", "Raise --data.val_size"),
        ("--model.link_decoder_args {width:3}", "takes hidden, dropout"),
        ("--model.link_decoder_args {hidden:1.5}", "whole number"),
        ("--model.link_decoder_args {dropout:1}", "dropout"),
        ("--model.embedding_loss cca", "not both"),
        ("--model.link_decoder dot --model.link_decoder_args {hidden:3}", "takes no"),
        ("--model.link_decoder dot --data.task ranking --data.rank_against sampled", "task link"),
        ("--model.link_decoder dot --data.task embedding --data.rank_against sampled", "task link"),
    ],
)
def test_what_cannot_work_is_refused(cli, flags, message):
    flags = [flag.replace(":", ": ") for flag in flags.split()]
    assert message in cli(*FIT, *flags, "--run_dir", "run", expect=2).stderr
    assert not Path("run/best.ckpt").exists()


def test_walks_and_two_kinds_of_node_are_refused():
    with pytest.raises(UsageError, match="not from walks"):
        zoo.models.DeepWalk(**NCN).attach(Synthetic(40, task="link"))
    graph = replace(
        make_graph(20, [(u, 10 + v) for u in range(10) for v in range(u)]), num_sources=10
    )
    with pytest.raises(UsageError, match="different kinds"):
        built("GCN", Given(graph, "undirected", task="link"), **NCN)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (search, "MAX_READ", "Lower --data.val_size"),
        (links, "MAX_HIDDEN_LINKS", "at most 10 links"),
    ],
)
def test_too_large_a_graph_is_refused_before_training(module, limit, message, monkeypatch):
    monkeypatch.setattr(module, limit, 10)
    with pytest.raises(UsageError, match=message):
        attached()[1].train_dataloader()
