"""`zoo embed`: node vectors from any checkpoint, their communities, and pooled vectors."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from datamodules.errors import UsageError, check_range
from zoo.cli.libraries import load_libraries
from zoo.cli.parser import checkpoint_parser

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from datamodules.base import GraphDataModule


def main(args: list[str]) -> None:
    options, rest = _parse(args)
    load_libraries()

    import torch

    from zoo.outputs import embeddings
    from zoo.outputs.tables import check_output, check_spares_inputs
    from zoo.runs.assembly import restore

    check_output(options.output)
    if options.similarities:
        check_output(options.similarities)
    model, datamodule, trainer = restore(["--ckpt_path", options.ckpt_path, *rest])
    for output in (options.output, options.similarities):
        check_spares_inputs(output, datamodule)
    groups = None
    if options.group_by and not (options.communities and options.group_by == "community"):
        groups = embeddings.node_groups(datamodule, options.group_by)
    model.predicts = "embeddings"
    gathered = trainer.predict(model, datamodule=datamodule)
    if trainer.is_global_zero:
        assert gathered is not None
        _write(
            torch.as_tensor(gathered[0]).float().contiguous().numpy(), datamodule, groups, options
        )


def _parse(args: list[str]) -> tuple[Namespace, list[str]]:
    parser = checkpoint_parser("embed", "Write each node's vector, or one for each group of nodes.")
    add = parser.add_argument
    add("--output", type=Path, required=True, help="a .csv or .parquet file")
    add("--communities", type=int, metavar="K", help="cluster the nodes into K communities")
    add(
        "--pool",
        type=str.lower,
        choices=("mean", "sum", "max"),
        help="write one vector per group, or without --group_by one for the whole graph",
    )
    add(
        "--group_by",
        metavar="COLUMN",
        help="a column of the node table, or class, component or community; pools by the mean "
        "unless --pool says otherwise",
    )
    add("--similarities", type=Path, metavar="FILE", help="also write each two groups' cosine")
    options, rest = parser.parse_known_args(args)
    check_range("--communities", options.communities, at_least=1)
    if options.communities and options.pool and not options.group_by:
        options.group_by = "community"
    if options.similarities and not options.group_by:
        raise UsageError("--similarities compares groups, so it needs --group_by.")
    if options.similarities and options.similarities.resolve() == options.output.resolve():
        raise UsageError("--similarities and --output must be different files.")
    return options, rest


def _write(
    vectors: "np.ndarray",
    datamodule: "GraphDataModule",
    groups: "pa.Array | None",
    options: Namespace,
) -> None:
    import pyarrow as pa

    from zoo.outputs import embeddings
    from zoo.outputs.tables import node_table, write_table

    columns = embeddings.vector_columns(vectors)
    if options.communities:
        found = columns["community"] = embeddings.find_communities(vectors, options.communities)
        for name, value in embeddings.community_metrics(datamodule, found).items():
            print(f"{name}: {value:.4f}")
        groups = pa.array(found) if groups is None else groups
    tables = {}
    if options.pool or options.group_by:
        groups = pa.repeat("all", len(vectors)) if groups is None else groups
        table, pooled = embeddings.pool(vectors, groups, options.pool or "mean")
        for name, column in embeddings.vector_columns(pooled).items():
            table = table.append_column(name, pa.array(column))
        tables[options.output] = table
        if options.similarities:
            tables[options.similarities] = embeddings.similarity_table(table["group"], pooled)
    else:
        tables[options.output] = node_table(datamodule, columns)
    for path, table in tables.items():
        write_table(table, path)
        print(f"Wrote {len(table):,} rows to {path}")
