from importlib.metadata import version

import pytest
import torch
from torch_geometric.nn import aggr
from torch_geometric.utils import degree, to_dense_batch

from zoo.aggregators import Mean
from zoo.registry import AGGREGATORS, OWN, PYG
from zoo.testing import ConformanceError, check_aggregator

ARGUMENTS = {
    "degree_scaler": {"aggr": ["mean", "max"], "scaler": ["amplification"], "deg": [1, 4, 2]},
    "graph_multiset_transformer": {"k": 2},
    "mlp": {"max_num_elements": 4},
    "multi": {"aggrs": ["mean", "min", "std"]},
    "patch_transformer": {"patch_size": 3, "hidden_channels": 4},
    "power_mean": {"p": 2.0, "learn": True},
    "quantile": {"q": [0.25, 0.75]},
    "set2set": {"processing_steps": 2},
    "softmax": {"learn": True},
    "sort": {"k": 2},
}
NAMES = [entry.name for entry in AGGREGATORS.entries() if entry.provider in (OWN, PYG)]


@pytest.mark.parametrize("name", NAMES)
def test_every_offered_aggregator_conforms(name, request):
    if name == "power_mean" and version("torch-geometric").startswith("2.7."):
        reason = "PyG 2.7's gradient of p is NaN for a node without neighbours"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    check_aggregator(name, **ARGUMENTS.get(name, {}))


def test_variants_conform():
    check_aggregator("pool", reduce="mean")
    check_aggregator("gru", bidirectional=True)
    check_aggregator(aggr.LSTMAggregation)


class Formula(aggr.Aggregation):
    def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2):
        return self.formula(x, index, dim_size)

    def total(self, x, index, size):
        return self.reduce(x, index, dim_size=size)


class IgnoresSize(Formula):
    def formula(self, x, index, size):
        return self.total(x, index, None)


class DividesByZero(Formula):
    def formula(self, x, index, size):
        return self.total(x, index, size) / degree(index, size, x.dtype)[:, None]


class PadsToTheHub(Formula):
    def formula(self, x, index, size):
        return to_dense_batch(x, index, batch_size=size)[0].mean(1)


class NormalisesTheBatch(Formula):
    def __init__(self, in_channels):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(in_channels)

    def formula(self, x, index, size):
        return self.total(self.norm(x), index, size)


class TakesTheFirst(Formula):
    def formula(self, x, index, size):
        return to_dense_batch(x, index, batch_size=size)[0][:, 0]


class Detaches(Formula):
    def formula(self, x, index, size):
        return self.total(x * x.detach(), index, size)


class WastesAParameter(Formula):
    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.ones(1))

    formula = Formula.total


class HidesState(Formula):
    def __init__(self):
        super().__init__()
        self.scale = torch.rand(()).item()

    def formula(self, x, index, size):
        return self.total(x * self.scale, index, size)


class AlwaysDrops(Formula):
    def formula(self, x, index, size):
        return self.total(torch.nn.functional.dropout(x), index, size)


class WrongShortcut(Mean):
    def over_block(self, x, block):
        return 2 * super().over_block(x, block)


@pytest.mark.parametrize(
    ("faulty", "failed"),
    [
        (IgnoresSize, {"shapes", "empty neighbourhoods"}),
        (DividesByZero, {"empty neighbourhoods"}),
        (PadsToTheHub, {"independence"}),
        (NormalisesTheBatch, {"independence"}),
        (TakesTheFirst, {"order invariance"}),
        (Detaches, {"gradients"}),
        (WastesAParameter, {"gradients"}),
        (HidesState, {"checkpoint"}),
        (WrongShortcut, {"fast path"}),
    ],
)
def test_a_faulty_aggregator_fails_just_its_checks(faulty, failed):
    with pytest.raises(ConformanceError, match=faulty.__name__) as caught:
        check_aggregator(faulty)
    assert set(caught.value.failures) == failed


def test_randomness_in_evaluation_fails():
    with pytest.raises(ConformanceError, match="repeatability: two evaluations differ"):
        check_aggregator(AlwaysDrops)


@pytest.mark.parametrize("padding", [TakesTheFirst, PadsToTheHub])
def test_declaring_order_brings_bucketing(padding):
    check_aggregator(type("Declared", (padding,), {"order_invariant": False}))


def test_checks_leave_the_random_state_alone():
    before = torch.get_rng_state()
    check_aggregator("pool")
    assert torch.equal(torch.get_rng_state(), before)
