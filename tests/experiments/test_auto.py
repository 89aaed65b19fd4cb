"""`zoo auto`, through the command line, on graphs whose cause is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import zoo
from datamodules import Synthetic
from tests.runs.support import epochs, result
from zoo.experiments.auto import candidates, schedule, turn
from zoo.experiments.auto.blending import blend_weights, gain
from zoo.experiments.auto.candidates import Candidate
from zoo.experiments.auto.schedule import Entrant, next_turn
from zoo.models import Constant
from zoo.tasks.labels import Labels

NODES = 400
TABLES = ["--data", "TableGraph", "--data.edges", "edges.csv", "--data.nodes", "nodes.csv"]
AUTO = ["auto", *TABLES, "--data.split_column", "part", *epochs(4)]


@pytest.fixture(autouse=True)
def one_seed(monkeypatch):
    monkeypatch.setattr(schedule, "SEEDS", 1)


def write_tables(target):
    """`nearby` follows the neighbours' column `a`, and `own` and `amount` the node's own."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, NODES))
    pairs = rng.permutation(NODES).reshape(2, -1)
    partner = np.empty(NODES, int)
    partner[pairs] = pairs[::-1]
    targets = {"nearby": a[partner] > 0.5, "own": a > 0.5, "amount": 3 * a[partner] + b}
    nodes = pd.DataFrame({"id": range(NODES), "a": a, "b": b, "y": targets[target]})
    nodes["part"] = np.resize(["train", "train", "val", "test"], NODES)
    pd.DataFrame({"source": pairs[0], "target": pairs[1]}).to_csv("edges.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)
    return nodes


def board(folder):
    return pd.read_csv(Path(folder, "leaderboard.csv")).set_index("model")


def test_it_finds_a_cause_next_door_and_leaves_a_folder_like_any_run(cli):
    nodes = write_tables("nearby")
    done = cli(*AUTO, "--data.target", "y", "--run_dir", "run")
    added, scores = result("run")["graph_gain"], board("run")
    assert "The graph helped" in added["sentence"] and added["sentence"] in done.stdout
    assert added["without"] < 0.7 and 0.2 < added["low"] < added["high"]
    assert added["with_it"] == pytest.approx(result("run")["metrics"]["test/auroc"], abs=1e-3)
    assert scores["test/auroc"].dropna().index.tolist() == ["Blend"]
    assert scores["share"].sum() == pytest.approx(1) and set(scores["status"][1:]) == {"finished"}
    assert "Trees: val/auroc" in done.stderr

    Path("alone").mkdir()
    Path("run/best.ckpt").rename("alone/best.ckpt")
    Path("run").rename("moved")
    cli("test", "--ckpt_path", "alone", "--safe", "--output", "again.json")
    cli("predict", "--ckpt_path", "alone", "--output", "out.csv")
    table = pd.read_csv("out.csv").query("split == 'test'")
    measured = roc_auc_score(nodes["y"][table.index], table["prob_True"])
    again = json.loads(Path("again.json").read_text())["metrics"]["test/auroc"]
    assert measured > 0.97 and measured == pytest.approx(again) == pytest.approx(added["with_it"])
    Path("alone/best.ckpt").rename("moved/best.ckpt")
    cli("explain", "--ckpt_path", "moved", "--output", "why.csv")
    assert pd.read_csv("why.csv").query("kind == 'column'")["name"].iloc[0] == "a"
    cli("report", "moved")
    assert "Trees, columns alone" in Path("moved/report.html").read_text()


def test_shuffled_test_labels_change_nothing_that_it_chooses(cli):
    nodes = write_tables("own")
    cli(*AUTO, "--data.target", "y", "--run_dir", "true")
    assert "no clear gain" in result("true")["graph_gain"]["sentence"]
    test = nodes["part"] == "test"
    nodes.loc[test, "y"] = np.random.default_rng(0).permutation(nodes["y"][test])
    nodes.to_csv("nodes.csv", index=False)
    cli(*AUTO, "--data.target", "y", "--run_dir", "shuffled")
    chosen = [board(name).filter(regex="^(val/|share|epochs)") for name in ("true", "shuffled")]
    pd.testing.assert_frame_equal(*chosen)
    assert (
        result("shuffled")["metrics"]["test/auroc"] < 0.7 < result("true")["metrics"]["test/auroc"]
    )


def test_an_interrupted_search_goes_on_and_a_finished_one_is_only_shown(cli, monkeypatch):
    write_tables("amount")
    command, trained = [*AUTO, "--data.target", "y", "--run_dir", "run"], []
    train = turn.train

    def counted(config, **options):
        trained.append(Path(config.run_dir).name)
        if len(trained) == 3:
            raise KeyboardInterrupt
        return train(config, **options)

    monkeypatch.setattr(turn, "train", counted)
    assert "Repeat the command" in cli(*command, expect=130).stderr
    assert "--metric has changed" in cli(*command, "--metric", "mae", expect=2).stderr
    cli(*command)
    assert trained.count("trees") == 1 and trained.count(trained[2]) == 2
    assert result("run")["metrics"]["test/r2"] > 0.7
    before = len(trained), result("run")
    assert "The graph helped" in cli(*command).stdout
    assert (len(trained), result("run")) == before


def test_a_spent_budget_still_gives_a_model_and_more_minutes_go_on(cli):
    write_tables("nearby")
    command = [*AUTO, "--data.target", "y", "--run_dir", "run"]
    assert "The time ran out" in cli(*command, "--minutes", "0.0001").stderr
    assert board("run")["epochs"].dropna().to_dict() == {"Trees": 1, "Constant": 1}
    cli(*command, "--minutes", "60")
    assert "not tried" not in set(board("run")["status"])


def test_a_large_graph_is_sampled_from_python(monkeypatch):
    monkeypatch.setattr(candidates, "LARGE", 100)
    run = zoo.auto(Synthetic(200), run_dir="run", trainer={"max_epochs": 2})
    assert "fanout:\n    - 10\n    - 5" in Path("run/candidates/graphsage/config.yaml").read_text()
    assert run.leaderboard["model"][0] == "Blend" and run.metrics["test/acc"] > 0.5
    assert run.model.predict(Synthetic(50, seed=1, accept_drift=True)).shape == (50,)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model GCN", "chooses the model"),
        ("--model.hidden 8", "chooses the model"),
        ("--minutes 0", "--minutes must be above 0"),
        ("--metric test/acc", "test split"),
        ("--data.task link --metric loss", "cannot be compared"),
        ("--data.val_size 0", "nothing to choose on"),
        ("--run_dir .", "other files"),
    ],
)
def test_mistakes_are_named_before_any_training(flags, message, cli):
    Path("notes.txt").touch()
    assert message in cli("auto", "--data", "Synthetic", *flags.split(), expect=2).stderr


