import numpy as np
import pytest
import torch

from datamodules import Graph, GraphDataModule, Split
from zoo.models.stacked import StackedModel
from zoo.nn.conv import GraphConv
from zoo.testing import ConformanceError, check_datamodule, check_model


class Sound(StackedModel):
    tasks = ("classification",)
    layer = GraphConv

    def build_layer(self, in_width, out_width, last):
        return self.layer(in_width, out_width, "symmetric", True, True)


class TakesAnObject(Sound):
    def __init__(self, kind=lambda: "symmetric", **kwargs):
        super().__init__(**kwargs)
        self.kind = kind()

    def build_layer(self, in_width, out_width, last):
        return GraphConv(in_width, out_width, self.kind, True, True)


class CachesItsGraph(Sound):
    class layer(GraphConv):
        def forward(self, x, block):
            return super().forward(x, vars(self).setdefault("block", block))


class WastesAParameter(Sound):
    def build_layer(self, *args):
        layer = super().build_layer(*args)
        layer.unused = torch.nn.Parameter(torch.ones(1))
        return layer


class WastesAParameterOnFewFeatures(Sound):
    def build_encoder(self, spec, out_width):
        encoder = super().build_encoder(spec, out_width)
        if spec.num_features < 16:  # Only `Synthetic` has that many.
            encoder.unused = torch.nn.Parameter(torch.ones(1))
        return encoder


def test_a_fault_that_a_plain_graph_hides_is_found_in_each_other_shape():
    with pytest.raises(ConformanceError, match="unused gets no gradient") as caught:
        check_model(WastesAParameterOnFewFeatures)
    assert set(caught.value.failures) == {"two kinds of node", "linked tables", "many graphs"}


def test_a_sound_model_passes():
    check_model(Sound)


@pytest.mark.parametrize(
    ("faulty", "args", "message"),
    [
        (
            TakesAnObject,
            {"kind": lambda: "sum"},
            "classification: .*kind was a Python object",
        ),
        (CachesItsGraph, {}, "batching"),
        (WastesAParameter, {}, "unused gets no gradient"),
    ],
)
def test_a_faulty_model_fails(faulty, args, message):
    with pytest.raises(ConformanceError, match=message):
        check_model(faulty, **args)


class Ring(GraphDataModule):
    def __init__(self, seed=0, **changes):
        super().__init__()
        self.seed, self.changes = seed, changes

    def read(self):
        nodes = np.arange(20)
        features = np.random.default_rng(self.seed).random((20, 3), dtype=np.float32)
        parts = {"edges": np.stack([nodes, np.roll(nodes, 1)]), "target": nodes % 2}
        return Graph(features=features, **parts | self.changes)


def test_sound_data_sets_pass():
    check_datamodule(Ring)
    check_datamodule("KarateClub")


@pytest.mark.parametrize(
    ("args", "check"),
    [
        ({"edges": np.array([[0], [20]])}, "graph"),
        ({"target": np.zeros((19, 1))}, "graph"),
        ({"split": Split(np.arange(10), np.arange(9, 15), np.arange(15, 20))}, "split"),
        ({"seed": None}, "repeatability"),
        ({"target": None}, "training"),
    ],
)
def test_a_faulty_data_set_fails(args, check):
    with pytest.raises(ConformanceError) as caught:
        check_datamodule(Ring, **args)
    assert check in caught.value.failures
