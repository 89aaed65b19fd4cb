"""Methods × data sets × seeds, through the same `train` as `zoo fit`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch import Callback, Trainer

from datamodules.errors import UsageError, check_range, did_you_mean
from zoo import registry
from zoo.config.flags import Flag, flag_names, split
from zoo.config.objects import storable
from zoo.config.resolved import Config
from zoo.errors import RunFailed
from zoo.experiments import render, results
from zoo.experiments.entries import Choice, Entry, entries_of
from zoo.experiments.pools.jobs import Failure, Job, halting
from zoo.experiments.pools.pool import Pool, say
from zoo.experiments.results import Row
from zoo.experiments.resuming import (
    as_begun,
    as_settled,
    data_has_changed,
    differences,
    objects_digest,
)
from zoo.experiments.runner import refuse_shared_weights, run_once
from zoo.experiments.summary import SETTING, headline
from zoo.storage.checkpoint import admit_tasks
from zoo.storage.comparison import identity
from zoo.storage.folders import BENCHMARK, claiming
from zoo.storage.json_files import read_record, write_record
from zoo.storage.records import FORMAT_VERSION, BenchPlan, FailedRun, Result, with_rules
from zoo.tracking.experiment import Experiment

DEFAULT_SEEDS = 5
_REPORTED = ["headline", "data", "variant", "task", "split", "split_index", "direction"]
_REPORTED += ["epochs", "best_epoch", "seconds", "device", "evaluation_digest"]
_FAILURE = "failure.json"


class NeedsScores(Callback):
    """Refuses, before it trains, a run that would leave the benchmark nothing to compare."""

    def __init__(self, test: bool) -> None:
        self.stages = ("val", "test") if test else ("val",)

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        examples = trainer.datamodule.examples  # type: ignore[attr-defined]
        if not any(len(examples.evaluation(stage).nodes) for stage in self.stages):
            empty = "and test splits are" if "test" in self.stages else "split is"
            raise UsageError(
                f"The validation {empty} empty, so there is nothing to compare. Hold some nodes "
                "out: with --data.val_size, in the split column, or in a Data's val_mask."
            )


@dataclass(frozen=True)
class Cell:
    """One run."""

    entry: Entry
    seed: int
    split_index: int | None
    output: Path
    test: bool

    @property
    def folder(self) -> Path:
        kind = "seed" if self.split_index is None else "split"
        return self.output / "runs" / self.entry.name / f"{kind}-{self.seed}"

    @property
    def done(self) -> bool:
        return (self.folder / "result.json").exists() and not (self.folder / _FAILURE).exists()

    @property
    def own(self) -> dict[str, int]:
        """What this run changes in its entry's settings, besides the seed."""
        return {} if self.split_index is None else {"data.split_index": self.split_index}

    def job(self) -> Job:
        entry, names = self.entry, self.entry.names
        experiment = Experiment("bench", self.output.resolve().name, entry.method)
        name = f"{entry.method or names['model']} on {names['data']}, seed {self.seed}"
        work = partial(_train, self.seed, self.test, experiment)
        return Job(name, self, work, entry.config, self.own, self.folder)

    def record(self, failure: Failure) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        message, details, mistake = failure
        content = FailedRun(
            format_version=FORMAT_VERSION, message=message, details=details, mistake=mistake
        )
        write_record(content, self.folder / _FAILURE)

    def row(self) -> Row | None:
        """Its row of results.csv, or `None` while it has neither finished nor failed."""
        row: Row = {"seed": self.seed, "run": self.folder.relative_to(self.output).as_posix()}
        if self.done:
            result = read_record(Result, self.folder / "result.json")
            if result["resumed"]:
                raise UsageError(
                    f"{self.folder} was resumed by zoo fit, so it cannot be compared with the "
                    "other runs. Move it away, and the benchmark runs it again."
                )
            if result["task"] != self.entry.config.data.arguments.get("task"):
                admit_tasks([result["task"]], self.folder, self.entry.config.safe)
            reported = {name: result.get(name) for name in _REPORTED}
            if registry.TASKS.load(result["task"]).wants.links and result["split"] != "time":
                reported["split"] = "random"  # Of the links, whatever divides the nodes.
            return row | self.entry.in_results(reported | {"status": "ok"}) | with_rules(result)
        if (self.folder / _FAILURE).exists():
            message = read_record(FailedRun, self.folder / _FAILURE)["message"]
            failed = {"split_index": self.split_index, "status": "failed", "error": message}
            return row | self.entry.in_results(failed)
        return None


