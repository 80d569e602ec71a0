"""Makes gradient accumulation in a ring give the same result with and without `no_sync`.

Without `no_sync`, each backward pass ends in a reduction, because the script may be about to clip and step. But a sum
of means weights the members separately for each batch, whereas one mean of their sums weights them by all their
samples. So if another backward pass starts before any step, the mean is *taken back*: the member's own gradient
replaces the mean, and the next reduction covers both batches.
"""

from __future__ import annotations

import torch


class LastMean:
    """The mean gradients that the last reduction left in the parameters."""

    def __init__(self, parameters: list[torch.Tensor], weight: int, members: int) -> None:
        self.weight = weight
        """The weight that this member's own gradient had in the mean."""
        self.members = members
        self._parameters = parameters
        self._means = [(each.grad, 0 if each.grad is None else each.grad._version) for each in parameters]
        self._offsets: list[torch.Tensor | None] = []  # For each parameter: the mean minus the own gradient.

    def is_intact(self) -> bool:
        """Whether the script has neither changed nor cleared the means.

        Clearing a gradient through its `.data` does not change its version, so gradients of all zeros count as cleared.
        """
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
        """Undo `replace_by_own`, and keep whatever backward has added to the gradients since.

        This is needed when a member that contributed to the mean takes no part in the next reduction.
        """
        for parameter, offset in zip(self._parameters, self._offsets, strict=True):
            if offset is not None:
                parameter.grad = offset if parameter.grad is None else parameter.grad.add_(offset)
