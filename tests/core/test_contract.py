"""What holds for every registered model."""

import re

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import zoo
from datamodules import PyGDataset, Synthetic, UsageError
from tests.core.graphs import REQUIRED, Given, built, make_graph, quiet_trainer, tensors
from zoo.models.direct import DirectModel
from zoo.models.recommender import Recommender
from zoo.testing.shapes import ROWS, SHAPES

CLASSES = [getattr(zoo.models, name) for name in zoo.models.__all__]
METRICS = {
    "classification": {"loss", "acc", "f1_macro", "auroc", "ap"},
    "regression": {"loss", "mse", "rmse", "mae", "r2"},
    "multilabel": {"loss", "auroc", "ap"},
    "multioutput": {"loss", "r2"},
    "embedding": {"loss", "probe_acc"},
    "link": {"loss", "auroc", "ap"},
    "completion": {"loss", "mrr", "hits@1", "hits@3", "hits@10"},
    "ranking": {"loss", "auroc", "recall@10", "ndcg@10", "mrr", "hits@100"},
}
SEVERAL_TARGETS = ["multilabel", "multioutput"]
OBJECTIVES, DECODERS = ["pairs", "cca", "dgi"], ["dot", "ncn"]
TRIPLE_DECODERS = ["distmult", "complex", "rotate", "transe"]
TIED_TO_ONE_GRAPH = {"AdjacencyMLP", "LabelPropagation"}
#: The models that refuse a shape. Any other must work on it.
REFUSING = {
    "two kinds of node": set(),
    # The others have no layer that can be repeated for each link.
    "linked tables": TIED_TO_ONE_GRAPH | {"APPNP", "GCNII", "GPS", "GRAND", "Module"},
    "many graphs": TIED_TO_ONE_GRAPH,
}


def new(cls, **options):
    torch.manual_seed(0)
    return cls(**REQUIRED.get(cls.__name__, {}), **options)


@pytest.mark.parametrize("fanout", [None, [3, 2]], ids=["whole", "sampled"])
@pytest.mark.parametrize(("cls", "task"), [(cls, task) for cls in CLASSES for task in cls.tasks])
def test_every_model_does_every_task_it_supports(cls, task, fanout):
    if fanout and (cls.__name__ == "GPS" or issubclass(cls, Recommender)):
        with pytest.raises(UsageError, match="cannot be sampled"):
            quiet_trainer().fit(new(cls), datamodule=Synthetic(ROWS, task=task, fanout=fanout))
        return
    assert_keeps_the_contract(cls, Synthetic(ROWS, task=task, fanout=fanout), task)


def on_other_shapes():
    """Each model with its first task on each shape, and GraphSAGE with every task."""
    for shape, (_, tasks) in SHAPES.items():
        for cls in CLASSES:
            shared = [task for task in cls.tasks if task in tasks]
            for task in shared if cls.__name__ == "GraphSAGE" else shared[:1]:
                yield cls, shape, task


@pytest.mark.parametrize(("cls", "shape", "task"), list(on_other_shapes()))
def test_every_model_works_on_every_shape_or_refuses_it(cls, shape, task):
    data = SHAPES[shape][0](task)
    if (name := cls.__name__) in REFUSING[shape]:
        with pytest.raises(UsageError, match=REQUIRED.get(name, {}).get("net", name)):
            new(cls).attach(data)
    else:
        assert_keeps_the_contract(cls, data, task)


@pytest.mark.parametrize("task", SEVERAL_TARGETS)
def test_several_targets_keep_the_contract(task):
    random = torch.Generator().manual_seed(0)
    x, edges = (
        torch.randn(ROWS, 3, generator=random),
        torch.randint(ROWS, (2, 99), generator=random),
    )
    y = (x > 0).float() if task == "multilabel" else x.clone()
    data = PyGDataset(Data(x=x, edge_index=edges, y=y), task=task)
    assert_keeps_the_contract(zoo.models.GraphSAGE, data, task)


@pytest.mark.parametrize(
    ("task", "option", "name"),
    [("embedding", "embedding_loss", name) for name in OBJECTIVES]
    + [("link", "link_decoder", name) for name in DECODERS]
    + [("completion", "link_decoder", name) for name in TRIPLE_DECODERS],
)
def test_every_objective_and_decoder_keeps_the_contract(task, option, name):
    assert_keeps_the_contract(zoo.models.GCN, Synthetic(ROWS, task=task), task, **{option: name})


def assert_keeps_the_contract(cls, data, task, **options):
    model = new(cls, **options)
    model.attach(data)
    before = {name: value.clone() for name, value in model.named_parameters()}
    trainer = quiet_trainer()
    trainer.fit(model, datamodule=data)
    assert model.task.monitor in trainer.callback_metrics
    # A baseline's only weight is the best constant, which is 0 here. test_baselines.py has more.
    for name, value in [] if issubclass(cls, DirectModel) else model.named_parameters():
        # An order has one user, who gets all of HGT's attention. A user's orders must compete.
        idle = model.spec.schema and re.match(r"encoder\.layers\.\d\.0\.(key|query|prior)", name)
        assert idle or not value.equal(before[name]), f"{name} did not learn"
    (metrics,) = trainer.test(model, datamodule=data, verbose=False)
    # A probe needs labels, which two kinds of node lack here.
    expected = METRICS[task] - ({"probe_acc"} if not isinstance(data, Synthetic) else set())
    expected -= {"loss", "auroc"} if issubclass(cls, Recommender) else set()
    assert {f"test/{name}" for name in expected} <= set(metrics)
    assert np.isfinite(list(metrics.values())).all()

    trainer.save_checkpoint("model.ckpt")
    loaded = cls.load_from_checkpoint("model.ckpt", weights_only=True)
    if issubclass(cls, Recommender):  # It has lists, and no vectors.
        assert trainer.test(loaded, datamodule=data, verbose=False) == [metrics]
        return
    (predictions,) = trainer.predict(model, datamodule=data)
    assert len(predictions) == ROWS
    torch.testing.assert_close(loaded.predict(data, probabilities=True), predictions)
    torch.testing.assert_close(zoo.load("model.ckpt").embed(data), model.embed(data))


@pytest.mark.parametrize("cls", CLASSES)
def test_every_model_is_documented_and_tunable(cls):
    assert cls.__doc__ and cls.citation
    assert set(cls.search_space) <= set(new(cls).settings)


def renumbered(graph, order):
    other = make_graph(graph.num_nodes, np.argsort(order)[graph.edges].T.tolist())
    other.features = graph.features[order]
    return other


@pytest.mark.parametrize(
    "name", [c.__name__ for c in CLASSES if c.inductive and not issubclass(c, Recommender)]
)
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
