"""`zoo auto` on links, rankings and embeddings, where the best candidate stands alone."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

import zoo
from datamodules import TableGraph
from tests.runs.support import epochs, result
from zoo.experiments.auto import search, turn
from zoo.experiments.auto.candidates import Candidate

EDGES = ["--data", "TableGraph", "--data.edges", "edges.csv"]


@pytest.fixture(autouse=True)
def three_groups():
    rng = np.random.default_rng(0)
    sources = rng.integers(90, size=900)
    targets = 3 * rng.integers(30, size=900) + sources % 3
    pd.DataFrame({"source": sources, "target": targets}).to_csv("edges.csv", index=False)


def only(monkeypatch, *names):
    """Of the real short list."""
    whole = search.shortlist
    monkeypatch.setattr(search, "shortlist", lambda *a: [c for c in whole(*a) if c.name in names])


def board():
    return pd.read_csv("run/leaderboard.csv", index_col="model")


def test_the_best_on_validation_is_an_ordinary_run_beside_its_rival(cli, monkeypatch):
    only(monkeypatch, "DeepWalk", "MLP")
    pd.DataFrame({"id": range(90), "noise": np.arange(90) % 7}).to_csv("nodes.csv", index=False)
    command = ["auto", *EDGES, "--data.task", "link", "--data.val_size=0.3", *epochs(3)]
    command += ["--data.nodes", "nodes.csv", "--run_dir", "run"]
    done = cli(*command)
    kept, scores = result("run"), board()
    assert done.stderr.index("MLP:") < done.stderr.index("DeepWalk:")
    assert scores["val/auroc"].idxmax() == kept["model"] == "DeepWalk"
    assert scores["test/auroc"].dropna().index.tolist() == ["DeepWalk"]
    assert "from MLP (the simplest rival)" in kept["graph_gain"]["sentence"]
    assert kept["graph_gain"]["sentence"] in cli(*command).stdout
    for run, field in (("run", "with_it"), ("run/candidates/mlp", "without")):
        cli("test", "--ckpt_path", run, "--output", "again.json")
        again = json.loads(Path("again.json").read_text())["metrics"]["test/auroc"]
        assert again == pytest.approx(kept["graph_gain"][field])


def test_two_kinds_of_node_are_ranked_without_naming_the_task(monkeypatch):
    only(monkeypatch, "Popular", "LightGCN")
    data = TableGraph(pd.read_csv("edges.csv"), bipartite=True)  # The run must keep the frame.
    run = zoo.auto(data, run_dir="run", trainer={"max_epochs": 1})
    assert run.result["task"] == "ranking" and "LightGCN" in board().index
    assert run.metrics["val/ndcg@10"] == pytest.approx(board()["val/ndcg@10"].max())
    assert zoo.predict(run, top_k=2).groupby("source").size().max() == 2


def test_a_candidate_that_fails_or_never_ends_spoils_nothing(cli, monkeypatch):
    few = [Candidate(name, "GCN", is_random=False) for name in ("quick", "endless", "too large")]
    monkeypatch.setattr(search, "shortlist", lambda *_: few)
    train = turn.train

    def troubled(config, **options):
        if config.run_dir.endswith("too-large"):
            raise MemoryError("no room")
        if config.run_dir.endswith("endless"):
            time.sleep(600)
        return train(config, **options)

    abandoned, limits = turn._abandoned_after, [600, 0.2, 600]
    monkeypatch.setattr(turn, "_abandoned_after", lambda _: abandoned(limits.pop(0)))
    monkeypatch.setattr(turn, "train", troubled)
    done = cli("auto", *EDGES, "--data.task", "link", *epochs(1), "--run_dir", "run")
    assert board()["status"].tolist() == ["kept", "failed", "failed"]
    assert "endless: failed: It ran out of time" in done.stderr
    monkeypatch.setattr(turn, "train", train)
    limits.append(600)
    cli("auto", *EDGES, "--data.task", "link", *epochs(1), "--run_dir", "run", "--minutes", 9)
    assert board()["epochs"].notna().to_dict() == {"quick": 1, "endless": 1, "too large": 0}


def test_embeddings_without_labels_are_compared_on_links_that_none_has_seen(cli, monkeypatch):
    only(monkeypatch, "DeepWalk", "GCN, cca")
    cli("auto", *EDGES, "--data.task", "embedding", *epochs(2), "--run_dir", "run")
    assert board()["val/link_auroc"].idxmax() == board().index[0] and len(board()) == 2
    model = zoo.load("run/candidates/deepwalk")
    data = model.attach(TableGraph("edges.csv"))
    pairs, target, _ = data.examples.hidden.evaluation("val")
    assert not data.examples.successors.matrix().toarray()[tuple(pairs.T)].any()
    vectors = model.embed(data).numpy()
    alike = cosine_similarity(vectors - vectors.mean(0))[tuple(pairs.T)]
    assert board()["val/link_auroc"]["DeepWalk"] == pytest.approx(roc_auc_score(target, alike))
