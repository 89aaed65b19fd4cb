"""Linked tables never show a model the future, and a prediction depends only on its past."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

import zoo
from datamodules import Database, UsageError
from datamodules.batching.batch import Needs
from datamodules.relational.tables import paths

START = pd.Timestamp("2024-01-01")
ORDERS = {"id": "order_id", "time": "date"}
OF_ORDER = {"links": {"order_id": "orders"}}
OF_CUSTOMER = {"links": {"customer_id": "customers"}}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def days(values):
    return START + pd.to_timedelta(values, "D")


def orders(count=400, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "order_id": np.arange(count),
            "date": days(np.arange(count) // 4),
            "amount": rng.random(count),
            "returned": rng.choice(["no", "yes"], count),
        }
    )


def database(target, options=None, **tables):
    schema = {name: {"file": frame, **entry} for name, (frame, entry) in tables.items()}
    return Database({"tables": schema}, target, **(options or {}))


def fit(data, model="Trees", epochs=4, **trainer):
    return zoo.fit(model, data, trainer={"max_epochs": epochs, **trainer}, quiet=True)


def seen(data, table):
    """How many rows of `table` each row to predict sees directly."""
    schema, sampler = data.spec.schema, data.sampler
    names = [schema["tables"][path.table]["name"] for path in paths(schema, 1)]
    batch = sampler.sample(sampler.seeds(np.arange(sampler.num_rows)), Needs(1))
    return batch.branches[names.index(table, 1)].block.indptr.diff().numpy()


def with_refunds(entry, **columns):
    own = orders()
    refunds = own[own.returned == "yes"][["order_id"]].assign(fee=1.0, **columns)
    return own, database("orders.returned", orders=(own, ORDERS), refunds=(refunds, entry))


def test_an_undated_table_that_points_to_others_needs_a_time():
    with pytest.raises(UsageError, match=r"refunds has no time.*from: order_id.*time: static"):
        _ = with_refunds(OF_ORDER)[1].spec


@pytest.mark.parametrize(
    "time, sees", [("static", 1), ({"from": "order_id"}, 0), ({"with": "order_id"}, 1)]
)
def test_each_answer_decides_whether_an_order_sees_its_own_rows(time, sees):
    own, data = with_refunds(OF_ORDER | {"time": time})
    assert (seen(data, "refunds") == sees * (own.returned == "yes")).all()
    assert any("time: {with: order_id}" in note for note in data.notes) == (not sees)


def test_an_orders_lines_stay_hidden_from_earlier_orders():
    own = orders(40)
    lines = pd.DataFrame({"order_id": own.order_id, "product_id": 0})
    entry = {"links": {"order_id": "orders", "product_id": "p"}, "time": {"with": "order_id"}}
    products = pd.DataFrame({"product_id": [0]}), {"id": "product_id"}
    tables = {"orders": (own, ORDERS), "lines": (lines, entry), "p": products}
    data = database("orders.returned", {"fanout": [-1]}, **tables)
    batch = data.sampler.sample(data.sampler.seeds(np.arange(40)), Needs(3))
    assert batch.branches[-1].block.indptr.diff().tolist() == (np.arange(40) // 4 * 4).tolist()


def test_all_open_questions_come_at_once():
    own = orders()
    tables = {name: (own[["order_id"]], OF_ORDER) for name in ("a", "b")}
    with pytest.raises(UsageError, match=r"(?s)3 things.*a has no time.*b has no.*orders to c"):
        _ = database("orders.returned", orders=(own, ORDERS), c=(own, {}), **tables).spec


def churn(count=200, until=None, extra=0, shift=0):
    """Those who complained lately churn."""
    ids = np.arange(count + extra)
    late = np.where(ids % 2, 95, 5) + np.where(ids < count, 0, shift)
    customers = pd.DataFrame({"customer_id": ids, "churned": np.where(ids % 2, "yes", "no")})
    complaints = pd.DataFrame({"customer_id": ids, "date": days(late)})
    return database(
        "customers.churned",
        {"until": until},
        customers=(customers, {"id": "customer_id"}),
        complaints=(complaints, OF_CUSTOMER | {"time": "date"}),
    )


def test_an_undated_target_needs_until():
    with pytest.raises(UsageError, match=r"customers has no time.*--data.until all"):
        _ = churn().spec
    assert seen(churn(until="all"), "complaints").sum() == 200
    assert seen(churn(until="2024-02-01"), "complaints").sum() == 100


@pytest.mark.parametrize("until", ["all", "2024-04-10"])
def test_one_later_row_moves_no_other_prediction_and_many_need_a_new_until(until):
    model = fit(churn(until=until)).model
    before = model.predict(churn(until=until), True)
    assert torch.equal(model.predict(churn(until=until, extra=2, shift=200), True)[:200], before)
    with pytest.raises(UsageError, match=r"100 more rows.*--data.until"):
        model.predict(churn(until=until, extra=100, shift=200))
    flagged = model.predict(churn(until="2024-10-23", extra=100, shift=200))[200:]
    assert flagged[1::2].all()


@pytest.mark.parametrize("mixed", [False, True])
def test_a_plain_date_is_known_at_the_end_of_its_day(mixed):
    own = orders(40)
    offset = np.arange(40) % 2  # The day before, or the very day.
    alerts = pd.DataFrame(
        {"order_id": own.order_id, "day": own.date + pd.to_timedelta(offset - 1, "D")}
    )
    alerts["day"] = alerts.day.dt.strftime("%Y-%m-%d")
    if mixed:
        alerts.loc[0, "day"] += " 09:30:00"
    own["date"] += pd.Timedelta(hours=15)
    entry = OF_ORDER | {"time": "day"}
    data = database("orders.returned", orders=(own, ORDERS), alerts=(alerts, entry))
    assert seen(data, "alerts").tolist() == (1 - offset).tolist()


def timed_twice(of_orders, of_reviews, **entry):
    own = orders(40)
    reviews = pd.DataFrame({"order_id": own.order_id})
    reviews["at"] = of_reviews(own.date + pd.to_timedelta(np.where(own.index % 4, 7, -7), "D"))
    own["date"] = of_orders(own.date)
    entry |= OF_ORDER | {"time": "at"}
    return database("orders.returned", orders=(own, ORDERS), reviews=(reviews, entry))


def since(origin, unit):
    return lambda dates: (dates - pd.Timestamp(origin)) // pd.Timedelta(1, unit)


@pytest.mark.parametrize(
    "spellings",
    [
        (since(0, "ms"), since(0, "s")),
        (lambda dates: dates, since(0, "s")),
        (since(0, "us"), lambda dates: dates.dt.strftime("%Y%m%d").astype(int)),
    ],
)
def test_numbers_that_can_only_be_dates_are_compared_as_dates(spellings):
    assert seen(timed_twice(*spellings), "reviews").tolist() == [1, 0, 0, 0] * 10


def test_other_numbers_on_two_scales_need_a_time_scale():
    spellings = since("2023-12-01", "h"), since("2023-12-01", "D")
    with pytest.raises(UsageError, match=r"different scales.*`time_scale`"):
        _ = timed_twice(*spellings).spec
    assert seen(timed_twice(*spellings, time_scale=24), "reviews").tolist() == [1, 0, 0, 0] * 10


def purchases(seed=0, customers=60, count=900):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "customer_id": rng.integers(customers, size=count),
            "date": days(rng.integers(12, size=count) * 20 + rng.integers(2, size=count)),
            "amount": rng.random(count).round(3),
            "returned": rng.choice(["no", "yes"], count),
        }
    )


def shop(events, target="orders.returned", options=None, people=None, **more):
    people = pd.DataFrame({"customer_id": range(60)}) if people is None else people
    own = (events, OF_CUSTOMER | {"time": "date"})
    return database(target, options, customers=(people, {"id": "customer_id"}), orders=own, **more)


@pytest.mark.parametrize("model, split", [("Trees", "time"), ("GraphSAGE", "random")])
@pytest.mark.parametrize("seed", [0, 1])
def test_noise_scores_at_chance_and_the_order_of_rows_changes_nothing(model, split, seed):
    events, options = purchases(seed), {"fanout": [2], "split": split}
    people = pd.DataFrame({"customer_id": range(60), "age": np.arange(60) % 7})
    shuffled = events.sample(frac=1, random_state=seed)
    one = shop(events, options=options, people=people)
    other = shop(shuffled, options=options, people=people[::-1])
    # Adam magnifies the rounding of sums that are taken in another order.
    exact = {"precision": "64-true"} if model == "GraphSAGE" else {}
    first, second = fit(one, model, 2, **exact), fit(other, model, 2, **exact)
    assert abs(first.metrics["test/auroc"] - 0.5) < 0.15
    expected = first.model.predict(one, True)[shuffled.index.to_numpy()]
    for run in (first, second):
        torch.testing.assert_close(run.model.predict(other, True), expected)


def label_table(dates, **columns):
    index = pd.MultiIndex.from_product([days(dates), range(60)], names=["date", "customer_id"])
    labels = index.to_frame(index=False).assign(**columns)
    labels["buys"] = np.where(
        labels.date > days(200), None, np.where(labels.index % 3, "no", "yes")
    )
    return labels


def with_labels(table, **entry):
    entry |= OF_CUSTOMER | {"time": "date"}
    return shop(purchases(), "labels.buys", labels=(table, entry))


def test_other_rows_of_a_table_of_labels_move_no_prediction():
    dates = [30, 60, 90, 120, 150]
    run = fit(with_labels(label_table(dates)), "GraphSAGE", 1)
    before = zoo.predict(run, with_labels(label_table([*dates, 225])))
    after = zoo.predict(run, with_labels(label_table([*dates, 205, 215, 225])))
    assert {"customer_id", "date"} <= set(after)
    np.testing.assert_allclose(after.prob_yes[-60:], before.prob_yes[-60:], atol=1e-6)


def test_a_regular_table_with_columns_must_say_whether_it_holds_labels():
    labels = label_table([30, 60, 90, 120, 150], plan=np.arange(300) % 4)
    with pytest.raises(UsageError, match="`labels: true`"):
        _ = with_labels(labels).spec
    for said in (True, False):
        schema = with_labels(labels, labels=said).spec.schema
        names = [schema["tables"][path.table]["name"] for path in paths(schema, 2)]
        assert names.count("labels") == (1 if said else 2)


@pytest.mark.parametrize("row", [3, 390])
def test_one_word_among_amounts_is_refused_with_its_row(row):
    own = orders().astype({"amount": str})
    own.loc[row, "amount"] = "tbd"
    with pytest.raises(UsageError, match=rf"row {row + 1}.*'tbd' is not a number"):
        _ = database("orders.returned", orders=(own, ORDERS)).spec


def test_many_links_to_no_row_are_refused():
    events = purchases(customers=120)
    with pytest.raises(UsageError, match=r"orders.customer_id.*`stray_links: any`"):
        _ = shop(events).spec


def test_a_hub_is_refused_before_its_rows_are_gathered():
    data = shop(purchases(customers=1, count=30_000), options={"fanout": [-1, -1]})
    with pytest.raises(UsageError, match=r"Lower data.fanout"):
        fit(data, "GraphSAGE")


def hetero(count=200, classes=2):
    torch.manual_seed(0)
    data = HeteroData()
    data["user"].x, data["user"].y = torch.randn(count, 2), torch.arange(count) % classes
    data["item"].x = torch.randn(10, 2)
    ends = torch.stack([torch.arange(count), torch.randint(10, (count,))])
    data["user", "rates", "item"].edge_index = ends
    return data


def test_a_heterodatas_edge_attr_is_used():
    data = hetero()
    data["user", "rates", "item"].edge_attr = data["user"].y[:, None].float()
    assert fit(Database(data, "user.y")).metrics["test/auroc"] == 1


def test_a_heterodatas_integers_are_classes_however_many():
    assert Database(hetero(300, 30), "user.y").spec.num_classes == 30


def test_a_rev_type_is_skipped_only_if_it_is_a_copy():
    data = hetero()
    ends = data["user", "rates", "item"].edge_index.flip(0)
    for edges, count in ((ends, 2), (ends[:, :50], 4)):
        data["item", "rev_rates", "user"].edge_index = edges
        assert len(Database(data, "user.y", until="all").spec.schema["relations"]) == count


def test_a_heterodatas_other_numbers_are_refused():
    data = hetero()
    data["user"].age, data["user"].n_id = torch.rand(200), torch.arange(200)
    with pytest.raises(UsageError, match=r"holds user.age, which"):
        _ = Database(data, "user.y").spec
