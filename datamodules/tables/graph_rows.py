"""A table with a row for each graph of a collection: its target, its split and its own columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from datamodules.collection import structure
from datamodules.core import drift
from datamodules.core.graph import Graph
from datamodules.core.nouns import about_graphs
from datamodules.errors import UsageError
from datamodules.tables.encoder import TableEncoder
from datamodules.tables.labels import Labels
from datamodules.tables.raw import RawTable


@contextmanager
def speaking_of_graphs() -> Iterator[None]:
    """The code for tables calls a row a node."""
    try:
        yield
    except UsageError as error:
        raise UsageError(about_graphs(str(error))) from None


@speaking_of_graphs()
def encode_graph_rows(raw: RawTable, labels: Labels, encoder: TableEncoder) -> Graph:
    if encoder.columns and raw.table is None:
        raise UsageError("The model reads columns of the graphs. Pass them as --data.graphs.")
    encoded, remedy = encoder.encode(raw), "Choose fewer with --data.features."
    features = encoded.matrix(False, "graphs", remedy) if encoded.blocks else None
    rows = structure.rows_of_graphs(raw.size, features, encoded.sources)
    rows.notes, rows.summaries = encoded.notes, {}
    for name, summary in encoder.summaries(raw).items():
        rows.summaries[f"{drift.column_name(name)} of the graphs"] = summary
    rows = labels._replace(held_out=None).given_to(rows)
    notes, warnings = (list(map(about_graphs, each)) for each in (rows.notes, rows.warnings))
    return replace(rows, notes=notes, warnings=warnings)
