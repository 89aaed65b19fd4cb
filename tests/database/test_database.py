"""Linked tables: what a row sees, and everything that a run can do with them."""

import copy
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch_geometric.data import HeteroData

import zoo
from datamodules import Database, UsageError
from datamodules.batching.batch import Needs
from datamodules.relational.tables import paths
from tests.forked import in_two_processes
from tests.runs.support import epochs, read, result
from zoo.models import GAT, GCN, GraphSAGE, Trees
from zoo.tracking.diagnostics import diagnose

SHOP = Path(__file__).parents[2] / "examples/shop"
LAYOUT = yaml.safe_load((SHOP / "shop.yaml").read_text())["tables"]
DATA = ["--data=Database", "--data.schema=shop/shop.yaml", "--data.target=orders.returned"]
FIT = ["fit", *DATA, "--run_dir=run"]
shop = runpy.run_path(str(SHOP / "make.py"))["shop"]


@pytest.fixture(autouse=True)
def files(private_working_folder):
    shutil.copytree(SHOP, "shop")


def database(tables, **options):
    schema = {name: LAYOUT[name] | {"file": table} for name, table in tables.items()}
    return Database({"tables": schema}, options.pop("target", "orders.returned"), **options)


def trained(model, tables, **options):
    data = database(tables, **options)
    return zoo.fit(model, data, trainer={"max_epochs": 1}, quiet=True).model


def rewritten_from(tables, day, seed):
    """Every row from `day` on changes in all its columns, and some go or come. Ids stay apart."""
    rng, tables = np.random.default_rng(seed), copy.deepcopy(tables)
    for name, column in (("orders", "quantity"), ("reviews", "stars")):
        table = tables[name]
        later = table[table.date >= day].sample(frac=1.3, replace=True, random_state=seed)
        later[column] = rng.integers(1, 1000, len(later))
        later["customer_id"] = rng.permutation(later.customer_id)
        later["date"] = day + pd.to_timedelta(rng.integers(3, size=len(later)), "D")
        if name == "orders":
            later["order_id"] = 10_000 + np.arange(len(later))
            later["returned"] = rng.permutation(later.returned)
        tables[name] = pd.concat([table[table.date < day], later], ignore_index=True)
    return tables


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("models"))
        sage = GraphSAGE(aggregator="lstm", layers=3, hidden=8)
        return [trained(m, shop(400), fanout=[4]) for m in (sage, GCN(), GAT(), Trees(hops=3))]


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=4)
@given(st.integers(20, 380), st.integers(0, 99))
def test_changing_any_later_row_changes_no_earlier_prediction(models, place, seed):
    tables = shop(400)
    day = tables["orders"].date[place]
    changed, earlier = rewritten_from(tables, day, seed), int((tables["orders"].date < day).sum())
    # One order of that very day stays, and must not see the others or that day's reviews.
    same_day = tables["orders"].iloc[[earlier]]
    changed["orders"] = pd.concat(
        [changed["orders"][:earlier], same_day, changed["orders"][earlier:]]
    )
    for model in models:
        both = (database(each, accept_drift=True) for each in (tables, changed))
        before, after = (model.predict(each, True) for each in both)
        torch.testing.assert_close(after[: earlier + 1], before[: earlier + 1])
        assert not torch.allclose(after[earlier + 1 :][:5], before[earlier + 1 :][:5])


@pytest.mark.parametrize("cls", [GraphSAGE, Trees])
def test_rows_after_validation_shape_no_statistic_and_no_weight(cls):
    tables = shop(400)
    orders, day = tables["orders"], tables["orders"].date[320]
    orders["part"] = np.select([orders.date >= day, orders.index > 240], ["test", "val"], "train")
    changed = rewritten_from(tables, day, 0)
    one, other = (trained(cls, each, split_column="part") for each in (tables, changed))
    assert one.spec.schema == other.spec.schema
    assert one.spec.preprocessing == other.spec.preprocessing
    data = database(tables, accept_drift=True)
    assert torch.equal(*(model.predict(data, True) for model in (one, other)))


