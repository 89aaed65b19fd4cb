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
from torch import Tensor

from datamodules.errors import UsageError, check_range
from zoo.config.flags import Flag, Keyword
from zoo.errors import Interrupted, RunFailed
from zoo.experiments import render
from zoo.experiments.auto import verdict
from zoo.experiments.auto.blending import best_of, blend_weights, gain, mixed
from zoo.experiments.auto.candidates import shortlist
from zoo.experiments.auto.preparing import is_same, read_data
from zoo.experiments.auto.race import Race
from zoo.experiments.auto.schedule import Entrant, next_turn
from zoo.experiments.results import write_frame
from zoo.models.constant import Constant
from zoo.registry import MODELS
from zoo.runs import display, score_warnings
from zoo.runs.run import train
from zoo.storage.checkpoint import is_whole
from zoo.storage.folders import RUN_FILES, SEARCH, claiming
from zoo.storage.json_files import read_record, write_record
from zoo.storage.records import FORMAT_VERSION, AutoState, FlagValues, GraphGain, Result
from zoo.storage.upgrade import assumed_arguments
from zoo.tasks.labels import Labels
from zoo.tasks.rivals import rule_scores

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
        self.view, self.task = model.attach(self.data), model.task
        self.metric = self.task.metric(
            self.task.validation_key("--metric", metric or config.monitor or self.task.monitor)
        )
        validation = Labels(self.task, self.view, "val")
        if len(validation.nodes) == 0:
            raise UsageError("The validation split is empty, so there is nothing to choose on.")
        self.race = Race(self.config, self.data, validation, self.metric, home)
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

    def run(self) -> None:
        """Spend what is left of the budget, close, and show the outcome."""
        with self._holding_folder():
            self._resume()
            display.show_notes(self.view)
            score_warnings.show(self.view.warnings)
            self.race.enter(shortlist(self.view, self.task.out_width or 0), self.state["entrants"])
            damaged = self.race.damaged()
            extended = self.budget > self.state["budget"] and next_turn(self.race.entrants)
            if damaged or extended or not self._is_closed():
                self.state["closed"] = False
                self._save()
                for entrant in damaged:
                    self.started += self.race.train_again(entrant)  # It has been paid for once.
                    self._report(entrant)
                while turn := self.race.take_turn(self.started + self.budget):
                    self._report(turn)
                self._close()
            board = pd.read_csv(self.home / verdict.LEADERBOARD)
            self._show(board, read_record(Result, self.home / "result.json"))

    def _report(self, entrant: Entrant) -> None:
        self._save()
        self.race.report(entrant, self._spent, self.budget)

    def _is_closed(self) -> bool:
        """Whether the folder holds a whole blend, with its verdict."""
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
        race, validation = self.race, self.race.validation
        standing = {entrant.name: entrant for entrant in race.standing}
        if len(standing) < 2 or "Constant" not in standing:
            failed = next(entrant for entrant in race.entrants if entrant.error)
            if not (self.home / "best.ckpt").exists():
                (self.home / STATE).unlink()
            raise RunFailed(f"No model could be trained. {failed.name}: {failed.error}")
        scores = {name: race.scores(entrant) for name, entrant in standing.items()}
        alone = {name: scores[name] for name in scores if not standing[name].candidate.uses_graph}
        weights, rival = (
            blend_weights(validation, self.metric, scores["Constant"], each)
            for each in (scores, alone)
        )
        name = self._telling_metric()
        simple = self._simple("val", scores, rival)
        against = best_of(validation, self.task.metric(name), simple)
        # Everything is chosen. From here on the test labels are read.
        members = [
            {
                "model": standing[name].candidate.model,
                "settings": race.model_of(standing[name]).constructor_arguments,
                "weight": weight,
                "run": str((self.home / standing[name].folder).absolute()),
            }
            for name, weight in weights.items()
        ]
        # An earlier blend stays until the new one is complete.
        new = self.home / ".closing"
        shutil.rmtree(new, ignore_errors=True)
        changes: FlagValues = {"model": MODELS.own_name("Blend"), "model.members": members}
        changes |= {"monitor": self.metric.name, "run_dir": str(new), "trainer.max_epochs": 1}
        config = self.config.derive(changes)
        result = train(config, data=self.data, quiet=True, managed=True, logs=self.home).result

        stage = "test" if len(self.view.examples.evaluation("test").nodes) else "val"
        labels = Labels(self.task, self.view, stage)
        outputs = {n: race.outputs(standing[n], labels) for n in {"Constant", *weights, *rival}}
        metric = self.task.metric(f"{stage}/{name}")
        ours = mixed(outputs["Constant"], outputs, weights)
        added = gain(labels, metric, ours, self._simple(stage, outputs, rival)[against])
        if len(alone) > 1 or self.view.dataset.rows.featureless:
            without = (
                f'from "{against}"' if against in self.view.dataset.rivals else f"from {against}"
            )
            text = verdict.sentence(
                added, metric, without, len(labels.nodes), self.data.dataset.structure.unit
            )
        else:
            text = "The time ran out before a model of the columns alone was tried."
        if untried := [each.name for each in race.entrants if not (each.epochs or each.error)]:
            warnings.warn(
                f"The time ran out before {'; '.join(untried)}. To try them, repeat the command "
                "with more --minutes.",
                stacklevel=1,
            )
        with_it, without_it, low, high = (None if pd.isna(value) else value for value in added)
        result["graph_gain"] = GraphGain(
            metric=metric.name,
            with_it=with_it,
            without=without_it,
            low=low,
            high=high,
            sentence=text,
            rival=against,
        )
        result["seconds"] = round(self._spent, 3)
        write_record(result, new / "result.json")
        for name in RUN_FILES:
            (new / name).replace(self.home / name)
        shutil.rmtree(new)
        write_frame(verdict.leaderboard(race, weights, result), self.home / verdict.LEADERBOARD)
        self.state["closed"] = True
        self._save()

    def _simple(
        self, stage: str, scores: dict[str, Tensor], alone: dict[str, float]
    ) -> dict[str, Tensor]:
        """The scores of each rival without the graph. `alone` are the weights of their blend."""
        constant = scores["Constant"]
        columns = {"the columns alone": mixed(constant, scores, alone)} if alone else {}
        return columns | {"a constant": constant} | rule_scores(self.task, self.view, stage)

    def _telling_metric(self) -> str:
        """A loss means little to a reader, so the task's main metric stands in for it."""
        name = self.metric.name.partition("/")[2]
        return self.task.headline(self.view) if self.metric.measure is None else name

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
