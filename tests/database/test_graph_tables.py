"""A `TableGraph` whose target is on its edges, or whose nodes have a time."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from tests.runs.support import epochs, result

TABLES = ["--data=TableGraph", "--data.edges=e.csv"]
FIT = ["fit", *TABLES, "--run_dir=run"]


def payments(count=1500):
    """The fee follows the payer's column and the payment's own, negative values included."""
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": [f"n{i}" for i in range(60)], "size": rng.normal(size=60)})
    ends = rng.integers(60, size=(2, count))
    edges = pd.DataFrame({"source": nodes.id[ends[0]].values, "target": nodes.id[ends[1]].values})
    edges["amount"], edges["day"] = rng.normal(size=count), rng.integers(100, size=count)
    edges["fee"] = edges.amount + 2 * nodes["size"][ends[0]].values
    edges["large"], edges["part"] = edges.fee > 0, np.resize(["train", "val", "test"], count)
    nodes[::-1].to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)
    return edges


@pytest.mark.parametrize(
    "flags",
    [
        ["--data.time_column=day"],
        ["--data.split_column=part"],
        ["--data.bipartite=true", "--data.destination_nodes=n.csv"],
    ],
)
def test_an_amount_on_edges_is_learnt_and_predicted_for_new_edges(flags, cli):
    edges = payments()
    flags = [*flags, "--data.nodes=n.csv", "--data.edge_target=fee", "--data.edge_features=amount"]
    cli(*FIT, "--model=Trees", "--model.hops=1", "--model.lr=0.2", *flags, *epochs(12))
    assert result("run")["metrics"]["test/r2"] > 0.9
    cli("predict", "--ckpt_path=run", "--output=p.csv")
    table = pd.read_csv("p.csv")
    pd.testing.assert_series_equal(table.destination, edges.target, check_names=False)
    if "--data.time_column=day" in flags:
        days = edges.day.groupby(table.split)
        assert days.max()["train"] < days.min()["val"] <= days.max()["val"] < days.min()["test"]
    edges[::-1].drop(columns=["fee", "part"]).to_csv("new.csv", index=False)
    cli("predict", "--ckpt_path=run", "--data.edges=new.csv", "--output=p.csv")
    assert r2_score(edges.fee[::-1], pd.read_csv("p.csv").prediction) > 0.9


def test_a_label_on_edges_needs_no_node_table_and_is_no_feature(cli):
    payments()
    flags = ["--data.edge_target=large", "--data.edge_features=amount", "--data.fanout=[2]"]
    cli(*FIT, "--model=GraphSAGE", *flags, "--data.split_column=part", *epochs(4))
    assert 0.6 < result("run")["metrics"]["test/auroc"] < 0.85  # What `amount` alone can tell.


def test_a_node_with_a_time_hears_only_earlier_nodes(cli):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": rng.permutation(600), "day": range(600), "a": rng.normal(size=600)})
    nodes["before"], nodes["after"] = (nodes.a.shift(step) > 0 for step in (1, -1))
    nodes.to_csv("n.csv", index=False)
    chain = {"source": nodes.id[:-1].values, "target": nodes.id[1:].values}
    pd.DataFrame(chain).to_csv("e.csv", index=False)
    flags = ["--data.nodes=n.csv", "--data.time_column=day", "--data.features=a", "--model=Trees"]
    for target, low, high in (("before", 0.99, 1), ("after", 0.3, 0.65)):
        cli("fit", *TABLES, *flags, f"--data.target={target}", f"--run_dir={target}")
        assert low < result(target)["metrics"]["test/auroc"] <= high
    cli("predict", "--ckpt_path=before", "--output=p.csv")
    table = pd.read_csv("p.csv")
    assert table.node_id.tolist() == nodes.id.tolist()
    assert table.split.tolist() == ["train"] * 360 + ["val"] * 120 + ["test"] * 120


@pytest.mark.parametrize("flag", ["--data.edge_features=w", "--data.weight_column=w"])
def test_a_node_with_a_time_hears_only_the_edges_to_earlier_nodes(flag, cli):
    w = np.random.default_rng(0).random(400)
    nodes = pd.DataFrame({"id": range(400), "day": range(400), "after": w > 0.5})
    nodes.assign(before=np.roll(w, 1) > 0.5).to_csv("n.csv", index=False)
    chain = {"source": range(399), "target": range(1, 400), "w": w[:-1]}
    pd.DataFrame(chain).to_csv("e.csv", index=False)
    flags = ["--data.nodes=n.csv", "--data.time_column=day", flag, "--model=Trees", *epochs(3)]
    for target, low, high in (("before", 0.95, 1), ("after", 0.3, 0.7)):
        names = [f"--data.target={target}", "--data.ignore=before,after", f"--run_dir={target}"]
        cli("fit", *TABLES, *flags, *names)
        assert low < result(target)["metrics"]["test/auroc"] <= high


@pytest.mark.parametrize("weights", [[], ["--data.weight_column=w"]])
def test_a_time_of_nodes_goes_with_two_kinds(weights, cli):
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"item": range(300), "day": range(300), "a": rng.normal(size=300)})
    users = pd.DataFrame({"user": range(1, 299), "day": range(1, 299)})
    users["before"], users["after"] = items.a.values[:-2] > 0, items.a.values[2:] > 0
    edges = pd.concat(users[["user"]].assign(item=users.user + step, w=1) for step in (-1, 1))
    for name, table in (("e", edges), ("n", users), ("i", items)):
        table.to_csv(f"{name}.csv", index=False)
    flags = ["--data.nodes=n.csv", "--data.destination_nodes=i.csv", "--data.time_column=day"]
    flags += ["--data.features=a", "--model=Trees", *weights, *epochs(3)]
    for target, low, high in (("before", 0.95, 1), ("after", 0.3, 0.7)):
        cli("fit", *TABLES, *flags, f"--data.target={target}", f"--run_dir={target}")
        assert low < result(target)["metrics"]["test/auroc"] <= high
    cli("predict", "--ckpt_path=before", "--output=p.csv")
    assert pd.read_csv("p.csv").node_id.tolist() == users.user.tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.edge_target=fee --data.target=size", "not both"),
        ("--data.target=size --data.time_column=day", "must name a node column"),
        ("--data.edge_target=fee --data.ignore=sise", "'sise'"),
        ("--data.edge_target=fees", "Did you mean fee"),
    ],
)
def test_mistakes_are_named(flags, message, cli):
    payments()
    done = cli(*FIT, "--model=Trees", "--data.nodes=n.csv", *flags.split(), expect=2)
    assert message in done.stderr
