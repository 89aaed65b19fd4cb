"""What a request to a link model is about: users to make lists for, pairs, or triples."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from datamodules.base import GraphDataModule
from datamodules.core.graph import Graph
from datamodules.errors import UsageError
from datamodules.network.neighbourhood import Additions
from datamodules.sources.network_intake import NetworkIntake, Newcomers, endpoints
from datamodules.tables.files.formats import TRIPLE
from datamodules.tables.files.table import as_mask
from datamodules.tables.intake import Scene

#: The most rows of an answer.
MAX_LISTED = 1_000_000


class LinkRequests:
    """Turns a request into the options of a link task's `table`."""

    def __init__(self, intake: NetworkIntake) -> None:
        self.intake, self.data = intake, intake.data
        self.ends = replace(intake.edge_columns, weight=None)
        #: Whether the table of some pairs holds nothing but what their neighbourhoods give.
        self.are_local = intake.graph.item_names is None and not self.ends.time
        # A question's edges come from a database's rows, and a split of triples is fixed.
        if self.data.wants.triples or not isinstance(self.data._read, Graph):
            intake.keywords = ()

    def read(
        self, ids: list[str] | None, inputs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Additions | None]:
        """The options, with the numbers that the additions give to the nodes."""
        intake, asked = self.intake, dict(options)
        if ids is not None and self.data.wants.triples:
            raise UsageError(f"This model completes triples. Give --pairs: {', '.join(TRIPLE)}.")
        if ids is not None and "pairs" in asked:
            raise UsageError("Give either --pairs or the ids to make lists for, not both.")
        more, new = intake.additions(inputs) if inputs else (None, [Newcomers()])
        if (pairs := asked.get("pairs")) is None:
            asked["users"] = rows = intake.asked(ids, new)
        else:
            if isinstance(pairs, list) and all(isinstance(row, list | tuple) for row in pairs):
                pairs = pd.DataFrame(pairs, dtype=object)
            if self.data.wants.triples:
                asked["pairs"] = rows = intake.frame(pairs, "pairs")
            elif "top_k" in asked:
                raise UsageError("Give either --pairs or --top_k, not both.")
            else:
                asked["pairs"] = rows = self._pairs(pairs, new)
        count = len(rows) * min(asked.get("top_k", 1), len(intake.rows))
        if count > (limit := max(MAX_LISTED, intake.limits.rows)):
            raise UsageError(f"The answer has {count:,} rows, and the limit is {limit:,}.")
        return asked, more

    def _pairs(self, given: Any, new: list[Newcomers]) -> np.ndarray:
        table, sides = self.intake.table(given, "pairs"), []
        kinds = (0, len(self.intake.indexes) - 1)
        for name, kind, own in zip(
            endpoints(table, self.ends).values(), kinds, (new[0], new[-1]), strict=True
        ):
            column = table.column(table.require(name, "--pairs"))
            column.refuse(as_mask(column.values.is_null()), "is empty. Name a node.")
            sides.append(self.intake.among(column.text.to_pylist(), kind, own))
        return np.stack(sides, axis=1)

    def joined(self, more: Additions) -> tuple[GraphDataModule, Scene]:
        """All of the data with the additions, and the scene of its every node."""
        intake, known = self.intake, self.intake.neighbourhoods.graph
        intake.limits.check_neighbourhood(known.edges.shape[1])
        known = replace(known, edge_time=intake.graph.edge_time) if self.ends.time else known
        data, size = intake.data_with(_read=more.joined_to(known)), known.num_nodes
        numbers = np.full(len(data.dataset.rows), -1)
        numbers[more.ranks(np.arange(size), size)] = np.arange(size)
        return data, Scene(data.sampler, np.arange(len(numbers)), data.dataset.rows, None, numbers)

    def example(self) -> pd.DataFrame:
        graph, ids = self.intake.graph, self.intake.rows.own_ids
        source, destination = (str(ids[node]) for node in graph.edges[:, 0])
        if self.data.wants.triples:
            relation = (self.data.spec.relation_names or ["link"])[0]
            return pd.DataFrame([(source, relation, None)], columns=TRIPLE, dtype="string")
        names = self.ends.source or "source", self.ends.destination or "destination"
        return pd.DataFrame([(source, destination)], columns=names)
