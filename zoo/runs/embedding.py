"""A checkpoint's vectors as tables, for `zoo embed`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from datamodules.errors import UsageError, check_range
from zoo.config.flags import Flag
from zoo.outputs import embeddings, tables
from zoo.outputs.destinations import check_output
from zoo.predictor import Predictor
from zoo.runs.restored import restore


@dataclass
class Grouping:
    """How nodes are clustered and pooled, as the flags of the same names say."""

    communities: int | None = None
    pool: str | None = None
    group_by: str | None = None

    def __post_init__(self) -> None:
        check_range("--communities", self.communities, at_least=1)
        if self.communities and self.pool and not self.group_by:
            self.group_by = "community"


@dataclass
class Embedded:
    """`table` has a row for each node or group, and `metrics` judge any communities."""

    table: pa.Table
    similarities: pa.Table | None
    metrics: dict[str, float]


def embed(predictor: Predictor, grouping: Grouping, compare: bool = False) -> Embedded | None:
    """With `compare`, also each two groups' similarity. Only a job's first process gets any."""
    data, group_by, groups = predictor.data, grouping.group_by, None
    if group_by and not (grouping.communities and group_by == "community"):
        groups = embeddings.node_groups(data, group_by)
    vectors = predictor.vectors().float().contiguous().numpy()
    if not predictor.is_first:
        return None
    columns, metrics = embeddings.vector_columns(vectors), {}
    if grouping.communities:
        found = columns["community"] = embeddings.find_communities(vectors, grouping.communities)
        metrics = embeddings.community_metrics(data, found)
        groups = pa.array(found) if groups is None else groups
    if not (grouping.pool or group_by):
        others = predictor.model.task.other_vectors()
        table = embeddings.with_others(tables.node_table(data, columns), others)
        return Embedded(table, None, metrics)
    groups = pa.repeat("all", len(vectors)) if groups is None else groups
    table, pooled = embeddings.pool(vectors, groups, grouping.pool or "mean")
    for name, column in embeddings.vector_columns(pooled).items():
        table = table.append_column(name, pa.array(column))
    similarities = embeddings.similarity_table(table["group"], pooled) if compare else None
    return Embedded(table, similarities, metrics)


def write_embeddings(
    flags: Sequence[str | Flag], output: Path, grouping: Grouping, similarities: Path | None = None
) -> None:
    if similarities and not grouping.group_by:
        raise UsageError("--similarities compares groups, so it needs --group_by.")
    if similarities and str(similarities.resolve()).lower() == str(output.resolve()).lower():
        raise UsageError("--similarities and --output must be different files.")
    paths = [output, similarities] if similarities else [output]
    for path in paths:
        check_output(path)
    predictor = restore(flags, *paths, predicts=True)
    if (found := embed(predictor, grouping, compare=bool(similarities))) is None:
        return
    for name, value in found.metrics.items():
        print(f"{name}: {value:.4f}")
    made = [table for table in (found.table, found.similarities) if table is not None]
    for path, table in zip(paths, made, strict=True):
        tables.write_table(table, path)
        print(f"Wrote {len(table):,} rows to {path}")
