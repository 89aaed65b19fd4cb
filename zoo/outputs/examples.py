"""What `zoo info --output` writes: every labelled row, with its label and its part of the split."""

from pathlib import Path

import pyarrow as pa

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from zoo.outputs.destinations import check_output, check_spares
from zoo.outputs.tables import prediction_table, write_table


def write_examples(data: GraphDataModule, output: Path) -> None:
    check_output(output)
    check_spares(output, data.input_files())
    if (target := data.dataset.target) is None:
        raise UsageError("--output lists the rows that have a target, and this data has none.")
    columns = {}
    for name, single in target.each().items():
        values = pa.array(single.values, mask=~single.labelled)
        labels = pa.array(single.class_names).take(values) if single.class_names else values
        columns[f"label_{name}" if target.kind.several else "label"] = labels
    table = prediction_table(data, columns)
    write_table(table.filter(table["split"].is_valid()), output)