def _train(
    seed: int, test: bool, experiment: Experiment, config: Config, folder: Path, device: str | None
) -> None:
    options = {"test": test, "compared": True, "callbacks": [NeedsScores(test)]}
    run_once(config, seed, folder, device, experiment=experiment, **options)


@dataclass(frozen=True)
class Benchmark:
    """`count` runs of each entry: over seeds, or with `by_split` over split i with seed i."""

    entries: list[Entry]
    count: int
    by_split: bool
    validation_only: bool
    flags: list[str]
    output: Path
    #: What ranks the tables, in place of each task's own choice.
    metric: str | None = None

    @classmethod
    def plan(
        cls,
        flags: Sequence[str | Flag],
        *,
        models: Sequence[Choice],
        datasets: Sequence[Choice],
        recipes: Sequence[str],
        configs: Sequence[str],
        seeds: int | None,
        splits: int | None,
        grid: Any = None,
        same_weights: bool = False,
        **options: Any,
    ) -> "Benchmark":
        """Check every entry's settings before any run."""
        _check_request(flag_names(flags), seeds, splits)
        entries = entries_of(flags, models, datasets, recipes, configs, grid)
        count = splits or seeds or DEFAULT_SEEDS
        for entry in entries if count > 1 and not same_weights else ():
            refuse_shared_weights(entry.config)
        if splits:
            # A data set without that many splits says so now.
            for entry in entries:
                entry.config.derive({"data.split_index": splits - 1})
        spelt = [
            f"--{key}" + ("" if value is None else f"={storable(value)}")
            for key, value in split(flags)
        ]
        return cls(entries, count, bool(splits), flags=spelt, **options)

    @halting()
    def run(self, pool: Pool) -> None:
        """Run what is missing, and write and show the tables. A failed run raises at the end."""
        names = [entry.name for entry in self.entries]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"The benchmark lists {repeated[0]} twice.")
        self._check_metric()
        configs = [entry.config for entry in self.entries]
        with pool.opened(configs), claiming(self.output, BENCHMARK):
            cells = [cell for entry in self._write_plan() for cell in self._cells(entry)]
            failures = self._run_cells(cells, pool)
        print(f"Wrote results.csv and summary.csv, .md and .tex in {self.output}.")
        if failures:
            error = UsageError if all(failure.mistake for failure in failures) else RunFailed
            raise error(
                f"{len(failures)} of {len(cells)} runs failed, and repeating the command "
                f"retries them. The first: {failures[0].message}"
            )

    def _run_cells(self, cells: list[Cell], pool: Pool) -> list[Failure]:
        rows = {cell.folder: cell.row() for cell in cells}
        # Retries go last, so that a run that kills the process cannot hold up the others.
        missing = sorted((c for c in cells if not c.done), key=lambda cell: cell.folder.exists())
        finished = len(cells) - len(missing)
        if finished:
            say(f"Resuming: {finished} of {len(cells)} runs are done.")
        failures, jobs = [], map(Cell.job, missing)
        for job, outcome in pool.spread(lambda: next(jobs, None)):
            cell = job.subject
            if isinstance(outcome, Failure):
                cell.record(outcome)
                failures.append(outcome)
            row = rows[cell.folder] = cell.row()
            results.write_results(_frame(rows), self.output)
            finished += 1
            say(f"[{finished}/{len(cells)}] {_progress(row or {}, self.metric)}")
        runs = _frame(rows)
        results.write_results(runs, self.output)
        for table in results.write_summary(runs, self.output, self.metric):
            render.show(table)
        measured = {key.partition("/")[2] for key in runs.dropna(axis="columns", how="all")}
        if self.metric and not failures and self.metric.rpartition("/")[2] not in measured:
            raise UsageError(f"No run has {self.metric}. Repeat the command with another --metric.")
        return failures

    def _check_metric(self) -> None:
        """An entry that names no task, or only a family, may turn out to have a built-in one."""
        named = {entry.config.data.arguments.get("task") for entry in self.entries}
        built_in = (entry.target for entry in registry.TASKS.built_in)
        tasks = {task for task in named if task is not None}
        tasks |= {
            task for task in built_in if {None, registry.TASKS.load(task).wants.family} & named
        }
        stages = ("", "val/") if self.validation_only else ("", "val/", "test/")
        names = {name for task in tasks for name in registry.TASKS.load(task).metrics}
        keys = [stage + name for stage in stages[::-1] for name in sorted(names)]
        if self.metric is not None and self.metric not in keys:
            raise UsageError(
                f"--metric cannot be {self.metric!r}. {did_you_mean(self.metric, keys)}"
            )

    def _write_plan(self) -> list[Entry]:
        """Record the benchmark, and return its entries under the settings that they began with."""
        path = self.output / BENCHMARK.marker
        plan: BenchPlan = {
            "format_version": FORMAT_VERSION,
            "repeats": "splits" if self.by_split else "seeds",
            "count": self.count,
            "validation_only": self.validation_only,
            "flags": self.flags,
            "metric": self.metric,
            "versions": {name: metadata.version(name) for name in ("gnn-zoo", "torch")},
            "given": {entry.name: list(entry.config.given) for entry in self.entries},
            "objects": {entry.name: objects_digest(entry.config, {}) for entry in self.entries},
            "entries": {},
        }
        old = read_record(BenchPlan, path) if path.exists() else plan
        # An entry without a finished run has nothing to protect, so a typo in it can be put right.
        old["entries"] = {
            name: config
            for name, config in old["entries"].items()
            if any((self.output / "runs" / name).glob("*/result.json"))
        }
        entries, changes = [], list(_changes(old, plan)) if old["entries"] else []
        for entry in self.entries:
            if stored := old["entries"].get(entry.name):
                given = old["given"].get(entry.name, [])
                config, change = as_begun(entry.config, stored, given)
                entry, changes = replace(entry, config=config), [*changes, change]
                if old["objects"].get(entry.name) != objects_digest(entry.config, old):
                    changes.append(f"{entry.name} had another graph or other weights from Python")
            entries.append(entry)
        for change in filter(None, changes):
            raise UsageError(
                f"{self.output} holds a benchmark with other settings: {change}. Repeat its "
                "command, which may gain methods, data sets, values of its grid and seeds, or "
                "choose another --output."
            )
        for entry in entries:
            self._check_data(entry)
        plan["entries"] = {entry.name: identity(entry.config.stored()) for entry in entries}
        write_record(plan, path)
        return entries

    def _check_data(self, entry: Entry) -> None:
        """Runs of one split read the same data, so one reading serves all that agree."""
        done = [cell for cell in self._bare_cells(entry) if cell.done]
        checked = set()
        for cell in done[:1] + done[-1:] if self.by_split else done:
            result = read_record(Result, cell.folder / "result.json")
            key = result.get("trained_on", result["evaluation_digest"])
            if key not in checked and data_has_changed(entry.config.derive(cell.own), result):
                raise UsageError(
                    f"The data has changed since {cell.folder} was trained, so its runs and new "
                    "ones cannot be compared. Choose another --output."
                )
            checked.add(key)

    def _bare_cells(self, entry: Entry) -> list[Cell]:
        splits = [n if self.by_split else None for n in range(self.count)]
        test = not self.validation_only
        return [Cell(entry, n, split, self.output, test) for n, split in enumerate(splits)]

    def _cells(self, entry: Entry) -> list[Cell]:
        cells = self._bare_cells(entry)
        if 0 < len(done := [cell for cell in cells if cell.done]) < len(cells):
            entry = replace(entry, config=as_settled(entry.config, done[0].folder, done[0].own))
        return [replace(cell, entry=entry) for cell in cells]


