"""Checks that the chosen accelerator works, names it, and frees its memory."""

import gc
import os
import warnings
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import MPSAccelerator

from datamodules.errors import UsageError

_NO_DOUBLE = "Apple's GPU (MPS) has no double precision"


def usable(accelerator: Any, precision: Any = None) -> Any:
    """`accelerator`, or `cpu` where `auto` would pick a GPU that cannot do the run."""
    if _is_double_on_mps(accelerator, precision):
        fault = f"{_NO_DOUBLE}. To use it, give --trainer.precision 32-true."
    elif not (fault := _driver_fault(accelerator)):
        return accelerator
    if accelerator != "auto":
        raise UsageError(fault)
    warnings.warn(f"The CPU is used, since {fault}", stacklevel=1)
    return "cpu"


def stored_precision(accelerator: Any, precision: Any) -> Any:
    """The precision in which `accelerator` can run a checkpoint that was trained in `precision`."""
    if not _is_double_on_mps(accelerator, precision):
        return precision
    warnings.warn(
        f"{_NO_DOUBLE}, so the checkpoint runs in single precision. To keep double, give "
        "--trainer.accelerator cpu.",
        stacklevel=1,
    )
    return "32-true"


def _is_double_on_mps(accelerator: Any, precision: Any) -> bool:
    may_be_mps = accelerator in ("auto", "gpu", "mps") or isinstance(accelerator, MPSAccelerator)
    return str(precision).startswith("64") and may_be_mps and MPSAccelerator.is_available()


def _driver_fault(accelerator: Any) -> str:
    # Lightning asks only for this count, which includes GPUs whose driver is too old.
    if accelerator in ("auto", "gpu", "cuda") and torch.cuda.device_count():
        try:
            torch.cuda.init()
        except RuntimeError as error:
            return (
                f"torch {torch.__version__} cannot start the GPU. Update the driver, or install a "
                f"build of torch for the CUDA that `nvidia-smi` shows. The cause: {error}"
            )
    return ""


def spare_the_driver(trainer: Trainer) -> None:
    """Keep a run on the CPU from calling a driver that does not work.

    torch's optimisers ask any available GPU whether it is capturing a graph. Lightning has torch
    count a GPU as available if the machine lists it; this makes torch ask the driver again.
    """
    if trainer.strategy.root_device.type == "cpu":
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"


def described(trainer: Trainer) -> str:
    """Such as `CPU` or `4 × NVIDIA H100`."""
    device = trainer.strategy.root_device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    return name if trainer.world_size == 1 else f"{trainer.world_size} × {name}"


def free_memory() -> None:
    """Free what earlier runs left on the device: they and their errors form reference cycles."""
    if torch.accelerator.is_available():
        gc.collect()
