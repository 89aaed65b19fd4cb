"""A fitted `TableEncoder`, away from the data set that it was fitted on."""

import json

import numpy as np
import pandas as pd
import pytest

from datamodules import TableGraph, UsageError
from datamodules.tables.columns.selection import Choice
from datamodules.tables.encoder import TableEncoder
from datamodules.tables.files.reader import Dialect
from datamodules.tables.raw import RawTable, with_names
from tests.tables.files import dense

ROWS = {
    "age": [10, 20, 30, None],
    "born": ["1970-01-01", "1970-01-03", "1970-01-05", "1970-01-03"],
    "colour": ["red", "blue", "red", None],
    "note": ["big cat", "big dog", "cat", "bird"],
    "paid": [True, False, True, True],
    "point": [[0.0, 2.0], [2.0, 2.0], [4.0, 2.0], [2.0, 2.0]],
}


def raw(columns):
    return RawTable(table=with_names(pd.DataFrame(columns), "rows", Dialect()))


def revived(plain):
    return TableEncoder.model_validate(json.loads(json.dumps(plain)))


def test_a_stored_encoder_encodes_one_new_row_of_every_kind():
    fitted = TableEncoder.fit(raw(ROWS), Choice(text=["note"]), np.arange(4))
    encoder = revived(fitted.plain())
    assert encoder == fitted
    row = {"point": [4.0, 9.0], "paid": "no", "note": "a cat", "colour": "blue", "age": 40}
    encoded = encoder.encode(raw([row | {"born": "1970-01-05"}]))
    expected = {
        "age": [20 / np.std([10, 20, 30]), 0],
        "born": [2**0.5],
        "colour": [1, 0, 0],
        "note": [0, 1],
        "paid": [0],
        "point": [2**0.5, 0],
    }
    assert encoded.sources == [name for name, values in expected.items() for _ in values]
    np.testing.assert_allclose(encoded.matrix()[0], np.hstack(list(expected.values())), atol=1e-6)


def graph_of_rows():
    edges = pd.DataFrame({"source": [0, 1, 2], "target": [1, 2, 3]})
    return TableGraph(edges, pd.DataFrame({"id": range(4)} | ROWS), text="note", task="link")


def test_each_row_alone_gets_the_features_that_it_has_in_its_graph():
    data = graph_of_rows()
    encoder = revived(data.spec.preprocessing["features"])
    for node in range(4):
        row = raw({name: cells[node : node + 1] for name, cells in ROWS.items()})
        np.testing.assert_array_equal(encoder.encode(row).matrix()[0], dense(data.graph)[node])


def test_a_damaged_encoder_is_refused_by_its_place():
    data = graph_of_rows()
    del data.spec.preprocessing["features"]["columns"][0]["mean"]
    with pytest.raises(UsageError, match=r"damaged at features\.columns\.0\.numeric\.mean"):
        graph_of_rows().view(fitted=data.spec).read()
