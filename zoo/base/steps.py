"""The one place with step logic: training, evaluation and prediction."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.batching.sampler import Layerwise, Sampler
from datamodules.core.adjacency import Adjacency
from datamodules.core.checks import oversized_inputs
from datamodules.errors import UsageError
from zoo.base.building import Building
from zoo.nn import Encoder
from zoo.nn.mixture import Ensemble
from zoo.nn.region import Inputs, Region
from zoo.storage.records import Start
from zoo.training import accumulation, internals, optimizers
from zoo.training.distributed import (
    collect_rows,
    from_first,
    refusing_together,
    touch_every_weight,
)
from zoo.training.layerwise import layer_by_layer
from zoo.training.machine import ALONE, Machine

Output = Literal["predictions", "vectors", "table"]


class NonFiniteLoss(RuntimeError):
    """Training has diverged."""


class Steps(Building):
    #: What `Trainer.predict` returns.
    predicts: Output = "predictions"
    #: Where the inputs of the training items lie, if intervals widen with the distance from it.
    region: Region | None = None
    calibrates: bool
    start: Start | None
    _training_losses: list[Tensor]
    _watched: set[str]
    #: How many processes are running the present code in step.
    _in_step = 1

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    def on_fit_start(self) -> None:
        # `zoo.load` returns a model in evaluation mode, and Lightning leaves the mode alone.
        if not self.training:
            self.train()
        # Any other calibration was fitted to weights that are about to change.
        self.task.calibration = self.task.uncalibrated(self._datamodule().in_use)
        if self.spec and not (data := self._datamodule().in_use).is_as_trained:
            self.spec = replace(self.spec, origin=data.origin())
        # An epoch measures only what is drawn, or what a callback or the scheduler watches.
        watchers = [self.task, *self.trainer.callbacks, *self.trainer.lr_scheduler_configs]  # type: ignore[attr-defined]
        keys = {getattr(watcher, "monitor", None) for watcher in watchers}
        self._watched = {*self.task.curves, *(n for n in self.task.metrics if f"val/{n}" in keys)}

    def configure_optimizers(self) -> Any:
        # Lightning cannot clip gradients for an optimiser that unscales them itself.
        trainer = internals.trainer_of(self)
        clips = trainer is not None and trainer.gradient_clip_val
        may_fuse = self.device.type in ("cpu", "cuda") and not clips
        optimizer = optimizers.build_optimizer(self.settings, self.parameter_groups(), may_fuse)
        if self.start and "encoder.added_head.weight" in self.start["new"] and not self._is_frozen:
            # Vectors that were learnt without labels do not survive a first step of full size.
            optimizers.warm_up(optimizer, lambda: self.global_step)
        if self.hparams["lr_scheduler"] is None:
            return optimizer
        task = self.task
        scheduler = optimizers.build_scheduler(self.settings, optimizer, task.monitor, task.mode)
        if trainer is not None and isinstance(scheduler["scheduler"], ReduceLROnPlateau):
            scheduler["frequency"] = trainer.check_val_every_n_epoch or 1
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        optimizers.step_scheduler(scheduler, metric)

    def forward(self, batch: Batch, embed: bool = False) -> Tensor:
        """The encoder's output, in at least single precision."""
        return self.output_of(self.encoder, batch, embed)

    def output_of(self, encoder: Encoder, batch: Batch, embed: bool = False) -> Tensor:
        """The same of any encoder that reads this model's batches."""
        if isinstance(batch.graph, Layerwise):
            machine = Machine.of(self.trainer) if self._in_step > 1 else ALONE
            output = layer_by_layer(encoder, batch.graph, self.device, self.dtype, embed, machine)
        else:
            output = encoder(batch.graph, embed)
        return output if output.dtype == torch.float64 else output.float()

    @contextmanager
    def sharing_tables(self, trainer: Trainer) -> Iterator[None]:
        """For work that every process of the job does in step. A callback may run on one alone."""
        self._in_step = trainer.world_size
        try:
            yield
        finally:
            self._in_step = 1

    @property
    def has_doubt(self) -> bool:
        """Whether it can tell for each item how sure it is."""
        return self.region is not None or isinstance(self.encoder, Ensemble)

    def with_doubt(self, batch: Batch) -> Tensor:
        """Each output, then the item's distance from training, then each member's output.

        These lie along a third axis. The distance is 0 where it is not known.
        """
        if isinstance(self.encoder, Ensemble):
            members: Any = self.encoder.members
            each = torch.stack([self.output_of(member, batch) for member in members], -1)
            output = each.mean(-1)
        else:
            output = self(batch)
            each = output[..., None][..., :0]
        distance = torch.zeros_like(output)
        if self.region is not None:
            distance += self.output_of(Inputs(self.encoder.needs, self.region), batch).to(output)
        return torch.cat([output[..., None], distance[..., None], each], -1)

    def scores(self, batch: Batch) -> Tensor:
        """The items' scores in an evaluation. Amounts come with any doubt, for their intervals."""
        if not (self.has_doubt and self.task.wants.values):
            return self.task.scores(self.task.run_encoder(self, batch).to(self.device), batch)
        parts = self.with_doubt(batch).to(self.device).unbind(-1)
        return torch.stack([self.task.scores(part, batch) for part in parts], -1)

    def outputs_of(self, sampler: Sampler, nodes: np.ndarray, embed: bool = False) -> Tensor:
        """The exact raw outputs of some sorted nodes, as in evaluation, on the CPU."""
        with self.evaluating():
            return self(Batch(Layerwise(sampler, nodes), None, torch.empty(0)), embed)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Without noise and without gradients, for a while."""
        was_training = self.training
        try:
            with torch.no_grad():
                self.eval()
                yield
        finally:
            self.train(was_training)

    def loss(self, batch: Batch) -> Tensor:
        """This process's part of a training step's loss."""
        consistency = self.hparams["consistency"]
        if not consistency:
            return self._task_loss(self.task.run_encoder(self, batch), batch)
        samples = self.hparams["consistency_samples"]
        outputs = [self.task.run_encoder(self, batch) for _ in range(samples)]
        loss = torch.stack([self._task_loss(output, batch) for output in outputs]).mean()
        temperature = self.hparams["consistency_temperature"]
        return loss + consistency * self.task.disagreement(torch.stack(outputs), temperature)

    def _task_loss(self, output: Tensor, batch: Batch) -> Tensor:
        return self.task.batch_loss(self.task.scores(output, batch), batch)

    def steps_done(self) -> int:
        """Where the loader takes up an epoch that a Trainer resumed in the middle."""
        return internals.steps_done(self.trainer)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.loss(batch)
        if self.encoder.foreign and self.trainer.world_size > 1:
            loss = loss + touch_every_weight(self)
        # Reading the value here would make an accelerator wait, so the epoch's end does it.
        self._training_losses.append(loss.detach())
        if self.trainer.accumulate_grad_batches > 1:
            return loss * accumulation.loss_factor(self.trainer, batch_idx)
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.trainer.is_last_batch:
            self._log_training_loss()

    def on_train_epoch_end(self) -> None:
        self._log_training_loss()

    def _log_training_loss(self) -> None:
        if losses := self._training_losses:
            loss = torch.stack(losses).mean() if len(losses) > 1 else losses[0].clone()
            losses.clear()
            loss = self._finite("training", self.trainer.strategy.reduce(loss))
            self._log_epoch({"train/loss": loss})

    def _log_epoch(self, metrics: dict[str, Tensor]) -> None:
        """Hand finished values to callbacks and loggers.

        `self.log` would do the same, but its accumulators cost more than a small graph's step.
        """
        if not self.trainer.sanity_checking:
            self.trainer.callback_metrics.update(metrics)
            internals.send_to_loggers(self.trainer, metrics)

    def diverged(self, symptom: str) -> NonFiniteLoss:
        """The error, with its likeliest cause."""
        data = self._datamodule().in_use
        usual = "Lower --model.lr, or scale the features with --data.scaling."
        read = data.dataset
        large = oversized_inputs(
            data.spec, read.rows.features, read.structure.weights(), read.target
        )
        return NonFiniteLoss(f"{symptom}. {large or usual}")

    def _finite(self, stage: str, loss: Tensor) -> Tensor:
        if not math.isfinite(loss):
            raise self.diverged(
                f"The {stage} loss became {loss.item()} in epoch {self.current_epoch}"
            )
        return loss

    def on_validation_model_zero_grad(self) -> None:
        for optimizer in self.trainer.optimizers:  # The model would first search for its weights.
            optimizer.zero_grad()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        with self.sharing_tables(self.trainer):
            self._evaluate("val", batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        with self.sharing_tables(self.trainer):
            self._evaluate("test", batch)

    def _evaluate(self, stage: str, batch: Batch) -> None:
        """A stage is one batch per process. The first one gets all scores, and measures them."""
        trainer, task, data = self.trainer, self.task, self._datamodule().in_use
        collect = partial(collect_rows, trainer.world_size, batch)
        scores, target = collect(self.scores(batch)), collect(batch.target)
        weight = None if batch.weight is None else collect(batch.weight)
        # A plug-in's metric may wait for the other processes, as torchmetrics' classes do.
        if everyone := trainer.world_size > 1 and not type(task).__module__.startswith("zoo."):
            scores, target, weight = from_first((scores, target, weight))
        fitting, metrics = trainer.state.fn == "fit", {}
        names = self._watched if fitting and self._watched else task.metrics
        mixed = torch.is_autocast_enabled(kind := self.device.type)
        with torch.autocast(kind, enabled=False) if mixed else nullcontext():
            with refusing_together(trainer.world_size):
                if trainer.is_global_zero or everyone:
                    metrics = self._measure(stage, scores, target, weight, names)
            if trainer.world_size > 1:
                metrics = {name: torch.as_tensor(value).cpu() for name, value in metrics.items()}
                metrics, task.calibration = trainer.strategy.broadcast((metrics, task.calibration))
            if fitting:
                self._finite("validation", torch.as_tensor(metrics["loss"]))
            if set(names) - metrics.keys():
                metrics |= task.measure_vectors(partial(self._scored_vectors, data), data, stage)
        self._log_stage(stage, metrics)

    def _measure(
        self,
        stage: str,
        scores: Tensor,
        target: Tensor,
        weight: Tensor | None,
        names: Collection[str],
    ) -> dict[str, Tensor | float]:
        task, data, fitting = self.task, self._datamodule().in_use, self.trainer.state.fn == "fit"
        if self.calibrates and stage == "val" and (not fitting or task.calibration_changes(names)):
            task.calibration = task.fit_calibration(scores.cpu(), target.cpu(), data)
        losses = task.losses(task.bare(scores), target)
        loss = losses.mean() if weight is None else (losses * weight).sum() / weight.sum()
        if fitting and not math.isfinite(loss):
            return {"loss": loss}  # The run ends here, and a metric might fail first.
        metrics = {"loss": loss} | task.measure(scores, target, names)
        return metrics if fitting else metrics | task.totals(task.bare(scores), target)

    def _log_stage(self, stage: str, values: Mapping[str, Tensor | float]) -> None:
        task, data = self.task, self._datamodule().in_use
        metrics = {f"{stage}/{name}": torch.as_tensor(value) for name, value in values.items()}
        if self.trainer.state.fn == "fit":
            task.calibration = task.uncalibrated(data)
            if task.monitor not in metrics:
                raise UsageError(
                    f"This run has no {task.monitor}, as when validation holds one class or the "
                    f"metric needs another option. Give --monitor one of {', '.join(metrics)}."
                )
            # A baseline's scores are the same in every epoch.
            own = {f"{stage}/{name}" for name in task.metrics}
            self._log_epoch({key: value for key, value in metrics.items() if key in own})
        else:
            self.log_dict(metrics, batch_size=1)

    def _scored_vectors(self, data: GraphDataModule, edges: Adjacency | None = None) -> Tensor:
        sampler: Any = data.scoring_sampler
        sampler = sampler if edges is None else sampler.with_adjacency(edges)
        return self.outputs_of(sampler, np.arange(len(data.dataset.rows)), not data.wants.links)

    def answer(self, batch: Batch, wanted: Output) -> Tensor:
        """A row for each item, on the CPU. Those for a `table` go to `Task.table_of`."""
        if wanted == "table" and self.has_doubt:
            return self.with_doubt(batch).cpu()
        output = self(batch, wanted == "vectors")
        return (output if wanted == "vectors" else self.task.predictions(output)).cpu()

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        with self.sharing_tables(self.trainer):
            rows = self.answer(batch, self.predicts)
        return collect_rows(self.trainer.world_size, batch, rows)
