import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from datamodules import Synthetic
from tests.runs.support import epochs, read, result
from zoo.decoders import Decoder, base
from zoo.decoders.dot import Dot
from zoo.registry import DECODERS

SOURCE = '''
import torch
from zoo.decoders import Decoder
from zoo.tasks import Embedding


class Bilinear(Decoder):
    """A matrix between the two vectors."""

    def __init__(self, width, scale: float = 1.0):
        super().__init__(width)
        self.matrix, self.scale = torch.nn.Parameter(torch.eye(width)), scale

    def score_pairs(self, sources, destinations):
        return self.scale * (sources @ self.matrix * destinations).sum(1)


class Squared(Embedding):
    def __init__(self, spec, factor: float):
        super().__init__(spec)
        self.factor = factor

    def losses(self, scores, target):
        return self.factor * (scores - target).square()
'''
POINTS = "[zoo.decoders]\nbilinear = own_parts:Bilinear\n"
POINTS += "[zoo.objectives]\nsquared = own_parts:Squared\n"
FIT = ("fit", "--model=GCN", "--model.hidden=8", "--data=Synthetic", "--data.num_nodes=60")
FIT += (*epochs(2), "--run_dir=run")


@pytest.fixture
def package(tmp_path, monkeypatch):
    info = tmp_path / "site" / "own_parts-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: own-parts\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(POINTS)
    (info.parent / "own_parts.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(info.parent)
    yield info.parent
    sys.modules.pop("own_parts", None)


@pytest.mark.parametrize("task", ["link", "ranking"])
def test_an_installed_decoder_trains_and_scores(task, package, cli, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_VALUES", 1000)
    assert "A matrix between the two vectors. [own-parts]" in cli("list", "decoders").stdout
    chosen = ("--model.link_decoder=Bilinear", "--model.link_decoder_args={scale: -2}")
    cli(*FIT, "--data.task", task, *chosen)
    model, data = zoo.load("run"), Synthetic(60, task=task)
    z, matrix = model.embed(data), model.task.decoder.matrix.detach()
    assert not torch.equal(matrix, torch.eye(8))
    full = (-2 * z @ matrix @ z.T).numpy()

    cli("predict", "--ckpt_path=run", "--top_k=3", "--output=top.csv")
    cli("predict", "--ckpt_path=run", "--pairs=top.csv", "--output=pairs.csv")
    top, pairs = pd.read_csv("top.csv"), pd.read_csv("pairs.csv")
    new = np.where(data.adjacency.matrix().toarray() + np.eye(60), -np.inf, full)
    np.testing.assert_allclose(top.score, -np.sort(-new)[:, :3].ravel(), atol=1e-4)
    np.testing.assert_allclose(pairs.score, full[top.source, top.target], atol=1e-4)
    assert "its decoder" in cli("export", "--ckpt_path=run", "--output=m.pt2", expect=2).stderr

    shutil.rmtree(package)
    monkeypatch.setattr(sys, "path", sys.path[1:])
    assert "pip install own-parts" in cli("test", "--ckpt_path=run", expect=2).stderr


def test_a_registered_decoder_ranks_as_the_built_in_one_of_its_formula(cli, monkeypatch):
    monkeypatch.setattr(DECODERS, "_registered", {})
    zoo.register("decoder")(type("Plain", (Decoder,), {"score_pairs": Dot.score_pairs}))
    for name in ("dot", "plain"):
        cli(*FIT[:-1], "--data.task=ranking", "--model.link_decoder", name, "--run_dir", name)
    assert result("plain")["metrics"] == pytest.approx(result("dot")["metrics"], rel=1e-4)


def test_an_installed_objective_gives_the_loss(package, cli):
    assert "[own-parts]" in cli("list", "objectives").stdout
    fit = (*FIT, "--data.task=embedding", "--model.embedding_loss=squared")
    assert "'factor'" in cli(*fit, expect=2).stderr
    cli(*fit, "--model.embedding_loss_args={factor: 3}")
    model = zoo.load("run")
    data = model.attach(Synthetic(60))
    z, items = model.embed(data).numpy(), data.examples.evaluation("val")
    expected = 3 * np.square(z[items.nodes].prod(1).sum(1) - items.target).mean()
    assert result("run")["metrics"]["val/loss"] == pytest.approx(expected, rel=1e-4)
    recorded = read(Path("run/best.ckpt"))["providers"]["objective"]
    assert recorded == {"class_path": "squared", "provider": "own-parts"}


def test_safe_refuses_a_decoder_by_class_path(package, cli):
    cli(*FIT, "--data.task=link", "--model.link_decoder=own_parts.Bilinear")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZOO_KEY_FILE", "another.key")
        assert "own_parts.Bilinear" in cli("test", "--ckpt_path=run", expect=2).stderr
