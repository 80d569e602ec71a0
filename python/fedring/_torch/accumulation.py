"""Accumulating gradients in a ring without `no_sync`.

Each backward then ends in a mean, as the script may be about to clip and step. But a sum of means weighs the members
anew for each batch, where one mean of their sums weighs them by all their samples. So if a further backward comes
before any step, the member's own gradient takes the mean's place again, and the result is that of `no_sync`.
"""

from __future__ import annotations

import torch


class LastMean:
    """The gradients as a reduction has left them."""

    def __init__(self, parameters: list[torch.Tensor], weight: int, members: int) -> None:
        self.weight = weight
        """Of this member's own gradient."""
        self.members = members
        self._parameters = parameters
        self._means = [(each.grad, 0 if each.grad is None else each.grad._version) for each in parameters]
        self._offsets: list[torch.Tensor | None] = []

    def is_intact(self) -> bool:
        """Clearing a gradient through its `.data` leaves the version as it is, so the values are looked at too."""
        pairs = list(zip(self._parameters, self._means, strict=True))
        if any(p.grad is not mean or (mean is not None and mean._version != version) for p, (mean, version) in pairs):
            return False
        return any(mean is not None and bool(mean.any()) for mean, _ in self._means)

    @torch.no_grad()
    def replace_by_own(self, own: list[torch.Tensor | None]) -> None:
        for parameter, (mean, _), gradient in zip(self._parameters, self._means, own, strict=True):
            parameter.grad = gradient
            self._offsets.append(mean if mean is None or gradient is None else mean.sub_(gradient))
        self._means = []

    @torch.no_grad()
    def put_mean_back(self) -> None:
        """For when members that the mean had are gone. What was added to the own gradient since then stays added."""
        for parameter, offset in zip(self._parameters, self._offsets, strict=True):
            if offset is not None:
                parameter.grad = offset if parameter.grad is None else parameter.grad.add_(offset)
