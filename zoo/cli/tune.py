"""`zoo tune`: search a model's settings on validation."""

import shlex

from datamodules.errors import check_range
from zoo.cli.experiment_flags import parse, parser_for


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
    check_range("--trials", options.trials, at_least=1)
    check_range("--seeds", options.seeds, at_least=1)

    from zoo.experiments.space import read_overrides
    from zoo.experiments.tune import Search, describe
    from zoo.experiments.workers import places

    devices = places(options.devices, options.workers)
    search = Search.plan(
        flags,
        read_overrides(options.space),
        options.metric,
        seeds=options.seeds,
        trials=options.trials,
        prune=not options.no_pruning,
        output=options.output,
    )
    best = search.run(devices)
    print(f"Best: trial {best.number}, {search.metric} {best.value:.4f} ({describe(best.params)})")
    print(f"Train and test it: zoo fit --config {shlex.quote(str(options.output / 'best.yaml'))}")
