"""One search, from the user's flags to a folder that works as any run's does."""

import json
import shutil
import time
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from datamodules.errors import UsageError, check_range
from zoo.config.flags import Flag, Keyword
from zoo.errors import Interrupted, RunFailed
from zoo.experiments import render
from zoo.experiments.auto import verdict
from zoo.experiments.auto.candidates import shortlist
from zoo.experiments.auto.closing import keep_blend, keep_winner
from zoo.experiments.auto.preparing import choosing_metric, is_same, read_data
from zoo.experiments.auto.race import Race
from zoo.experiments.auto.schedule import Entrant, next_turn
from zoo.experiments.pools.jobs import halting
from zoo.experiments.pools.pool import Pool
from zoo.experiments.results import write_frame
from zoo.experiments.runner import on_device
from zoo.models.constant import Constant
from zoo.runs import display, score_warnings
from zoo.storage.checkpoint import is_whole
from zoo.storage.folders import RUN_FILES, SEARCH, claiming
from zoo.storage.json_files import read_record, write_record
from zoo.storage.records import FORMAT_VERSION, AutoState, Result
from zoo.storage.upgrade import assumed_arguments
from zoo.tasks.methods import task_for

STATE = SEARCH.marker


class Search:
    """Checks the flags and reads the data. `started` is on the monotonic clock."""

    def __init__(
        self,
        flags: Sequence[str | Flag],
        home: Path,
        minutes: float,
        metric: str | None,
        started: float,
    ) -> None:
        check_range("--minutes", minutes, above=0)
        self.home, self.budget, self.started = home, 60 * minutes, started
        config, self.data = read_data(flags)
        if kept := _former_defaults(home / STATE, config.data.arguments, config.given):
            config.admit(dict(kept), "search")
            config, self.data = read_data([*flags, *kept])
        self.config = config
        model = Constant()
        if self.data.wants.pairs:
            self.view = self.data.view()
            model.task = task_for(self.view.spec, None)
        else:
            self.view = model.attach(self.data)
        self.task = model.task
        self.metric = choosing_metric(self.task, self.view, metric or config.monitor)
        if len(self.view.examples.evaluation("val").nodes) == 0:
            raise UsageError("The validation split is empty, so there is nothing to choose on.")
        self.race = Race(self.config, self.data, self.view, self.task, self.metric, home)
        self.state: AutoState = {
            "format_version": FORMAT_VERSION,
            "metric": self.metric.name,
            "seed": config.seed_everything,
            "data": self.view.spec.origin.key,
            "settings": config.as_run(model, self.view)["data"]["init_args"],
            "seconds": 0.0,
            "budget": self.budget,
            "entrants": [],
        }

    @halting()
    def run(self, pool: Pool) -> None:
        """Spend what is left of the budget, close, and show the outcome."""
        with self._holding_folder():
            self._resume()
            display.show_notes(self.view)
            score_warnings.show(self.view.warnings)
            self.race.enter(shortlist(self.view, self.task), self.state["entrants"])
            damaged = self.race.damaged()
            extended = self.budget > self.state["budget"] and next_turn(self.race.entrants)
            if damaged or extended or not self._is_closed():
                with pool.opened([self.config]):
                    self._train(damaged, pool)
                self.race.config = self.config.derive(on_device(self.config, pool.device))
                self._close()
            board = pd.read_csv(self.home / verdict.LEADERBOARD)
            self._show(board, read_record(Result, self.home / "result.json"))

    def _train(self, damaged: list[Entrant], pool: Pool) -> None:
        self.started += pool.queued
        self.state["closed"] = False
        self._save()
        since = time.monotonic()
        for entrant in self.race.train_again(damaged, pool):
            self.started += time.monotonic() - since  # It has been paid for once.
            since = time.monotonic()
            self._report(entrant)
        for entrant in self.race.turns(self.started + self.budget, pool):
            self._report(entrant)

    def _report(self, entrant: Entrant) -> None:
        self._save()
        self.race.report(entrant, self._spent, self.budget)

    def _is_closed(self) -> bool:
        """Whether the folder holds a whole model, with its verdict."""
        files = (self.home / name for name in (*RUN_FILES, verdict.LEADERBOARD))
        if not (self.state.get("closed", True) and all(file.exists() for file in files)):
            return False
        with suppress(UsageError):
            has_verdict = "graph_gain" in read_record(Result, self.home / "result.json")
            return has_verdict and is_whole(self.home)
        return False

    @property
    def _spent(self) -> float:
        return time.monotonic() - self.started

    @contextmanager
    def _holding_folder(self) -> Iterator[None]:
        with claiming(self.home, SEARCH):
            try:
                yield
            except KeyboardInterrupt as stop:
                if self.race.entrants:
                    self._save()
                message = f"Interrupted. Repeat the command, with --run_dir {self.home}, to go on."
                raise Interrupted(getattr(stop, "signal", 2), message) from None

    def _resume(self) -> None:
        if not (self.home / STATE).exists():
            return self._save()
        saved, now = read_record(AutoState, self.home / STATE), json.loads(json.dumps(self.state))
        before = {"--metric": saved["metric"], "--seed_everything": saved["seed"]}
        after = {"--metric": now["metric"], "--seed_everything": now["seed"]}
        for name, value in saved["settings"].items():
            if name not in self.data.path_arguments:
                before[f"--data.{name}"], after[f"--data.{name}"] = value, now["settings"].get(name)
        changed = [flag for flag in before if before[flag] != after[flag]]
        if changed or not is_same(self.view, saved["data"]):
            change = changed[0] if changed else "the graph, a column or the split"
            raise UsageError(
                f"{self.home} holds a search, and {change} has changed since. Repeat its command, "
                "with any --minutes, or choose another --run_dir."
            )
        self.state = saved
        self.started -= saved["seconds"]

    def _save(self) -> None:
        self.state |= {"seconds": round(self._spent, 1), "budget": self.budget}
        self.state["entrants"] = self.race.progress() or self.state["entrants"]
        write_record(self.state, self.home / STATE)

    def _close(self) -> None:
        race = self.race
        names = {entrant.name for entrant in race.standing}
        if not names or (race.validation and (len(names) < 2 or "Constant" not in names)):
            failed = next(entrant for entrant in race.entrants if entrant.error)
            if not (self.home / "best.ckpt").exists():
                (self.home / STATE).unlink()
            raise RunFailed(f"No model could be trained. {failed.name}: {failed.error}")
        # An earlier model stays until the new one is complete.
        new = self.home / ".closing"
        shutil.rmtree(new, ignore_errors=True)
        result, weights = (keep_blend if race.validation else keep_winner)(race, new)
        if untried := [each.name for each in race.entrants if not (each.epochs or each.error)]:
            warnings.warn(
                f"The time ran out before {'; '.join(untried)}. To try them, repeat the command "
                "with more --minutes.",
                stacklevel=1,
            )
        result["seconds"] = round(self._spent, 3)
        write_record(result, new / "result.json")
        for name in RUN_FILES:
            (new / name).replace(self.home / name)
        shutil.rmtree(new)
        write_frame(verdict.leaderboard(race, weights, result), self.home / verdict.LEADERBOARD)
        self.state["closed"] = True
        self._save()

    def _show(self, board: pd.DataFrame, result: Result) -> None:
        print()
        render.show(verdict.as_table(board, self.metric))
        display.show_metrics(result, self.task)
        print(f"\n{result['graph_gain']['sentence']}\n\nSaved in {self.home}")


def _former_defaults(state: Path, now: Mapping[str, Any], given: Container[str]) -> list[Flag]:
    """The data's flags that an earlier search left to defaults which have changed since."""
    if not state.exists():
        return []
    saved = read_record(AutoState, state)
    meant = assumed_arguments(saved, "data")
    then = {name: saved["settings"].get(name, meant[name]) for name in meant.keys() & now.keys()}
    changed = (name for name in then if then[name] != now[name] and f"data.{name}" not in given)
    return [Keyword(f"data.{name}", then[name]) for name in changed]
