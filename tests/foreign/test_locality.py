"""Unknown code gets the whole graph unless it is shown to be local."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GCNConv

import zoo
from datamodules import Synthetic, UsageError
from datamodules.batching import loaders
from tests.core.graphs import Given, make_graph, quiet_trainer, tensors, training_batch
from tests.foreign.nets import Lazy, Net, Wrapped, WrapsGCNConv
from zoo.nn import Encoder, Layer, Linear, Needs
from zoo.ops import propagation
from zoo.registry import MODELS, OWN
from zoo.testing import ConformanceError, check_model
from zoo.training import locality


class Mean(Layer):
    def __init__(self, in_width, out_width):
        super().__init__()
        self.linear = Linear(in_width, out_width)

    def forward(self, x, block):
        return propagation(block, "mean") @ self.linear(x)


class GatedGlobalMean(Mean):
    """Local until training opens its gate."""

    def __init__(self, *widths):
        super().__init__(*widths)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x, block):
        return super().forward(x, block) + self.gate * self.linear(x).mean(0)


class Normalised(Mean):
    def __init__(self, in_width, out_width):
        super().__init__(in_width, out_width)
        self.norm = nn.BatchNorm1d(out_width)

    def forward(self, x, block):
        random.random(), np.random.rand(), torch.rand(1)
        return self.norm(super().forward(x, block))


class Promised(Wrapped):
    prunable = True


class Denied(Mean):
    prunable = False


def stack_of(layer):
    return type("Stacked", (WrapsGCNConv,), {"layer": layer})


def test_a_wrapped_gcnconv_is_right_everywhere(monkeypatch):
    monkeypatch.setattr(loaders, "_ONE_PASS_LIMIT", 1)
    graph, model, trainer = make_graph(60, 70), WrapsGCNConv(layers=1), quiet_trainer()
    trainer.fit(model, datamodule=Given(graph, inductive=True))
    x, edges, _ = tensors(graph)
    expected = model.encoder.stages[0].layer.conv(x.float(), edges)
    loss = nn.functional.cross_entropy(expected, torch.tensor(graph.target), reduction="none")
    assert trainer.callback_metrics["val/loss"] == pytest.approx(
        loss[graph.split.val].mean().item()
    )
    torch.testing.assert_close(model.predict(Given(graph), True), expected.softmax(1))
    with pytest.raises(UsageError, match="cannot be sampled: its output on a pruned batch differs"):
        quiet_trainer().fit(WrapsGCNConv(), datamodule=Given(graph, fanout=[2]))


@pytest.mark.parametrize(
    ("layer", "whole", "statistics"),
    [
        (Mean, False, False),
        (Normalised, False, True),
        (GatedGlobalMean, True, False),
        (Denied, True, False),
        (Promised, False, False),
        (type("Heir", (Promised,), {}), True, False),
        (lambda *widths: nn.Sequential(nn.Linear(*widths), nn.Softmax(0)), True, False),
    ],
)
def test_pruning_is_earned(layer, whole, statistics):
    model = stack_of(staticmethod(layer))()
    data = model.attach(Given(make_graph(60, 70)))
    needs = model.encoder.needs
    assert (needs.whole_graph, needs.batch_statistics) == (whole, statistics)
    assert (len(training_batch(model, data).graph.nodes) == 60) == (whole or statistics)


def test_an_encoder_with_its_own_forward_is_not_run_layer_by_layer():
    class Doubling(Encoder):
        def __init__(self, in_width, out_width):
            super().__init__()
            self.layer, self.needs, self.out_width = Mean(in_width, out_width), Needs(1), out_width

        def step(self, hop, h, carry, block):
            return self.layer(h, block), None

        def forward(self, graph, embed=False):
            return 2 * super().forward(graph, embed)

    class Model(zoo.GraphModule):
        def build_encoder(self, spec, out_width):
            return Doubling(spec.num_features, out_width)

    model = Model()
    model.attach(Synthetic(60))
    assert not model.encoder.needs.whole_graph
    torch.testing.assert_close(model.embed(Synthetic(60, fanout=[2])), model.embed(Synthetic(60)))


def test_the_probe_leaves_no_trace():
    model = stack_of(Normalised)()
    spec = model.attach(Synthetic(60)).spec
    encoder = model.build_encoder(spec, 4)

    def state():
        weights = [value.tolist() for value in encoder.state_dict().values()]
        return random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist(), weights

    before = state()
    locality.settle(encoder, spec)
    assert encoder.needs.batch_statistics and encoder.training and state() == before


@pytest.mark.parametrize(
    "name",
    [e.name for e in MODELS.entries() if e.provider == OWN and e.name not in ("PyG", "Module")],
)
def test_built_in_models_are_not_probed_and_would_pass(name, monkeypatch):
    model = MODELS.load(name)()
    with monkeypatch.context() as patch:
        patch.setattr(locality, "_probe", lambda *_: pytest.fail("it was probed"))
        spec = model.attach(Synthetic(200)).spec
    if not model.encoder.needs.whole_graph:
        with locality.probing():
            assert locality.Probe(model.encoder, spec, model.encoder.needs.hops).pruning_agrees()


def test_check_model_catches_a_false_promise_and_reports_the_whole_graph():
    with pytest.raises(ConformanceError, match="pruning: a pruned batch differs"):
        check_model(stack_of(Promised))
    with pytest.warns(UserWarning, match="WrapsGCNConv gets the whole graph"):
        check_model(WrapsGCNConv)


def test_check_model_takes_plain_modules(monkeypatch):
    with pytest.warns(UserWarning, match="Net gets the whole graph"):
        check_model(Net, width=4)
    monkeypatch.setattr(zoo.models.Module, "tasks", ("classification",))
    with pytest.raises(ConformanceError, match=r"unused\.weight gets no gradient"):
        check_model(Lazy())


def test_units_that_start_switched_off_hide_no_hop():
    data = Given(make_graph(60, 70))
    for seed in range(12):
        torch.manual_seed(seed)
        model = zoo.models.Module("torch_geometric.nn.models.GIN")
        model.attach(data)
        assert (model.encoder.needs.hops, model.encoder.needs.whole_graph) == (2, False)


class Saturated(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index).clamp(min=100)


def test_a_module_that_shows_nothing_to_the_probe_gets_the_whole_graph():
    model = zoo.models.Module(Saturated)
    model.attach(Given(make_graph(60, 70)))
    assert model.encoder.needs.whole_graph
