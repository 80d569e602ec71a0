"""The values that the shared parameters had when the round began, read from the copy that `_core` has on the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from fedring._core import Trainer
from fedring._model import Entry
from fedring._torch.windows import windows

_MOST_CACHED_BYTES = 128 << 20


class GlobalWeights:
    """For one round of weights. `release` it at the round's end, so that `_core` can reuse the memory."""

    def __init__(self, trainer: Trainer, entries: Sequence[Entry], parameters: Mapping[str, torch.Tensor]) -> None:
        self._trainer = trainer
        self._indices = {entry.name: index for index, entry in enumerate(entries)}
        self._parameters = parameters
        self._known: dict[tuple[str, torch.device], torch.Tensor] = {}
        self._room = _MOST_CACHED_BYTES

    def near(self, name: str, device: torch.device) -> torch.Tensor:
        """Return the parameter's global weights: on `device` while the cache has room, and else on the host."""
        if (name, device) not in self._known:
            weights = self._on_host(name)
            if weights.device != device and weights.nbytes <= self._room:
                self._room -= weights.nbytes
                weights = weights.to(device)
            self._known[name, device] = weights
        return self._known[name, device]

    @torch.no_grad()
    def has_moved(self, name: str) -> bool:
        pairs = windows(self._parameters[name], self._on_host(name))
        return not all(torch.equal(now, before.to(now.device)) for now, before in pairs)

    def release(self) -> None:
        self._known.clear()

    def _on_host(self, name: str) -> torch.Tensor:
        weights = self._trainer.global_weights(self._indices[name])
        if not self._parameters[name].is_complex():
            return weights
        is_aligned = weights.data_ptr() % self._parameters[name].itemsize == 0
        return torch.view_as_complex(weights if is_aligned else weights.clone())
