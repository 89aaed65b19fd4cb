"""Workbooks, graph files, N-Triples and sparse matrices, each read by a library that knows it."""

import codecs
import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse

from datamodules.errors import UsageError
from datamodules.tables.files.limits import check_memory, check_width
from datamodules.tables.files.text import decoded

if TYPE_CHECKING:
    import networkx

NETWORKS = {".graphml": "GraphML", ".gml": "GML", ".gexf": "GEXF"}
#: Each format's name, and the number of its first row.
MATRICES = {".mtx": ("Matrix Market", 1), ".npz": ("a matrix from scipy.sparse.save_npz", 0)}
#: The columns that N-Triples give.
TRIPLE = ("head", "relation", "tail")


def format_suffix(path: Path) -> str:
    with path.open("rb") as file:
        if file.read(14) == b"%%MatrixMarket":  # As a table, its line of sizes would be an edge.
            return ".mtx"
    return Path(path.name.lower().removesuffix(".gz").removesuffix(".bz2")).suffix


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    """These libraries report a broken file with errors of many types."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split()).rstrip(".")[:200]
        raise UsageError(
            f"Cannot read {path} as {kind}: {reason}. Check that it is whole and named rightly."
        ) from None


def read_sheet(path: Path, role: str, decimal: str) -> tuple[str, list[pa.ChunkedArray]]:
    """What to call the sheet that is named `role` or has the only table, and its cells as text."""
    import openpyxl

    with _reading(path, "a workbook"), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They concern styles and other things that are not read.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs store too small a size.
        named = [sheet for sheet in sheets if sheet.title.strip().lower() == role]
        sheet, *others = named or list(filter(_holds_a_table, sheets)) or sheets[:1]
        if others:
            raise UsageError(
                f"{path} has tables in the sheets {sheet.title!r} and {others[0].title!r}. "
                f"Rename the one that holds the {role} to {role!r}."
            )
        rows = [[_as_text(value, decimal) for value in row] for row in sheet.values]
    origin = f"{path}, sheet {sheet.title!r}" if len(sheets) > 1 else str(path)
    columns = list(zip_longest(*rows, fillvalue=""))
    while columns and not any(columns[-1]):
        columns.pop()
    check_width(origin, len(columns))
    return origin, [pa.chunked_array([column], pa.string()) for column in columns or [()]]


def _holds_a_table(sheet: Any) -> bool:
    """Unlike a sheet of notes, it has rows with several cells."""
    rows = islice(sheet.values, 50)
    return sum(sum(value is not None for value in row) > 1 for row in rows) > 1


def _as_text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return _as_text(value.total_seconds(), decimal)
    return "" if value is None else str(value)


def read_network(path: Path, encoding: str | None) -> "networkx.Graph":
    import networkx

    suffix = format_suffix(path)
    with _reading(path, NETWORKS[suffix]), pa.input_stream(path) as file:
        if suffix == ".gml":
            # read_gml takes only ASCII, and needs a label on every node.
            text = decoded(file.read(), encoding).read().removeprefix("\ufeff")
            # Published files repeat edges without declaring it.
            text = re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1 ", text, count=1)
            graph = _named_by_labels(networkx.parse_gml(text, label=None))
        else:
            graph = (networkx.read_gexf if suffix == ".gexf" else networkx.read_graphml)(file)
    # NetworkX sets a file's default values aside, without applying them.
    for kind, items in (("node", graph.nodes(data=True)), ("edge", graph.edges(data=True))):
        defaults = graph.graph.pop(f"{kind}_default", {})
        if (suffix, kind) == (".gexf", "edge"):
            defaults.setdefault("weight", 1.0)  # Gephi leaves out a weight of 1.
        for *_, attributes in items:
            attributes.update(defaults | attributes)
    return graph


def _named_by_labels(graph: "networkx.Graph") -> "networkx.Graph":
    """GML numbers its nodes. Their labels are the ids, if they tell all nodes apart."""
    import networkx

    labels = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    if len(set(labels.values())) < len(graph):
        return graph
    for _, attributes in graph.nodes(data=True):
        del attributes["label"]
    return networkx.relabel_nodes(graph, labels)


def read_ntriples(path: Path) -> pa.Table:
    """An IRI loses its angle brackets. A literal keeps its quotes and its type, so it is no IRI."""
    try:
        import pyoxigraph as rdf
    except ImportError:
        raise UsageError(f"{path} needs an extra: pip install 'gnn-zoo[rdf]'.") from None

    with _reading(path, "N-Triples"), pa.input_stream(path) as file:
        content = file.read().removeprefix(codecs.BOM_UTF8)
        # Published files have IRIs that break the standard, and here they are only names.
        terms = [
            term.value if isinstance(term, rdf.NamedNode) else str(term)
            for quad in rdf.parse(content, rdf.RdfFormat.N_TRIPLES, lenient=True)
            for term in quad.triple
        ]
    return pa.table({name: pa.array(terms[i::3], pa.string()) for i, name in enumerate(TRIPLE)})


def read_matrix(path: Path) -> tuple[pa.Table, pa.Table]:
    """An edge from row to column for each entry but 0, and a node for each row."""
    kind, first = MATRICES[suffix := format_suffix(path)]
    with _reading(path, kind):
        # load_npz never unpickles.
        read = scipy.sparse.load_npz if suffix == ".npz" else scipy.io.mmread
        matrix = read(str(path))
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # Converting trusts the indices, and would crash on wrong ones.
        matrix = scipy.sparse.coo_array(matrix)
    if matrix.shape != (matrix.shape[0],) * 2 or matrix.dtype.kind == "c":
        raise UsageError(
            f"{path} holds {' × '.join(map(str, matrix.shape))} values of type {matrix.dtype}, "
            "but an adjacency matrix is square and real. Save the edges as a table instead."
        )
    check_memory(100 * matrix.shape[0], f"The {matrix.shape[0]:,} nodes of {path}", "Use fewer.")
    matrix.eliminate_zeros()
    ends = {"source": matrix.row + first, "target": matrix.col + first}
    nodes = pa.table({"node": np.arange(matrix.shape[0]) + first})
    return pa.table(ends | {"weight": matrix.data.astype(np.float64)}), nodes
