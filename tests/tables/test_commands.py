import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

import zoo
from datamodules import TableGraph
from tests.tables.files import CHURN, EDGES, NODES, write

FIT = ("fit", "--model", "GraphSAGE", "--data", "TableGraph", "--run_dir", "run")


def files(edges, nodes):
    return "--data.edges", edges, "--data.nodes", nodes


def predict(cli, *flags):
    cli("predict", "--ckpt_path", "run", *flags, "--output", "out.csv")
    return pd.read_csv("out.csv")


def metrics(path="run/result.json"):
    return json.loads(Path(path).read_text())["metrics"]


def fit_churn(cli, *flags, nodes=CHURN / "nodes.csv", epochs=40):
    return cli(*FIT, *files(CHURN / "edges.csv", nodes), *flags, "--trainer.max_epochs", epochs)


def test_from_two_tables_to_predictions(cli):
    done = fit_churn(cli, "--data.target", "churned", "--data.class_weights", "true")
    for line in ("Edges: 586", "Nodes: 300", "'email': left out", "'joined': date", "163 train"):
        assert line in done.stdout + done.stderr
    stored = torch.load("run/best.ckpt", weights_only=True)["graph_spec"]["preprocessing"]
    assert stored["features"]["columns"][0]["name"] == "age"

    nodes, out = pd.read_csv(CHURN / "nodes.csv"), predict(cli)
    assert list(out) == ["node_id", "prediction", "prob_no", "prob_yes", "split"]
    assert out.node_id.tolist() == nodes.customer.tolist()
    assert out.split.isna().tolist() == nodes.churned.isna().tolist()
    assert set(out.prediction[out.split.isna()]) == {"no", "yes"}
    accuracy = (out.prediction == nodes.churned)[out.split == "test"].mean()
    assert accuracy == pytest.approx(metrics()["test/acc"])
    assert accuracy > 0.85  # Always answering "no" scores 0.76.


def test_a_second_graph_gets_the_same_answers_in_any_order(cli):
    fit_churn(cli, "--data.target", "churned", epochs=5)
    edges, nodes = CHURN / "edges_next.csv", CHURN / "nodes_next.csv"
    out = predict(cli, *files(edges, nodes)).set_index("node_id")
    assert (len(out), out.split.isna().all(), out.prob_yes.nunique()) == (80, True, 80)

    for name, path in {"e.csv": edges, "n.csv": nodes}.items():
        pd.read_csv(path).sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(name, index=False)
    shuffled = predict(cli, *files("e.csv", "n.csv")).set_index("node_id")
    assert shuffled.index.tolist() == pd.read_csv("n.csv").customer.tolist()
    pd.testing.assert_frame_equal(shuffled.loc[out.index], out, check_exact=True)

    data = TableGraph(pd.read_csv(edges), pd.read_csv(nodes))
    probabilities = zoo.load("run/best.ckpt").predict(data, probabilities=True)
    np.testing.assert_allclose(probabilities[data.graph.input_order, 1], out.prob_yes, atol=1e-6)

    unlabelled = cli("test", "--ckpt_path", "run", *files(edges, nodes), expect=2)
    assert "Traceback" not in unlabelled.stderr
    labelled = pd.read_csv(nodes).assign(churned=["no", "yes"] * 40)
    labelled.to_csv("n.csv", index=False)
    cli("test", "--ckpt_path", "run", *files(edges, "n.csv"), "--output", "test.json")
    accuracy = np.mean(out.prediction.to_numpy() == labelled.churned.to_numpy())
    assert metrics("test.json")["test/acc"] == pytest.approx(accuracy)
    assert predict(cli, *files(edges, "n.csv")).split.isna().all()

    labelled.drop(columns="age").to_csv("n.csv", index=False)
    flags = ("--ckpt_path", "run", *files(edges, "n.csv"), "--output", "out.csv")
    assert "'age'" in cli("predict", *flags, expect=2).stderr


def test_regression_comes_back_in_the_users_units(cli):
    fit_churn(cli, "--data.target", "spend", "--data.log_target", "true", epochs=60)
    out, spend = predict(cli), pd.read_csv(CHURN / "nodes.csv").spend
    error = (out.prediction - spend)[out.split == "test"].abs().mean()
    assert error == pytest.approx(metrics()["test/mae"], rel=1e-4)
    assert error < 0.75 * (spend - spend.mean()).abs().mean()


def test_a_changed_file_is_never_served_from_the_cache(monkeypatch):
    monkeypatch.setattr("datamodules.storage.mapped.MIN_BYTES", 0)
    for name in ("yes", "yes", "yep"):
        paths = write("e.csv", EDGES), write("n.csv", NODES.replace("yes", name))
        graph = TableGraph(*paths, "y").graph
        assert not graph.edges.flags.writeable, "the graph should have come from the cache"
        assert graph.class_names == ["no", name]


def test_bad_input_exits_with_2_and_one_line(cli):
    flags = files(write("e.csv", EDGES), write("n.csv", NODES.replace("60", "sixty")))
    error = cli(*FIT, *flags, "--data.target", "y", expect=2).stderr.strip()
    assert "n.csv, row 4, column 'age': 'sixty' is not a number" in error
    assert "\n" not in error


def test_the_facebook_pages_are_read_unedited(cli, mirror):
    folder = mirror / "MUSAE" / "input"
    flags = files(folder / "edges/facebook_edges.csv", folder / "target/facebook_target.csv")
    flags += ("--data.features", folder / "features/facebook.json", "--data.target", "page_type")
    done = cli(*FIT, *flags, "--trainer.max_epochs", 2)
    for line in ("Edges: 171,002", "'facebook_id': left out", "'page_name': left out", "Tokens:"):
        assert line in done.stdout + done.stderr
    out = predict(cli)
    assert out.node_id.tolist() == list(range(22_470))
    names = ["company", "government", "politician", "tvshow"]
    assert list(out)[2:6] == [f"prob_{name}" for name in names]
    assert set(out.prediction) <= set(names)


def test_average_precision_is_for_the_rarer_class_whatever_its_name(cli):
    nodes = pd.read_csv(CHURN / "nodes.csv").replace({"churned": {"yes": "left", "no": "stayed"}})
    nodes.to_csv("nodes.csv", index=False)
    flags = (*files(CHURN / "edges.csv", "nodes.csv"), "--data.target", "churned")
    assert "rarer class, 'left'" in cli(*FIT, *flags, "--trainer.max_epochs", 3).stdout
    tested = predict(cli).assign(truth=nodes["churned"]).query("split == 'test'")
    expected = average_precision_score(tested["truth"] == "left", tested["prob_left"])
    assert metrics()["test/ap"] == pytest.approx(expected, abs=1e-6)


def test_a_report_draws_nothing_from_labels_that_have_changed(cli):
    write("edges.csv", EDGES), write("nodes.csv", NODES)
    flags = (*files("edges.csv", "nodes.csv"), "--data.target", "y", "--data.split_column", "part")
    cli(*FIT, *flags, "--trainer.max_epochs", 1)
    write("nodes.csv", NODES.replace("yes,test", "no,test"))
    assert "labels or the split have changed" in cli("report", "run").stderr
