"""`zoo predict`: a row for each node, or for a link model each pair."""

from pathlib import Path
from typing import Any

from datamodules.errors import check_range
from zoo.cli.parser import checkpoint_parser


def main(args: list[str]) -> None:
    parser = checkpoint_parser("predict", "Write predictions to a table.")
    add = parser.add_argument
    add("--output", type=Path, required=True, help="a .csv or .parquet file")
    add("--threshold", type=float, metavar="P", help="the positive class's least probability")
    add("--coverage", type=float, metavar="P", help="the share of true values that intervals hold")
    links = parser.add_mutually_exclusive_group().add_argument
    links("--pairs", type=Path, metavar="FILE", help="link models: score these pairs of node ids")
    links("--top_k", type=int, metavar="K", help="link models: list each node's K best new links")
    options, rest = parser.parse_known_args(args)
    check_range("--top_k", options.top_k, at_least=1)
    check_range("--threshold", options.threshold, at_least=0, at_most=1)
    check_range("--coverage", options.coverage, above=0, below=1)

    from zoo.outputs import tables
    from zoo.runs.assembly import restore

    tables.check_output(options.output)
    model, datamodule, trainer = restore(["--ckpt_path", options.ckpt_path, *rest])
    names = ("pairs", "top_k", "threshold", "coverage")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    remarks = model.task.check_options(**given)
    tables.check_spares_inputs(options.output, datamodule, options.pairs)
    gathered: Any = trainer.predict(model, datamodule=datamodule)
    if not trainer.is_global_zero:
        return
    table = model.task.table(datamodule, gathered[0], **given)
    tables.write_table(table, options.output)
    print(*remarks, f"Wrote {len(table):,} rows to {options.output}", sep="\n")
