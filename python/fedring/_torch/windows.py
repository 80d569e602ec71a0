"""Cuts tensors into windows, so that arithmetic on a large tensor needs no temporary of that tensor's size."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from fedring._torch.shards import local_of

_MOST_ELEMENTS = 1 << 20


def windows(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Yield views of the same window of each tensor, or of this rank's shard of it. Those have one shape."""
    tensors = tuple(map(local_of, tensors))
    first = tensors[0]
    if first.numel() <= _MOST_ELEMENTS:
        yield tensors
    elif len(first) == 1:
        yield from windows(*(each[0] for each in tensors))
    else:
        rows = max(_MOST_ELEMENTS // first[0].numel(), 1)
        for start in range(0, len(first), rows):
            yield from windows(*(each[start : start + rows] for each in tensors))
