"""A run knows its data: what a test scores, what resumes, and which new files are refused."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from torch_geometric.data import Data

import zoo
from datamodules import Database, Molecules, PyGDataset, Synthetic, TableGraph
from datamodules.core import identities
from datamodules.core.spec import Origin
from datamodules.errors import UsageError
from zoo.models import MLP, Blend, Constant, LabelPropagation

COUNT = 100
FILES = ["--data.edges=e.csv", "--data.nodes=n.csv", "--data.target=y", "--trainer.max_epochs=1"]
EXAMPLES = Path(__file__).parents[2] / "examples"
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def frames(seed=0):
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": range(COUNT), "x": rng.uniform(1, 9, COUNT).round(3)})
    nodes["y"] = rng.choice(["no", "yes"], COUNT)
    edges = pd.DataFrame(rng.integers(COUNT, size=(400, 2)), columns=["source", "target"])
    return edges, nodes


def write(edges, nodes):
    edges.to_csv("e.csv", index=False)
    nodes.to_csv("n.csv", index=False)


def graph(seed=0):
    edges, nodes = frames(seed)
    return Data(
        torch.tensor(nodes[["x"]].values).float(),
        torch.tensor(edges.values.T),
        y=torch.tensor(nodes.x.values).float(),
    )


def paths(sizes):
    return [
        Data(
            torch.ones(n, 1),
            torch.arange(1, n) - torch.tensor([[1], [0]]),
            y=torch.tensor([n]) * 1.0,
        )
        for n in sizes
    ]


def molecules():
    smiles = ["C" * (1 + n // 3) + "NOS"[n % 3] for n in range(30)]
    return pd.DataFrame(
        {"id": [f"m{n}" for n in range(30)], "smiles": smiles, "y": np.arange(30.0)}
    )


def shop(customers):
    orders = pd.DataFrame({"customer": np.arange(200) % COUNT, "amount": np.arange(200.0) % 7})
    tables = {
        "customers": {"file": customers, "id": "id"},
        "orders": {"file": orders, "links": {"customer": "customers"}},
    }
    return Database({"tables": tables}, target="customers.y")


def ids(data, part):
    return set(data.dataset.rows.own_ids.take(getattr(data.parts, part)).to_pylist())


def links(data, part):
    ends = np.array(data.dataset.rows.ids)[getattr(data.examples.split(data.parts), part)]
    return set(map(frozenset, ends))


def later(trained, data):
    return data.view(fitted=trained.spec)


def corrected(nodes):
    nodes = nodes[::-1].copy()
    nodes.loc[0, "y"] = nodes.y[nodes.y != nodes.y[0]].iloc[0]
    return nodes


# What a test scores

READERS = {
    "tables": lambda change: TableGraph(frames()[0], change(frames()[1]), target="y"),
    "database": lambda change: shop(change(frames()[1])),
    "molecules": lambda change: Molecules(change(molecules()), target="y", id_column="id"),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_corrected_and_reversed_file_keeps_the_parts_of_training(reader):
    trained = READERS[reader](lambda rows: rows)
    view = later(trained, READERS[reader](corrected))
    assert not view.is_as_trained
    for part in ("train", "val", "test"):
        assert ids(view, part) == ids(trained, part) != set()


def test_new_nodes_join_the_test_and_predictions_name_the_parts(cli):
    edges, nodes = frames()
    write(edges, nodes)
    cli("fit", "--model=MLP", "--data=TableGraph", *FILES, "--run_dir=run")
    cli("predict", "--ckpt_path=run", "--output=before.csv")
    write(frames(1)[0], pd.concat([nodes, nodes[:7].assign(id=range(500, 507))]))
    assert "leaves out 80 nodes" in cli("test", "--ckpt_path=run", "--output=t.json").stderr
    assert json.loads(Path("t.json").read_text())["scored"]["nodes"]["test"] == 20 + 7
    cli("predict", "--ckpt_path=run", "--output=after.csv")
    before, after = (list(pd.read_csv(f"{name}.csv").split) for name in ("before", "after"))
    assert after == before + ["test"] * 7
    origin = torch.load("run/best.ckpt", weights_only=True)["graph_spec"]["origin"]
    assert len(origin["trained"]) == 60 * 8 * 4 // 3


def test_a_changed_split_column_tests_only_what_is_left():
    edges, nodes = frames()

    def split(*sizes):
        marked = nodes.assign(part=np.repeat(["train", "val", "test"], sizes))
        return TableGraph(edges, marked, target="y", split_column="part")

    view = later(split(50, 20, 30), split(10, 50, 40))
    assert ids(view, "val") == set(map(str, range(50, 70)))
    assert ids(view, "test") == set(map(str, range(70, 100)))
    nothing_left = later(split(50, 50, 0), split(10, 50, 40))
    with pytest.raises(UsageError, match=r"all 40 nodes to test.*--data\.all_new true"):
        nothing_left.check_scores("test")


def test_renumbered_nodes_of_a_data_are_known_by_their_features():
    data, order = graph(), torch.from_numpy(np.random.default_rng(0).permutation(COUNT))
    trained = PyGDataset(data)
    moved = Data(data.x[order], order.argsort()[data.edge_index], y=data.y[order])
    tested = order[later(trained, PyGDataset(moved)).parts.test].tolist()
    assert set() < set(tested) <= set(trained.parts.test)


def test_graphs_without_ids_are_known_by_their_content():
    trained = PyGDataset(paths(range(2, 32)))
    sizes = np.arange(35, 1, -1)
    tested = sizes[later(trained, PyGDataset(paths(sizes.tolist()))).parts.test]
    assert set(tested) == {*(trained.parts.test + 2), 32, 33, 34, 35}


@pytest.mark.parametrize("options", [{}, {"bipartite": True}, {"time_column": "day"}])
def test_no_link_is_tested_that_was_trained_or_validated_on(options):
    edges = frames()[0].assign(day=range(400))
    trained = TableGraph(edges, task="link", **options)
    more = pd.concat([edges, frames(1)[0][:3].assign(day=400)])
    view = later(trained, TableGraph(more, task="link", test_size=0.2, **options))
    assert len(links(view, "test")) >= len(links(trained, "test"))
    assert not links(view, "test") & (links(trained, "train") | links(trained, "val"))
    assert not links(view, "val") & links(trained, "train")
    assert not links(view, "test") & links(view, "train")


def test_one_flag_tests_a_new_graph_that_is_numbered_alike():
    trained, fresh = Synthetic(), Synthetic(seed=1)
    assert set(later(trained, fresh).parts.test) <= set(trained.parts.test)
    assert ids(later(trained, Synthetic(seed=1, all_new=True)), "test") == ids(fresh, "test")
    same = later(trained, Synthetic(split_index=1, all_new=True))
    assert set(same.parts.test) <= set(trained.parts.test)


@pytest.mark.parametrize("release", ["earlier", "this"])
def test_without_a_record_changed_data_is_not_scored(monkeypatch, release):
    monkeypatch.setattr(identities, "MAX_RECORDED", 10)
    spec = Synthetic().spec
    assert spec.origin.trained is None
    if release == "earlier":
        spec = replace(spec, origin=Origin("", spec.fingerprint, spec.split_key))
    Synthetic().view(fitted=spec).check_scores("test")
    Synthetic(seed=1, all_new=True).view(fitted=spec).check_scores("test")
    for changed in (Synthetic(seed=1), Synthetic(split_index=1)):
        with pytest.raises(UsageError, match=r"does not record.*--data\.all_new true"):
            changed.view(fitted=spec).check_scores("val")


def test_a_plain_trainer_leaves_out_what_each_of_its_fits_has_seen():
    model, data = MLP(), graph()

    def masked(*stops):
        parts = np.searchsorted(stops, np.arange(COUNT), "right")
        names = ("train_mask", "val_mask", "test_mask")
        masks = {name: torch.tensor(parts == n) for n, name in enumerate(names)}
        return PyGDataset(data.clone().update(masks))

    for stops in ((20, 30), (50, 60)):
        Trainer(max_epochs=1, **QUIET).fit(model, datamodule=masked(*stops))
    with pytest.warns(UserWarning, match="leaves out 50 nodes"):
        wide = Trainer(**QUIET).test(model, datamodule=masked(5, 10), verbose=False)
    assert wide == Trainer(**QUIET).test(model, datamodule=masked(50, 60), verbose=False)
    assert list(model.attach(masked(5, 10)).parts.test) == list(range(60, COUNT))


# Resuming


@pytest.mark.parametrize(
    "make",
    [
        *(lambda name=name: READERS[name](lambda rows: rows) for name in READERS),
        lambda: TableGraph(frames()[0], task="link"),
        lambda: TableGraph(frames()[0], task="ranking", bipartite=True),
        lambda: TableGraph(frames()[0].assign(w=np.arange(400.0)), edge_target="w"),
        lambda: TableGraph(*frames(), target="y", tokens={n: [n % 7, 9] for n in range(COUNT)}),
        lambda: TableGraph(
            frames()[0].assign(w=np.arange(400.0)), frames()[1], target="y", edge_features="w"
        ),
        lambda: TableGraph(
            frames()[0].eval("target = source // 2 * 2"),
            frames()[1].drop(columns="y").assign(g=np.arange(COUNT) // 2),
            graph_column="g",
            graphs=frames()[1][:50].rename(columns={"id": "g", "x": "z"}),
            target="y",
        ),
        lambda: PyGDataset(graph()),
        lambda: PyGDataset(Data(edge_index=graph().edge_index, y=graph().y, num_nodes=COUNT)),
        lambda: PyGDataset([graph(seed) for seed in range(6)]),
        lambda: PyGDataset(paths(range(2, 32))),
        Synthetic,
    ],
)
def test_unchanged_data_is_known_again(make):
    trained = make()
    view = later(trained, make())
    assert view.origin().key == trained.spec.origin.key
    assert view.is_as_trained and view.provenance.doubts() == []


@pytest.mark.parametrize(
    ("first", "again"),
    [
        (["fit", "--model=MLP", "--data=TableGraph", "--run_dir=out"], ["fit", "--ckpt_path=out"]),
        (["bench", "--models=MLP", "--datasets=TableGraph", "--seeds=1", "--output=out"], None),
        (["bench", "--models=MLP", "--datasets=TableGraph", "--splits=2", "--output=out"], None),
        (
            ["tune", "--model=MLP", "--data=TableGraph", "--trials=1", "--seeds=1", "--output=out"],
            None,
        ),
        (["auto", "--data=TableGraph", "--minutes=0.001", "--run_dir=out"], None),
    ],
)
def test_work_resumes_only_on_the_same_data(cli, first, again):
    edges, nodes = frames()
    nodes["plan"] = [f"plan {number % 30}" for number in range(COUNT)]
    write(edges, nodes)
    cli(*first, *FILES)
    again = again or [*first, *FILES]
    write(edges[::-1], nodes)
    cli(*again)
    write(edges, nodes.assign(plan=np.roll(nodes.plan, 1)))
    assert "has changed" in cli(*again, expect=2).stderr


def test_a_search_resumes_only_on_the_same_edge_features(cli):
    edges, nodes = frames()
    search = ["auto", "--data=TableGraph", *FILES, "--data.edge_features=amount"]
    search += ["--minutes=0.001", "--run_dir=out"]
    write(edges.assign(amount=np.arange(400.0)), nodes)
    cli(*search)
    write(edges.assign(amount=np.arange(400.0)[::-1]), nodes)
    assert "has changed" in cli(*search, expect=2).stderr


# New files


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda e, n: (e, n.assign(x=100 * n.x)), "Column 'x'"),
        (lambda e, n: (frames(1)[0], n), "--data.nodes is the same"),
    ],
)
def test_unlike_files_are_refused_until_they_are_accepted(change, cause):
    edges, nodes = frames()
    trained, changed = TableGraph(edges, nodes, target="y"), change(edges, nodes)
    with pytest.raises(UsageError, match=rf"(?s){cause}.*--data\.accept_drift true"):
        later(trained, TableGraph(*changed)).setup()
    accepted = later(trained, TableGraph(*changed, accept_drift=True))
    assert accepted.spec == trained.spec and cause in accepted.warnings[0]


def test_weights_that_come_or_go_are_refused():
    plain, weighted = graph(), graph().update({"edge_weight": torch.full([400], 2.0)})
    for first, second, cause in ((plain, weighted, "without"), (weighted, plain, "with")):
        with pytest.raises(UsageError, match=f"trained {cause} edge weights"):
            later(PyGDataset(first), PyGDataset(second)).setup()


def test_a_target_in_another_unit_stops_only_the_scores():
    data = graph()
    view = later(PyGDataset(data), PyGDataset(data.clone().update({"y": 100 * data.y})))
    view.setup()
    with pytest.raises(UsageError, match="The target"):
        view.check_scores("test")


def test_the_table_of_training_graphs_is_refused_for_new_graphs():
    nodes = frames()[1].drop(columns="y").assign(g=np.arange(COUNT) // 4)
    table = frames()[1][:25].rename(columns={"id": "g", "x": "z"})

    def data(seed):
        edges = frames(seed)[0].eval("target = source // 4 * 4 + target % 4")[:60]
        own = nodes.assign(x=frames(seed)[1].x).rename(columns={"id": "node"})
        return TableGraph(edges, own, graph_column="g", graphs=table, target="y")

    with pytest.raises(UsageError, match=r"--data\.graphs is still the table of training"):
        later(data(0), data(1)).setup()


def test_healthy_files_of_a_later_month_pass():
    edges, nodes, later_edges, new = (
        pd.read_csv(EXAMPLES / "churn" / f"{name}.csv")
        for name in ("edges", "nodes", "edges_next", "nodes_next")
    )
    trained = TableGraph(edges, nodes, target="churned", weight_column="minutes")
    years_on = new.assign(joined=pd.to_datetime(new.joined) + pd.DateOffset(years=9))
    new_plans = new.assign(plan=new.plan.mask(new.index % 5 == 0, "family"))
    odd_one = new[:2].assign(plan="family", age=[np.nan, 40])
    for rows in (new, years_on, new_plans, new[:25], odd_one):
        among = later_edges.iloc[:, :2].isin(set(rows.customer)).all(axis=1)
        loop = pd.DataFrame([["C2000", "C2001", 40]], columns=edges.columns)
        view = later(trained, TableGraph(pd.concat([later_edges[among], loop]), rows))
        assert view.provenance.doubts() == []


def test_labels_spread_only_over_the_graph_that_they_belong_to():
    edges, nodes = frames()
    model = LabelPropagation()
    Trainer(max_epochs=1, **QUIET).fit(model, datamodule=TableGraph(edges, nodes, target="y"))
    model.attach(TableGraph(pd.concat([edges[20:], frames(1)[0][:50]]), nodes))
    with pytest.raises(UsageError, match=r"60 training nodes.*--data\.accept_drift true"):
        model.attach(TableGraph(*frames(1)))
    model.attach(TableGraph(*frames(1), accept_drift=True))
    with pytest.raises(UsageError, match="has none of them"):
        model.attach(TableGraph(*frames(1), accept_drift=True, all_new=True))


def test_a_blend_loses_a_member_only_if_told_and_then_its_calibration_too():
    def data(seed, **options):
        return TableGraph(*frames(seed), target="y", **options)

    members = []
    for model in (Constant(), LabelPropagation()):
        name = type(model).__name__
        zoo.fit(model, data(0), trainer={"max_epochs": 1}, run_dir=name)
        members.append({"model": name, "settings": {}, "weight": 0.5, "run": name})
    blend = zoo.fit(Blend(members), data(0), trainer={"max_epochs": 1}, run_dir="blend").model
    fitted = blend.task.calibration
    with pytest.raises(UsageError, match=r"member of the blend.*--data\.accept_drift true"):
        blend.attach(data(1))
    with pytest.warns(UserWarning, match="uncalibrated"):
        blend.attach(data(1, all_new=True))
    assert (blend.encoder.weights, blend.task.calibration) == ([1, 0], {})
    blend.attach(data(0))
    assert blend.task.calibration == fitted != {}