def _check_request(given: list[str], seeds: int | None, splits: int | None) -> None:
    check_range("--seeds", seeds, at_least=1)
    check_range("--splits", splits, at_least=1)
    for flag, plural in (("--model", "models"), ("--data", "datasets"), ("--recipe", "recipes")):
        if flag in given:
            raise UsageError(f"zoo bench takes --{plural}, not {flag}.")
    if splits and "--data.split_index" in given:
        raise UsageError("--splits sets --data.split_index for each run. Give only one of them.")
    if splits and seeds:
        raise UsageError("--splits gives each split one seed, so it cannot go with --seeds.")


def _changes(old: BenchPlan, new: BenchPlan) -> Iterator[str]:
    yield from differences(old["repeats"], new["repeats"], "repeats")
    yield from differences(old["validation_only"], new["validation_only"], "validation_only")
    if new["count"] < old["count"]:
        yield f"it has {old['count']} {old['repeats']}"
    yield from (f"it includes {name}" for name in old["entries"] if name not in new["given"])


def _frame(rows: dict[Path, Row | None]) -> pd.DataFrame:
    rows = _kept_apart(rows)
    # A failed run never reported its setting, so it takes that of its entry's other runs.
    known = {
        folder.parent: {name: row[name] for name in ("model", "data", "variant", "task", "split")}
        for folder, row in rows.items()
        if row and row["status"] == "ok"
    }
    return results.as_frame([row | known.get(f.parent, {}) for f, row in rows.items() if row])


