"""`zoo tune`: search a model's settings on validation."""

from zoo.cli.experiment_flags import parse, parser_for
from zoo.runs.libraries import load_libraries


def main(args: list[str]) -> None:
    parser = parser_for("tune", "Search the settings of --model on the validation split of --data.")
    parser.add_argument(
        "--trials", type=int, default=50, metavar="N", help="in the whole study (default: 50)"
    )
    parser.add_argument(
        "--seeds", type=int, default=3, metavar="N", help="runs per trial (default: 3)"
    )
    parser.add_argument(
        "--space", metavar="YAML", help="a file or mapping that overrides the model's search space"
    )
    parser.add_argument("--metric", metavar="val/NAME", help="default: the task's main metric")
    parser.add_argument("--no_pruning", action="store_true", help="let every trial finish")
    options, flags = parse(parser, args)
    load_libraries()

    from zoo.experiments.pools.choice import pool_for
    from zoo.experiments.tune import Search

    given = vars(options)
    pool = pool_for(given.pop("devices"), given.pop("workers"), given.pop("cluster"))
    Search.plan(flags, prune=not given.pop("no_pruning"), **given).run(pool)
