"""Checks that the chosen accelerator works, names it, and frees its memory."""

import gc
import os
import warnings
from typing import Any

import torch
from lightning.pytorch import Trainer

from datamodules.errors import UsageError


def usable(accelerator: Any) -> Any:
    """`accelerator`, or `cpu` where `auto` would pick a GPU that torch cannot start."""
    # Lightning asks only for this count, which includes GPUs whose driver is too old.
    if accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.device_count():
        return accelerator
    try:
        torch.cuda.init()
    except RuntimeError as error:
        fault = (
            f"torch {torch.__version__} cannot start the GPU. Update the driver, or install a "
            f"build of torch for the CUDA that `nvidia-smi` shows. The cause: {error}"
        )
        if accelerator != "auto":
            raise UsageError(fault) from error
        warnings.warn(f"The CPU is used, since {fault}", stacklevel=1)
        # Under Lightning's "1", torch goes by the same count, and its optimisers call the driver.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
        return "cpu"
    return accelerator


def described(trainer: Trainer) -> str:
    """Such as `CPU` or `4 × NVIDIA H100`."""
    device = trainer.strategy.root_device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    return name if trainer.world_size == 1 else f"{trainer.world_size} × {name}"


def free_memory() -> None:
    """A finished run and its Trainer refer to each other, so its graph would stay on the device."""
    if torch.accelerator.is_available():
        gc.collect()
