"""Which of a machine's GPUs a trainer takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedring import _core

if TYPE_CHECKING:
    import torch


def local_rank() -> int:
    """This process's place among the trainers on its machine, from its launcher or else from FEDRING_INDEX."""
    return int(_core.local_rank())


def device() -> torch.device:
    """The GPU of this process's local rank, which becomes PyTorch's current one, or the CPU if there is none."""
    import torch

    if not torch.cuda.is_available():
        return torch.device("cpu")
    # A launcher may show each process only its own GPU.
    chosen = torch.device("cuda", local_rank() % torch.cuda.device_count())
    torch.cuda.set_device(chosen)
    return chosen
