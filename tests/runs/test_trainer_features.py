"""Lightning's profiler, gradient accumulation and finders, and torch.compile."""

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.tuner import Tuner

import datamodules
import zoo

FIT = ["fit", "--model", "GCN", "--data", "KarateClub", "--trainer.max_epochs", 2]


@pytest.mark.parametrize("name", ["simple", "advanced"])
def test_the_profiler_shows_one_table(cli, name):
    shown = cli(*FIT, "--trainer.profiler", name).stdout
    assert shown.count("Profiler Report") == 1 and "training_step" in shown


def weights(size, accumulate, **data):
    model = {"class_path": "GCN", "dropout": 0, "optimizer": "SGD", "lr": 0.5}
    data |= {"class_path": "Synthetic", "num_nodes": 100, "batch_size": size}
    trainer = {"max_epochs": 2, "accumulate_grad_batches": accumulate}
    return zoo.fit(model, data, trainer=trainer, keep="last", quiet=True).model.state_dict()


@pytest.mark.parametrize("class_weights", [False, True])
@pytest.mark.parametrize(
    ("size", "accumulate", "large"), [(None, 4, None), (7, 4, 28), (25, 5, 60)]
)
def test_accumulated_steps_equal_one_large_batch(size, accumulate, large, class_weights):
    small = weights(size, accumulate, class_weights=class_weights)
    torch.testing.assert_close(small, weights(large, 1, class_weights=class_weights))


def tuner():
    return Tuner(Trainer(accelerator="cpu", logger=False, enable_progress_bar=False))


def test_the_batch_size_finder_is_refused_with_the_reason(cli):
    said = cli(*FIT, "--trainer.callbacks", "BatchSizeFinder", expect=2).stderr
    assert "a step's memory follows the neighbours" in said
    with pytest.raises(zoo.UsageError, match="batch-size finder"):
        tuner().scale_batch_size(zoo.models.GCN(), datamodule=datamodules.KarateClub(batch_size=4))


def test_the_learning_rate_finder_sets_the_rate():
    model = zoo.models.GCN()
    found = tuner().lr_find(model, datamodule=datamodules.KarateClub(), num_training=20)
    assert model.settings["lr"] == found.suggestion() != 0.01


@pytest.fixture
def without_tracing():
    """The wrapper is what matters here, and tracing would take 15 s."""
    with torch.compiler.set_stance("force_eager"):
        yield


def test_a_compiled_encoders_checkpoint_loads(without_tracing):
    data, runs = datamodules.KarateClub(), []
    for wrap in (lambda encoder: encoder, torch.compile(backend="eager")):
        torch.manual_seed(0)
        model = zoo.models.GCN(dropout=0)
        model.attach(data)
        model.encoder = wrap(model.encoder)
        runs.append(zoo.fit(model, data, trainer={"max_epochs": 2}, quiet=True))
    plain, compiled = (zoo.load(run).state_dict() for run in runs)
    torch.testing.assert_close(compiled, plain)
    model.load_state_dict(plain)
    with pytest.raises(zoo.UsageError, match="hides the model's class"):
        zoo.fit(torch.compile(model), data)
