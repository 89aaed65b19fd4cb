"""Dates, numbers, labels and encodings that can be read in only one way need no flag."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from datamodules import Database, TableGraph, UsageError
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.reader import Dialect, read_table
from datamodules.tables.files.table import Column
from tests.tables.files import (
    EDGES,
    NODES,
    adopting,
    assert_same,
    dense,
    plans,
    said,
    tables,
    with_column,
    with_target,
    write,
)

TIMES = pd.to_datetime(["2021-08-29 17:05", "2022-07-04 00:30", "2021-01-02 12:00"])


def column(cells):
    return Column("x", pa.chunked_array([cells]), "t.csv", np.arange(len(cells)) + 2)


def days(times):
    return (pd.to_datetime(times) - pd.Timestamp(0)) / pd.Timedelta(days=1)


@pytest.mark.parametrize(
    "form",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y"),
        *("%Y.%m.%d", "%A, %B %d, %Y", "%Y年%m月%d日", "%m/%d/%Y %I:%M %p", "%d.%m.%Y, %H:%M"),
        *("%Y-%m-%d %I:%M:%S%p", "%a %b %d %H:%M:%S +0000 %Y", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_dates_that_fit_one_reading(form):
    cells = column([*TIMES.strftime(form), "NA"])
    expected = days(TIMES if "%M" in form else TIMES.normalize())
    assert Notation().kind(cells) == "date"
    np.testing.assert_allclose(Notation().days(cells), [*expected, np.nan], rtol=1e-12)


@pytest.mark.parametrize("zone", [" +0200", "+02:00", " CEST", " UTC+2", " Europe/Paris"])
def test_zones(zone):
    assert Notation().days(column([f"1970-07-01 14:00:00{zone}".replace("1970", "2020")])) == days(
        ["2020-07-01 12:00"]
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day first or month first.*--data.date_format"),
        (["21-08-29", "21-07-15", "22-01-03"], "day first or year first"),
        (["13/02/2024", "02/13/2024"], "not written like the others"),
        (["2024-06-01 12:00 BST"], "zone that several places use"),
        (["29.08.55", "15.07.21"], "either century"),
    ],
)
def test_ambiguous_dates_are_refused(cells, message):
    with pytest.raises(UsageError, match=message):
        Notation().days(column(cells))


def test_short_years_of_birth_and_unix_seconds():
    born = Notation().days(column(["29.08.55", "15.07.85", "14.01.02"]))
    assert born.tolist() == days(["1955-08-29", "1985-07-15", "2002-01-14"]).tolist()
    unix, cells = Notation(date_format="%s"), column([1735689600])
    assert (unix.kind(cells), unix.days(cells)[0]) == ("date", days("2025-01-01"))
    assert unix.kind(column([1, 2])) == "numeric"


def test_typed_times_are_not_read_as_text():
    frame = pd.DataFrame({"at": TIMES.tz_localize("Etc/GMT-2"), "on": TIMES.date})
    frame.to_parquet("t.parquet")
    at, on = map(read_table("t.parquet", "t", Dialect()).column, (0, 1))
    assert pa.types.is_timestamp(at.values.type)
    np.testing.assert_allclose(Notation().days(at), days(TIMES) - 2 / 24, rtol=1e-12)
    np.testing.assert_array_equal(Notation().days(on), days(TIMES.normalize()))


@pytest.mark.parametrize(
    "cells",
    [
        ["1234,5", "-0,25"],
        ["1.234,5", "−0,25"],
        ["1,234.5", "-.25"],
        ["1\u00a0234,5", "-0,250"],
        ["1'234.50", "-0.25"],
        ["$1,234.50", "-$0.25"],
        ["1.234,50 €", "-0,25 €"],
        ["\uff11\uff12\uff13\uff14.5", "-0.25"],
    ],
)
def test_marks_that_fit_one_reading(cells):
    assert Notation().numbers(column(cells)).tolist() == [1234.5, -0.25]


def test_a_comma_before_three_digits_is_settled_by_the_other_columns_or_refused():
    table = read_table(write("t.csv", "a;b;c\n1,234;6,5;1.200\n2,000;7;15.000\n"), "t", Dialect())
    a, _, c = map(table.with_header().column, range(3))
    assert [Notation().numbers(each).tolist() for each in (a, c)] == [[1.234, 2], [1200, 15000]]
    with pytest.raises(UsageError, match=r"--data\.decimal ','.*--data\.thousands ','"):
        Notation().numbers(column(["1,234", "2,000"]))


def test_what_training_showed_holds_for_one_new_row():
    def nodes(*rows):
        return "id;day;spend\n" + "".join(
            f"{id};{row}\n" for id, row in zip("abc", rows, strict=False)
        )

    options = {"target": None, "split_column": None, "task": "embedding"}
    for late in ("13/02/2024", "02/13/2024"):
        rows = nodes("01/02/2024;1,250", f"{late};7,5", "05/05/2024;3")
        trained = tables("s,t\na,b\n", rows, **options)
        later = adopting(trained, "s,t\na,a\n", nodes("01/02/2024;1,250"))
        np.testing.assert_array_equal(dense(later.graph), dense(trained.graph)[:1])


def test_each_table_of_a_database_keeps_its_own_habits():
    def shop(order, review):
        orders = [f"{n},{order(n)},{n % 2}" for n in range(1, 29 if order(1) != order(2) else 2)]
        write("o.csv", "\n".join(["id,day,y", *orders]))
        write("r.csv", "\n".join(["order,day", *(f"1,{review(n)}" for n in range(1, 29))]))
        orders = {"file": "o.csv", "id": "id", "time": "day"}
        reviews = {"file": "r.csv", "time": "day", "links": {"order": "orders"}}
        return Database({"tables": {"orders": orders, "reviews": reviews}}, "orders.y")

    spec = shop("{}/03/2024".format, "02/{}/2024".format).spec
    notes = "\n".join(shop(lambda _: "01/04/2024", lambda _: "01/04/2024").view(fitted=spec).notes)
    assert "orders: 1 row, 2024-04-01" in notes and "reviews: 28 rows, 2024-01-04" in notes


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32", "utf-8-sig"])
def test_each_file_has_its_own_encoding(encoding):
    edges, nodes = EDGES.replace("b", "ü"), NODES.replace("\nb", "\nü").replace("yes", "São – €")
    graph = tables(edges, nodes.encode(encoding)).graph
    assert_same(graph, tables(edges, nodes, encoding="utf-8").graph)
    assert ("read as cp1252" in said(graph)) == (encoding == "cp1252")


def test_columns_aligned_with_spaces_and_double_colons():
    text = " id  date n\r\n 001 19970101  1\r\n 002 19970112 12\r\n"
    table = read_table(write("t.txt.gz", gzip.compress(text.encode())), "t", Dialect())
    assert (table.row(0), table.row(2)) == (["id", "date", "n"], ["002", "19970112", "12"])
    table = read_table(write("m.dat", "1::Up, Up::A|B\n2::Heat::C\n"), "t", Dialect())
    assert table.row(0) == ["1", "Up, Up", "A|B"]


def test_letter_case_makes_no_class_and_no_category():
    graph = with_target(
        ["spam", "Spam", "spam", "HAM", "ham", "ham", "NA"], val_size=0, test_size=0
    ).graph
    assert (graph.class_names, graph.target.tolist()) == (["ham", "spam"], [1, 1, 1, 0, 0, 0, -1])
    trained = tables()
    later = adopting(trained, EDGES, NODES.replace("plus", "PLUS").replace("basic", "Basic"))
    assert_same(later.graph, trained.graph)
    assert later.warnings == []
    genotypes = ["AA", "Aa", "aa"]
    assert plans(with_column(genotypes * 2).graph)["x"]["categories"] == genotypes


def test_brackets_belong_to_names():
    nodes = "id,price [EUR],[a],mass [kg]\n" + "".join(
        f"{id},{n}.5,1,{n}.25\n" for n, id in enumerate("abcdef")
    )
    both = "price [EUR],mass [kg]"
    assert tables(nodes=nodes, target=both, split_column=None).graph.target_names == both.split(",")
    options = {"target": "price [EUR]", "split_column": None, "ignore": "[a],mass [kg]"}
    assert plans(tables(nodes=nodes, **options).graph) == {}


@pytest.mark.parametrize("last", ["Total,1140,,,", ",1140,,,", 'Sum:,"1,140",,,'])
def test_a_row_of_totals_is_no_row(last):
    graph = tables(nodes=f"{NODES}{last}\n").graph
    assert_same(graph, tables().graph)
    assert "holds totals" in said(graph)


def test_totals_end_no_table_of_a_database_or_of_edges():
    rows = pd.DataFrame(
        {"id": [*range(1, 21), "Total"], "n": [*range(20), 190], "y": [0, 1] * 10 + [10]}
    )
    assert Database({"tables": {"t": {"file": rows, "id": "id"}}}, "t.y").graph.num_nodes == 20
    edges = write("e.csv", "s,t,w\na,b,1\nb,c,2\nc,a,3\nTotal,,6\n")
    assert TableGraph(edges, weight_column="w").graph.edge_weight.tolist() == [1, 2, 3]
