"""`zoo explain`: which columns and neighbours drive predictions, as a table or a page."""

from pathlib import Path

from zoo.cli.parser import checkpoint_parser
from zoo.runs.libraries import load_libraries


def main(args: list[str]) -> None:
    parser = checkpoint_parser("explain", "Show which columns and neighbours drive predictions.")
    add = parser.add_argument
    about = "the nodes or graphs to explain; without it, the model overall"
    add("--nodes", "--graphs", nargs="+", action="extend", metavar="ID", help=about)
    add("--at", metavar="DATE", help="a question's time; by default just after the latest row")
    add("--output", type=Path, required=True, help="a .csv, .parquet or .html file")
    options, rest = parser.parse_known_args(args)
    load_libraries()

    from zoo.reports.explaining import explanation_table

    flags = ["--ckpt_path", options.ckpt_path, *rest]
    flags += [f"--at={options.at}"] if options.at else []
    explanation_table(flags, options.nodes or [], options.output)
