"""What a request to a link model is about: users to make lists for, pairs, or triples."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from datamodules.sources.network_intake import endpoints
from datamodules.sources.table_graph.edges import EdgeColumns
from datamodules.tables.files.formats import TRIPLE
from datamodules.tables.files.table import as_mask, quoted
from datamodules.tables.intake import Intake, check_asked

#: The most rows of an answer.
MAX_LISTED = 1_000_000


def link_options(intake: Intake, ids: list[str] | None, options: Mapping[str, Any]) -> dict:
    """Those of a link task's `table`, with node numbers as its `users` or `pairs`."""
    asked = dict(options)
    if intake.data.wants.triples:
        if "pairs" not in asked:
            raise UsageError(f"This model completes triples. Give --pairs: {', '.join(TRIPLE)}.")
        asked["pairs"] = rows = intake.frame(asked["pairs"], "pairs")
    elif "pairs" in asked:
        asked["pairs"] = rows = read_pairs(intake, asked["pairs"], intake.find)
    else:
        asked["users"] = rows = _users(intake, ids or [])
    count = len(rows) * min(asked.get("top_k", 1), len(intake.rows))
    if count > (limit := max(MAX_LISTED, intake.limits.rows)):
        raise UsageError(f"The answer has {count:,} rows, and the limit is {limit:,}.")
    return asked


def _users(intake: Intake, ids: list[str]) -> np.ndarray:
    check_asked(ids)
    rows, listed = intake.find(ids), intake.data.rounds("predict")[0].users
    if (absent := listed.take(listed.searchsorted(rows), mode="clip") != rows).any():
        raise UsageError(
            f"{quoted(ids[absent.argmax()])} was not known or not active at the time of this "
            "prediction, so the question is not about it."
        )
    return rows


def read_pairs(
    intake: Intake, given: Any, find: Callable[[list[str], int], np.ndarray]
) -> np.ndarray:
    """Shape (pairs, 2). `find` gives the numbers of some ids of one kind of node."""
    table, sides = intake.table(given, "pairs"), []
    names = endpoints(table, _ends(intake.data)).values()
    for name, kind in zip(names, (0, len(intake.indexes) - 1), strict=True):
        column = table.column(table.require(name, "--pairs"))
        column.refuse(as_mask(column.values.is_null()), "is empty. Name a node.")
        sides.append(find(column.text.to_pylist(), kind))
    return np.stack(sides, axis=1)


def example_pair(data: GraphDataModule) -> pd.DataFrame:
    source, destination = (str(data.dataset.rows.own_ids[node]) for node in data.graph.edges[:, 0])
    if data.wants.triples:
        relation = (data.spec.relation_names or ["link"])[0]
        return pd.DataFrame([(source, relation, None)], columns=TRIPLE, dtype="string")
    names = _ends(data).source or "source", _ends(data).destination or "destination"
    return pd.DataFrame([(source, destination)], columns=names)


def _ends(data: GraphDataModule) -> EdgeColumns:
    trained = data.graph.preprocessing.get("edge_columns", {})
    return EdgeColumns(trained.get("source"), trained.get("destination"))
