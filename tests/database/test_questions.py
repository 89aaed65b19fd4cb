"""A question's examples, labels and inputs, against SQLite and against counting by hand."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import zoo
from datamodules import Database, UsageError
from datamodules.relational.windows import windows_within

START = pd.Timestamp("2023-01-01")
BUYS = "count(orders) > 0"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shop(seed=0, people=150, count=3000, days=400, clock=False):
    rng = np.random.default_rng(seed)
    joined = rng.integers(0, days // 2, people) * (np.arange(people) % 3 == 0)
    eagerness = rng.gamma(0.8, size=people)
    buyer = rng.choice(people, count, p=eagerness / eagerness.sum())
    day = rng.integers(days, size=count) + clock * rng.integers(1, 24, count) / 24
    orders = pd.DataFrame(
        {
            "order_id": np.arange(count),
            "customer_id": buyer,
            "date": START + pd.to_timedelta(day, "D").round("s"),
            "total": np.where(rng.random(count) < 0.05, np.nan, rng.normal(30, 20, count).round(2)),
            "channel": rng.choice(["web", "shop", "phone"], count),
        }
    )[day > joined[buyer]]
    lines = orders.sample(count, replace=True, random_state=seed)[["order_id"]]
    return {
        "customers": pd.DataFrame(
            {
                "customer_id": np.arange(people),
                "joined": START + pd.to_timedelta(joined, "D"),
                "age": rng.integers(18, 80, people),
            }
        ),
        "orders": orders,
        "lines": lines.assign(pieces=rng.integers(1, 9, count)),
    }


def schema(frames):
    roles = {
        "customers": {"id": "customer_id", "time": "joined"},
        "orders": {"id": "order_id", "time": "date", "links": {"customer_id": "customers"}},
        "lines": {"links": {"order_id": "orders"}, "time": {"with": "order_id"}},
    }
    return {"tables": {name: {"file": frame, **roles[name]} for name, frame in frames.items()}}


def ask(frames, target=BUYS, **flags):
    return Database(schema(frames), target, **{"for_each": "customers", "within": "30d"} | flags)


def examples(data):
    rows, part = data.dataset.rows, np.zeros(data.sampler.num_rows, int)
    for number, members in enumerate(data.parts):
        part[members] = number
    return pd.DataFrame(
        {
            "id": np.array(rows.ids, int),
            "time": pd.to_datetime(rows.shown["time"].to_pandas(), format="ISO8601"),
            "label": data.dataset.target.values,
            "part": part,
        }
    )


def fit(data, model="Trees"):
    return zoo.fit(model, data, trainer={"max_epochs": 2}, quiet=True)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    trainer = {"max_epochs": 2, "default_root_dir": str(tmp_path_factory.mktemp("runs"))}
    frames = until(shop(count=12_000, days=500), 400)
    return zoo.fit("Trees", ask(frames), trainer=trainer, quiet=True)


def until(frames, day):
    orders = frames["orders"][frames["orders"].date < START + pd.Timedelta(days=day)]
    return with_orders(frames, orders)


def with_orders(frames, orders):
    lines = frames["lines"]
    return frames | {"orders": orders, "lines": lines[lines.order_id.isin(orders.order_id)]}


@pytest.mark.parametrize(
    ("target", "by_hand", "source"),
    [
        (BUYS, "count(*) > 0", "orders"),
        ("sum(orders.total) filter (where total > 0)", "total(max(total, 0))", "orders"),
        ("avg(orders.total)", "avg(total)", "orders"),
        ("count(orders) filter (where channel = 'web')", "total(channel = 'web')", "orders"),
        ("count(distinct orders)", "count(*)", "orders"),
        ("count_if(total > 30)", "total(total > 30)", "orders"),
        ("sum(total) / count(orders) > 30", "total(total) / count(*) > 30", "orders"),
        ("sum(lines.pieces)", "total(pieces)", "orders JOIN lines USING (order_id)"),
    ],
)
@pytest.mark.parametrize("clock", [False, True])
def test_labels_equal_hand_written_sql(target, by_hand, source, clock):
    frames = shop(people=40, count=400, clock=clock)
    found = examples(ask(frames, target, every="45d"))
    with sqlite3.connect(":memory:") as connection:
        for name, frame in (frames | {"times": found[["time"]].drop_duplicates()}).items():
            frame.to_sql(name, connection)
        expected = pd.read_sql(
            f"""SELECT * FROM (
                SELECT time, c.customer_id AS id, (
                    SELECT {by_hand} FROM {source} WHERE customer_id = c.customer_id
                    AND date >= time AND date < datetime(time, '+30 days')) AS label
                FROM times, customers c WHERE joined < time)
            WHERE label IS NOT NULL ORDER BY time, id""",
            connection,
        )
    found = found.sort_values(["time", "id"])
    assert found.id.tolist() == expected.id.tolist()
    assert found.label.tolist() == pytest.approx(expected.label.tolist(), rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_no_window_reaches_into_a_later_part_or_past_the_end(seed):
    within, every = np.random.default_rng(seed).integers(5, 70, 2)
    frames = shop(seed, people=20, count=300)
    found = examples(ask(frames, within=f"{within}d", every=f"{every}d"))
    first, last = (found.groupby("part").time.agg(how) for how in ("min", "max"))
    ends = [first[1], first[2], frames["orders"].date.max() + pd.Timedelta(days=1)]
    assert (last + pd.Timedelta(days=within) <= ends).all()
    training = np.sort(found.time[found.part == 0].unique())
    assert set(np.diff(training) // np.timedelta64(1, "D")) <= {every}


def misdated(frames, date):
    stray = frames["orders"][:1].assign(order_id=-1, date=pd.Timestamp(date))
    return frames | {"orders": pd.concat([frames["orders"], stray])}


@pytest.mark.parametrize("date", ["1970-01-01", "2024-04-01", "2042-01-01"])
def test_a_stray_row_moves_no_example(date):
    frames = shop(people=20, count=600)
    pd.testing.assert_frame_equal(examples(ask(misdated(frames, date))), examples(ask(frames)))


def test_a_stray_row_does_not_set_the_time_of_a_prediction(trained):
    data = {"schema": schema(misdated(until(shop(count=12_000, days=500), 400), "2042-01-01"))}
    with pytest.raises(UsageError, match="1 row long after the rest, which end before 2024-02-05"):
        zoo.predict(trained, data)
    pd.testing.assert_frame_equal(zoo.predict(trained, data, at="2024-02-05"), zoo.predict(trained))


def test_a_table_that_goes_on_longer_does_not_hide_that_the_events_stopped():
    frames = shop(people=20, count=900)
    tables = schema(misdated(until(frames, 300), "1970-01-01"))["tables"]
    tables["visits"] = tables["orders"] | {"file": frames["orders"]}
    run = fit(Database({"tables": tables}, BUYS, for_each="customers", within="30d"))
    with pytest.raises(UsageError, match="orders has no row since 2023-10-27"):
        zoo.predict(run)


def test_a_row_on_the_hour_is_in_the_window_that_starts_then():
    hours = pd.date_range(START, periods=100, freq="h")
    readings = pd.DataFrame({"meter": 1, "date": hours, "used": np.arange(100) + 0.5})
    tables = {"tables": {"readings": {"file": readings, "time": "date"}}}
    data = Database(tables, "sum(used)", for_each="meter", within="1h", test_from="2023-01-04")
    found = examples(data)
    assert found.label.tolist() == readings.set_index("date").used[found.time].tolist()


@pytest.mark.parametrize("names", [("<50", ">=50"), ("0.5", "1.5")])
def test_text_gives_classes_even_if_it_looks_like_numbers(names):
    frames = shop(people=20, count=300)
    data = ask(frames, "case when sum(total) < 50 then '{}' else '{}' end".format(*names))
    assert data.dataset.target.class_names == list(names)
    assert examples(data).label.equals(examples(ask(frames, "sum(total) >= 50")).label)
    run = fit(data)
    assert zoo.test(run)["test/acc"] == run.metrics["test/acc"]


def test_only_the_known_and_active_are_asked_about():
    orders = shop(count=300)["orders"]
    events = {"tables": {"orders": {"file": orders, "id": "order_id", "time": "date"}}}
    for active in (None, 20):
        data = Database(events, BUYS, for_each="customer_id", within=30, active=active)
        for time, found in examples(data).groupby("time"):
            since = time - pd.Timedelta(days=active or 9999)
            earlier = orders[(orders.date < time) & (orders.date >= since)]
            assert set(found.id) == set(earlier.customer_id)


@pytest.mark.parametrize("clock", [False, True])
def test_windows_equal_a_count_of_all_earlier_rows(clock):
    frames = shop(people=12, count=500, clock=clock)
    data, orders = ask(frames), frames["orders"]
    tables, found = data.sampler.tables, examples(data)
    values = data.sampler.windows.values(tables.subjects, tables.times, tables.times, hops=1)
    windows, checked = windows_within(tables.schema, 1), set()
    for row in found.sample(8, random_state=0).itertuples():
        own = orders[(orders.customer_id == row.id) & (orders.date < row.time)]
        ages = (row.time - own.date) / pd.Timedelta(days=1)
        for window, value in zip(windows, values[row.Index], strict=True):
            inside, measure = own[ages <= (window.length or np.inf)], window.measure
            cells = inside[measure["column"]] if measure else inside.total
            cells = cells == measure["category"] if measure and measure["category"] else cells
            expected = {"count": len(inside), "sum": cells.sum(), "mean": cells.mean()}
            expected |= {"first": ages.max(), "last": ages.min()}
            if window.kind in expected:
                checked.add(window.kind)
                assert value == pytest.approx(expected[window.kind], abs=1e-2, nan_ok=True)
    assert len(checked) == 5
    assert orders.customer_id.value_counts().max() > 16


@pytest.mark.parametrize("model", ["Trees", "GraphSAGE"])
@pytest.mark.parametrize("clock", [False, True])
def test_rows_from_a_time_on_change_no_prediction_at_it(model, clock):
    frames = shop(people=60, count=1500, clock=clock)
    run, rng = fit(ask(frames), model), np.random.default_rng(0)
    for day in rng.integers(100, 390, 2):
        at, orders = START + pd.Timedelta(days=day), frames["orders"].copy()
        later = orders.date >= at
        orders.loc[later, "total"] = rng.normal(900, 5, later.sum())
        orders.loc[later, "customer_id"] = rng.integers(60, size=later.sum())
        whole, changed, cut = (
            zoo.predict(run, {"schema": schema(each), "accept_drift": True}, at=str(at.date()))
            for each in (frames, frames | {"orders": orders}, until(frames, day))
        )
        assert whole.prob_true.nunique() > 5
        pd.testing.assert_frame_equal(whole, changed, check_exact=True)
        pd.testing.assert_frame_equal(whole, cut, check_exact=True)


def test_validation_scores_are_those_of_a_fresh_look(trained):
    assert trained.metrics["val/auroc"] > 0.8
    data = trained.data
    scores = trained.model.outputs_of(data.sampler, data.parts.val).diff()[:, 0]
    expected = roc_auc_score(data.dataset.target.values[data.parts.val], scores)
    assert trained.metrics["val/auroc"] == pytest.approx(expected, abs=1e-4)


def test_predictions_carry_the_id_and_the_time(trained):
    found = zoo.predict(trained)
    assert list(found) == ["customer_id", "time", "prediction", "prob_false", "prob_true"]
    assert set(found.time) == {"2024-02-05"}
    assert found.customer_id.nunique() == len(found) == 150


def last_month(orders, **changes):
    latest = orders.date >= orders.date.max() - pd.Timedelta(days=29)
    return pd.concat([orders[~latest], orders[latest].assign(**changes)])


@pytest.mark.parametrize(
    ("damage", "at", "cause"),
    [
        (lambda o: last_month(o, total=np.nan), None, "orders.total is empty"),
        (lambda o: last_month(o, total=lambda d: d.total * 100), None, "Check its unit"),
        (lambda o: o[o.date < o.date.max() - pd.Timedelta(days=90)], None, "rows of orders end"),
        (lambda o: o[o.date < o.date.max() - pd.Timedelta(days=90)], "2024-03-06", "no row since"),
        (lambda o: o.iloc[::2], None, "whole history"),
        (lambda o: o[(o.date < "2024-02-05") | (o.order_id % 2 == 0)], None, "six periods before"),
        (lambda o: o[o.date >= "2024-02-05"], None, "whole history"),
        (lambda o: o, "2027-01-01", "no row since"),
    ],
)
def test_a_broken_feed_stops_the_prediction(trained, damage, at, cause):
    frames = until(shop(count=12_000, days=500), 430)
    broken = schema(with_orders(frames, damage(frames["orders"])))
    with pytest.raises(UsageError, match=cause):
        zoo.predict(trained, {"schema": broken}, at=at)


def test_a_test_on_later_files_needs_the_whole_history(trained):
    frames = until(shop(count=12_000, days=500), 430)
    assert zoo.test(trained, {"schema": schema(frames)})["test/auroc"] > 0.8
    recent = with_orders(frames, frames["orders"].query("date >= '2023-12-01'"))
    with pytest.raises(UsageError, match="whole history"):
        zoo.test(trained, {"schema": schema(recent)})


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("day", [401, 407, 430, 490])
def test_a_healthy_feed_passes(trained, day, busy):
    frames = until(shop(count=12_000, days=500), day)
    new = frames["orders"][frames["orders"].date >= "2024-02-05"]
    more = [new.assign(order_id=new.order_id + n * 10**6, total=new.total * 1.5) for n in (1, 2)]
    frames["orders"] = pd.concat([frames["orders"], *more * busy])
    found = zoo.predict(trained, {"schema": schema(frames)})
    assert set(found.time) == {str((START + pd.Timedelta(days=day)).date())}


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("count(ordres) > 0", "Did you mean orders"),
        ("sum(orders.totl)", "Did you mean total"),
        ("summ(orders.total)", "Did you mean sum"),
        ("orders.total > 0", "with an aggregate"),
        ("sum(orders.channel)", r"sum\(text\)"),
        ("sum(orders.total) + sum(lines.pieces)", "only one table"),
        ("sum(orders.total", "syntax error"),
        ("sum(orders.total) where total > 0", "filter"),
        ("sum(orders.total) * random()", "random is no function"),
        ("max(orders.date)", "a number, a truth value or a class"),
        ("count(orders) + (select count(*) from 'own.csv')", "subquery"),
        ("count(orders) from read_csv('own.csv')", "one aggregate"),
        ("count(orders); copy (select 1) to 'written.csv'", "ne aggregate"),
        ("max(getenv('HOME') || orders.channel)", "getenv is no function"),
    ],
)
def test_a_mistake_in_the_target_is_named(target, cause, tmp_path):
    (tmp_path / "own.csv").write_text("a\n1\n")
    with pytest.raises(UsageError, match=cause):
        examples(ask(shop(people=10, count=100), target))
    assert not (tmp_path / "written.csv").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"within": "soon"}, "a span such as 90d"),
        ({"within": "300d"}, "Shorten --data.within"),
        ({"for_each": "custmers"}, "Did you mean customers"),
        ({"split": "random"}, "split in time"),
        ({"val_from": "2023-10-01", "test_from": "2023-10-10"}, "no window of 30 days fits"),
    ],
)
def test_a_mistake_in_the_flags_is_named(flags, cause):
    with pytest.raises(UsageError, match=cause):
        examples(ask(shop(people=10, count=100), **flags))


def test_info_says_the_question_back_and_lists_its_examples(cli):
    orders = shop(count=600)["orders"]
    orders.to_csv("orders.csv", index=False)
    flags = ["--data=Database", "--data.schema=orders.csv", "--data.for_each=customer_id"]
    shown = cli("info", *flags, f"--data.target={BUYS}", "--data.within=30d", "--output=e.csv")
    listed = pd.read_csv("e.csv")
    test = listed[listed.split == "test"]
    assert list(listed) == ["customer_id", "time", "label", "split"]
    assert "will count(orders) > 0 hold over the next 30 days?" in shown.stdout
    assert f"Test: {len(test)} examples on 2024-01-06; {test.label.mean():.1%} true" in shown.stdout