def test_leaders_get_more_epochs_and_then_more_seeds(monkeypatch):
    monkeypatch.setattr(schedule, "SEEDS", 2)
    entrants = [Entrant(Candidate(name, "GCN", max_epochs=1000)) for name in "dcba"]
    quality, turns = dict(zip("abcd", (4, 3, 2, 1), strict=True)), []
    while entrant := next_turn(entrants):
        entrants += [entrant] * (entrant not in entrants)
        entrant.epochs, entrant.score = entrant.next_epochs, quality[entrant.candidate.name]
        entrant.finished = entrant.epochs == 1000
        turns.append(entrant.name)
    assert turns[:8] == list("dcbaaaab")
    assert list(dict.fromkeys(turns[4:])) == [*"abcd", "a, seed +1", "b, seed +1"]


def labels_of(count, stage="val"):
    model = Constant()
    return Labels(*[model.attach(Synthetic(count, num_classes=2)), model.task][::-1], stage)


def noisy_scores(labels, signal, seed):
    noise = torch.randn(len(labels.nodes), 2, generator=torch.Generator().manual_seed(seed))
    return signal * torch.eye(2)[labels.target] + noise


def test_independent_models_share_the_blend_whatever_their_scale_and_noise_gets_none():
    labels = labels_of(10_000)
    scores = {"a": noisy_scores(labels, 1, 1), "b": 5 * noisy_scores(labels, 1, 2)}
    scores["noise"] = noisy_scores(labels, 0, 3)
    found = blend_weights(labels, labels.task.metric("val/auroc"), torch.zeros(2000, 2), scores)
    # Each is the true class plus standard noise, so Bayes' rule adds them with weight 1.
    assert found == pytest.approx({"a": 1, "b": 0.2}, rel=0.15)


def test_the_interval_of_a_gain_is_that_of_paired_differences():
    labels = labels_of(10_000)
    one, other = noisy_scores(labels, 1.5, 1), noisy_scores(labels, 1, 2)
    found = gain(labels, labels.task.metric("val/acc"), one, other)
    right = [(each.argmax(1) == labels.target).double() for each in (one, other)]
    gap = (right[0] - right[1]).numpy()
    half = 1.96 * gap.std() / len(gap) ** 0.5
    assert (found.low, found.high) == pytest.approx(
        (gap.mean() - half, gap.mean() + half), abs=0.005
    )
