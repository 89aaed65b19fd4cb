"""Tables with two kinds of node. Each kind has its own ids, node table and features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from datamodules.errors import UsageError, did_you_mean
from datamodules.network.bipartite import KINDS, with_kind
from datamodules.sources.table_graph.edges import EdgeList
from datamodules.sources.table_graph.features import FeatureMaker, Made, joined
from datamodules.sources.table_graph.nodes import (
    Numbering,
    id_index,
    node_ids,
    number_ends,
    without_unknown,
)
from datamodules.tables.columns.kinds import Plan
from datamodules.tables.columns.selection import Choice
from datamodules.tables.files.table import Table, folded, quoted

FLAGS = ("--data.nodes", "--data.destination_nodes")


@dataclass(frozen=True)
class Side:
    """One kind of node, numbered from 0.

    Attributes:
        table: Its node table by those numbers.
        taken: The role of each of the table's columns that is in use.
        start: The number of its first node in the whole graph.
    """

    kind: str
    numbering: Numbering
    table: Table | None
    taken: dict[int, str]
    start: int

    @property
    def size(self) -> int:
        return len(self.numbering.ids)

    def has(self, column: str | None) -> bool:
        return self.table is not None and self.table.find(column) is not None

    def padded(self, num_nodes: int) -> Table | None:
        """The table by the whole graph's numbers, with empty rows for the other kind."""
        rows = np.full(num_nodes, -1)
        rows[self.start : self.start + self.size] = np.arange(self.size)
        return self.table and self.table.taking(rows)


def number_sides(
    edges: EdgeList,
    tables: list[Table | None],
    id_column: str | None,
    remembered: list[str | None],
    unknown_nodes: str,
) -> tuple[Numbering, list[Side]]:
    """`remembered` are the names of a trained model's id columns."""
    ends, sides, start = (edges.source, edges.destination), [], 0
    if id_column and not id_column.isdecimal():
        _require_in_any(tables, id_column, "--data.id_column")
    for place, (end, table) in enumerate(zip(ends, tables, strict=True)):
        ids, taken = None, {}
        if table is not None:
            own = id_column and (id_column.isdecimal() or table.find(id_column) is not None)
            index = id_index(
                table, id_column if own else None, remembered[place] or _named(end.name)
            )
            name, other = table.column(index).name, ends[1 - place].name
            if _named(other) and folded(name) == folded(other) != folded(end.name):
                raise UsageError(
                    f"{table.origin} lists the ids {quoted(name)}, which are the edges' "
                    f"{KINDS[1 - place]}s. Pass it as {FLAGS[1 - place]}, or set "
                    "--data.source_column and --data.destination_column."
                )
            ids, taken[index] = node_ids(table.column(index)), "id"
        origin = table.origin if table else ""
        numbering = number_ends([end], ids, origin, unknown_nodes, flag=FLAGS[place])
        sides.append(
            Side(KINDS[place], numbering, table and numbering.aligned(table), taken, start)
        )
        start += len(numbering.ids)
    numbers = np.concatenate([side.numbering.edges for side in sides])
    numbers[1, numbers[1] >= 0] += sides[1].start
    whole = Numbering(
        pa.concat_arrays([with_kind(side.numbering.ids, side.kind) for side in sides]),
        np.concatenate([side.numbering.input_order + side.start for side in sides]),
        numbers,
        edges.weight,
        [note for side in sides for note in side.numbering.notes],
    )
    return without_unknown(whole), sides


def _named(column: str) -> str | None:
    """Columns without a header are called by their positions, which say nothing of the ids."""
    return None if column.isdecimal() else column


def describe_sides(sides: list[Side]) -> list[str]:
    parts = [
        f"{side.size:,} {side.kind}s" + (f" from {side.table.origin}" if side.table else "")
        for side in sides
    ]
    skipped = [note for side in sides if side.table for note in side.table.skipped()]
    return [f"Nodes: {sum(side.size for side in sides):,}, {' and '.join(parts)}", *skipped]


