"""Metrics, options and errors of the one LightningModule."""

import platform

import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn import metrics, preprocessing
from sklearn.utils.class_weight import compute_sample_weight
from torch_geometric.data import Data
from torchmetrics.functional.classification import multiclass_calibration_error

import zoo
from datamodules import Synthetic, UsageError
from datamodules.core.scaling import apply_scaling, fit_scaling
from tests.core.graphs import Given, built, make_graph, quiet_trainer, training_batch
from zoo.base.steps import NonFiniteLoss
from zoo.nn.dropout import drop_edges, drop_nodes, dropout
from zoo.ops import as_rows, dense, propagation
from zoo.training import memory
from zoo.training.heap import keeping_freed_memory


def scored(model, data):
    trainer = quiet_trainer(max_epochs=3)
    trainer.fit(model, datamodule=data)
    (result,) = trainer.test(model, datamodule=data, verbose=False)
    nodes = data.parts.test
    return result, data.graph.target[nodes], model.predict(data, True).numpy()[nodes]


@pytest.mark.parametrize("shares", [[0.8, 0.2], [0.7, 0.2, 0.1]])
def test_classification_metrics_match_scikit_learn(shares):
    graph = make_graph(300, 600)
    graph.target = np.random.default_rng(0).choice(len(shares), 300, p=shares)
    graph.class_names = None
    result, truth, scores = scored(zoo.models.GCN(), Given(graph))
    binary = len(shares) == 2
    ranked = (truth, scores[:, 1]) if binary else (np.eye(3)[truth], scores)
    expected = {
        "test/loss": metrics.log_loss(truth, scores),
        "test/acc": metrics.accuracy_score(truth, scores.argmax(1)),
        "test/f1_macro": metrics.f1_score(truth, scores.argmax(1), average="macro"),
        "test/auroc": metrics.roc_auc_score(*ranked),
        "test/ap": metrics.average_precision_score(*ranked),
        "test/ece": float(
            multiclass_calibration_error(torch.tensor(scores), torch.tensor(truth), len(shares))
        ),
    }
    assert result == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("unit", "log"), [(1, False), (1e-4, False), (1e4, True)])
def test_regression_metrics_are_in_the_targets_units(unit, log):
    graph = make_graph(90, 200)
    graph.target = unit * (50 + np.random.default_rng(0).exponential(size=90))
    result, truth, values = scored(zoo.models.GCN(), Given(graph, log_target=log))
    assert values.shape == truth.shape
    assert values.mean() == pytest.approx(truth.mean(), rel=0.05)
    train = graph.target[graph.split.train]
    loss = metrics.mean_squared_error(truth, values) / train.var()
    if log:
        loss = (
            metrics.mean_tweedie_deviance(truth, values, power=1.5)
            * train.mean() ** 1.5
            / train.var()
        )
    expected = {
        "test/loss": loss,
        "test/predicted_total": values.sum(),
        "test/real_total": truth.sum(),
        "test/mse": metrics.mean_squared_error(truth, values),
        "test/rmse": metrics.root_mean_squared_error(truth, values),
        "test/mae": metrics.mean_absolute_error(truth, values),
    }
    if log:
        explained = metrics.d2_tweedie_score(truth, values, power=1.5)
        assert result.pop("test/d2") == pytest.approx(explained, abs=1e-3)
        of_logs = metrics.r2_score(np.log1p(truth), np.log1p(values))
        assert result.pop("test/r2_log") == pytest.approx(of_logs, abs=1e-3)
    assert result.pop("test/r2") == pytest.approx(metrics.r2_score(truth, values), abs=1e-3)
    assert result == pytest.approx(expected, rel=1e-3)


def test_class_weights_are_the_balanced_ones():
    graph = make_graph(90, 200)
    graph.target[:50] = 0
    data = Given(graph, class_weights=True)
    model = built("GCN", data)
    truth = graph.target[data.parts.train]
    scores = model.predict(data, True)[data.parts.train]
    expected = metrics.log_loss(
        truth, scores, sample_weight=compute_sample_weight("balanced", truth)
    )
    assert model.loss(training_batch(model, data)).item() == pytest.approx(expected)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("method", ["row", "l2", "standard"])
