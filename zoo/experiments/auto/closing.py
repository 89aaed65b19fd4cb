"""Saves a blend or one winner in the folder `new`. It is tested only once it has been chosen."""

import math
from pathlib import Path

import pandas as pd
from torch import Tensor

from zoo.experiments.auto import verdict
from zoo.experiments.auto.blending import best_of, blend_weights, gain, mixed
from zoo.experiments.auto.race import Race
from zoo.experiments.auto.schedule import Entrant
from zoo.registry import MODELS
from zoo.runs.assembly import assemble
from zoo.runs.library_noise import without_noise
from zoo.runs.result import evaluate
from zoo.runs.run import train
from zoo.storage import checkpoint as checkpoints
from zoo.storage.records import FlagValues, GraphGain, Metrics, Result
from zoo.tasks.labels import Labels
from zoo.tasks.rivals import rule_scores


def keep_blend(race: Race, new: Path) -> tuple[Result, dict[str, float]]:
    """The result of the best blend, and its members' weights."""
    validation, task, view = race.validation, race.task, race.view
    assert validation is not None
    standing = {entrant.name: entrant for entrant in race.standing}
    scores = {name: race.scores(entrant) for name, entrant in standing.items()}
    alone = {name: scores[name] for name in scores if not standing[name].candidate.uses_graph}
    weights, rival = (
        blend_weights(validation, race.metric, scores["Constant"], each) for each in (scores, alone)
    )

    def simple(stage: str, scores: dict[str, Tensor]) -> dict[str, Tensor]:
        """The scores of each rival without the graph."""
        constant = scores["Constant"]
        columns = {"the columns alone": mixed(constant, scores, rival)} if rival else {}
        return columns | {"a constant": constant} | rule_scores(task, view, stage)

    # A loss means little to a reader, so the task's main metric stands in for it.
    name = race.metric.name.partition("/")[2] if race.metric.measure else task.headline(view)
    against = best_of(validation, task.metric(name), simple("val", scores))
    members = [
        {
            "model": standing[name].candidate.model,
            "settings": race.model_of(standing[name]).constructor_arguments,
            "weight": weight,
            "run": str((race.home / standing[name].folder).absolute()),
        }
        for name, weight in weights.items()
    ]
    changes: FlagValues = {"model": MODELS.own_name("Blend"), "model.members": members}
    changes |= {"monitor": race.metric.name, "run_dir": str(new), "trainer.max_epochs": 1}
    config = race.config.derive(changes)
    result = train(config, data=race.data, quiet=True, managed=True, logs=race.home).result

    stage = "test" if len(view.examples.evaluation("test").nodes) else "val"
    labels = Labels(task, view, stage)
    outputs = {n: race.outputs(standing[n], labels) for n in {"Constant", *weights, *rival}}
    metric = task.metric(f"{stage}/{name}")
    ours = mixed(outputs["Constant"], outputs, weights)
    added = gain(labels, metric, ours, simple(stage, outputs)[against])
    if len(alone) > 1 or view.dataset.rows.featureless:
        without = f'from "{against}"' if against in view.dataset.rivals else f"from {against}"
        unit = view.dataset.structure.unit
        text = verdict.sentence(added, metric, without, len(labels.nodes), unit)
    else:
        text = "The time ran out before a model of the columns alone was tried."
    result["graph_gain"] = _recorded(metric.name, added, text, against)
    return result, weights


def keep_winner(race: Race, new: Path) -> tuple[Result, dict[str, float]]:
    """The result of the best candidate, which stands alone. A tie goes to the simpler one."""
    winner, metric = race.standing[0], race.metric
    changes = {"run_dir": str(new), "wandb": race.config.wandb}
    config = race.config_of(winner, winner.epochs).derive(changes)
    result = train(
        config, data=race.data, quiet=True, managed=True, compared=True, logs=race.home
    ).result

    key = metric.name.replace("val/", "test/")
    key = key if key in result["metrics"] else metric.name
    rules = {f'"{name}"': own for name, own in result.get("baselines", {}).items()}
    simple = {
        each.name: each
        for each in race.entrants
        if each.score is not None and not each.candidate.uses_graph and each is not winner
    }
    sign = 1 if metric.higher_is_better else -1
    validated = {n: sign * v for n, own in rules.items() if (v := own.get(metric.name)) is not None}
    validated |= {name: each.score or 0 for name, each in simple.items()}
    # The simplest rival, and then the strongest if that is another.
    named = [*validated][:1] + sorted(validated, key=lambda name: -validated[name])[:1]
    rivals = {
        name: _number((rules.get(name) or _scored(race, simple[name], key)).get(key))
        for name in dict.fromkeys(named)
    }
    own = _number(result["metrics"][key])
    text = verdict.winner_sentence(winner.name, race.task.metric(key), own, rivals)
    against = named[-1] if named else ""
    numbers = own, rivals.get(against, math.nan), math.nan, math.nan
    result["graph_gain"] = _recorded(key, numbers, text, against.strip('"'))
    return result, {winner.name: 1.0}


def _scored(race: Race, entrant: Entrant, key: str) -> Metrics:
    """The metrics of its kept weights on the split that `key` names, such as `test/auroc`."""
    config = race.config_of(entrant, entrant.epochs).derive({"trainer.logger": False})
    kept = checkpoints.read(checkpoints.locate(race.home / entrant.folder))
    with without_noise():
        model, data, trainer = assemble(config, kept, data=race.data)
        return evaluate(trainer, model, data, key.partition("/")[0], config.seed_everything)


def _number(value: float | None) -> float:
    return math.nan if value is None else value


def _recorded(metric: str, numbers: tuple[float, ...], text: str, rival: str) -> GraphGain:
    with_it, without, low, high = (None if pd.isna(value) else value for value in numbers)
    return GraphGain(
        metric=metric,
        with_it=with_it,
        without=without,
        low=low,
        high=high,
        sentence=text,
        rival=rival,
    )
