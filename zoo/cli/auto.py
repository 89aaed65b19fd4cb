"""`zoo auto`: the best model for a graph, within a time budget."""

import time
from pathlib import Path

from zoo.cli.experiment_flags import add_workers, parse
from zoo.cli.parser import Parser
from zoo.runs.libraries import load_libraries


def main(args: list[str]) -> None:
    started = time.monotonic()  # Importing torch is part of the budget.
    parser = Parser(
        "zoo auto",
        usage="zoo auto --data NAME [--data.OPTION VALUE ...] [--minutes N] [--run_dir DIR]",
        description="Try baselines and GNNs on validation, and test the best or their blend.",
        epilog="It takes the --data, --trainer, --seed_everything and --wandb flags of `zoo fit`. "
        "Repeat the command to resume, or to go on with more minutes.",
    )
    add = parser.add_argument
    add("--minutes", type=float, default=5, metavar="N", help="for the whole search (default: 5)")
    add("--metric", metavar="val/NAME", help="what chooses; default: what `zoo fit` would monitor")
    add("--run_dir", type=Path, metavar="DIR", help="default: a new folder in ./runs")
    add_workers(parser)
    options, flags = parse(parser, args)
    load_libraries()

    from zoo.api.keywords import output_folder
    from zoo.experiments.auto.search import Search
    from zoo.experiments.pools.choice import pool_for

    home = output_folder(options.run_dir, "auto")
    pool = pool_for(options.devices, options.workers, options.cluster)
    Search(flags, home, options.minutes, options.metric, started).run(pool)
