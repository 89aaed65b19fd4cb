"""A trained model and its data. Whatever predicts, embeds or explains does so through one."""

import warnings
from typing import Any

import pyarrow as pa
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.loaders import EvaluationLoader, Share
from datamodules.errors import UsageError
from zoo.base.steps import Output, Steps


class Predictor:
    """Needs no parser and no `Trainer`: it runs where the model is, in the model's precision.

    Attributes:
        data: The model's view of the data, as `attach` gave it.
    """

    def __init__(self, model: Steps, data: GraphDataModule) -> None:
        self.model, self.data = model, data

    @staticmethod
    def of(model: Steps, data: Any) -> "Predictor":
        """For a data module, or whatever `PyGDataset` takes."""
        if model.spec is None:
            raise UsageError("The model has no weights yet. Fit it, or load a checkpoint.")
        if not isinstance(data, GraphDataModule):
            from datamodules.sources.pyg.module import PyGDataset

            data = PyGDataset(data)
        view = model.attach(data)
        for sentence in view.warnings:
            warnings.warn(sentence, stacklevel=3)
        return Predictor(model, view)

    @property
    def is_first(self) -> bool:
        """Whether this process gets the rows. A job's other processes only help to compute them."""
        return True

    def vectors(self) -> Tensor:
        """Each item's embedding, on the CPU."""
        return self._all_rows("vectors")

    def predict(self, probabilities: bool = False, threshold: float | None = None) -> Tensor:
        """Each item's class number (or class probabilities), value, or vector, on the CPU."""
        task, options = self.model.task, {} if threshold is None else {"threshold": threshold}
        task.check_options(**options)
        predictions = self._all_rows("predictions")
        return predictions if probabilities else task.decide(predictions, **options)

    def table(self, **options: object) -> pa.Table | None:
        """What `zoo predict` writes, with the task's `table_options`, in the first process."""
        self.model.task.check_options(**options)
        rows = self._all_rows("table")
        if not self.is_first:
            return None
        with self.model.evaluating():
            return self.model.task.table_of(self.data, rows, **options)

    def _all_rows(self, wanted: Output) -> Tensor:
        model, data = self.model, self.data
        assert data.needs is not None
        layerwise = data.fanout is not None
        loader = EvaluationLoader.of_all_nodes(
            data.sampler, model.encoder.needs, layerwise, Share(0, 1)
        )
        with model.evaluating():
            return model.answer(loader.batch.to(model.device, model.dtype), wanted)