def _kept_apart(rows: dict[Path, Row | None]) -> dict[Path, Row | None]:
    """Entries that name one setting but score other nodes or labels get a variant each."""
    finished = {folder: row for folder, row in rows.items() if row and row["status"] == "ok"}
    digests: dict[Path, dict[int, str]] = defaultdict(dict)
    settings: dict[tuple[Any, ...], dict[Path, str]] = defaultdict(dict)
    for folder, row in finished.items():
        digests[folder.parent][row["split_index"]] = row["evaluation_digest"]
        settings[tuple(row[key] for key in SETTING)][folder.parent] = row["recipe"] or row["model"]

    def alike(one: Path, other: Path) -> bool:
        return all(digests[other].get(split, own) == own for split, own in digests[one].items())

    suffixes: dict[Path, str] = {}
    for names in settings.values():
        firsts = {
            entry: next(name for other, name in names.items() if alike(entry, other))
            for entry in names
        }
        if len(set(firsts.values())) > 1:
            suffixes |= {entry: f"as in {name}" for entry, name in firsts.items()}
    return rows | {
        folder: row | {"variant": f"{row['variant'] or ''} {suffixes[folder.parent]}".strip()}
        for folder, row in finished.items()
        if folder.parent in suffixes
    }


def _progress(row: Row, chosen: str | None) -> str:
    name = f"{row['recipe'] or row['model']} on {row['data']}, seed {row['seed']}"
    if row["status"] == "failed":
        return f"{name}: failed: {row['error']}"
    measured = (key for key, value in row.items() if value is not None)
    metric = headline(row["task"], measured, chosen, row.get("headline"))
    score = f"{metric.name} {row[metric.name]:.4f}, " if metric else ""
    return f"{name}: {score}{row['epochs']} epochs, {row['seconds']:.1f} s"
