"""What holds for every registered model."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import zoo
from datamodules import Synthetic, UsageError
from tests.core.graphs import REQUIRED, Given, built, make_graph, quiet_trainer, tensors
from zoo.models.direct import DirectModel

CLASSES = [getattr(zoo.models, name) for name in zoo.models.__all__]
METRICS = {
    "classification": {"loss", "acc", "f1_macro", "auroc", "ap"},
    "regression": {"loss", "mse", "rmse", "mae", "r2"},
    "embedding": {"loss", "probe_acc"},
    "link": {"loss", "auroc", "ap"},
    "ranking": {"loss", "auroc", "recall@10", "ndcg@10", "mrr", "hits@100"},
}


@pytest.mark.parametrize("fanout", [None, [3, 2]], ids=["whole", "sampled"])
@pytest.mark.parametrize(("cls", "task"), [(cls, task) for cls in CLASSES for task in cls.tasks])
def test_every_model_does_every_task_it_supports(cls, task, fanout):
    torch.manual_seed(0)
    model, data = cls(**REQUIRED.get(cls.__name__, {})), Synthetic(60, task=task, fanout=fanout)
    model.attach(data)
    before = {name: value.clone() for name, value in model.named_parameters()}
    trainer = quiet_trainer()
    trainer.fit(model, datamodule=data)
    assert model.task.monitor in trainer.callback_metrics
    # A baseline's only weight is the best constant, which is 0 here. test_baselines.py has more.
    for name, value in [] if issubclass(cls, DirectModel) else model.named_parameters():
        assert not value.equal(before[name]), f"{name} did not learn"
    (metrics,) = trainer.test(model, datamodule=data, verbose=False)
    assert {f"test/{name}" for name in METRICS[task]} <= set(metrics)
    assert np.isfinite(list(metrics.values())).all()

    trainer.save_checkpoint("model.ckpt")
    loaded = cls.load_from_checkpoint("model.ckpt", weights_only=True)
    (predictions,) = trainer.predict(model, datamodule=data)
    assert len(predictions) == 60
    torch.testing.assert_close(loaded.predict(data, probabilities=True), predictions)
    torch.testing.assert_close(zoo.load("model.ckpt").embed(data), model.embed(data))


@pytest.mark.parametrize("cls", CLASSES)
def test_every_model_is_documented_and_tunable(cls):
    assert cls.__doc__ and cls.citation
    assert set(cls.search_space) <= set(cls(**REQUIRED.get(cls.__name__, {})).settings)


def renumbered(graph, order):
    other = make_graph(graph.num_nodes, np.argsort(order)[graph.edges].T.tolist())
    other.features = graph.features[order]
    return other


@pytest.mark.parametrize("name", [cls.__name__ for cls in CLASSES if cls.inductive])
def test_message_passing_is_permutation_equivariant(name):
    graph, order = make_graph(20, 50), np.random.default_rng(0).permutation(20)
    model = built(name, Given(graph))
    shuffled = model.predict(Given(renumbered(graph, order)), probabilities=True)
    torch.testing.assert_close(shuffled, model.predict(Given(graph), probabilities=True)[order])


def test_adjacency_mlp_depends_on_the_numbering_and_refuses_another_graph():
    graph, order = make_graph(20, 50), np.random.default_rng(0).permutation(20)
    first, second = Given(graph), Given(renumbered(graph, order))
    model, twin = built("AdjacencyMLP", first), built("AdjacencyMLP", second)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert (twin.embed(second) - model.embed(first)[order]).abs().max() > 0.1
    for _ in range(2):
        with pytest.raises(UsageError, match="another graph, even one of the same size"):
            model.predict(second)


def test_a_model_keeps_nothing_of_the_last_graph():
    first, second = make_graph(20, 50), make_graph(20, 50, seed=1)
    used, fresh = built("GCN", Given(first)), built("GCN", Given(second))
    used.predict(Given(first))
    x, edges, _ = tensors(second)
    actual = used.predict(Data(x=x, edge_index=edges), probabilities=True)
    torch.testing.assert_close(actual, fresh.predict(Given(second), True), atol=1e-6, rtol=0)


def test_other_features_are_refused():
    model = built("GCN", Synthetic(30, num_features=4))
    with pytest.raises(UsageError, match="trained on 4 features, but this graph has 6"):
        model.predict(Synthetic(30, num_features=6))
