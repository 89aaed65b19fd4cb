import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score

import zoo
from datamodules import KarateClub

CHURN = Path(__file__).parents[2] / "examples" / "churn"
QUICK = ("--trainer.max_epochs", 3, "--run_dir", "run")


def vectors(table):
    return table.filter(regex=r"^z\d+$").to_numpy()


def test_deepwalk_needs_no_task_and_its_vectors_form_communities(cli):
    cli("fit", "--model", "DeepWalk", "--data", "KarateClub", *QUICK)
    result = json.loads(Path("run/result.json").read_text())
    assert result["task"] == "embedding" and "test/probe_acc" in result["metrics"]

    out = cli("embed", "--ckpt_path", "run", "--output", "z.csv", "--communities", 3).stdout
    table, data = pd.read_csv("z.csv"), KarateClub()
    assert table.node_id.tolist() == list(range(34))
    np.testing.assert_allclose(vectors(table), zoo.load("run").embed(data), atol=1e-6)
    members = table.groupby("community").node_id.apply(set)
    modularity = nx.community.modularity(
        nx.from_scipy_sparse_array(data.adjacency.matrix()), members
    )
    assert f"modularity: {modularity:.4f}" in out
    assert f"nmi: {normalized_mutual_info_score(data.graph.target, table.community):.4f}" in out

    embed = ("embed", "--ckpt_path", "run", "--output", "pooled.csv")
    for group_by, groups in [("class", data.graph.target), ("component", np.zeros(34))]:
        cli(*embed, "--pool", "max", "--group_by", group_by)
        expected = pd.DataFrame(vectors(table)).groupby(groups).max()
        assert sorted(vectors(pd.read_csv("pooled.csv")).tolist()) == sorted(
            expected.values.tolist()
        )
    assert "another graph" in cli(*embed, "--data", "Synthetic", expect=2).stderr
    assert "34 nodes" in cli(*embed, "--communities", 35, expect=2).stderr


def test_a_classifier_pools_by_a_column_and_embeds_another_graph(cli):
    shutil.copy(CHURN / "nodes.csv", "nodes.csv")
    data = (
        "--data",
        "TableGraph",
        "--data.edges",
        CHURN / "edges.csv",
        "--data.nodes",
        "nodes.csv",
    )
    cli("fit", "--model", "GraphSAGE", *data, "--data.target", "churned", *QUICK)
    embed = ("embed", "--ckpt_path", "run", "--output")
    cli(*embed, "z.parquet")
    table, nodes = pd.read_parquet("z.parquet"), pd.read_csv("nodes.csv")
    assert table.node_id.tolist() == nodes.customer.tolist()

    cli(*embed, "plans.csv", "--group_by", "plan", "--similarities", "alike.csv")
    expected = pd.DataFrame(vectors(table)).groupby(nodes.plan).mean()
    np.testing.assert_allclose(vectors(pd.read_csv("plans.csv")), expected, atol=1e-5)
    unit = expected.div(np.linalg.norm(expected, axis=1), axis=0)
    alike = pd.read_csv("alike.csv")
    cosines = [unit.loc[row.group] @ unit.loc[row.other] for row in alike.itertuples()]
    assert len(alike) == 3 and alike.cosine.tolist() == pytest.approx(cosines, abs=1e-5)

    other = ("--data.edges", CHURN / "edges_next.csv", "--data.nodes", CHURN / "nodes_next.csv")
    cli(*embed, "next.csv", "--pool", "mean", *other)
    assert pd.read_csv("next.csv").num_nodes.tolist() == [len(pd.read_csv(other[3]))]
    assert "plan" in cli(*embed, "x.csv", "--group_by", "plann", expect=2).stderr
    assert "overwrite" in cli(*embed, "nodes.csv", expect=2).stderr


def test_a_link_model_tests_alike_and_predicts_both_ways(cli):
    data = ("--data", "TableGraph", "--data.edges", CHURN / "edges.csv", "--data.task", "link")
    cli("fit", "--model", "GCN", *data, *QUICK)
    cli("test", "--ckpt_path", "run", "--output", "again.json")
    fit, again = (
        json.loads(Path(f).read_text())["metrics"] for f in ("run/result.json", "again.json")
    )
    assert [again["test/auroc"], again["test/ap"]] == pytest.approx(
        [fit["test/auroc"], fit["test/ap"]]
    )

    cli("predict", "--ckpt_path", "run", "--top_k", 2, "--output", "top.csv")
    cli("predict", "--ckpt_path", "run", "--pairs", "top.csv", "--output", "scored.csv")
    top, scored = pd.read_csv("top.csv"), pd.read_csv("scored.csv")
    assert set(top.source.value_counts()) == {2}
    pd.testing.assert_frame_equal(top.drop(columns="rank"), scored, atol=1e-4)
