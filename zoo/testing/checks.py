"""Runs named checks, and reports every failure at once."""

from collections.abc import Callable

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from datamodules.base import GraphDataModule
from zoo.module import GraphModule


class ConformanceError(AssertionError):
    """`failures` maps the name of each failed check to the reason."""

    def __init__(self, subject: str, failures: dict[str, str]) -> None:
        lines = "".join(f"\n- {check}: {reason}" for check, reason in failures.items())
        super().__init__(f"{subject} does not conform:{lines}")
        self.failures = failures


def run_checks(subject: str, checks: dict[str, Callable[[], None]]) -> None:
    failures, first = {}, None
    for name, check in checks.items():
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                check()
        except Exception as error:
            kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            failures[name], first = f"{kind}{error}", first or error
    if failures:
        raise ConformanceError(subject, failures) from first


def require(holds: object, reason: str) -> None:
    if not holds:
        raise AssertionError(reason)


def require_close(got: Tensor, expected: Tensor, reason: str) -> None:
    close = got.shape == expected.shape and torch.allclose(got, expected, rtol=1e-4, atol=1e-4)
    require(close, reason)


def fit_briefly(model: GraphModule, data: GraphDataModule, *callbacks: Callback) -> Trainer:
    """Two steps on the CPU, leaving no files."""
    trainer = Trainer(
        accelerator="cpu",
        devices=1,
        max_steps=2,
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, datamodule=data)
    return trainer
