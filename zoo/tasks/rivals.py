"""The data's own simple rules, such as "the same as the last window", scored as a model is."""

import copy
import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.core.target_kinds import known
from zoo.storage.records import Metrics
from zoo.tasks.base import Task


def rule_scores(task: Task, data: GraphDataModule, stage: str) -> dict[str, Tensor]:
    """By rule, the output that gives its answers. Where it has none, the constant's."""
    if not data.dataset.rivals or task.wants.pairs:
        return {}
    nodes, found = data.examples.evaluation(stage).nodes, {}
    constant = task.constant(torch.tensor(data.examples.evaluation("train").target))
    for name, answers in data.dataset.rivals.items():
        has = known(answers[nodes])
        own = task.scores_of(torch.from_numpy(answers[nodes][has]))
        if constant is not None and own is not None and len(nodes):
            found[name] = constant.double().repeat(len(nodes), 1)
            found[name][torch.from_numpy(has)] = own
    return found


def rule_metrics(task: Task, data: GraphDataModule, stages: Iterable[str]) -> dict[str, Metrics]:
    """By rule. A rule states no confidence, so it has no loss and nothing to calibrate."""
    task, found = copy.copy(task), dict[str, Metrics]()
    task.calibration = {}
    names = [name for name, metric in task.metrics.items() if not metric.calibrated]
    for stage in stages:
        rules: dict[str, Mapping[str, Tensor | float]] = {**task.rule_metrics(data, stage)}
        for rule, scores in rule_scores(task, data, stage).items():
            target = torch.tensor(data.examples.evaluation(stage).target)
            rules[rule] = task.measure(scores, target, names) | task.totals(scores, target)
        for rule, values in rules.items():
            found.setdefault(rule, {}).update(
                {f"{stage}/{k}": float(v) if math.isfinite(v) else None for k, v in values.items()}
            )
    return found