def test_scaling_matches_scikit_learn_fitted_on_training_nodes(method, sparse):
    x, train = make_graph(30, 0).features, np.arange(10)
    x[3] = x[:, 2] = 0
    if method == "standard":
        expected = preprocessing.StandardScaler(with_mean=not sparse).fit(x[train]).transform(x)
    else:
        expected = preprocessing.normalize(x, "l1" if method == "row" else "l2")
    features = scipy.sparse.csr_array(x) if sparse else x
    scaled = apply_scaling(fit_scaling(method, features, train), features)
    np.testing.assert_allclose(scaled.toarray() if sparse else scaled, expected)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(999, 201), rate)
    assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    assert dropped.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)


@pytest.mark.parametrize("sparse", [False, True])
def test_input_noise_is_unbiased(sparse):
    data = Given(make_graph(6, 20, sparse=sparse))
    built("GCN", data)
    graph = data.in_use.sampler.whole(data.in_use.needs)
    x, block = as_rows(graph.x), graph.blocks[0]
    noisy = {
        "entries": (lambda: dense(dropout(x, 0.3)), dense(x)),
        "nodes": (lambda: dense(drop_nodes(x, 0.3)), dense(x)),
        "edges": (
            lambda: propagation(drop_edges(block, 0.3), "row", True).to_dense(),
            propagation(block, "row", True).to_dense(),
        ),
    }
    for name, (draw, clean) in noisy.items():
        draws = torch.stack([draw() for _ in range(500)])
        assert not draws[0].equal(draws[1])
        torch.testing.assert_close(draws.mean(0), clean, rtol=0.15, atol=0)
        if name == "nodes":
            kept = (draws != 0).sum(2)
            assert ((kept == 0) | (kept == (clean != 0).sum(1))).all()


@pytest.mark.parametrize("option", ["dropout", "input_dropout", "node_dropout", "edge_dropout"])
@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "APPNP", "GCNII"])
def test_noise_acts_in_training_only(name, option):
    data = Given(make_graph(30, 90, sparse=True))
    model = built(name, data, **{"input_dropout": 0.0, option: 0.5})
    batch = training_batch(model, data)
    assert model.loss(batch) == model.loss(batch)
    assert model.train().loss(batch) != model.loss(batch)


def test_consistency_is_grands_loss_over_all_nodes():
    data = Given(make_graph(30, 20))
    model = built("GCN", data, dropout=0.5, consistency=0.7, consistency_temperature=0.25).train()
    batch = training_batch(model, data)
    torch.manual_seed(1)
    passes = torch.stack([model(batch).softmax(1) for _ in range(2)])
    assert passes.shape[1] == 30
    sharp = passes.mean(0) ** 4
    distance = (passes - sharp / sharp.sum(1, keepdim=True)).square().sum(2).mean()
    train = data.parts.train
    expected = 0.7 * distance - passes[:, train, data.graph.target[train]].log().mean()
    torch.manual_seed(1)
    torch.testing.assert_close(model.loss(batch), expected)


def test_any_optimiser_and_scheduler():
    model = zoo.models.GCN(
        lr=0.4,
        optimizer="sgd",
        optimizer_args={"momentum": 0.9},
        lr_scheduler="torch.optim.lr_scheduler.StepLR",
        lr_scheduler_args={"step_size": 1, "gamma": 0.5},
    )
    trainer = quiet_trainer()
    trainer.fit(model, datamodule=Synthetic(40))
    (group,) = trainer.optimizers[0].param_groups
    assert (group["lr"], group["momentum"]) == (0.1, 0.9)
    for optimizer in ("LBFGS", "AdamW", "Rprop"):
        model = zoo.models.GCN(optimizer=optimizer, lr_scheduler="ReduceLROnPlateau")
        (trainer := quiet_trainer()).fit(model, datamodule=Synthetic(40))
        assert type(trainer.optimizers[0]).__name__ == optimizer
        assert trainer.lr_scheduler_configs[0].scheduler.mode == "max"


