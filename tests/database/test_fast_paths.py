"""Kept trees and the fused GraphSAGE give what sampling anew and torch's own operations give."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.utils import prune

from datamodules.batching.batch import Movable, Needs
from datamodules.relational import kept, sampler
from tests.database.test_database import database, shop
from zoo.models import GraphSAGE
from zoo.nn import fused_trees

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def tables():
    """Customers have so many towns that their features are sparse."""
    found = shop(1500)
    found["customers"]["town"] = [f"town {n % 40}" for n in range(150)]
    return found


def batch_of(source, rows, needs, key=(0,)):
    return source.sample(source.seeds(np.array(rows)), needs, key=key)


def flat(value):
    if isinstance(value, Movable):
        return {name: flat(each) for name, each in vars(value).items() if name != "cache"}
    return [flat(each) for each in value] if isinstance(value, list) else value


def test_kept_trees_are_those_that_sampling_gives():
    data = GraphSAGE().attach(database(tables(), fanout=[3]))
    chosen, needs = np.random.default_rng(0).choice(1500, 200), Needs(3)
    anew = batch_of(data.sampler, chosen, needs)
    assert not data.sampler.only_copies(needs)
    assert not isinstance(anew.tables[0].x, torch.Tensor)
    for source in (data.training_sampler(), data.sampler):
        torch.testing.assert_close(flat(batch_of(source, chosen, needs)), flat(anew))
        assert source.only_copies(needs)

    earlier = data.sampler.seeds(chosen)
    earlier = earlier._replace(times=earlier.times - 100)
    expected = sampler.RelationalSampler.trees(data.sampler, earlier, needs)
    torch.testing.assert_close(flat(data.sampler.sample(earlier, needs)), flat(expected))


def test_a_kept_tree_without_a_past_gives_the_same_output():
    data = (model := GraphSAGE(layers=3)).attach(database(tables()))
    anew = batch_of(data.sampler, [0], model.encoder.needs)
    taken = batch_of(data.training_sampler(), [0], model.encoder.needs)
    assert any(len(each.block.cols) == 0 for each in taken.branches[1:])
    torch.testing.assert_close(model.encoder.eval()(taken), model.encoder(anew))


@pytest.mark.parametrize("why", ["lag", "values", "rows"])
def test_trees_that_change_or_are_too_many_are_sampled_anew(why, monkeypatch):
    data = GraphSAGE().attach(database(tables(), **{"lag": 60} if why == "lag" else {}))
    if why != "lag":
        limit = (kept, "MAX_KEPT_VALUES") if why == "values" else (sampler, "MAX_BATCH_ROWS")
        monkeypatch.setattr(*limit, 20_000)
    source, rows = data.training_sampler(), np.arange(700, 800)
    plain = sampler.RelationalSampler(source.windows, source.features, source.lag)
    found, expected = (flat(batch_of(each, rows, Needs(2))) for each in (source, plain))
    torch.testing.assert_close(found, expected)
    assert not source.only_copies(Needs(2))


def encoder_and_batch(rows=range(3, 1500, 7), windows=None, **settings):
    torch.manual_seed(0)
    data = (model := GraphSAGE(**settings)).attach(database(tables(), fanout=[4], windows=windows))
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model.encoder, batch_of(data.sampler, rows, model.encoder.needs)


def gradients(encoder, output, **options):
    return torch.autograd.grad(output.sin().sum(), list(encoder.parameters()), **options)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"layers": 3, "hidden": 128},
        {"layers": 1, "hidden": 48, "residual": False},
        {"hidden": 32, "windows": False},
        {"layers": 3, "hidden": 16, "aggregator": "sum"},
        {"layers": 3, "rows": [0]},
    ],
    ids=str,
)
def test_the_kernel_gives_the_outputs_and_gradients_of_double_precision(settings, monkeypatch):
    monkeypatch.setattr(fused_trees, "MIN_VALUES", 0)
    encoder, graph = encoder_and_batch(dropout=0.0, **settings)
    assert encoder.fused(encoder, graph) is not None
    exact = copy.deepcopy(encoder).double()
    expected = exact(graph.to(torch.device("cpu"), torch.float64))
    close = {"check_dtype": False, "atol": 2e-4, "rtol": 1e-4}
    torch.testing.assert_close(found := encoder(graph), expected, **close)
    torch.testing.assert_close(gradients(encoder, found), gradients(exact, expected), **close)
    with torch.inference_mode():
        assert torch.equal(encoder.eval()(graph), found)


def test_dropout_has_its_rate_and_its_gradients_which_have_gradients_too():
    encoder, graph = encoder_and_batch(dropout=0.25)
    walk = (hidden := encoder(graph, embed=True)).grad_fn.walk
    one, other = (walk.mask(stage, 0) == 0 for stage in (1, 2))
    assert (hidden[other] == 0).all() and not torch.equal(hidden, encoder(graph, embed=True))
    assert other.float().mean() == pytest.approx(0.25, abs=0.02)
    assert (one & other).float().mean() == pytest.approx(0.25**2, abs=0.01)

    for output in (encoder.head(hidden), encoder(graph)):
        of_kernel = gradients(encoder, output, retain_graph=True)
        of_torch = gradients(encoder, output, create_graph=True)
        torch.testing.assert_close(of_kernel, of_torch, atol=2e-4, rtol=1e-4)
    sum(each.square().sum() for each in of_torch).backward()
    assert encoder.windows.weight.grad.any()


def test_what_the_kernel_cannot_compute_goes_through_torch():
    for settings in ({"aggregator": "max"}, {"activation": "gelu"}, {"jump": "cat"}, {"hidden": 8}):
        assert encoder_and_batch(**settings)[0].fused is None
    encoder, graph = encoder_and_batch(edge_dropout=0.5)
    assert encoder.fused(encoder, graph) is None
    assert encoder.eval().fused(encoder, graph) is not None
    graph.windows.x.requires_grad_()
    assert torch.autograd.grad(encoder(graph).sum(), graph.windows.x)[0].any()
    graph.windows.x.requires_grad_(False)
    encoder.head = torch.nn.Linear(64, 5)
    assert encoder(graph).shape[1] == 5
    prune.l1_unstructured(encoder.windows, "weight", 0.5)
    assert encoder.fused(encoder, graph) is None
