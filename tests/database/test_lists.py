"""A list(...) question's examples, scores and lists, against SQLite and counting by hand."""

import json
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo
from datamodules import Database, UsageError

START, LINES = pd.Timestamp("2023-01-01"), "list(lines.product_id)"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shop(clock=False, people=40, count=700):
    """Some products are launched late, and sell best. The customers of one parity share a taste."""
    rng = np.random.default_rng(0)
    day = np.sort(rng.integers(300, size=count)) + clock * rng.integers(1, 24, count) / 24
    buyer, launch = rng.integers(people, size=count), np.repeat([-1, 255], [24, 6])
    invoice = rng.integers(count, size=3 * count)
    product = 2 * rng.integers(12, size=len(invoice)) + buyer[invoice] % 2
    late = (day[invoice] > 256) & (rng.random(len(invoice)) < 0.5)
    product[late] = rng.integers(24, 30, late.sum())
    tables = {
        "customers": {"customer_id": range(people), "age": rng.integers(18, 80, people)},
        "aisles": {"aisle_id": [0, 1], "cooled": ["yes", "no"]},
        "products": {
            "product_id": range(30),
            "title": [f"<b>Thing</b> & {number}" for number in range(30)],
            "launch": START + pd.to_timedelta(launch, "D"),
            "colour": np.tile(["red", "green", "blue"], 10),
            "aisle_id": np.arange(30) % 2,
        },
        "invoices": {
            "invoice_id": range(count),
            "customer_id": buyer,
            "date": START + pd.to_timedelta(day, "D").round("s"),
        },
        "lines": {
            "invoice_id": invoice,
            "product_id": product,
            "pieces": rng.integers(-1, 5, len(invoice)),
            "size": rng.choice(["S", "M", "L"], len(invoice)),
        },
    }
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def schema(frames):
    roles = {
        "customers": {"id": "customer_id"},
        "aisles": {"id": "aisle_id"},
        "products": {"id": "product_id", "time": "launch", "links": {"aisle_id": "aisles"}},
        "invoices": {"id": "invoice_id", "time": "date", "links": {"customer_id": "customers"}},
        "lines": {
            "links": {"invoice_id": "invoices", "product_id": "products"},
            "time": {"with": "invoice_id"},
        },
    }
    return {"tables": {name: {"file": frame, **roles[name]} for name, frame in frames.items()}}


def ask(frames, target=LINES, **flags):
    return Database(schema(frames), target, **{"for_each": "customers", "within": "20d"} | flags)


def examples(data):
    return data.dataset.structure.examples(data.dataset.rows).to_pandas()


def before(frames, time):
    invoices, lines = frames["invoices"].query("date < @time"), frames["lines"]
    return frames | {
        "invoices": invoices,
        "lines": lines[lines.invoice_id.isin(invoices.invoice_id)],
    }


def fit(model, data):
    return zoo.fit(model, data, trainer={"max_epochs": 1}, quiet=True)


@pytest.mark.parametrize(
    ("target", "item", "condition", "flags"),
    [
        (LINES, "product_id", "true", {}),
        (f"{LINES} filter (where pieces > 0)", "product_id", "pieces > 0", {"every": "45d"}),
        ("list(distinct lines.size)", "size", "true", {"active": "10d"}),
        ("list(products.colour)", "colour", "true", {}),
        ("list(products.aisle_id) filter (where colour = 'red')", "aisle_id", "colour = 'red'", {}),
        ("list(products.product_id)", "product_id", "true", {"repeats": False}),
    ],
)
def test_labels_equal_hand_written_sql(target, item, condition, flags):
    frames, store = shop(clock=True), sqlite3.connect(":memory:")
    for name, frame in frames.items():
        frame.to_sql(name, store)
    found = examples(ask(frames, target, **flags))
    assert set(found.split) == {"train", "val", "test"}
    rows = "lines JOIN invoices USING (invoice_id) JOIN products USING (product_id)"
    pairs = f"SELECT customer_id, {item} FROM {rows} WHERE {condition}"
    since = f"'-{flags.get('active', '999d')[:-1]} days'"
    query = f"""{pairs} AND date >= :t AND date < datetime(:t, '+20 days') AND customer_id IN
        (SELECT customer_id FROM invoices WHERE date < :t AND date >= datetime(:t, {since}))"""
    query += f" EXCEPT {pairs} AND date < :t" * ("repeats" in flags)
    for time, own in found.explode("label").groupby("time"):
        expected = {tuple(map(str, pair)) for pair in store.execute(query, {"t": time})}
        assert sorted(zip(own.customer_id, own.label, strict=True)) == sorted(expected)


