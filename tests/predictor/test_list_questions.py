"""`zoo.Predictor` for a list(...) question, against `zoo.predict` with the same additions."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import zoo
from tests.database.test_lists import LINES, ask, fit, schema, shop
from tests.predictor.support import assert_rows_of, joined

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DAY = pd.Timestamp("2023-10-28")
NEW = {
    "customers": {"customer_id": [77], "age": [30.5]},
    "products": [
        {"product_id": 90, "title": "New", "launch": DAY, "colour": "red", "aisle_id": 1},
    ],
    "invoices": {"invoice_id": [900, 901], "customer_id": [77, 3], "date": DAY},
    "lines": {"invoice_id": [900, 900, 901], "product_id": [4, 90, 90], "pieces": 1, "size": "S"},
}
NEW = {name: pd.DataFrame(columns) for name, columns in NEW.items()}


@pytest.mark.parametrize("model, as_files", [("ItemKNN", True), ("LightGCN", False)])
def test_new_rows_and_other_times_give_the_batchs_lists(model, as_files):
    sources = frames = shop()
    if as_files:
        sources = {name: f"{name}.csv" for name in frames}
        for name, frame in frames.items():
            frame.to_csv(sources[name], index=False)
    run = fit(model, ask(sources, f"{LINES} filter (where pieces > 0)", active="20d"))
    predictor, before = zoo.Predictor(run), zoo.predict(run, top_k=40)
    earlier = zoo.predict(run, top_k=40, at="2023-06-01")
    grown = schema({name: joined(frame, NEW.get(name)) for name, frame in frames.items()})
    after = zoo.predict(run, {"schema": grown}, top_k=40)
    for file in Path().glob("*.csv"):
        file.unlink()
    assert "New" in after["name"].tolist()
    old, then = (list(each["customer_id"].unique()[:3]) for each in (before, earlier))
    requests = [
        (after, ["77"], {"rows": NEW}),
        (after, ["3", "77"], {"ids": [3, 77], "rows": NEW}),
        (earlier, then, {"ids": then, "at": "2023-06-01"}),
        (before, old, {"ids": old}),
    ]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda each: predictor.top_k(k=40, **each[2]), requests)
    for (batch, ids, _), answer in zip(requests, answers, strict=True):
        assert_rows_of(batch, answer, ids)
    assert len(predictor.top_k(k=2, rows=predictor.inputs()["rows"])) == 2

    idle = min({*map(str, range(40))} - {*before["customer_id"]})
    for request, cause in [
        ({"ids": [idle]}, f"'{idle}' was not known or not active"),
        ({"ids": old, "at": "2023-11-09"}, "has no row since"),
        ({"rows": {"lines": NEW["lines"]}}, "is no id of invoices"),
    ]:
        with pytest.raises(zoo.UsageError, match=cause):
            predictor.top_k(**request)
