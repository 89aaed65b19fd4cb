"""`zoo embed`: node vectors from any checkpoint, their communities, and pooled vectors."""

from pathlib import Path

from zoo.cli.parser import checkpoint_parser
from zoo.runs.libraries import load_libraries


def main(args: list[str]) -> None:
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
    load_libraries()

    from zoo.runs.embedding import Grouping, write_embeddings

    grouping = Grouping(options.communities, options.pool, options.group_by)
    flags = ["--ckpt_path", options.ckpt_path, *rest]
    write_embeddings(flags, options.output, grouping, options.similarities)
