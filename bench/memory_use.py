"""Reads how much memory a trainer holds, including what NCCL and fedring allocate outside PyTorch."""

import os
from pathlib import Path

import torch


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def used_on(device: torch.device, ranks: int) -> int:
    """Return one rank's share of what the driver counts as used, or 0 for the CPU."""
    if device.type == "cpu":
        return 0
    free, total = torch.cuda.mem_get_info(device)
    return (total - free) // len(range(device.index, ranks, torch.cuda.device_count()))
