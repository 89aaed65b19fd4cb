"""`zoo explain` on graphs with a planted cause, and against predictions on an edited graph."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import zoo
from datamodules import Graph, UsageError
from tests.core.graphs import Given, built, make_graph, quiet_trainer
from tests.runs.support import SMALL, epochs
from tests.tracking.test_report import Page
from zoo.explanations import field
from zoo.explanations.importance import Explainer
from zoo.explanations.search import search

NODES = 600
FILES = ["--data=TableGraph", "--data.nodes=nodes.csv", "--data.edges=edges.csv"]
FLAG = "<script>$flag$"


@pytest.fixture
def planted():
    """`own` follows the node's plan, and `near` whether a neighbour is flagged."""
    rng = np.random.default_rng(0)
    ids = np.array([f"=n{n}" for n in rng.permutation(NODES)])
    pairs = np.stack([np.arange(NODES).repeat(2), rng.integers(NODES, size=2 * NODES)])
    pairs = pairs[:, pairs[0] != pairs[1]]
    joined = np.zeros((NODES, NODES), dtype=bool)
    joined[pairs[0], pairs[1]] = joined[pairs[1], pairs[0]] = True
    table = pd.DataFrame({"id": ids, "plan": rng.choice(list("abcd"), NODES)})
    table["age"], table["noise"] = rng.normal(size=(2, NODES))
    table[FLAG] = 1 * (rng.random(NODES) < 0.12)
    flagged = joined & (table[FLAG] == 1).to_numpy()
    table["own"], table["near"] = table["plan"] == "c", flagged.any(1)
    table["amount"], table["twice"] = 100 * table["age"], 3 * table["age"] + 7
    table.to_csv("nodes.csv", index=False)
    pd.DataFrame(ids[pairs.T], columns=["source", "target"]).to_csv("edges.csv", index=False)
    alone = np.flatnonzero((flagged.sum(1) == 1) & (joined.sum(1) > 3))[:4]
    return table, dict(zip(ids[alone], ids[flagged[alone].argmax(1)], strict=True))


def fit(cli, model, target):
    flags = [*epochs(4), "--model.lr=0.3"] if model == "Trees" else [*epochs(40), "--monitor=loss"]
    columns = [f"--data.features=plan,age,noise,{FLAG}", "--data.target", target]
    cli("fit", "--model", model, *FILES, *columns, *flags, "--run_dir=run")


def explained(cli, *nodes):
    cli("explain", "--ckpt_path=run", "--output=why.parquet", *["--nodes", *nodes] * bool(nodes))
    table = pd.read_parquet("why.parquet")
    assert list(table) == ["node_id", "kind", "name", "importance", "effect", "reason"]
    for _, rows in table.groupby("node_id", dropna=False):
        assert rows["importance"].is_monotonic_decreasing
    return table


def test_a_reason_has_the_nodes_own_value_and_the_direction(cli, planted):
    nodes, _ = planted
    fit(cli, "MLP", "amount")
    assert explained(cli)["reason"][0] == "a higher age raises the prediction"
    chosen = nodes.loc[[nodes.age.idxmin(), nodes.age.idxmax()]]
    table = explained(cli, *chosen.id)
    assert table.drop_duplicates("node_id").reason.tolist() == [
        f"age = {age:.4g} {effect} the prediction"
        for age, effect in zip(chosen.age, ("lowers", "raises"), strict=True)
    ]
    plans = table[table.name == "plan"].reason.str.split().str[2]
    assert plans.tolist() == chosen.plan.tolist()


def first(table, kind):
    return table[table["kind"] == kind].groupby("node_id")["name"].first().to_dict()