def test_a_tree_holds_the_most_recent_earlier_rows_with_their_age_and_number():
    tables = shop(400)
    data = GraphSAGE().attach(database(tables, fanout=[3], until="2025-06-01"))
    schema, seeds = data.spec.schema, np.arange(0, 400, 7)
    graph = data.sampler.sample(data.sampler.seeds(seeds), Needs(2))
    names = [each["name"] for each in schema["tables"]]
    (place,) = (n for n, p in enumerate(paths(schema, 2)) if names[p.table] == "reviews")
    branch, reviews = graph.branches[place], tables["reviews"]
    rows = graph.tables[names.index("reviews")].nodes[branch.index].numpy()
    for index, order in enumerate(tables["orders"].iloc[seeds].itertuples()):
        known = reviews.date < min(order.date, pd.Timestamp("2025-06-01"))
        own = reviews[known & (reviews.customer_id == order.customer_id)]
        expected = own.sort_values("date", kind="stable")[-3:]
        found = slice(*branch.block.indptr[index : index + 2])
        assert rows[found].tolist() == expected.index.tolist()
        days = (4 * branch.x[found, 0]).expm1() * schema["unit"]
        np.testing.assert_allclose(days, (order.date - expected.date).dt.days, rtol=1e-4)
        assert float((2 * graph.branches[1].x[index, -1]).expm1()) == pytest.approx(
            len(own), abs=1e-4
        )


def test_a_lag_makes_other_tables_older_in_training_alone():
    data = GraphSAGE().attach(database(shop(400), fanout=[-1], lag=200))
    names = [each["name"] for each in data.spec.schema["tables"]]
    ways, seeds = [names[path.table] for path in paths(data.spec.schema, 2)], np.arange(400)

    def sizes(source, table):
        graph = source.sample(source.seeds(seeds), Needs(2), key=[1])
        return graph.branches[ways.index(table, 1)].block.indptr.diff()

    fresh, stale = data.scoring_sampler, data.training_sampler()
    lost = sizes(fresh, "reviews") - sizes(stale, "reviews")
    assert lost.min() == 0 and 0.2 < (lost > 0).float().mean() < 0.7
    assert torch.equal(sizes(fresh, "orders"), sizes(stale, "orders"))


def test_neither_the_target_nor_the_split_is_a_feature_and_no_time_straddles_a_border():
    tables = shop(400)
    data = GraphSAGE().attach(database(tables))
    assert set(data.feature_sources()) == {"orders.quantity"}
    train, val, test = (tables["orders"].date[part] for part in data.parts)
    assert train.max() < val.min() <= val.max() < test.min()
    assert [len(val), len(test)] == pytest.approx([80, 80], abs=3)


@pytest.mark.parametrize("model", ["GraphSAGE", "Trees"])
def test_it_learns_from_other_tables_and_scores_next_months_files(model, cli):
    cli(*FIT, f"--model={model}", *epochs(8))
    assert result("run")["metrics"]["test/auroc"] > 0.75 and not result("run")["warnings"]
    shutil.copytree("shop", "next")
    later = shop(1000, seed=1)
    truth = later["orders"].pop("returned")
    later["orders"] = later["orders"][::-1]
    for name, table in later.items():
        table.to_csv(f"next/{name}.csv", index=False)
    done = cli("predict", "--ckpt_path=run", "--data.schema=next/shop.yaml", "--output=p.csv")
    table = pd.read_csv("p.csv")
    assert table.node_id.tolist() == later["orders"].order_id.tolist() and not done.stderr
    assert roc_auc_score(truth[::-1] == "yes", table.prob_yes) > 0.68

    cli("explain", "--ckpt_path=run", "--output=all.csv")
    overall = pd.read_csv("all.csv", index_col="name")
    assert set(overall.index[:2]) == {"reviews.stars", "products.kind"}
    assert overall.effect["reviews.stars"] == "lowers"
    cli("explain", "--ckpt_path=run", "--nodes=1900", "--output=one.csv")
    order = pd.read_csv("shop/orders.csv").iloc[1899]
    names = pd.read_csv("one.csv").groupby("kind", sort=False).name.agg(list)
    assert f"customers:{order.customer_id}" in names["neighbour"][:3]
    assert "reviews with its customer_id: number" in names["history"]
    cli("explain", "--ckpt_path=run", "--nodes=1900", "--output=one.html")
    cli("embed", "--ckpt_path=run", "--output=v.csv")
    cli("report", "run")
    cli("fit", "--ckpt_path=run", *epochs(9))
    assert "linked tables" in cli("export", "--ckpt_path=run", "--output=m.pt2", expect=2).stderr


