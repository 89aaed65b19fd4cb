"""The examples of classification and regression."""

from functools import cached_property

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.batching.examples import Examples, Items
from datamodules.core.scaling import FAR_FROM_ZERO
from datamodules.core.spec import GraphSpec
from datamodules.core.target_kinds import TargetKind, known
from datamodules.errors import UsageError


class LabelledRows(Examples):
    def __init__(self, data: GraphDataModule) -> None:
        self.data = data
        self.batch_size = data.batch_size or (1024 if data.fanout else None)
        self.constant = self.batch_size is None
        self._shuffled: tuple[tuple[int, int], np.ndarray] | None = None

    def num_steps(self) -> int:
        count = len(self._labelled("train"))
        if count == 0:
            raise UsageError("No training node has a target, so there is nothing to learn from.")
        return 1 if self.batch_size is None else -(-count // self.batch_size)

    def training(self, seed: int, epoch: int, step: int) -> Items:
        if self.batch_size is None:
            nodes = self._labelled("train")
        else:
            if self._shuffled is None or self._shuffled[0] != (seed, epoch):
                rng = np.random.default_rng([seed, epoch])
                self._shuffled = (seed, epoch), rng.permutation(self._labelled("train"))
            nodes = self._shuffled[1][step * self.batch_size : (step + 1) * self.batch_size]
        return self._items(nodes)

    def evaluation(self, stage: str) -> Items:
        return self._items(self._labelled(stage))

    def _labelled(self, stage: str) -> np.ndarray:
        data = self.data
        target, spec, nodes = data.dataset.target, data.spec, getattr(data.parts, stage)
        nodes = data.dataset.structure.in_order(nodes[data.dataset.labelled[nodes]])
        if len(nodes) and target is not None and not _fits(target.values[nodes], spec):
            learnt = f"{spec.num_classes} classes" if spec.class_names else "a regression"
            learnt = f"{len(spec.targets)} targets ({spec.task})" if spec.targets else learnt
            raise UsageError(f"The model learnt {learnt}, and this graph's target does not fit.")
        return nodes

    @cached_property
    def _target_type(self) -> type:
        target = self.data.dataset.target
        if target is None or target.kind.discrete:
            return np.int64
        columns = (column[known(column)] for column in np.atleast_2d(target.values.T))
        far = (abs(c.mean()) > FAR_FROM_ZERO * c.std() for c in columns if len(c))
        return np.float64 if target.values.dtype == np.float64 and any(far) else np.float32

    def _items(self, nodes: np.ndarray) -> Items:
        whole, weights = self.data.dataset.target, self.data.weight_of_class
        if whole is None:
            return Items(nodes, np.zeros(0, dtype=np.float32))
        target = whole.values[nodes].astype(self._target_type)
        weight = None if weights is None else weights[target]
        if whole.kind.several:
            weight = known(target).sum(1, dtype=np.float32)
        if whole.bounds is not None:
            target = np.stack([target, whole.bounds[nodes]], axis=-1)
        return Items(nodes, target, weight)


def _fits(target: np.ndarray, spec: GraphSpec) -> bool:
    classes = spec.targets[0].get("classes") if spec.targets else spec.class_names
    return (
        TargetKind.of(target) is TargetKind.having(bool(classes), bool(spec.targets))
        and (not spec.targets or target.shape[1] == len(spec.targets))
        and (not classes or target.max() < len(classes))
    )
