"""GRAND against its dense formula, on each of its paths, and its rule for stopping."""

import copy

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from torch.nn import functional

import zoo
from datamodules import UsageError
from datamodules.batching.sampler import Seeds
from tests.core.graphs import (
    Given,
    assert_same_values_and_gradients,
    built,
    graphs,
    make_graph,
    tensors,
    whole_output,
)
from tests.core.test_formulas import normalised
from zoo.models import grand
from zoo.ops import dense, strips, threads


def reference(graph, model, kept, drop=lambda x, rate: x):
    """The authors' code with dense matrices. `kept` multiplies each node's features."""
    x, matrix = kept * tensors(graph)[0], normalised(graph, "symmetric")
    h = torch.stack([matrix.matrix_power(k) @ x for k in range(4)]).mean(0)
    rates = (model.settings["input_dropout"], model.settings["dropout"])
    for index, (stage, rate) in enumerate(zip(model.encoder.stages, rates, strict=True)):
        h = h.relu() if index else h
        if (norm := stage.norm) is not None:
            statistics = (norm.running_mean, norm.running_var)
            mean, variance = (h.mean(0), h.var(0, correction=0)) if model.training else statistics
            h = (h - mean) / (variance + 1e-5).sqrt() * norm.weight + norm.bias
        h = functional.linear(drop(h, rate), stage.linear.weight.T, stage.linear.bias)
    return h


@pytest.mark.parametrize("options", [{}, {"input_dropout": 0.5}, {"norm": "batch"}], ids=str)
@settings(max_examples=15)
@given(graphs())
def test_evaluation_matches_the_dense_formula(options, graph):
    data = Given(graph)
    model = built("GRAND", data, steps=3, node_dropout=0.25, **options)
    expected = reference(graph, model, 0.75)
    assert_same_values_and_gradients(whole_output(model, data), expected, model)
    with torch.no_grad():  # The second call finds the propagated features kept.
        for _ in range(2):
            torch.testing.assert_close(whole_output(model, data), expected)


@pytest.mark.parametrize("options", [{}, {"input_dropout": 0.5, "norm": "batch"}], ids=str)
@pytest.mark.parametrize("in_strips", [False, True])
def test_training_drops_nodes_before_the_hops_and_entries_after(options, in_strips, monkeypatch):
    def drop_rows(x, rate):
        """Every second or fourth row, so that strips and whole rows lose the same entries."""
        x = dense(x)
        return x * (torch.arange(len(x)) % round(1 / rate) > 0)[:, None] / (1 - rate) if rate else x

    for name, value in {"dropout": drop_rows, "drop_nodes": drop_rows, "_STRIP": 2}.items():
        monkeypatch.setattr(grand, name, value)
    data = Given(graph := make_graph(20, 50, weighted=True, sparse=True))
    model = built("GRAND", data, steps=3, node_dropout=0.25, dropout=0.5, **options).train()
    batch = data.sampler.sample(Seeds(range(20)), model.encoder.needs, reused=in_strips)
    output = model.encoder(batch.to(model.device, model.dtype))
    kept = (torch.arange(20) % 4 > 0)[:, None]
    assert_same_values_and_gradients(output, reference(graph, model, kept, drop_rows), model)
    if options:
        x, matrix = kept * tensors(graph)[0], normalised(graph, "symmetric")
        mean = sum(matrix.matrix_power(k) @ x for k in range(4)).mean(0) / 4
        torch.testing.assert_close(model.encoder.stages[0].norm.running_mean, 0.1 * mean)


def test_the_lowest_loss_is_kept_and_a_better_accuracy_also_resets_patience(cli, monkeypatch):
    """The loss is best at once, since it is made to rise. Accuracy is best in epoch 4."""
    logged = zoo.models.GRAND._log_epoch

    def scripted(self, metrics):
        if "val/loss" in metrics:
            epoch = torch.tensor(float(self.current_epoch))
            metrics = {"val/loss": 1 + epoch, "val/acc": epoch.clamp(max=4) / 10}
        logged(self, metrics)

    monkeypatch.setattr(zoo.models.GRAND, "_log_epoch", scripted)
    cli("fit", "--model=GRAND", "--data=KarateClub", "--patience=3", "--run_dir=run", expect=0)
    assert pd.read_csv("run/metrics.csv")["epoch"].max() == 4 + 3
    assert torch.load("run/best.ckpt")["epoch"] == 0


def test_only_classification_has_the_consistency_loss_by_default():
    for task, weight in (("classification", 1), ("regression", 0), ("link", 0)):
        model = zoo.models.GRAND()
        model.attach(zoo.registry.DATA.load("Synthetic")(60, task=task))
        assert model.settings["consistency"] == weight
    with pytest.raises(UsageError, match=r"--model\.norm"):
        zoo.models.GRAND(norm="layer")


@pytest.mark.parametrize("parts", [1, 3])
def test_the_compiled_strips_match_the_dense_formula(parts, monkeypatch):
    """The kernel draws its own dropout, so the reference takes the zeros from its output."""
    masks, compiled = [], strips.scale_and_drop

    def watched(*arguments):
        masks.append((output := compiled(*arguments)) != 0)
        return output

    monkeypatch.setattr(strips, "scale_and_drop", watched)
    monkeypatch.setattr(threads, "parts_for", lambda work: parts)
    monkeypatch.setattr(strips, "_MIN_ROWS", 0)
    data = Given(graph := make_graph(300, 900, weighted=True, sparse=True))
    options = {"node_dropout": 0.0, "dropout": 0.0, "input_dropout": 0.75, "norm": "batch"}
    model = built("GRAND", data, steps=3, **options).float().train()
    norm = model.encoder.stages[0].norm
    for weight in norm.parameters():
        torch.nn.init.uniform_(weight, 0.5, 1.5)
    batch = data.sampler.sample(Seeds(range(300)), model.encoder.needs, reused=True)
    batch = batch.to(model.device, torch.float32)
    output, _ = model.encoder(batch), model.encoder(batch)
    assert masks[0].float().mean() == pytest.approx(0.25, abs=0.05)
    assert (masks[0] != masks[1]).any()

    exact = copy.deepcopy(model).double()
    expected = reference(graph, exact, 1, lambda x, rate: x * masks[0] / 0.25 if rate else x)
    for each in (output, expected):
        each.square().mean().backward()
    found = [output, *(weight.grad for weight in model.encoder.parameters())]
    wanted = [expected, *(weight.grad for weight in exact.encoder.parameters())]
    torch.testing.assert_close(found, wanted, check_dtype=False, rtol=1e-3, atol=1e-4)
    x, matrix = tensors(graph)[0], normalised(graph, "symmetric")
    mean = sum(matrix.matrix_power(k) @ x for k in range(4)).mean(0) / 4
    torch.testing.assert_close(norm.running_mean, 0.19 * mean.float())
