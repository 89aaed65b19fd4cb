"""CCA-SSG against its paper's formula, and DGI against PyG's."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from torch_geometric.nn import DeepGraphInfomax

import zoo
from datamodules import Synthetic
from tests.core.graphs import (
    Given,
    assert_same_values_and_gradients,
    built,
    dense_adjacency,
    make_graph,
    training_batch,
)
from tests.runs.support import assert_same_run, epochs, read, result
from zoo.models.direct import DirectModel
from zoo.ops import as_rows, dense

DATA = ("--data", "Synthetic", "--data.num_nodes", 80, "--data.task", "embedding")
FIT = ("fit", "--model", "GCN", "--model.hidden", 8, *DATA)
LOSSES = ["cca", "dgi"]


def attached(loss, graph=None, name="GCN", arguments=None, **options):
    data = Given(graph or make_graph(40, 120), task="embedding", scaling="none", **options)
    return built(name, data, embedding_loss=loss, embedding_loss_args=arguments), data


def features(view):
    return dense(as_rows(view.x))


def matrix_of(block):
    ones = torch.ones(len(block.cols)).double()
    zeros = torch.zeros(block.num_dst, block.num_src).double()
    return zeros.index_put((block.rows, block.cols.long()), ones, accumulate=True)


def loss_and_outputs(model, data):
    """A step's loss, and for each of its two views a dense VanillaGNN's output on its nodes."""
    batch = training_batch(model, data)
    torch.manual_seed(1)
    loss = model.train().loss(batch)
    torch.manual_seed(1)
    outputs = []
    for view in model.task.views(batch.graph):
        h = features(view)
        for stage, block in zip(model.encoder.stages, view.blocks, strict=True):
            spread = matrix_of(block).fill_diagonal_(0)
            spread = spread if block.scale is None else spread * block.scale[:, None]
            h = stage.layer.linear((spread + torch.eye(*spread.shape)) @ h)
            h = h if stage.activation is None else h.relu()
        outputs.append(h if batch.index is None else h[batch.index])
    return loss, *outputs


BATCHES = [{}, {"batch_size": 10}, {"batch_size": 10, "fanout": [2, 2]}]


@pytest.mark.parametrize("options", BATCHES, ids=str)
@pytest.mark.parametrize("sparse", [False, True])
def test_cca_is_the_papers_loss(sparse, options):
    graph = make_graph(40, 120, sparse=sparse)
    model, data = attached("cca", graph, "VanillaGNN", {"decorrelation": 0.3}, **options)
    loss, *outputs = loss_and_outputs(model, data)
    a, b = ((z - z.mean(0)) / z.std(0, correction=0) / len(z) ** 0.5 for z in outputs)
    correlated = sum((torch.corrcoef(z.T) - torch.eye(8)).square().sum() for z in outputs)
    # The authors' code leaves out the constant, which is the width.
    assert_same_values_and_gradients(loss, 8 - torch.trace(a.T @ b) + 0.3 * correlated, model)


@pytest.mark.parametrize("options", BATCHES, ids=str)
@pytest.mark.parametrize("sparse", [False, True])
def test_dgi_is_pygs_loss(sparse, options):
    model, data = attached("dgi", make_graph(40, 120, sparse=sparse), "VanillaGNN", **options)
    loss, *outputs = loss_and_outputs(model, data)
    real, shuffled = map(model.task.activation, outputs)
    peer = DeepGraphInfomax(8, torch.nn.Identity(), None, None)
    del peer.weight
    peer.weight = model.task.bilinear.weight.T
    # PyG adds the two means, and the paper averages them.
    expected = peer.loss(real, shuffled, real.mean(0).sigmoid()) / 2
    assert_same_values_and_gradients(loss, expected, model)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_cca_view_lacks_whole_columns_and_some_edges(sparse):
    arguments = {"drop_edges": 0.3, "drop_columns": 0.6}
    model, data = attached("cca", make_graph(40, 400, sparse=sparse), arguments=arguments)
    graph = training_batch(model, data).graph
    x, matrix, columns, edges = features(graph).clone(), matrix_of(graph.blocks[0]), [], []
    for view in (view for _ in range(40) for view in model.task.views(graph)):
        kept, thinned = features(view).any(0), matrix_of(view.blocks[0])
        assert torch.equal(features(view), x * kept) and (thinned <= matrix).all()
        columns.append(kept.double().mean())
        edges.append(thinned.sum() / matrix.sum())
    assert np.mean(columns) == pytest.approx(0.4, abs=0.08)
    assert np.mean(edges) == pytest.approx(0.7, abs=0.02)
    assert edges[0::2] != edges[1::2] and torch.equal(features(graph), x)


@pytest.mark.parametrize("sparse", [False, True])
def test_dgi_shuffles_whole_rows_over_the_same_edges(sparse):
    model, data = attached("dgi", make_graph(40, 120, sparse=sparse))
    graph = training_batch(model, data).graph
    real, shuffled = model.task.views(graph)
    assert real is graph and shuffled.blocks == graph.blocks
    before, after = features(graph).tolist(), features(shuffled).tolist()
    assert before != after and sorted(before) == sorted(after)


@pytest.mark.parametrize("loss", LOSSES)
def test_training_reads_no_label_and_when_inductive_no_held_out_node(loss):
    def first_loss(graph):
        model, data = attached(loss, graph, inductive=True)
        return model.train().loss(training_batch(model, data))

    graph = make_graph(40, 120)
    seen = np.isin(np.arange(40), graph.split.train)[:, None]
    other = replace(graph, target=graph.target[::-1].copy(), features=graph.features + ~seen)
    assert first_loss(other) == first_loss(graph)
    assert first_loss(replace(graph, features=graph.features + seen)) != first_loss(graph)


@pytest.mark.parametrize("fanout", [None, [2, 2]])
@pytest.mark.parametrize("loss", LOSSES)
def test_validation_has_fixed_views_and_draws_no_random_number(loss, fanout):
    model, data = attached(loss, fanout=fanout)
    outputs = []
    for seed in range(2):
        state = torch.manual_seed(seed).get_state()
        batch = data.val_dataloader().batch.to(model.device, model.dtype)
        outputs.append(model.task.run_encoder(model, batch))
        assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(*outputs) and not torch.allclose(*outputs[0].unbind(1))


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in zoo.models.__all__
        if (cls := getattr(zoo.models, name)).inductive and not issubclass(cls, DirectModel)
    ],
)
def test_every_encoder_of_features_trains_by_each_method(name):
    methods = [("link", "link_decoder", "ncn"), ("embedding", "embedding_loss", "cca")]
    methods += [("embedding", "embedding_loss", "dgi")] * (name != "MLP")
    for task, option, value in methods:
        data = Given(make_graph(40, 200, sparse=True), "undirected", task=task)
        model = built(name, data, **{option: value})
        batch = data.val_dataloader().batch.to(model.device, model.dtype)
        scores = model.task.scores(model.task.run_encoder(model, batch), batch)
        assert model.task.losses(scores, batch.target).shape == batch.target.shape
        model.train().loss(training_batch(model, data)).backward()
        for part in (model.encoder, model.task):
            gradients = [weight.grad for weight in part.parameters()]
            assert all(each is not None and each.isfinite().all() for each in gradients)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_run_learns_resumes_embeds_and_stands_alone(cli, loss):
    fit = (*FIT, "--model.embedding_loss", loss, "--model.lr", 0.02)
    assert "pairs" not in cli(*fit, *epochs(12), "--run_dir", "whole").stdout
    curve = pd.read_csv("whole/metrics.csv")["val/loss"]
    assert curve.iloc[-1] < 0.9 * curve[0] and "test/probe_acc" in result("whole")["metrics"]
    cli(*fit, *epochs(2), "--run_dir", "parts")
    cli("fit", "--ckpt_path", "parts/last.ckpt", *epochs(12))
    assert_same_run("whole", "parts")

    cli("embed", "--ckpt_path", "whole", "--output", "z.csv")
    graph, model = Synthetic(80).graph, zoo.load("whole")
    matrix = dense_adjacency(graph)
    edges = (matrix + matrix.T).nonzero().T
    with torch.no_grad():
        expected = model.as_module()(torch.tensor(graph.features), edges)
    np.testing.assert_allclose(pd.read_csv("z.csv").filter(regex=r"^z\d"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("option", "value", "other"), [("embedding_loss", "cca", "dgi"), ("link_decoder", "ncn", "dot")]
)
def test_another_method_leaves_a_files_arguments_behind(cli, option, value, other):
    arguments = {"cca": {"drop_edges": 0.2}, "ncn": {"hidden": 3}}[value]
    model = {"class_path": "GCN", "init_args": {option: value, f"{option}_args": arguments}}
    Path("file.yaml").write_text(yaml.safe_dump({"model": model}))
    out = cli("fit", "--config=file.yaml", *DATA, f"--model.{option}", other, "--print_config")
    assert yaml.safe_load(out.stdout)["model"]["init_args"][f"{option}_args"] is None


def test_a_run_from_before_the_option_does_not_resume_with_another_loss(cli):
    cli(*FIT, *epochs(1), "--run_dir", "run")
    saved = read("run/last.ckpt")
    saved["upgraded_from"] = saved["config"]["upgraded_from"] = 1
    del saved["hyper_parameters"]["embedding_loss"]
    del saved["config"]["model"]["init_args"]["embedding_loss"]
    torch.save(saved, "run/last.ckpt")
    resume = ("fit", "--ckpt_path", "run/last.ckpt", *epochs(2))
    refused = cli(*resume, "--model.embedding_loss", "cca", expect=2)
    assert "--model.embedding_loss has changed" in refused.stderr
    cli(*resume)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("GCN", "cca --data.task classification", "needs --data.task embedding"),
        ("GCN", "ssg", "pairs, cca"),
        ("GCN", "cca --data.pairs khop", "draws no pairs"),
        ("GCN", "dgi --data.batch_size 4", "Raise --data.batch_size"),
        ("GCN", "cca --model.embedding_loss_args {drop_edges:1}", "drop_edges"),
        ("GCN", "cca --model.embedding_loss_args {decorrelation:much}", "must be a number"),
        ("GCN", "dgi --model.embedding_loss_args {drop_edges:0.1}", "takes none"),
        ("MLP", "dgi", "passes messages"),
        ("DeepWalk", "cca", "reads none"),
    ],
)
def test_what_cannot_work_is_refused(cli, model, flags, message):
    flags = [flag.replace(":", ": ") for flag in flags.split()]
    fit = ("fit", "--model", model, *DATA, "--run_dir", "run", "--model.embedding_loss")
    assert message in cli(*fit, *flags, expect=2).stderr
    assert not Path("run").exists()
