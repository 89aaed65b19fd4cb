import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import aggr

from datamodules import Synthetic
from datamodules.errors import UsageError
from zoo.aggregators.layer import SAGELayer
from zoo.models import GraphSAGE
from zoo.testing import check_model

BUILT = []


class Recording(aggr.MinAggregation):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        BUILT.append((in_channels, out_channels))


class OneNumber(aggr.Aggregation):
    def forward(self, x, *args, **kwargs):
        return x.sum()


def built(data=None, **args):
    torch.manual_seed(0)
    model = GraphSAGE(**args)
    model.attach(data or Synthetic(50))
    return model


@pytest.mark.parametrize("aggregator", ["mean", "pool", "lstm"])
def test_the_model_conforms(aggregator):
    check_model("GraphSAGE", aggregator=aggregator, hidden=8)


@pytest.mark.parametrize(
    ("features", "args", "expected"),
    [
        (20, {"hidden": [16, 8]}, [(20, 16), (16, 8), (8, 8)]),
        (300, {"hidden": 16}, [(16, 16), (16, 16)]),
        (300, {"hidden": 16, "aggregator_width": 4}, [(4, 4), (16, 4)]),
        (300, {"hidden": 16, "aggregator_width": -1}, [(300, 300), (16, 16)]),
    ],
)
def test_each_layer_builds_one_aggregator_of_the_documented_widths(features, args, expected):
    BUILT.clear()
    built(Synthetic(50, num_features=features), aggregator=f"{__name__}:Recording", **args)
    assert expected == BUILT


@pytest.mark.parametrize("aggregator", ["mean", "sum", "max", "pool", "lstm", "gru", "median"])
@pytest.mark.parametrize("features", [40, 300])
def test_outputs_ignore_edge_order_pruning_and_layerwise_inference(aggregator, features):
    from datamodules import PyGDataset

    torch.manual_seed(0)
    x, edges = (torch.rand(80, features) < 0.05).float(), torch.randint(80, (2, 120))
    graph = Data(x=x, edge_index=edges, y=torch.arange(80) % 3)
    data = PyGDataset(graph, val_size=5)
    model = built(data, aggregator=aggregator, hidden=8).eval()
    assert data.spec.sparse_features
    whole = model.predict(graph, probabilities=True)
    shuffled = Data(x=x, edge_index=edges[:, torch.randperm(120)])
    assert torch.equal(model.predict(shuffled, probabilities=True), whole)
    assert_close(model.predict(PyGDataset(graph, fanout=[1]), probabilities=True), whole)
    (batch,) = data.val_dataloader()
    assert batch.graph.blocks[-1].num_dst == 5
    assert_close(model.task.scores(model(batch), batch).softmax(1), whole[data.parts.val])


def test_l2_gives_unit_embeddings():
    assert_close(built(l2=True).embed(Synthetic(50)).norm(dim=1), torch.ones(50))


def test_ignored_edge_weights_are_found():
    from datamodules import PyGDataset

    edges = torch.randint(20, (2, 40))
    graph = Data(torch.randn(20, 3), edges, y=torch.arange(20) % 2, edge_weight=torch.rand(40))
    mean = built(PyGDataset(graph), aggregator="pool", aggregator_args={"reduce": "mean"})
    assert mean.unread == ()
    assert built(PyGDataset(graph), aggregator="pool").unread == ("edge weights",)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"aggregator": "lsmt"}, "Did you mean lstm"),
        ({"aggregator": aggr.MinAggregation}, "zoo.register"),
        ({"aggregator": "quantile"}, r"aggregator_args \(its arguments: q,"),
        ({"aggregator_args": {"k": 1}}, "its arguments: none"),
        ({"aggregator": "pool", "aggregator_args": {"reduce": "sum"}}, "max, mean"),
        ({"aggregator": "sort", "aggregator_args": {"k": "two"}}, "fails on a small graph"),
        ({"aggregator_width": 0}, "aggregator_width"),
    ],
)
def test_mistakes_are_refused_before_training(args, message):
    with pytest.raises(UsageError, match=message):
        built(**args)


def test_an_aggregator_must_give_a_row_per_node():
    with pytest.raises(UsageError, match="one row per node"):
        SAGELayer(3, 4, OneNumber)


def test_arguments_pass_through_the_cli_and_the_checkpoint(cli):
    import zoo

    cli(
        *("fit", "--model.aggregator", "Quantile", "--model.aggregator_args", "{q: [0.2, 0.8]}"),
        *("--model", "graphsage", "--data", "KarateClub", "--trainer.max_epochs", 2),
        *("--model.hidden", 8, "--run_dir", "run"),
    )
    model = zoo.load("run/best.ckpt")
    assert model.settings["aggregator"] == "quantile"
    assert model.encoder.stages[1].layer.neighbours.weight.shape[0] == 16
