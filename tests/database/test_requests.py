"""A predictor on linked tables, against `zoo.predict` on tables that hold the new rows too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import zoo
from datamodules import Database, TableGraph, UsageError
from datamodules.relational.growth import Inserted
from tests.database.test_questions import START, shop
from zoo.models import Blend

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ORDERS = {"id": "order_id", "time": "date", "links": {"customer_id": "customers"}}
SHOP = {
    "customers": {"id": "customer_id", "time": "joined"},
    "orders": ORDERS,
    "lines": {"links": {"order_id": "orders"}, "time": {"with": "order_id"}},
}
UNDATED = {"customers": {"id": "customer_id", "ignore": "joined"}, "orders": ORDERS}
ASK = {"for_each": "customers", "within": "10d"}
#: The tables' roles, the flags, and the model. Many rows share a day, and few of them are sampled.
CASES = {
    "a question": (SHOP, ASK | {"target": "sum(lines.pieces)"}, "Trees"),
    "one table": (
        {"orders": {"time": "date", "ignore": "order_id"}},
        ASK | {"for_each": "customer_id", "target": "count(orders) > 0"},
        "Trees",
    ),
    "timestamps": (SHOP, {"target": "orders.channel"}, "GraphSAGE"),
    "all rows": (UNDATED, {"target": "customers.age", "until": "all"}, "GraphSAGE"),
    "until": (UNDATED, {"target": "customers.age", "until": "2023-02-20"}, "GAT"),
}


def frames_of(case):
    frames = shop(people=40, count=1200, days=70, clock=case == "timestamps")
    return {name: frames[name] for name in CASES[case][0]}


def database(case, frames, **flags):
    tables = {name: {"file": frames[name], **roles} for name, roles in CASES[case][0].items()}
    return Database({"tables": tables}, fanout=[3], accept_drift=True, **CASES[case][1] | flags)


def apart(frames, seed):
    """The old rows and the new: three customers, the last two days, and some rows of any time."""
    rng, orders = np.random.default_rng(seed), frames["orders"]
    people = rng.choice(orders.customer_id.unique(), 3, replace=False)
    late = orders.date >= START + pd.Timedelta(days=68)
    new = {"orders": orders.customer_id.isin(people) | late | (rng.random(len(orders)) < 0.1)}
    if "customers" in frames:
        new["customers"] = frames["customers"].customer_id.isin(people)
    if (lines := frames.get("lines")) is not None:
        of_new = lines.order_id.isin(orders.order_id[new["orders"]])
        new["lines"] = of_new | (rng.random(len(lines)) < 0.1)
    return [{name: frames[name][mask == side] for name, mask in new.items()} for side in (0, 1)]


def fit(model, data, folder, **flags):
    return zoo.fit(model, data, trainer={"max_epochs": 1}, run_dir=folder, quiet=True, **flags)


def assert_same(found, expected):
    found, expected = (x.drop(columns="split", errors="ignore") for x in (found, expected))
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), atol=2e-5, rtol=2e-5)


def assert_answers_as_the_files(case, run, old, new):
    expected = zoo.predict(run, database(case, frames_of(case)))
    predictor, ids = zoo.Predictor(run, database(case, old)), expected.iloc[:, 0]
    before = predictor.predict(**(known := {"ids": predictor.inputs()["ids"]}))
    assert_same(predictor.predict(ids, rows=new), expected)
    assert_same(predictor.predict(**known), before)
    assert len(predictor.predict(rows=predictor.inputs()["rows"])) == 1


@pytest.mark.parametrize("case", list(CASES)[1:])  # A blend answers the first.
def test_new_rows_give_the_answers_of_files_that_hold_them(case):
    old, new = apart(frames_of(case), seed=list(CASES).index(case))
    assert_answers_as_the_files(case, fit(CASES[case][2], database(case, old), "run"), old, new)


@pytest.mark.parametrize(
    "flags",
    [
        {"edge_target": "channel", "edge_features": "total", "time_column": "date"},
        {"target": "age", "task": "regression", "time_column": "joined"},
        {
            "target": "age",
            "task": "regression",
            "time_column": "joined",
            "weight_column": "w",
        },
    ],
)
def test_a_graph_with_times_takes_new_nodes_and_edges(flags):
    def graph(frames):
        ends = {"source_column": "customer_id", "destination_column": "friend", "fanout": [3]}
        return TableGraph(frames["orders"], frames["customers"], accept_drift=True, **ends | flags)

    old, new = apart(frames_of("until"), seed=0)
    for frames in (old, new):
        orders, known = frames["orders"], old["customers"].customer_id.to_numpy()
        frames["orders"] = orders.assign(friend=known[orders.order_id % 30], w=orders.order_id % 7)
    run = fit("GraphSAGE", graph(old), "run")
    expected = zoo.predict(run, graph({name: pd.concat([old[name], new[name]]) for name in old}))
    predictor = zoo.Predictor(run)
    found = predictor.predict(nodes=new["customers"], edges=new["orders"])
    assert_same(found, expected.tail(len(new["orders" if "edge_target" in flags else "customers"])))
    example = predictor.inputs()
    assert len(predictor.predict(nodes=example["nodes"], edges=example["edges"])) == 1


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    old, new = apart(frames_of("a question"), seed=7)
    run = fit("Trees", database("a question", old), tmp_path_factory.mktemp("asked") / "run")
    strict = database("a question", old, active="20d")
    strict.accept_drift = False
    return run, zoo.Predictor(run, strict, max_neighbourhood=200), old, new


def test_a_blend_of_two_depths_takes_new_rows(asked):
    run, _, old, new = asked
    data, settings = database("a question", old), {"layers": 1, "hidden": 8}
    shallow = fit({"class_path": "GraphSAGE"} | settings, data, "shallow")
    members = [
        {"model": "Trees", "settings": {}, "weight": 0.5, "run": str(run.dir)},
        {"model": "GraphSAGE", "settings": settings, "weight": 0.5, "run": str(shallow.dir)},
    ]
    assert_answers_as_the_files("a question", fit(Blend(members), data, "blend"), old, new)


def test_known_entities_are_answered_at_any_time_from_many_threads(asked):
    run, predictor, old, _ = asked
    for at in (None, "2023-02-14"):
        expected = zoo.predict(run, database("a question", old, active="20d"), at=at)
        with ThreadPoolExecutor(4) as pool:
            found = pool.map(lambda x, at=at: predictor.predict([x], at=at), expected.customer_id)
        assert_same(pd.concat(found, ignore_index=True), expected)


def order(**cells):
    usual = {"order_id": "x", "customer_id": 1, "date": "2023-03-09", "total": 5, "channel": "web"}
    return {"rows": {"orders": [{k: v for k, v in (usual | cells).items() if v != "absent"}]}}


def test_without_ids_the_answer_is_about_what_the_rows_concern(asked):
    _, predictor, old, _ = asked
    known = str(old["customers"].customer_id.iloc[1])
    assert predictor.predict(**order(customer_id=known)).customer_id.tolist() == [known]
    rows = order(customer_id="n")["rows"] | {"lines": []}
    newcomer = [{"customer_id": "n", "joined": "2023-03-01", "age": None}]
    found = predictor.predict(nodes=newcomer, rows=rows)
    assert (found.customer_id.tolist(), found.time.tolist()) == (["n"], ["2023-03-10"])


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"ids": ["nobody"]}, "no row of customers with the id 'nobody'"),
        ({"ids": ["1"], "at": "2022-06-01"}, "'1' was not active on 2022-06-01"),
        ({"ids": ["1"], "at": "2023-03-20"}, "has no row since 2023-03-09"),
        ({"ids": ["1"], "at": "soon"}, "must be a date"),
        ({"rows": {"order": []}}, "Did you mean orders"),
        ({"rows": {"orders": "orders.csv"}}, "takes a data frame"),
        (order(total="absent"), "need the column 'total'"),
        (order(total="many"), "'total': 'many' is not a number"),
        (order(customer_id="nobody"), "'nobody' is no id of customers"),
        (order(date=None), "gives no time"),
        (order(date=17), "is no date"),
        (order(date="2023-03-09 10:30"), "must be a date without a time"),
        (order(date="2032-03-09"), "long after the rest"),
        ({"nodes": [{"customer_id": "001", "joined": "2023-01-01", "age": 3}]}, "known already"),
    ],
)
def test_a_mistake_is_named(asked, request_, cause):
    with pytest.raises(UsageError, match=cause):
        asked[1].predict(**request_)


def test_a_large_neighbourhood_is_refused(asked):
    predictor = asked[1]
    with pytest.raises(UsageError, match="max_neighbourhood"):
        predictor.predict(asked[2]["orders"].nlargest(100, "date").customer_id, at="latest")


@given(st.lists(st.integers(0, 5)), st.lists(st.integers(0, 99)), st.booleans())
def test_a_view_gives_the_rows_that_numpy_inserts(before, places, sparse):
    old, new = np.arange(10.0).reshape(5, 2), -1.0 - np.arange(2 * len(before)).reshape(-1, 2)
    before, kind = np.array(sorted(before), int), scipy.sparse.csr_array if sparse else np.array
    places = np.array(places, int) % (5 + len(before))
    found = Inserted(kind(old), kind(new), before)[places]
    expected = np.insert(old, before, new, 0)[places]
    assert np.array_equal(found.toarray() if sparse else found, expected)
