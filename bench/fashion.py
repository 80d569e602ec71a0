"""Fashion-MNIST, from Debian's dataset-fashion-mnist."""

import gzip
from pathlib import Path

import torch

DATA = Path("/usr/share/datasets/fashion-mnist")


def load(part: str, chosen: torch.Tensor | slice) -> tuple[torch.Tensor, torch.Tensor]:
    """Return some images of "train" or "t10k", with pixels from 0 to 1, and their labels."""
    return _read(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[chosen] / 255, labels_of(part)[chosen]


def labels_of(part: str) -> torch.Tensor:
    return _read(f"{part}-labels-idx1-ubyte.gz", 8).long()


def score(model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
    return {"samples": len(labels), "accuracy": (model(images).argmax(1) == labels).double().mean().item()}


def _read(name: str, header_bytes: int) -> torch.Tensor:
    return torch.frombuffer(bytearray(gzip.decompress((DATA / name).read_bytes())), dtype=torch.uint8)[header_bytes:]