def test_auto_bench_tune_and_wandb_take_a_database(cli, monkeypatch):
    monkeypatch.setattr("zoo.experiments.auto.schedule.SEEDS", 1)
    for name, table in shop(800).items():
        table.to_csv(f"shop/{name}.csv", index=False)
    cli("auto", *DATA, *epochs(2), "--data.fanout=[3]", "--run_dir=run")
    assert "The graph helped" in result("run")["graph_gain"]["sentence"]
    assert set(pd.read_csv("run/leaderboard.csv").status) == {"kept", "finished"}
    cli("explain", "--ckpt_path=run", "--nodes=50", "--output=one.csv", "--safe")
    brief = [*DATA[1:], *epochs(1), "--data.fanout=[2]", "--seeds=1"]
    cli("bench", "--models", "MLP", "GCN", "--datasets=Database", *brief, "--output=b", "--wandb=p")
    assert len(pd.read_csv("b/results.csv")) == 2
    cli("tune", "--model=GraphSAGE", "--data=Database", *brief, "--trials=2", "--output=t")


def test_a_customer_without_a_time_sees_orders_up_to_until():
    tables = shop(2000)
    counts = tables["orders"].query("date < '2025-01-01'").customer_id.value_counts()
    customers = tables["customers"]
    customers["busy"] = customers.customer_id.map(counts).fillna(0) > 5
    data = database(tables, target="customers.busy", until="2025-01-01")
    assert zoo.fit("Trees", data, quiet=True).metrics["test/acc"] == 1
    with pytest.raises(zoo.UsageError, match=r"--data.until"):
        Trees().attach(database(tables, target="customers.busy"))


def test_a_heterodata_passes_messages_between_kinds_of_node():
    generator, data = torch.manual_seed(0), HeteroData()
    data["author"].x = torch.randn(300, 2, generator=generator)
    data["paper"].num_nodes, writers = 300, torch.randperm(300, generator=generator)
    data["author", "writes", "paper"].edge_index = torch.stack([writers, torch.arange(300)])
    data["paper"].y = (data["author"].x[writers, 1] > 0).long()
    for index, part in enumerate(("train", "val", "test")):
        data["paper"][f"{part}_mask"] = torch.arange(300) % 3 == index
    run = zoo.fit("GraphSAGE", {"schema": data, "target": "paper.y"}, trainer={"max_epochs": 20})
    assert run.metrics["test/auroc"] > 0.95
    assert zoo.predict(run, Database(data))["split"].tolist() == ["train", "val", "test"] * 100


def edit(file, old, new):
    text = Path("shop", file).read_text()
    assert old in text
    Path("shop", file).write_text(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (("customers.csv", "\n2,", "\n1,"), [], "is a duplicate of the id in row 2"),
        (("shop.yaml", "id: customer_id}", "id: age}"), [], "duplicate"),
        (("shop.yaml", ", id: product_id", ""), [], "needs an `id`"),
        (("shop.yaml", "product_id: products", "product_id: product"), [], "Did you mean products"),
        (("shop.yaml", "product_id: products", "date: products"), [], "is no id of products"),
        (("shop.yaml", "    time: date", "    tme: date"), [], "Did you mean time"),
        (("shop.yaml", "    time: date", "    time: {from: product_id}"), [], "which has none"),
        (("shop.yaml", "    time: date", "    time: quantity"), [], "cannot be compared"),
        (("shop.yaml", "reviews.csv", "review.csv"), [], "There is no file"),
        (("shop.yaml", "tables:", "tables: ["), [], "is not YAML"),
        (("shop.yaml", "tables:", "format_version: 2\ntables:"), [], "Upgrade"),
        (("shop.yaml", "id: order_id", "id: order_id\n    features: [returned]"), [], "the target"),
        (("shop.yaml", "    time: date\n", ""), ["--data.split=time"], "needs a time"),
        (None, ["--data.target=returned"], "TABLE.COLUMN"),
        (None, ["--data.until=soon"], "must be a date"),
        (None, ["--data.task=link"], "bipartite"),
        (None, ["--model=APPNP"], "cannot read linked tables"),
        (None, ["--model=LabelPropagation"], "cannot read linked tables"),
        (None, ["--model=PyG", "--model.conv=GCNConv"], "cannot read linked tables"),
        (None, ["--model.norm=batch"], "later rows"),
    ],
)
def test_mistakes_are_named(change, flags, message, cli):
    if change:
        edit(*change)
    assert message in cli(*FIT, "--model=GraphSAGE", *flags, expect=2).stderr