@pytest.mark.parametrize(
    ("model", "clock"), [("EASE", False), ("LightGCN", True), ("GraphSAGE", False)]
)
def test_the_test_scores_are_those_of_lists_made_without_later_rows(model, clock):
    frames = shop(clock)
    data = ask(frames, val_from="2023-08-19", test_from="2023-09-08")
    run, recalls = fit(model, data), []
    for time, own in examples(data).query("split == 'test'").groupby("time"):
        lists = zoo.predict(run, {"schema": schema(before(frames, time))}, at=time)
        pd.testing.assert_frame_equal(lists, zoo.predict(run, {"schema": schema(frames)}, at=time))
        assert list(lists) == ["customer_id", "time", "prediction", "rank", "score", "name"]
        top = lists.groupby("customer_id").prediction.agg(set)
        recalls += [len(top[r.customer_id] & {*r.label}) / len(r.label) for r in own.itertuples()]
    assert len(recalls) > 40
    assert run.metrics["test/recall@10"] == pytest.approx(np.mean(recalls))


def test_only_known_items_are_offered_and_a_model_keeps_its_repeats():
    frames = shop()
    lists = zoo.predict(fit("Popular", ask(frames, repeats=False)), Database(schema(frames)))
    had = frames["lines"].merge(frames["invoices"]).astype(str)
    assert len(lists) and lists.merge(had).query("prediction == product_id").empty
    run = fit("Popular", ask(frames))
    for at, count in (("2023-09-13", 24), ("2023-09-14", 30)):
        lists = zoo.predict(run, {"schema": schema(frames)}, at=at, top_k=99)
        assert set(lists.groupby("customer_id").size()) == {count}


def test_the_columns_of_both_kinds_and_of_what_they_link_to_are_features():
    data = ask(frames := shop())
    features = pd.DataFrame(data.graph.features.toarray(), columns=data.feature_sources())
    assert np.corrcoef(features["customers.age"][:40], frames["customers"].age)[0, 1] > 0.999
    cooled = features[["aisles.cooled"]].iloc[40:, 0]
    assert abs(np.corrcoef(cooled, frames["products"].aisle_id)[0, 1]) > 0.999
    assert "products.colour" in features and not features["customers.age"][40:].any()


@pytest.mark.parametrize(
    ("target", "flags", "cause"),
    [
        ("list(lines.product)", {}, "Did you mean product_id"),
        ("list(lines.pieces + 1)", {}, "list one column"),
        ("list(invoices.invoice_id)", {}, "has its own invoice_id"),
        ("list(customers.age)", {}, "column of customers itself"),
        (f"{LINES} filter (where pieces > 99)", {}, "nobody has an item"),
        (LINES, {"task": "link"}, "Leave --data.task link out"),
        (LINES, {"lag": 3}, "--data.lag does not apply"),
        (LINES, {"inductive": True}, "--data.inductive does not apply"),
        ("count(lines)", {"repeats": True}, "--data.repeats does not apply"),
    ],
)
def test_a_mistake_is_named(target, flags, cause):
    with pytest.raises(UsageError, match=cause):
        examples(ask(shop(people=10, count=100), target, **flags))


def test_one_table_goes_from_examples_to_a_table_of_lists_and_a_report(cli):
    frames = shop()
    with sqlite3.connect("shop.db") as store:
        sales = frames["lines"].merge(frames["invoices"])[["customer_id", "product_id", "date"]]
        sales.to_sql("sales", store, index=False)
        frames["products"][["product_id", "title"]].to_sql("products", store, index=False)
    flags = ["--data=Database", "--data.schema=shop.db", "--data.for_each=customer_id"]
    flags += ["--data.target=list(sales.product_id)", "--data.within=20d"]
    cli("info", *flags, "--output=examples.csv")
    listed = pd.read_csv("examples.csv")
    assert list(listed) == ["customer_id", "time", "label", "split"]
    last, time = listed.iloc[-1], listed.time.iloc[-1]
    own = sales[(sales.customer_id == last.customer_id) & (sales.date >= time)]
    assert set(json.loads(last.label)) == set(own.product_id.astype(str))

    assert "Training Reranker" in str(cli("fit", "--model=Trees", *flags, "--run_dir=run"))
    cli("predict", "--ckpt_path=run", "--top_k=3", "--output=sqlite:///shop.db", "--table=lists")
    query = "SELECT name = title FROM lists JOIN products ON prediction = product_id"
    assert store.execute(query).fetchall() == [(1,)] * 120

    why = zoo.explain("run", nodes=[3])
    assert set(why.name[why.kind == "item"]) <= {
        *map(str, sales.product_id[sales.customer_id == 3])
    }
    assert why["rank"].nunique() == 10 and why.importance.max() > 0

    scores = json.loads(Path("run/result.json").read_text())["metrics"]
    for _ in range(2):  # The second time, from what the first has stored.
        cli("report", "run")
        page = Path("run/report.html").read_text("utf-8")
        assert f"the lists offer {scores['test/coverage@10']:.0%}" in page and "30 items" in page
        assert "&lt;b&gt;Thing&lt;/b&gt; &amp; 2" in page and "<b>Thing" not in page

    store.execute("DELETE FROM sales WHERE date < '2023-06-01'")
    store.commit()
    assert "whole history" in cli("predict", "--ckpt_path=run", "--output=x.csv", expect=2).stderr
