"""`fedring.EmbeddingBag`, which pools the rows of a `fedring.Embedding`."""

from __future__ import annotations

import operator
from typing import Any, Literal

import torch
from torch.nn import functional

from fedring._errors import InputError
from fedring._torch.embedding import Embedding


class EmbeddingBag(Embedding):
    """An `Embedding` that gives one row for each bag of keys, as `torch.nn.EmbeddingBag` does.

    mode: a bag's row is the "sum", the "mean" or the "max" of its keys' rows. An empty bag gives zeros.
    include_last_offset: if true, the offsets end with the number of keys.
    padding_idx: a key that is left out of every bag, and never gets a row.
    options: the other arguments of `Embedding`.
    """

    def __init__(
        self,
        dim: int,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(dim, **options)
        if mode not in ("sum", "mean", "max"):
            raise InputError(f"an EmbeddingBag's mode is {mode!r}; expected 'sum', 'mean' or 'max'")
        self.mode = mode
        self.include_last_offset = include_last_offset
        self.padding_idx = None if padding_idx is None else operator.index(padding_idx)

    def forward(
        self, keys: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Pool each row of 2-D `keys`, or the parts of 1-D `keys` that begin at the `offsets`."""
        if self.padding_idx is None:
            rows = super().forward(keys).reshape(-1, self.dim)
            places = torch.arange(len(rows), device=rows.device)
        else:
            is_real = keys != self.padding_idx
            rows = functional.pad(super().forward(keys[is_real]), (0, 0, 1, 0))  # Padding gets row 0.
            places = (is_real.flatten().cumsum(0) * is_real.flatten()).to(rows.device)
        return functional.embedding_bag(
            places.view(keys.shape),
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=None if self.padding_idx is None else 0,
        )
