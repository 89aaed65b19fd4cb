"""A plug-in's constructor arguments reach its checkpoint without `remember`."""

from pathlib import Path

import pytest
import torch
import yaml

import zoo
from zoo.models import GCN


class Scaled(GCN):
    def __init__(self, alpha: float = 0.1, mode: str = "a", **kwargs):
        super().__init__(**kwargs)
        self.seen = (alpha, mode)


class FixesAndChanges(GCN):
    def __init__(self, alpha: float = 0.1, hidden: int = 4, **kwargs):
        super().__init__(hidden=2 * hidden, bias=False, **kwargs)
        self.seen = (alpha, hidden)


class PassesNothingOn(GCN):
    def __init__(self, alpha: float = 0.1, dropout: float = 0.25):
        super().__init__(lr=0.1)
        self.seen = (alpha, dropout)


def fit(cli, cls, *flags):
    zoo.register("model")(cls)
    quick = ("--data=KarateClub", "--trainer.max_epochs=1", "--run_dir=run")
    cli("fit", "--model", cls.__name__, "--model.alpha=0.9", *quick, *flags)


@pytest.fixture(autouse=True)
def private_names(monkeypatch):
    monkeypatch.setattr(zoo.registry.MODELS, "_registered", {})


@pytest.mark.parametrize(
    ("cls", "other"), [(Scaled, "a"), (FixesAndChanges, 4), (PassesNothingOn, 0.25)]
)
def test_arguments_load_resume_and_repeat(cli, cls, other):
    fit(cli, cls)
    assert zoo.load("run").seen == cls.load_from_checkpoint("run/best.ckpt").seen == (0.9, other)
    stored = yaml.safe_load(Path("run/config.yaml").read_text())["model"]["init_args"]
    assert cls(**stored).seen == (0.9, other)
    cli("fit", "--ckpt_path=run", "--trainer.max_epochs=2")


def test_a_checkpoint_of_0_1_0_finds_them_in_its_config(cli):
    fit(cli, Scaled, "--model.mode=b")
    checkpoint = torch.load("run/best.ckpt")
    del checkpoint["hyper_parameters"]["alpha"], checkpoint["hyper_parameters"]["mode"]
    torch.save(checkpoint, "old.ckpt")
    assert zoo.load("old.ckpt").seen == (0.9, "b")


class Activated(GCN):
    def __init__(self, alpha: float = 0.1, act: torch.nn.Module | None = None, **kwargs):
        super().__init__(**kwargs)
        self.seen = (alpha, repr(act))


def test_an_object_from_the_command_line_is_made_again(cli):
    fit(cli, Activated, "--model.act={class_path: torch.nn.ELU, init_args: {alpha: 3.0}}")
    cli("fit", "--ckpt_path=run", "--trainer.max_epochs=2")
    assert zoo.load("run").seen == (0.9, "ELU(alpha=3.0)")


def test_an_object_from_python_is_asked_for_and_never_left_at_its_default(cli):
    zoo.register("model")(Activated)
    model = Activated(0.5, torch.nn.ELU())
    run = zoo.fit(model, "KarateClub", trainer={"max_epochs": 1}, run_dir="run", quiet=True)
    for opens in (zoo.load, zoo.predict, Activated.load_from_checkpoint):
        with pytest.raises(zoo.UsageError, match=r"model.act was a Python object \(ELU\)"):
            opens("run/best.ckpt")
    assert Activated.load_from_checkpoint("run/best.ckpt", act=torch.nn.ELU()).seen == model.seen
    assert len(zoo.predict(run, model=model)) == 34
