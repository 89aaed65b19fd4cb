"""An ensemble is the mean of its members, works as any run, and knows where it is in doubt."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback

import zoo
from tests.transfer.shapes import SHORT, molecules, network, question


def members(run):
    return [zoo.predict(folder, run.data) for folder in sorted((run.dir / "members").iterdir())]


@pytest.mark.parametrize(("model", "shape"), [("Trees", molecules), ("GraphSAGE", question)])
def test_it_predicts_the_mean_and_the_deviation_of_its_members(model, shape):
    run = zoo.fit(model, shape() | {"log_target": False}, ensemble=2, **SHORT)
    table, (one, two) = zoo.predict(run), (each["prediction"] for each in members(run))
    unclipped = (one > 0) & (two > 0)
    assert not np.allclose(one, two)
    assert np.allclose(table["prediction"][unclipped], (one + two)[unclipped] / 2, atol=1e-4)
    assert np.allclose(table["std"], np.std([one, two], axis=0, ddof=1), atol=1e-4)
    assert zoo.test(run)["test/rmse"] == pytest.approx(run.metrics["test/rmse"])


def test_every_command_takes_one(cli):
    data = network("kind")
    for name in ("edges", "nodes"):
        data[name].to_csv(f"{name}.csv", index=False)
    flags = "--data=TableGraph --data.edges=edges.csv --data.nodes=nodes.csv --data.target=kind"
    flags += " --model=GCN --model.hidden=8 --ensemble=2 --trainer.max_epochs=2 --run_dir=run"
    assert "Trained 2 members" in cli("fit", *flags.split()).stdout
    table = zoo.predict("run")
    assert list(table) == ["node_id", "prediction", "prob_a", "prob_b", "std", "split"]
    assert zoo.Predictor("run").predict([3])["std"][0] == pytest.approx(table["std"][3], abs=1e-5)
    cli("embed", "--ckpt_path=run", "--output=vectors.csv")
    assert pd.read_csv("vectors.csv").shape[1] == 1 + 2 * 8
    cli("explain", "--ckpt_path=run", "--nodes=3", "--output=why.csv")
    cli("fit", "--refit=run", "--run_dir=whole")
    assert zoo.Run("whole").result["members"] == zoo.Run("run").result["members"]
    assert "Leave --ensemble out" in cli("fit", "--ckpt_path=run", "--ensemble=1", expect=2).stderr


class StopSecondMember(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        if torch.initial_seed() == 1 and trainer.current_epoch == 1:
            raise KeyboardInterrupt


def test_an_interrupted_one_resumes_to_the_same_result():
    options = {"ensemble": 3, "quiet": True}
    whole = zoo.fit("GCN", "KarateClub", trainer={"max_epochs": 3}, **options)
    stopping = {"max_epochs": 3, "callbacks": [StopSecondMember()]}
    with pytest.raises(KeyboardInterrupt, match=r"cut.last\.ckpt"):
        zoo.fit("GCN", "KarateClub", trainer=stopping, run_dir="cut", **options)
    with pytest.raises(zoo.UsageError, match="has not ended"):
        zoo.load("cut/last.ckpt")
    resumed = zoo.fit(ckpt_path="cut", trainer={"callbacks": []}, quiet=True)
    assert resumed.metrics == pytest.approx(whole.metrics)
    with pytest.raises(zoo.UsageError, match="has 3 members"):
        zoo.fit(ckpt_path="cut", ensemble=2)


@pytest.mark.parametrize(
    ("model", "task", "why"),
    [("GCN", "link", "not for the link"), ("Constant", None, "alike")],
)
def test_what_makes_no_ensemble_is_refused(model, task, why):
    with pytest.raises(zoo.UsageError, match=why):
        zoo.fit(model, {"class_path": "KarateClub", "task": task}, ensemble=2, **SHORT)


@pytest.mark.parametrize("model", ["GIN", "Trees"])
def test_uranium_gets_a_wider_interval_than_ethanol(model):
    run = zoo.fit(model, molecules() | {"log_target": False}, **SHORT)
    smiles = pd.DataFrame({"smiles": ["CCO", "[U]", "CCCCO[U]"]})
    table = zoo.predict(run, {"file": smiles})
    ethanol, *uranium = table["upper"] - table["prediction"]
    assert min(uranium) > 1.5 * ethanol


def test_intervals_vary_and_keep_their_coverage():
    data = network(count=1500) | {"target": ["y", "other"], "features": ["x"]}
    run = zoo.fit("MLP", data, ensemble=2, **SHORT)
    table = zoo.predict(run).join(data["nodes"])
    shares = []
    for name in data["target"]:
        lower, upper = table[f"lower_{name}"], table[f"upper_{name}"]
        assert (upper - lower).max() > 1.2 * (upper - lower).min()
        shares.append(table[name].between(lower, upper).groupby(table["split"]).mean())
    share = sum(shares) / 2
    assert share["val"] == pytest.approx(0.9, abs=0.01)
    assert share["test"] == pytest.approx(0.9, abs=0.04)
    assert share["test"] == pytest.approx(run.metrics["test/coverage"], abs=1e-6)
    zoo.report(run)
