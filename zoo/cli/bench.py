"""`zoo bench`: compare methods over data sets and seeds."""

from zoo.cli.experiment_flags import parse, parser_for
from zoo.runs.libraries import load_libraries


def main(args: list[str]) -> None:
    parser = parser_for("bench", "Run models × data sets × seeds, and compare them.")
    parser.add_argument("--models", nargs="+", default=[], metavar="M")
    parser.add_argument("--datasets", nargs="+", default=[], metavar="D")
    parser.add_argument("--recipes", nargs="+", default=[], metavar="R")
    parser.add_argument(
        "--configs", nargs="+", default=[], metavar="FILE", help="such as zoo tune's best.yaml"
    )
    parser.add_argument(
        "--grid", metavar="YAML", help="values to cross, as '{model.aggregator: [mean, max]}'"
    )
    repeats = parser.add_mutually_exclusive_group()
    repeats.add_argument("--seeds", type=int, metavar="N", help="seeds 0 to N-1 (default: 5)")
    repeats.add_argument("--splits", type=int, metavar="N", help="split i with seed i, for i < N")
    parser.add_argument("--metric", metavar="test/NAME", help="ranks; default: the task's main one")
    parser.add_argument("--validation_only", action="store_true", help="never score the test split")
    options, flags = parse(parser, args)
    load_libraries()

    from zoo.experiments.bench import Benchmark
    from zoo.experiments.pools.choice import pool_for

    given = vars(options)
    pool = pool_for(given.pop("devices"), given.pop("workers"), given.pop("cluster"))
    for plural, flag in (("models", "--model"), ("datasets", "--data")):
        given[plural] = [("", [f"{flag}={name}"]) for name in given[plural]]
    Benchmark.plan(flags, **given).run(pool)
