"""The interface between the one LightningModule and a task."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch, Needs
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import Wants
from datamodules.errors import UsageError, check_choice
from zoo.outputs.pictures import Picture
from zoo.tasks.calibration import Calibration

_NEEDS = {"threshold": "a classification model", "coverage": "a regression model"}
_NEEDS |= dict.fromkeys(("pairs", "top_k"), "a link model")


@dataclass(frozen=True)
class Metric:
    """Decorates a task's method of `scores` and `target`, which may return `None` if undefined.

    Attributes:
        percent: Whether it is a fraction that tables show as a percentage.
        name: What it is called, if no attribute can be called so.
        calibrated: Whether calibration changes it. An epoch that measures it calibrates first.
        about: A few plain words on what it measures, which tables show beside it.
    """

    higher_is_better: bool
    percent: bool = False
    measure: Callable[[Any, Tensor, Tensor], Tensor | float | None] | None = None
    name: str = ""
    calibrated: bool = False
    about: str = ""

    def __call__(self, measure: Callable[[Any, Tensor, Tensor], Tensor | float | None]) -> "Metric":
        return replace(self, measure=measure)

    @property
    def meaning(self) -> str:
        """`about`, and which way is better if that is down."""
        return "; ".join(
            filter(None, [self.about, "lower is better" * (not self.higher_is_better)])
        )


class Task(nn.Module):
    """Outputs arrive in single or double precision, whatever the encoder ran in.

    Attributes:
        wants: What the data must provide, the examples of each step included.
        metrics: Every `Metric` of the class, by name. It fills itself.
        monitor: The validation metric that picks the kept epoch.
        also_resets_patience: Measured metrics whose new best also puts early stopping off.
        curves: The metrics that every epoch measures, besides the monitored one.
        headlines: The first of these metrics that a run has ranks it among others.
        out_width: The width that the encoder must give, or `None` for one of its own choice.
        output: The name and shape of `predictions`, for an exported model.
        table_options: The options of `zoo predict` that `table` takes.
        why_not_plain: Why the encoder's output alone would mislead outside the zoo, if it would.
        knows_only_links: Whether the encoder reads no features, so that it knows nothing of a
            node without a link.
        calibration: What `fit_calibration` gave for the kept weights, or nothing.
    """

    wants: ClassVar[Wants]
    loss = Metric(higher_is_better=False, about="the error that training lowers")
    metrics: ClassVar[dict[str, Metric]] = {"loss": loss}
    monitor = "val/loss"
    also_resets_patience: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    headlines: tuple[str, ...] = ("loss",)
    out_width: int | None = None
    output = ("vectors", "(nodes, {width})")
    table_options: tuple[str, ...] = ()
    why_not_plain = ""
    knows_only_links = False

    def __init_subclass__(cls) -> None:
        members = {name: each for base in cls.__mro__[::-1] for name, each in vars(base).items()}
        found = {name: each for name, each in members.items() if isinstance(each, Metric)}
        cls.metrics = {each.name or name: each for name, each in found.items()}
        if "loss" not in cls.metrics:
            raise TypeError(f"{cls.__name__}.loss would never be called. Name it `losses`.")

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__()
        self.spec = spec
        self.calibration: Calibration = {}

    def meet_encoder(self, needs: Needs, width: int) -> Needs:
        """Make any weights that read the encoder's output, and add to what batches must hold."""
        return needs

    def follow(self, data: GraphDataModule) -> None:
        """Take up those options of the data that may change after training."""

    def set_coverage(self, level: float) -> None:
        """The share of true values that intervals should hold."""
        raise UsageError(f"--coverage is for the intervals of regression, not {self.spec.task}.")

    @classmethod
    def metric(cls, key: str) -> Metric:
        """The metric behind a key such as `val/acc`, with that key as its name."""
        return replace(cls.metrics[key.rpartition("/")[2]], name=key)

    @classmethod
    def validation_key(cls, flag: str, name: str) -> str:
        """`val/NAME` for a user's `NAME` or `val/NAME`."""
        if name.lower().startswith("test/"):
            raise UsageError(f"{flag} {name} would choose on the test split. Use val/{name[5:]}.")
        key = name if "/" in name else f"val/{name}"
        return check_choice(flag, key, (f"val/{known}" for known in cls.metrics))

    @property
    def mode(self) -> str:
        """Whether the monitored metric's `max` or its `min` is best."""
        return "max" if self.metric(self.monitor).higher_is_better else "min"

    def headline(self, data: GraphDataModule) -> str:
        """The metric that will rank runs on this data."""
        return self.headlines[0]

    def count(self, data: GraphDataModule, stage: str) -> dict[str, int]:
        """How many items a stage's metrics cover, by their unit."""
        nodes = data.examples.evaluation(stage).nodes
        unit = f"{data.dataset.structure.unit}s"
        return {unit if nodes.ndim == 1 else "pairs": len(nodes)}

    def run_encoder(self, encode: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """What `scores` reads in training and evaluation."""
        return encode(batch)

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        """One row per item."""
        return output if batch.index is None else output.index_select(0, batch.index)

    def bare(self, scores: Tensor) -> Tensor:
        """Without the doubt that amounts may come with, in calibration and for its metrics."""
        return scores[..., 0] if self.wants.values and scores.ndim == 3 else scores

    def batch_loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """This process's share of the mean of `losses`."""
        losses = self.losses(scores, batch.target)
        return (losses if batch.weight is None else losses * batch.weight).sum() * batch.loss_scale

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        """One number per item."""
        raise NotImplementedError

    def measure(
        self, scores: Tensor, target: Tensor, names: Collection[str]
    ) -> dict[str, Tensor | float]:
        """Those of the named metrics that these items define."""
        values = {
            name: metric.measure(self, scores if metric.calibrated else self.bare(scores), target)
            for name, metric in self.metrics.items()
            if metric.measure and name in names
        }
        return {name: value for name, value in values.items() if value is not None}

    def totals(self, scores: Tensor, target: Tensor) -> dict[str, float]:
        """Sums that a stage reports beside its metrics. None of them ranks a model."""
        return {}

    def measure_vectors(
        self, embed: Callable[[], Tensor], data: GraphDataModule, stage: str
    ) -> dict[str, float]:
        """The metrics without a method of their own, which need every node's vector."""
        return {}

    def rule_metrics(self, data: GraphDataModule, stage: str) -> dict[str, dict[str, float]]:
        """The same metrics of simple rules, by what each predicts."""
        return {}

    def uncalibrated(self, data: GraphDataModule) -> Calibration:
        """What holds without validation: it takes the class weights out of the probabilities."""
        return {}

    def begin_calibration(
        self, sample: Callable[[], tuple[Tensor, Tensor]], target: Tensor
    ) -> None:
        """Set what `calibration` takes from training: some items' scores and amounts, and all."""

    def fit_calibration(self, scores: Tensor, target: Tensor, data: GraphDataModule) -> Calibration:
        """Plain values from the validation items, on the CPU."""
        return {}

    def calibration_changes(self, names: Collection[str]) -> bool:
        """Whether any of these metrics depends on the calibration."""
        return any(self.metrics[name].calibrated for name in names)

    def calibrated(self, output: Tensor) -> Tensor:
        """The encoder's output as `predictions` reads it."""
        return output

    def constant(self, target: Tensor) -> Tensor | None:
        """The one row of output that suits these training targets best, for a baseline."""
        return None

    def scores_of(self, answers: Tensor) -> Tensor | None:
        """The uncalibrated output that predicts just these targets, for a baseline."""
        return None

    def other_vectors(self) -> dict[str, tuple[list[str], Tensor]]:
        """By their kind, the names and the vectors of what it has learnt besides the nodes."""
        return {}

    def remarks(self) -> list[str]:
        """Lines on how to read the metrics."""
        return []

    def predictions(self, output: Tensor) -> Tensor:
        return output

    def plain_output(self, output: Tensor) -> Tensor:
        """What `as_module()` returns."""
        return self.predictions(output)

    def decide(self, predictions: Tensor, threshold: float | None = None) -> Tensor:
        """Predictions without their probabilities."""
        return predictions

    def check_options(self, **options: Any) -> list[str]:
        """Refuse what `table` could not do, before any work. Returns lines on how to read it."""
        for name in options.keys() - set(self.table_options):
            raise UsageError(
                f"--{name} needs {_NEEDS.get(name, 'another task')}, "
                f"but this one does {self.spec.task}."
            )
        return []

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        """What `zoo predict` writes, from every node's predictions."""
        raise UsageError(
            f"This {self.spec.task} model predicts nothing. Use `zoo embed` for its vectors."
        )

    def table_of(self, data: GraphDataModule, rows: Tensor, **options: Any) -> pa.Table:
        """`table`, from predictions or from what a model's `with_doubt` gave."""
        if rows.ndim < 3:
            return self.table(data, rows, **options)
        return self.table(data, self.predictions(rows[..., 0]), doubt=rows, **options)

    def deviations(self, doubt: Tensor | None) -> Tensor | None:
        """The standard deviation of each prediction over the members, if there are members."""
        if doubt is None or doubt.shape[-1] == 2:
            return None
        return torch.stack([self.predictions(each) for each in doubt[..., 2:].unbind(-1)]).std(0)

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        """Where the model errs on these items, whose nodes have these degrees."""
        return {}

    def disagreement(self, outputs: Tensor, temperature: float) -> Tensor:
        """How far several noisy passes (the first axis) lie from their consensus."""
        return (outputs - outputs.mean(0).detach()).square().sum(-1).mean()


def tensor_like(values: Any, other: Tensor) -> Tensor:
    # Made on the device, it would wait for all earlier work there.
    return torch.tensor(values, dtype=other.dtype).to(other.device, non_blocking=other.is_cuda)
