"""`zoo bench`: compare methods over data sets and seeds."""

from argparse import Namespace

from datamodules.errors import UsageError, check_range
from zoo.cli.experiment_flags import parse, parser_for
from zoo.runs.errors import RunFailed
from zoo.runs.flags import flag_names

DEFAULT_SEEDS = 5


def main(args: list[str]) -> None:
    parser = parser_for("bench", "Run models × data sets × seeds, and compare them.")
    parser.add_argument("--models", nargs="+", default=[], metavar="M")
    parser.add_argument("--datasets", nargs="+", default=[], metavar="D")
    parser.add_argument("--recipes", nargs="+", default=[], metavar="R")
    parser.add_argument(
        "--configs", nargs="+", default=[], metavar="FILE", help="such as zoo tune's best.yaml"
    )
    repeats = parser.add_mutually_exclusive_group()
    repeats.add_argument(
        "--seeds", type=int, metavar="N", help=f"seeds 0 to N-1 (default: {DEFAULT_SEEDS})"
    )
    repeats.add_argument("--splits", type=int, metavar="N", help="split i with seed i, for i < N")
    parser.add_argument("--metric", metavar="test/NAME", help="ranks; default: the task's main one")
    parser.add_argument("--validation_only", action="store_true", help="never score the test split")
    options, flags = parse(parser, args)
    check_range("--seeds", options.seeds, at_least=1)
    check_range("--splits", options.splits, at_least=1)
    selections = _selections(options, set(flag_names(flags)))

    from zoo.experiments.bench import Benchmark, Entry
    from zoo.experiments.runner import configure
    from zoo.experiments.workers import places

    devices = places(options.devices, options.workers)
    entries = [Entry(configure([*selection, *flags]), recipe) for selection, recipe in selections]
    if options.splits:
        # A data set without that many splits says so now, before any run.
        for entry in entries:
            entry.config.derive({"data.split_index": options.splits - 1})
    count = options.splits or options.seeds or DEFAULT_SEEDS
    failures = Benchmark(
        entries,
        count,
        bool(options.splits),
        options.validation_only,
        flags,
        options.output,
        options.metric,
    ).run(devices)
    print(f"Wrote results.csv and summary.csv, .md and .tex in {options.output}.")
    if failures:
        error = UsageError if all(failure.mistake for failure in failures) else RunFailed
        raise error(
            f"{len(failures)} of {count * len(entries)} runs failed, and repeating the command "
            f"retries them. The first: {failures[0].message}"
        )


def _selections(options: Namespace, given: set[str]) -> list[tuple[list[str], str]]:
    """Each entry's own flags, and the recipe or file that names it."""
    for flag, plural in (("--model", "models"), ("--data", "datasets"), ("--recipe", "recipes")):
        if flag in given:
            raise UsageError(f"zoo bench takes --{plural}, not {flag}.")
    if options.splits and "--data.split_index" in given:
        raise UsageError("--splits sets --data.split_index for each run. Give only one of them.")
    if bool(options.models) != bool(options.datasets):
        raise UsageError("--models and --datasets go together. A recipe names its own.")
    selections = [
        ([f"--model={model}", f"--data={data}"], "")
        for data in options.datasets
        for model in options.models
    ]
    selections += [([f"--recipe={name}"], name.lower()) for name in options.recipes]
    selections += [([f"--config={path}"], path) for path in options.configs]
    if not selections:
        raise UsageError("Give --models and --datasets, or --recipes, or --configs.")
    return selections
