import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from sklearn.metrics import average_precision_score, roc_auc_score

from datamodules import Synthetic
from datamodules.core.graph import Graph, Split
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from tests.embeddings.graphs import Given, as_set, random_edges
from zoo.models import GCN, DeepWalk, GraphSAGE, Node2Vec, deepwalk
from zoo.ops.dots import pair_dots
from zoo.tasks.link import Link
from zoo.tasks.probe import can_probe, linear_probe


def trained(model, data, epochs=10):
    torch.manual_seed(0)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    trainer = Trainer(accelerator="cpu", max_epochs=epochs, enable_checkpointing=False, **quiet)
    trainer.fit(model, datamodule=data)
    return trainer.test(model, datamodule=data, verbose=False)[0]


def communities(**options):
    return Synthetic(num_nodes=200, homophily=0.95, **options)


def test_the_decoder_matches_indexing_forwards_and_backwards():
    vectors = torch.linspace(-1, 2, 35, dtype=torch.float64).view(7, 5).requires_grad_()
    pairs = torch.tensor([[0, 1], [1, 0], [2, 2], [0, 1], [6, 3]])
    torch.testing.assert_close(pair_dots(vectors, pairs), vectors[pairs].prod(1).sum(1))
    assert torch.autograd.gradcheck(pair_dots, (vectors, pairs))
    assert pair_dots(vectors.bfloat16(), pairs).dtype == torch.float32
    with pytest.raises(IndexError):
        pair_dots(vectors, pairs + 1)


def test_link_metrics_match_scikit_learn_where_a_sigmoid_saturates():
    rng = np.random.default_rng(0)
    target = rng.integers(2, size=300).astype(np.float32)
    scores = (50 + 5 * target + rng.integers(20, size=300)).astype(np.float32)
    task = Link(GraphSpec("link", 1, 1))
    found = task.measure(torch.tensor(scores), torch.tensor(target), task.metrics)
    assert found["auroc"].item() == pytest.approx(roc_auc_score(target, scores))
    assert found["ap"].item() == pytest.approx(average_precision_score(target, scores))


def test_the_probe_learns_nothing_from_test_labels():
    classes = np.arange(90) % 3
    vectors, parts = np.eye(3)[classes], Split(*np.split(np.arange(90), [15, 30]))
    target = Graph(np.zeros((2, 0)), vectors, classes).labels
    assert linear_probe(vectors, target, parts, "test") == {"probe_acc": 1}
    classes[30:] = (classes[30:] + 1) % 3
    assert linear_probe(vectors, target, parts, "test") == {"probe_acc": 0}
    classes[:15] = 0
    assert not can_probe(target, parts, "test")


def test_numbers_get_a_regression_probe():
    vectors = np.eye(3)[np.arange(90) % 3]
    target = vectors @ [100, 200, 400]
    target[::7] = np.nan
    parts = Split(*np.split(np.arange(90), 3))
    found = linear_probe(vectors, Graph(np.zeros((2, 0)), vectors, target).labels, parts, "test")
    assert found["probe_r2"] > 0.999 and found["probe_mse"] < 1


@pytest.mark.parametrize(
    "model, options",
    [
        (DeepWalk, {}),
        (Node2Vec, {"batch_size": 64}),
        (DeepWalk, {"pairs": "khop"}),
        (GraphSAGE, {"task": "embedding", "fanout": [5, 5], "inductive": True}),
        (GCN, {"task": "embedding", "pairs": "adjacency"}),
    ],
)
def test_embeddings_reveal_the_communities(model, options):
    assert trained(model(lr=0.01), communities(**options))["test/probe_acc"] > 0.8


@pytest.mark.parametrize("model, options", [(GCN, {}), (GCN, {"fanout": [5]}), (DeepWalk, {})])
def test_held_out_links_are_found(model, options):
    assert trained(model(), communities(task="link", **options), 20)["test/auroc"] > 0.7


def test_links_of_a_random_graph_cannot_be_found():
    data = Given(random_edges(400, 2000), 400, task="link", test_size=0.3)
    assert trained(DeepWalk(), data)["test/auroc"] == pytest.approx(0.5, abs=0.06)


def test_a_graph_without_labels_has_no_probe():
    assert set(trained(DeepWalk(), Given(random_edges(20, 40), 20), 1)) == {"test/loss"}


def test_a_shallow_encoder_brings_the_defaults_of_its_task():
    class Directed(Synthetic):
        def default(self, option):
            return "reverse" if option == "direction" and not self.task else super().default(option)

    for given, expected in [(None, "undirected"), ("reverse", "reverse")]:
        data = Directed(num_nodes=20, direction=given)
        data = DeepWalk().attach(data)
        assert (data.spec.task, data.spec.direction) == ("embedding", expected)


def test_large_graphs_get_sparse_updates(monkeypatch):
    monkeypatch.setattr(deepwalk, "SPARSE_FROM_NODES", 100)
    model = DeepWalk(lr=0.01)
    assert trained(model, communities(batch_size=64))["test/probe_acc"] > 0.8
    assert isinstance(model.trainer.optimizers[0], torch.optim.SparseAdam)


@pytest.mark.parametrize("task", ["embedding", "link"])
def test_the_bias_of_node2vec_reaches_the_walks(task):
    ring = [(node, (node + 1) % 50) for node in range(50)]
    data = Given(ring, 50, task=task, val_size=1, test_size=1)
    reach = []
    for p in (1e-9, 1e9):
        items = Node2Vec(p=p).attach(data).examples.training(0, 0, 0)
        reach.append(as_set(items.nodes[items.target == 1]))
    assert reach[0] <= as_set(ring) < reach[1] | as_set(ring)


@pytest.mark.parametrize("model", [DeepWalk, Node2Vec])
def test_shallow_encoders_refuse_another_graph_of_the_same_size(model):
    model = model()
    model.attach(communities())
    assert model.embed(communities()).shape == (200, 128)
    with pytest.raises(UsageError, match="another graph"):
        model.embed(communities(seed=1))


@pytest.mark.parametrize(
    "model, options, message",
    [
        (DeepWalk, {"q": 2}, "Node2Vec"),
        (DeepWalk, {"inductive": True}, "never sees"),
        (DeepWalk, {"task": "classification"}, "embedding or link"),
        (Node2Vec, {"pairs": "khop"}, "learns from walks"),
        (lambda: Node2Vec(p=2), {"p": 3}, "disagree"),
    ],
)
def test_impossible_combinations_are_refused(model, options, message):
    with pytest.raises(UsageError, match=message):
        model().attach(communities(**options))