def test_a_loss_that_is_not_finite_stops_training():
    model = zoo.models.VanillaGNN(optimizer="SGD", lr=1e30)
    with pytest.raises(NonFiniteLoss, match=r"Lower --model\.lr"):
        quiet_trainer(max_epochs=20).fit(model, datamodule=Synthetic(40, task="regression"))


def test_a_full_batch_that_cannot_fit_is_refused_with_the_flags_to_use(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 1_000_000)
    with pytest.raises(UsageError, match=r"--data.fanout '\[15,10\]' --data.batch_size"):
        quiet_trainer().fit(zoo.models.GCN(), datamodule=Synthetic(3000))
    # Sampled, or pruned to two training nodes, the same graph fits.
    for options in ({"fanout": [2]}, {"val_size": 1, "test_size": 2997}):
        trainer = quiet_trainer()
        trainer.fit(zoo.models.GCN(), datamodule=Synthetic(3000, **options))
        assert trainer.current_epoch == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.hidden 0", "--model.hidden must be at least 1"),
        ("--model.dropout 1", "--model.dropout must be at least 0 and below 1"),
        ("--model.lr -1", "--model.lr must be above 0"),
        ("--model.activation rleu", "Did you mean relu?"),
        ("--model.hidden [4,4] --model.layers 5", "lists 2 values"),
        ("--model.hidden [4,8] --model.jump max", "one width"),
        ("--model.directed true", "--data.direction forward"),
        ("--model.optimizer RMSprp", "Did you mean RMSprop?"),
        ("--model.lr_scheduler StepLR", "step_size"),
        ("--data.fanout [2,2,2]", "3 entries"),
        ("--data.fanout [0]", "counts from 1"),
        ("--data.task regression", "suits classification"),
        ("--data.log_target true", "needs regression"),
        ("--data.pairs khop", "--data.pairs needs --data.task embedding or link"),
        ("--data.q 2", "--data.q needs --data.task embedding or link"),
    ],
)
def test_impossible_settings_get_one_line(cli, flags, message):
    done = cli("fit", "--model", "GCN", "--data", "KarateClub", *flags.split(), expect=2)
    assert message in done.stderr
    assert len(done.stderr.strip().splitlines()) == 1


def test_a_data_module_serves_each_new_model_as_it_was_made():
    data, linker = Synthetic(num_nodes=60, scaling="standard"), zoo.models.GCN()
    linker.attach(Synthetic(num_nodes=40, task="link"))
    for use in (zoo.models.DeepWalk().attach, linker.embed):
        use(data)
        (model := zoo.models.AdjacencyMLP()).attach(data)
        assert model.spec == Synthetic(num_nodes=60, scaling="standard").spec
        data = Synthetic(num_nodes=60, scaling="standard")


def test_a_link_model_is_tested_on_the_links_that_it_held_out():
    model, trained, plain = zoo.models.GCN(), Synthetic(task="link"), Synthetic()
    trained, plain = model.attach(trained), model.attach(plain)
    np.testing.assert_array_equal(*(d.examples.evaluation("test").nodes for d in (trained, plain)))


def test_a_loaded_model_trains_in_training_mode():
    model, data = zoo.models.GCN(norm="batch"), Synthetic(num_nodes=60)
    model.attach(data)
    quiet_trainer(max_epochs=2).fit(model.eval(), datamodule=data)
    assert model.encoder.stages[0].norm.num_batches_tracked == 2


def test_a_label_of_the_whole_graph_does_not_hinder_embedding():
    model = zoo.models.GCN()
    model.attach(Synthetic(num_nodes=60))
    parts = {"x": torch.randn(3, 16), "edge_index": torch.tensor([[0, 1], [1, 2]])}
    labelled = Data(**parts, y=torch.tensor([1]))
    assert torch.equal(model.embed(labelled), model.embed(Data(**parts)))
    assert labelled.y == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc returns it")
def test_a_step_gets_the_memory_of_the_one_before_without_asking_the_system():
    resource = pytest.importorskip("resource")

    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        assert len([bytearray(2**23) for _ in range(20)]) == 20
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with keeping_freed_memory():
        assert min(faults() for _ in range(3)) < 2**23 // resource.getpagesize()