@pytest.mark.parametrize("model", ["GraphSAGE", "Trees"])
def test_a_cause_in_the_nodes_own_column_is_found(cli, planted, model):
    fit(cli, model, "own")
    nodes = planted[0].query("own")["id"][:3].tolist()
    table = explained(cli, *nodes, nodes[0])
    assert table.drop_duplicates("node_id")[["node_id", "name"]].values.tolist() == [
        [node, "plan"] for node in nodes
    ]
    overall = explained(cli)
    assert sorted(overall["name"]) == [FLAG, "age", "noise", "plan"]
    assert overall["node_id"].isna().all() and overall["name"][0] == "plan"
    # A quarter are of the class, so a shuffle moves those by 3/4 and the others by 1/4.
    assert overall["importance"].tolist() == pytest.approx([3 / 8, 0, 0, 0], abs=0.06)


@pytest.mark.parametrize("model", ["GraphSAGE", "Trees"])
def test_a_cause_next_door_is_found_and_drawn(cli, planted, model):
    fit(cli, model, "near")
    culprits = planted[1]
    table = explained(cli, *culprits)
    assert first(table, "neighbour") == culprits
    assert first(table, "column") == dict.fromkeys(culprits, FLAG)
    assert explained(cli)["name"][0] == FLAG

    node, culprit = next(iter(culprits.items()))
    cli("explain", "--ckpt_path=run", "--nodes", node, "--output=new/report.html")
    page = Page("new")
    columns, neighbours = page.pictures
    assert FLAG in columns and culprit in neighbours and "script" not in page.tags
    assert "The prediction is true" in page.text.replace("True", "true")
    cli("explain", "--ckpt_path=run", "--nodes", node, "--output=why.csv")
    assert f"'{node},neighbour,'{culprit}," in Path("why.csv").read_text()


@pytest.mark.parametrize(
    ("target", "top"),
    [("amount", {"age"}), ("amount,twice", {"age"}), ("own,near", {"plan", FLAG})],
)
def test_amounts_and_several_targets(cli, planted, target, top):
    fit(cli, "Trees", target)
    overall = explained(cli)
    assert set(overall["name"][: len(top)]) == top
    if top == {"age"}:
        # The mean distance of a normal value from its mean, in the target's units or deviations.
        unit = 100 if target == "amount" else 1
        assert overall["importance"][0] == pytest.approx(0.8 * unit, rel=0.15)
    cli("explain", "--ckpt_path=run", "--nodes", *list(planted[1])[:1], "--output=report.html")
    assert len(Page(".").pictures) == 2


def blend(data):
    names = {"GCN": {}, "MLP": {}, "Trees": {"hops": 1}, "LabelPropagation": {"steps": 3}}
    members = [{"model": n, "settings": s, "weight": 0.25, "run": n} for n, s in names.items()]
    model = zoo.models.Blend(members)
    model.attach(data)
    for member, (name, settings) in zip(model.encoder.members, names.items(), strict=True):
        trained = getattr(zoo.models, name)(**settings)
        quiet_trainer(max_epochs=1).fit(trained, datamodule=data)
        member.load_state_dict(trained.encoder.state_dict())
    return model