def test_a_cycle_of_borrowed_times_is_named():
    links = {"a": {"file": "x", "id": "id", "time": {"from": "to"}, "links": {"to": "b"}}}
    links["b"] = links["a"] | {"links": {"to": "a"}}
    Path("x").touch()
    with pytest.raises(UsageError, match=r"cycle \(a to b to a\)"):
        Database({"tables": links}, "a.y")


def test_missing_links_and_times_are_counted(cli):
    reviews = pd.read_csv("shop/reviews.csv")
    reviews.loc[:2, "customer_id"], reviews.loc[5:6, "date"] = 9999, None
    reviews.to_csv("shop/reviews.csv", index=False)
    cli(*FIT, "--model=Trees")
    lost, undated, *_ = result("run")["warnings"]
    assert "3 links to a row that customers lacks, such as '9999' in row 2" in lost
    assert "reviews has 2 rows without a time" in undated


def test_a_borrowed_time_hides_what_an_undated_table_would_tell():
    tables = shop(400)
    orders = tables["orders"]
    refunds = orders[orders.returned == "yes"][["order_id", "quantity"]]
    schema = {name: LAYOUT[name] | {"file": table} for name, table in tables.items()}
    for time, leaks in (({"time": "static"}, True), ({"time": {"from": "order_id"}}, False)):
        schema["refunds"] = {"file": refunds, "links": {"order_id": "orders"}} | time
        run = zoo.fit("Trees", Database({"tables": schema}, "orders.returned"), quiet=True)
        assert (run.metrics["test/auroc"] > 0.99) == leaks


def test_info_proposes_the_schema_and_describes_it(cli):
    proposal = cli("info", "--data=Database", "--data.schema=shop").stdout
    assert yaml.safe_load(proposal)["tables"] == LAYOUT
    for flags in (DATA[:2], DATA):
        shown = cli("info", *flags).stdout
        assert "Table orders: 2,000 rows, 2024-01-01 to 2025-12-30" in shown
        assert "'product_id': link to products" in shown


@pytest.mark.parametrize("wrap", [dict, lambda settings: Database(**settings)])
def test_a_mapping_of_paths_is_the_same_schema_as_its_file(wrap):
    tables = {name: each | {"file": f"shop/{each['file']}"} for name, each in LAYOUT.items()}
    predictions = [
        zoo.predict(zoo.fit("Trees", data, trainer={"max_epochs": 1}, quiet=True))
        for schema in ({"tables": tables}, "shop/shop.yaml")
        for data in [wrap({"schema": schema, "target": "orders.returned"})]
    ]
    pd.testing.assert_frame_equal(*predictions)


def test_two_processes_train_the_model_of_one(cli):
    fit = ["fit", *DATA, "--model=GraphSAGE", "--model.dropout=0", "--model.optimizer=SGD"]
    fit += [*epochs(1), "--trainer.accelerator=cpu"]
    cli(*fit, "--run_dir=one")
    in_two_processes([*fit, "--run_dir=two"])
    assert result("two")["processes"] == 2
    one, two = (read(f"{run}/last.ckpt")["state_dict"] for run in ("one", "two"))
    torch.testing.assert_close(one, two, rtol=1e-4, atol=1e-5)
    assert result("one")["metrics"] == pytest.approx(result("two")["metrics"], abs=1e-3)


def test_errors_have_no_chart_by_degree():
    data = Database("shop/shop.yaml", "orders.returned")
    pictures = diagnose(zoo.fit("Constant", data, quiet=True).model, data, tested=True)
    assert "predictions" in pictures and "error_by_degree" not in pictures


def test_vectors_are_grouped_by_a_column_of_the_targets_table(cli):
    cli(*FIT, "--model=GraphSAGE", "--data.fanout=[2]", *epochs(1))
    cli("embed", "--ckpt_path=run", "--group_by=quantity", "--output=z.csv")
    expected = pd.read_csv("shop/orders.csv").quantity.value_counts().to_dict()
    assert pd.read_csv("z.csv").set_index("group").num_nodes.to_dict() == expected
