"""FedProx: before each step, adds mu * (parameter - the round's global weights) to each gradient."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
from torch.optim import Optimizer

from fedring._errors import InputError
from fedring._torch.global_weights import GlobalWeights
from fedring._torch.masters import Masters
from fedring._torch.optimizers import stepped_by
from fedring._torch.windows import windows


class ProximalTerm:
    """The term for one round."""

    def __init__(
        self, parameters: Mapping[str, torch.Tensor], masters: Masters, global_weights: GlobalWeights, mu: float
    ) -> None:
        self._names = {id(each): name for name, each in parameters.items()}
        self._masters = masters
        self._global_weights = global_weights
        self._mu = mu
        self._was_added = False

    @torch.no_grad()
    def add(self, optimizer: Optimizer) -> None:
        # A fused optimizer removes a GradScaler's scale itself, so the term must be scaled too.
        scale = getattr(optimizer, "grad_scale", None)
        for stepped in stepped_by(optimizer):
            for name, weights, gradient in self._parameters_in(stepped):
                origin = self._global_weights.near(name, weights.device)
                if gradient.is_sparse:
                    touched = gradient.indices()
                    weights, origin = weights[tuple(touched)], origin[tuple(touched.to(origin.device))]
                    gradient = gradient.values()
                for now, before, total in windows(weights, origin, gradient):
                    # A master is rounded as its parameter would be, so that one which has not moved is not pulled.
                    distance = now.to(before.dtype).to(now.dtype) - before.to(now.device)
                    total.add_(distance if scale is None else distance * scale, alpha=self._mu)
                self._was_added = True

    def require_added(self) -> None:
        if not self._was_added and any(map(self._global_weights.has_moved, self._names.values())):
            raise InputError(
                "training.fedprox is set, and no torch.optim.Optimizer has stepped the model; "
                "read run.proximal_mu, pass join no optimizer, and add the term to the gradients yourself"
            )

    def _parameters_in(self, stepped: torch.Tensor) -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
        """Yield the name, weights and gradient of each shared parameter that `stepped` is, or is the master of."""
        if stepped.grad is None:
            return
        if stepped.grad.is_sparse:
            stepped.grad = stepped.grad.coalesce()
        if id(stepped) in self._names:
            yield self._names[id(stepped)], stepped, stepped.grad
            return
        for name in self._masters.names_in(stepped):
            master, gradient = self._masters.copies[name], stepped.grad
            offset = master.storage_offset() - stepped.storage_offset()
            if offset == 0 and master.shape == stepped.shape:
                yield name, master, gradient
            elif 0 <= offset < stepped.numel():  # `stepped` is flat, and its gradient is laid out as it is.
                start = gradient.storage_offset() + offset
                yield name, master, gradient.as_strided(master.shape, master.stride(), start)