CASES = {
    "GCN": {},
    "GAT": {"degree_features": True},
    "APPNP": {},
    "GRAND": {"steps": 2, "norm": "batch"},
    "AdjacencyMLP": {},
    "PyG": {"conv": "ChebConv", "conv_args": {"K": 3}},
    "Module": {},
    "Blend": {},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("direction", ["forward", "undirected"])
@pytest.mark.parametrize("name", CASES)
def test_a_neighbours_importance_is_what_deleting_the_link_does(name, direction):
    graph = make_graph(45, 110, weighted=name != "Module", sparse=direction == "forward")
    data = Given(graph, direction, scaling="row")
    options = {"directed": direction == "forward"} if name == "GCN" else CASES[name]
    model = blend(data) if name == "Blend" else built(name, data, **options)
    data = model.attach(data)
    node = int(np.bincount(graph.edges[1]).argmax())
    causes = [c for c in Explainer(model, data).of_node(node).causes if c.kind == "neighbour"]
    assert {c.number for c in causes} >= set(graph.edges[0, graph.edges[1] == node]) - {node}

    def chances(graph):
        source = Given(graph, direction, scaling="row").sampler
        return model.outputs_of(source, np.array([node]))[0].softmax(0)

    before = chances(graph)
    for cause in causes:
        keep = (sorted([node, cause.number]) != np.sort(graph.edges, 0).T).any(1)
        weight = None if graph.edge_weight is None else graph.edge_weight[keep]
        change = before - chances(replace(graph, edges=graph.edges[:, keep], edge_weight=weight))
        assert cause.importance == pytest.approx(float(change.abs().sum() / 2), abs=1e-6)
        assert cause.raises == bool(change[before.argmax()] > 0) or cause.importance < 1e-6
    assert causes[0].importance > 1e-4


@pytest.fixture
def hub():
    """Node 0 has 1,500 neighbours. The model hears only word 1,700, which node 777 alone has."""
    words = scipy.sparse.random_array((1_501, 2_000), density=0.005, random_state=0).tolil()
    words[:, [1_700]] = 0
    words[777, 1_700] = 1
    edges = np.stack([np.zeros(1_500, int), np.arange(1, 1_501)])
    graph = Graph(edges, scipy.sparse.csr_array(words), np.arange(1_501) % 2)
    data = Given(graph, "undirected")
    model = built("GraphSAGE", data, aggregator="sum", layers=1, head=False)
    with torch.no_grad():
        for weight in model.parameters():
            weight *= 0.001
            if len(weight) >= 2_000:
                weight[1_700, 0] = 2
    return Explainer(model, model.attach(data))


def test_one_word_and_one_neighbour_are_found_among_thousands(hub):
    found = hub.of_node(0)
    assert {(c.kind, c.number) for c in found.causes[:2]} == {("column", 1_700), ("neighbour", 777)}
    assert "of the 2,000 columns are not listed" in found.notes[0]
    assert "of the 1,500 neighbours are not listed" in found.notes[1]


@pytest.mark.parametrize("tries", [32, 600])
@pytest.mark.parametrize("strong", [0, 12_345, 99_999])
def test_the_search_keeps_to_its_tries(tries, strong):
    tried = []

    def effect(group):
        tried.append(group)
        return float(strong in group)

    search(np.arange(100_000), effect, tries)
    assert [strong] in [group.tolist() for group in tried] and len(tried) < tries + 32


def test_a_large_neighbourhood_is_sampled_or_refused(monkeypatch):
    data = Given(make_graph(3_000, 150_000), "undirected")
    model = built("GCN", data, layers=3)
    explainer = Explainer(model, model.attach(data))
    monkeypatch.setattr(field, "_EASY_WORK", 0)
    monkeypatch.setattr(field, "_BUDGET", 0)
    found = explainer.of_node(0)
    assert "estimates from" in found.notes[-1]
    assert {cause.kind for cause in found.causes if cause.importance} == {"column", "neighbour"}
    assert f"{model.predict(data, probabilities=True)[0].max():.2f}" in found.prediction
    monkeypatch.setattr(field, "_MAX_WORK", 0)
    with pytest.raises(UsageError, match="many minutes"):
        explainer.overall()


def test_a_model_that_reads_nothing_says_so_and_mistakes_are_refused(cli):
    cli("fit", "--model=Constant", "--data=Synthetic", "--data.num_nodes=40", "--run_dir=run")
    said = cli("explain", "--ckpt_path=run", "--nodes=3", "--output=why.csv").stdout
    assert "reads no columns" in said and "no neighbour" in said
    assert pd.read_csv("why.csv")["importance"].eq(0).all()
    cli("fit", *SMALL, "--data.task=link", *epochs(1), "--run_dir=link")
    for flags, message in [
        (["--nodes", "3", "40"], "no node '40'"),
        (["--output=why.png"], ".html"),
        (["--output=run/metrics.csv"], "overwrite"),
        (["--output=why.html", "--nodes", *range(51)], "50 for a page"),
        (["--ckpt_path=link"], "for each user"),
    ]:
        assert (
            message in cli("explain", "--ckpt_path=run", "--output=o.csv", *flags, expect=2).stderr
        )
