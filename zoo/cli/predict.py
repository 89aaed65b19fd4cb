"""`zoo predict`: a row for each node, or for a link model each pair."""

from pathlib import Path

from zoo.cli.parser import checkpoint_parser
from zoo.runs.libraries import load_libraries


def main(args: list[str]) -> None:
    parser = checkpoint_parser("predict", "Write predictions to a table.")
    add = parser.add_argument
    add("--output", required=True, help="a .csv or .parquet file, or a database's file or URL")
    add("--table", metavar="NAME", help="the table to write, if --output is a database")
    add("--threshold", type=float, metavar="P", help="the positive class's least probability")
    add("--coverage", type=float, metavar="P", help="the share of true values that intervals hold")
    add("--at", metavar="DATE", help="a question's time; by default just after the latest row")
    about = "the ids to predict for; by default all"
    add("--nodes", "--graphs", nargs="+", action="extend", metavar="ID", help=about)
    about = "link models: score these pairs of node ids, or score and complete these triples"
    add("--pairs", type=Path, metavar="FILE", help=about)
    about = "link models: list each node's K best new links, or each triple's K best ends"
    add("--top_k", type=int, metavar="K", help=about)
    options, rest = parser.parse_known_args(args)
    load_libraries()

    from zoo.runs.predicting import prediction_table

    given = vars(options)
    rest += [f"--at={at}"] if (at := given.pop("at")) else []
    prediction_table(["--ckpt_path", given.pop("ckpt_path"), *rest], given.pop("output"), **given)
