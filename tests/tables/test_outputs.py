import csv
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
import torch

from datamodules import UsageError
from tests.tables.files import tables
from zoo.outputs.destinations import check_output
from zoo.outputs.tables import write_table
from zoo.tasks import Classification

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", '=HYPERLINK("a,b")', "-"]
HARMLESS = ["-7", "+1.5", "-1e-3", "007", "a=b", "a\nb", "naïve"]


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_guards_formulas_and_parquet_keeps_text_exactly():
    text = FORMULAS + HARMLESS
    table = pa.table({"=name": text, "a,\rb": [-0.5] * len(text)})
    write_table(table, "out.csv")
    guarded = [f"'{cell}" for cell in FORMULAS] + HARMLESS
    assert rows("out.csv") == [["'=name", "a,\rb"], *([cell, "-0.5"] for cell in guarded)]
    write_table(table, "new/out.parquet")
    assert pyarrow.parquet.read_table("new/out.parquet") == table


def test_predictions_carry_ids_and_class_names_in_the_order_of_the_input():
    nodes = "id,y,part\nb,dog,train\n-1,cat,train\nc,,\na,cat,test\n"
    data = tables("s,t\na,b\n", nodes)
    first = torch.tensor([1, 0.75, 0.25, 0])  # By node number: -1, a, b, c.
    write_table(
        Classification(data.spec).table(data, torch.stack([first, 1 - first], 1)), "out.csv"
    )
    assert Path("out.csv").read_text() == (
        "node_id,prediction,prob_cat,prob_dog,split\n"
        "b,dog,0.25,0.75,train\n-1,cat,1,0,train\nc,dog,0,1,\na,cat,0.75,0.25,test\n"
    )


def test_a_failed_write_keeps_the_old_file():
    Path("out.csv").write_text("old")
    with pytest.raises(pa.ArrowInvalid):
        write_table(pa.table({"lists": [[1]]}), "out.csv")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.csv", "old")]


@pytest.mark.parametrize("path", ["out.xlsx", "folder.csv", "file/out.csv"])
def test_unwritable_outputs_are_refused_early(path):
    Path("folder.csv").mkdir()
    Path("file").touch()
    with pytest.raises(UsageError, match=path):
        check_output(Path(path))


@pytest.mark.parametrize("chunks", [[[], ["x", "y"]], [["x"], [], ["y"]], [[]]], ids=str)
def test_empty_chunks_leave_nothing_in_a_csv_file(chunks):
    write_table(pa.table({"a": pa.chunked_array(chunks, pa.string())}), "out.csv")
    assert rows("out.csv") == [["a"], *([text] for chunk in chunks for text in chunk)]
