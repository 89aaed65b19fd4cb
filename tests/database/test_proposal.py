"""What the zoo proposes for tables without a schema, and when it stops to ask."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from datamodules import Database, UsageError
from datamodules.sources.database.loading import read_tables
from datamodules.sources.database.schema import read_schema

N = np.arange(120)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(3 * N, "D")
LATE = pd.Timestamp("2025-06-01")


def folder(customers=(), orders=(), **others):
    Path("shop").mkdir()
    tables = others | {
        "customers": {"customer_id": N[:10], "age": 20 + N[:10] % 3, **dict(customers)},
        "orders": {"order_id": N, "customer_id": N % 10, "date": DAYS, "y": N % 2, **dict(orders)},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"shop/{name}.csv", index=False)
    return "shop"


def asked(cli, given):
    """The schema that stops a run, which is then saved as it stands."""
    fit = ["fit", "--model=Trees", "--data=Database", "--data.target=orders.y", "--run_dir=run"]
    text = cli(*fit, f"--data.schema={given}", expect=2).stderr.partition("\n\n")[2]
    assert "# Check: " in text and not Path("run").exists()
    Path("saved.yaml").write_text(text)
    return yaml.safe_load(text)["tables"]


def test_clear_times_need_no_schema():
    given = folder({"signed_up": DAYS[0], "birth_date": DAYS[:10] - pd.Timedelta(days=9000)})
    schema = read_schema(given)
    assert schema.inferred
    assert {n: t.time for n, t in schema.tables.items()} == {
        "customers": "signed_up",
        "orders": "date",
    }
    assert len(Database(given, "orders.y").dataset.rows) == 120


@pytest.mark.parametrize(
    "column",
    [
        {"last_update": LATE},
        {"returnDate": DAYS + pd.Timedelta(days=2)},
        {"checked": DAYS + pd.Timedelta(days=2)},
        {"chased": DAYS.where(N % 2 == 0)},
    ],
    ids=lambda column: next(iter(column)),
)
def test_a_later_date_is_ignored_and_confirmed(cli, column):
    orders = asked(cli, folder(orders=column))["orders"]
    assert (orders["time"], orders["ignore"]) == ("date", list(column))
    assert set(Database("saved.yaml", "orders.y").feature_sources()) == {""}


def test_a_creation_date_after_the_orders_is_no_time(cli):
    customers = asked(cli, folder({"create_date": LATE}))["customers"]
    assert (customers["time"], customers["ignore"]) == ("static", ["create_date"])


def test_rows_borrow_the_time_of_an_event_and_never_of_a_customer(cli):
    lines, calls = {"order_id": N // 2, "n": N % 3}, {"customer_id": N % 10, "minutes": N % 7}
    given = folder({"created": DAYS[0]}, order_lines=lines, refunds=lines, calls=calls)
    times = {name: table.get("time") for name, table in asked(cli, given).items()}
    assert times["order_lines"] == {"with": "order_id"}
    assert times["refunds"] == {"from": "order_id"}
    assert times["calls"] is None
    with pytest.raises(UsageError, match="calls has no time"):
        _ = Database("saved.yaml", "orders.y").dataset


def test_a_link_may_be_one_to_one(cli):
    tables = asked(cli, folder(profiles={"customer_id": N[:10], "height": N[:10] % 4}))
    assert tables["profiles"]["links"] == {"customer_id": "customers"}
    assert tables["orders"]["links"] == {"customer_id": "customers"}
    assert "links" not in tables["customers"]
    assert len(Database("saved.yaml", "orders.y").dataset.rows) == 120


def test_a_count_is_no_link():
    counts = {"customers": N % 3, "number_of_customers": N % 4}
    assert read_schema(folder(orders=counts)).tables["orders"].links == {"customer_id": "customers"}


def test_unix_times_in_two_units_are_proposed():
    seconds = 1_704_067_200 + 3 * 86400 * N
    reviews = {"order_id": N // 2, "time": seconds + 86400, "views": seconds}
    tables = read_tables(read_schema(folder(orders={"date": seconds * 1000}, reviews=reviews)))
    assert (tables["reviews"].times - tables["orders"].times == 1).all()


@pytest.mark.parametrize("header", [" customer_id  date dollars\r\n", ""])
def test_a_single_file_is_a_schema(header):
    lines = (f" {n % 10:05} {day:%Y%m%d}  {n}.50\r\n" for n, day in zip(N, DAYS, strict=True))
    Path("sales.txt.gz").write_bytes(gzip.compress((header + "".join(lines)).encode()))
    sales = read_tables(read_schema("sales.txt.gz"), as_dates=True)["sales"]
    np.testing.assert_array_equal(sales.times, (DAYS - pd.Timestamp(0)).days)


def test_plain_numbers_are_a_time_only_if_confirmed(cli):
    assert asked(cli, folder(orders={"date": N // 2}))["orders"]["time"] == "date"
