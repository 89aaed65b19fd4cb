"""Explanations and reports of a question, on a shop whose true drivers are known."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import zoo
from tests.tracking.test_report import Page
from zoo.reports.outcome import gains

TABLE, TEST, END = "<i>sales", pd.Timestamp("2024-04-30"), pd.Timestamp("2024-05-30")


@pytest.fixture(scope="module")
def sales():
    """A customer buys every ten days until they leave for good, and always at their own price."""
    rng, count = np.random.default_rng(0), 300
    table = pd.DataFrame({"customer": np.arange(count).repeat(15)})
    days = np.tile(10 * np.arange(15), count) + rng.integers(10, size=count)[table.customer]
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    table["price"] = rng.integers(10, 100, count)[table.customer]
    table["noise"] = rng.normal(size=len(table))
    return table[days < rng.integers(10, 300, count)[table.customer]]


def asked(sales, target, model="Trees", name="sales"):
    schema = {"tables": {name: {"file": sales, "time": "day"}}}
    data = {"schema": schema, "for_each": "customer", "target": target, "within": "30d"}
    return zoo.fit(model, data, trainer={"max_epochs": 3}, quiet=True)


@pytest.mark.parametrize("model", ["Trees", "GraphSAGE"])
def test_a_long_silence_lowers_the_chance_of_a_sale(sales, model):
    run = asked(sales, "count(sales) > 0", model)
    overall = zoo.explain(run).set_index("name")
    assert set(overall.index[:2]) == {"sales: time since the last", "sales: number"}
    assert overall.effect["sales: time since the last"] == "lowers"
    assert overall.effect["sales: number"] == "raises"

    last = sales.groupby("customer").day.max()
    gone = last[last < "2024-02-10"].idxmax()
    for at, time in ((None, END), (date(2024, 4, 30), TEST)):
        table = zoo.explain(run, nodes=gone, at=at)
        assert set(zip(table.customer, table.time, strict=True)) == {(str(gone), str(time.date()))}
        silence = f"{(time - last[gone]).days} days since the last row of sales"
        assert f"{silence} lowers the probability of true" in set(table.reason[:2])


def test_a_column_counts_through_its_sums_and_means(sales):
    run = asked(sales, "avg(sales.price)")
    overall = zoo.explain(run)
    assert overall.reason[0] == "a higher mean of sales.price raises the prediction"
    assert overall.importance[0] > 10 * overall.importance[1]
    cheap = sales.loc[sales.price.idxmin()]
    reason = zoo.explain(run, nodes=[cheap.customer]).reason[0]
    assert reason == f"a mean of {cheap.price} in sales.price lowers the prediction"


def test_the_report_opens_with_the_question_and_what_the_test_showed(sales):
    run = asked(sales, f'sum("{TABLE}".price)', name=TABLE)
    assert zoo.test(run)["test/mae"] == pytest.approx(run.metrics["test/mae"])
    page = Page(zoo.report(run, output="new/report.html").parent)
    assert "i" not in page.tags and "on Database" not in page.text
    assert f'will sum("{TABLE}".price) be over the next 30 days?' in page.text
    predicted = zoo.predict(run, at=TEST).prediction.sum()
    real = sales.price[sales.day >= TEST].sum()
    assert "300 examples, with the question asked on 2024-04-30" in page.text
    assert f"total at {predicted:,.0f}, and the real one was {real:,}" in page.text
    last = sales[sales.day >= TEST - pd.Timedelta(days=30)]
    missed = last.price.where(last.day >= TEST, -last.price).groupby(last.customer).sum().abs()
    assert f"{missed.sum() / 300:.4g}" in page.text and "The rule predicts" in page.text
    found, totals, drivers = page.pictures[:3]
    assert "the same as the last window" in found and "real" in totals
    assert f"{TABLE}.price" in drivers


def test_gains_spread_evenly_over_ties():
    found = gains(np.array([1, 9, 1, 1]), np.array([3, 1, 0, 0]))
    assert found[::25] == pytest.approx([0, 0.25, 0.5, 0.75, 1])
    assert gains(np.array([4, 3, 2, 1]), np.array([3, 1, 0, 0]))[::25] == [0, 0.75, 1, 1, 1]
