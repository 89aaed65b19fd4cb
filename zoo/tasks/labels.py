"""A task's loss on a whole part of the split, for what is fitted outside the training loop."""

import math

import numpy as np
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from zoo.tasks.base import Metric, Task


class Labels:
    """The labelled nodes of one stage, and the task's loss as a function of their scores."""

    def __init__(self, task: Task, data: GraphDataModule, stage: str) -> None:
        self.task, self.data, self.sampler = task, data, data.sampler
        self.nodes, target, weight = data.examples.evaluation(stage)
        self.target = torch.tensor(target)
        self.weight = torch.ones(len(target)) if weight is None else torch.tensor(weight)

    def keep_at_most(self, count: int) -> None:
        rows = np.sort(np.random.default_rng(0).permutation(len(self.nodes))[:count])
        self.nodes, self.target = self.nodes[rows], self.target[rows]
        self.weight = self.weight[rows]

    def loss(self, scores: Tensor) -> Tensor:
        """The mean over the nodes. One row of `scores` stands for all."""
        losses = self.task.losses(scores.float().cpu().expand(len(self.nodes), -1), self.target)
        return (losses * self.weight).sum() / self.weight.sum()

    def best_constant(self, width: int) -> Tensor:
        scores = torch.zeros(width, requires_grad=True)
        search = torch.optim.LBFGS([scores], max_iter=100, line_search_fn="strong_wolfe")

        def evaluate() -> Tensor:
            loss = self.loss(scores)
            (scores.grad,) = torch.autograd.grad(loss, scores)
            return loss

        search.step(evaluate)
        return scores.detach()

    def slopes(self, scores: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's first and second derivative of the loss, along each row of `basis`."""
        steps = torch.zeros(len(self.nodes), len(basis), requires_grad=True)
        total = self.loss(scores.detach().cpu() + steps @ basis) * len(self.nodes)
        (first,) = torch.autograd.grad(total, steps, create_graph=True)
        second = torch.zeros_like(steps)
        for index, column in enumerate(first.unbind(1) if first.requires_grad else ()):
            (row,) = torch.autograd.grad(column.sum(), steps, None, True, materialize_grads=True)
            second[:, index] = row[:, index].abs()
        # A loss made of straight lines, such as the absolute error, gets plain gradient steps.
        return first.detach(), second if second.any() else torch.ones_like(second)

    def measure(self, metric: Metric, scores: Tensor, rows: Tensor | slice = slice(None)) -> float:
        """A metric over some of the nodes, or NaN where it is undefined."""
        scores, target, weight = scores[rows], self.target[rows], self.weight[rows]
        if metric.measure is None:
            return float((self.task.losses(scores, target) * weight).sum() / weight.sum())
        value = metric.measure(self.task, scores, target)
        return math.nan if value is None else float(value)