def side_with(sides: list[Side], columns: list[str], flag: str) -> Side:
    """The one kind of node whose table holds these columns."""
    for name in columns:
        _require_in_any([side.table for side in sides], name, flag)
    holders = [side for side in sides if any(map(side.has, columns))]
    if len(holders) > 1:
        raise UsageError(
            f"{flag} must name columns of one kind of node, but both {FLAGS[0]} and {FLAGS[1]} "
            f"have {' or '.join(map(quoted, columns))}. Rename the column in one table, or train "
            "a model for each kind."
        )
    return holders[0]


def _require_in_any(tables: list[Table | None], name: str, flag: str) -> None:
    given = [table for table in tables if table is not None]
    if not given:
        raise UsageError(f"{flag} needs a node table. Pass {' or '.join(FLAGS)}.")
    if all(table.find(name) is None for table in given):
        known = [column for table in given for column in table.names or ()]
        origins = " or ".join(table.origin for table in given)
        remedy = did_you_mean(name, known)
        raise UsageError(f"There is no column {quoted(name)} for {flag} in {origins}. {remedy}")


@dataclass
class SideFeatures:
    """Each kind fills its own features, and has zeros in those of the other.

    Attributes:
        whole: Makes the features if neither kind has a column to use.
    """

    whole: FeatureMaker
    sides: list[Side]

    def maker(self, side: Side) -> FeatureMaker:
        numbering = replace(side.numbering, edges=np.zeros((2, 0), np.int32))
        return replace(self.whole, numbering=numbering, table=side.table, taken=side.taken)

    def fit(
        self, choice: Choice, train: np.ndarray, visible: np.ndarray | None, for_links: bool
    ) -> Plan:
        for option, names in vars(choice).items():
            for name in names or ():
                _require_in_any([side.table for side in self.sides], name, f"--data.{option}")
        plans: list[Plan] = []
        for side in self.sides:
            own: dict[str, Any] = {
                option: names and list(filter(side.has, names))
                for option, names in vars(choice).items()
            }
            rows = train[(train >= side.start) & (train < side.start + side.size)] - side.start
            # The kind without a target has no split, and so nothing that is held out.
            rows = rows if len(rows) else np.arange(side.size)
            plan = self.maker(side).fit(Choice(**own), rows, None, for_links)
            plans.append(plan if for_links else plan | {"structure": None})
        omitted = {name: why for plan in plans for name, why in plan["omitted"].items()}
        if any(plan["columns"] for plan in plans):
            empty: Plan = {"columns": [], "vocabulary": None, "structure": None}
            return empty | {"omitted": omitted, "sides": plans}
        return self._bare.fit(choice, train, visible, for_links) | {"omitted": omitted}

    def apply(self, plan: Plan) -> Made:
        if "sides" not in plan:
            made = self._bare.apply(plan)
            left_out = [
                f"  {quoted(name)}: left out ({why})" for name, why in plan["omitted"].items()
            ]
            return made._replace(notes=left_out[:10] + made.notes)
        num_nodes = len(self.whole.numbering.ids)
        blocks, sources, notes = [], [], []
        for side, own, flag in zip(self.sides, plan["sides"], FLAGS, strict=True):
            if own["columns"] and side.table is None:
                raise UsageError(f"The model needs the {side.kind}s' columns. Pass them as {flag}.")
            parts, names, remarks = self.maker(side).blocks(own)
            mark = np.ones((side.size, 1), np.float32)
            blocks += [_among_zeros(part, side.start, num_nodes) for part in (*parts, mark)]
            other = self.sides[not side.start]
            sources += [f"{side.kind} {name}" if other.has(name) else name for name in names]
            sources.append("kind of node")
            notes += [f"Of the {side.kind}s:", *remarks] if remarks else []
        return joined(blocks, sources, notes, plan)

    @property
    def _bare(self) -> FeatureMaker:
        return replace(self.whole, table=None)


def _among_zeros(block: Any, start: int, num_nodes: int) -> scipy.sparse.csr_array:
    """The block as the rows from `start` on."""
    rows = scipy.sparse.csr_array(block)
    indptr = np.pad(rows.indptr, (start, num_nodes - start - rows.shape[0]), "edge")
    return scipy.sparse.csr_array((rows.data, rows.indices, indptr), (num_nodes, rows.shape[1]))
