"""FedProx: before each step, adds mu * (parameter - the round's global weights) to each gradient."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch.optim import Optimizer

from fedring._errors import InputError
from fedring._torch.masters import Masters
from fedring._torch.optimizers import stepped_by


class ProximalTerm:
    """The term for one round. Make it while the parameters hold the round's global weights."""

    def __init__(self, parameters: Mapping[str, torch.Tensor], masters: Masters, mu: float) -> None:
        self._parameters = parameters
        self._masters = masters
        self._mu = mu
        self._global_weights = {
            id(each): each.detach().clone() for each in (*parameters.values(), *masters.copies.values())
        }
        self._was_added = False

    @torch.no_grad()
    def add(self, optimizer: Optimizer) -> None:
        # A fused optimizer removes a GradScaler's scale itself, so the term must be scaled too.
        scale = getattr(optimizer, "grad_scale", None)
        for parameter in stepped_by(optimizer):
            if (gradient := parameter.grad) is None or (origin := self._global_weights_of(parameter)) is None:
                continue
            if gradient.is_sparse:
                parameter.grad = gradient = gradient.coalesce()
                touched = tuple(gradient.indices())
                gradient, distance = gradient.values(), parameter[touched] - origin[touched]
            else:
                distance = parameter - origin
            gradient.add_(distance if scale is None else distance * scale, alpha=self._mu)
            self._was_added = True

    def require_added(self) -> None:
        if not self._was_added and not all(
            torch.equal(p, self._global_weights[id(p)]) for p in self._parameters.values()
        ):
            raise InputError(
                "training.fedprox is set, and no torch.optim.Optimizer has stepped the model; "
                "read run.proximal_mu, pass join no optimizer, and add the term to the gradients yourself"
            )

    def _global_weights_of(self, stepped: torch.Tensor) -> torch.Tensor | None:
        if id(stepped) in self._global_weights:
            return self._global_weights[id(stepped)]
        if not (names := self._masters.names_in(stepped)):
            return None
        # `stepped` is a flat master, or a master made in this round. Build its global weights from those of its
        # parameters, each at the offset of that parameter's view.
        origin = self._global_weights[id(stepped)] = stepped.detach().clone()
        for name in names:
            view = self._masters.copies[name]
            part = origin.as_strided(view.shape, view.stride(), view.storage_offset() - stepped.storage_offset())
            part.copy_(self._global_weights.get(id(view), self._global_weights[id(self._parameters[name])]))
        return origin
