"""What `zoo info --output` writes: every labelled row, with its label and its part of the split."""

import json
from pathlib import Path

import pyarrow as pa

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.outputs.destinations import check_output, check_spares
from zoo.outputs.tables import prediction_table, write_table


def write_examples(data: GraphDataModule, output: Path) -> None:
    check_output(output)
    check_spares(output, data.input_files())
    if (lists := data.dataset.structure.examples(data.dataset.rows)) is not None:
        write_table(lists if output.suffix.lower() == ".parquet" else _as_json(lists), output)
        return
    if (target := data.dataset.target) is None:
        raise UsageError("--output lists the rows that have a target, and this data has none.")
    columns = {}
    for name, single in target.each().items():
        values = pa.array(single.values, mask=~single.labelled)
        labels = pa.array(single.class_names).take(values) if single.class_names else values
        columns[f"label_{name}" if target.kind.several else "label"] = labels
    table = prediction_table(data, columns)
    write_table(table.filter(table["split"].is_valid()), output)


def _as_json(lists: pa.Table) -> pa.Table:
    """A cell of a CSV file cannot hold a list."""
    cells = [json.dumps(each, ensure_ascii=False) for each in lists["label"].to_pylist()]
    return lists.set_column(lists.column_names.index("label"), "label", pa.array(cells))
