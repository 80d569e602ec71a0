"""Chooses which of a machine's GPUs a trainer uses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedring import _core

if TYPE_CHECKING:
    import torch


def local_rank() -> int:
    """Return this process's number among the trainers on its machine, counted from 0.

    The number is the local rank that a launcher such as torchrun gives, or else FEDRING_INDEX, or else 0.
    """
    return int(_core.local_rank())


def device() -> torch.device:
    """Return the device that this trainer should use: the GPU of its `local_rank()`, or the CPU if there is no GPU.

    The GPU also becomes PyTorch's current device.
    """
    import torch

    if not torch.cuda.is_available():
        return torch.device("cpu")
    # A launcher may show each process only its own GPU.
    chosen = torch.device("cuda", local_rank() % torch.cuda.device_count())
    torch.cuda.set_device(chosen)
    return chosen
