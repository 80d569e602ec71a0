"""Finds an optimizer's master weights, and keeps them equal to the global model.

A *master* is an optimizer's own copy of a parameter, usually in fp32 for a 16-bit parameter. The optimizer writes the
master over the parameter at every step. So a new global model would be lost unless the masters receive it too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import torch
from torch.optim import Optimizer

from fedring._errors import InputError
from fedring._torch.optimizers import Optimizers, is_wrapper, stepped_by
from fedring._torch.shards import local_of, storage_of
from fedring._torch.windows import windows

_ROUNDING = 2**-7  # The relative spacing of bf16 numbers. A whole spacing also covers stochastic rounding.


def _is_wider(copy: torch.Tensor, parameter: torch.Tensor) -> bool:
    return copy.is_floating_point() and copy.element_size() > parameter.element_size()


def _could_be_master(copy: torch.Tensor, parameter: torch.Tensor) -> bool:
    """A copy with the same dtype on the same device is more likely part of a second model than a master."""
    return _is_wider(copy, parameter) or copy.device != parameter.device


def _is_copy_of(parameter: torch.Tensor, copy: object) -> bool:
    if not isinstance(copy, torch.Tensor) or copy.shape != parameter.shape or copy.layout != torch.strided:
        return False
    pairs = windows(copy.detach(), parameter.detach())
    return all(torch.allclose(copied.to(weights), weights, rtol=_ROUNDING, atol=0) for copied, weights in pairs)


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(each)


def _refusal(optimizer: Optimizer, names: list[str]) -> InputError:
    return InputError(
        f"{type(optimizer).__name__} steps tensors outside the model, and steps none of {names[:3]}. "
        "If those are master weights, they have to follow the global model: "
        f'name them with join(..., masters={{"{names[0]}": its_master, ...}}), as views if they are one flat tensor'
    )


class Masters:
    """The masters of a module's parameters.

    The script may name the masters. Otherwise a master is recognised by having the shape and the values of a parameter.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        parameters: Callable[[], dict[str, torch.Tensor]],
        named: Mapping[str, torch.Tensor],
    ) -> None:
        self._module = module
        self._parameters = parameters
        self.copies: dict[str, torch.Tensor] = dict(named)
        self.state_keys: set[str] = set()
        """The keys under which an optimizer keeps a master in its per-parameter state."""
        for name, copy in self.copies.items():
            parameter = parameters().get(name)
            if parameter is None:
                raise InputError(f'masters names "{name}", which is not a parameter that is trained and not local')
            if not isinstance(copy, torch.Tensor) or copy.shape != parameter.shape:
                raise InputError(f'the master of "{name}" is not a tensor of the shape {list(parameter.shape)}')

    def names_in(self, stepped: torch.Tensor) -> list[str]:
        """Return the names of the parameters whose masters are `stepped` or are views of `stepped`."""
        return [
            name
            for name, copy in self.copies.items()
            if local_of(copy).numel() and storage_of(copy) == storage_of(stepped)
        ]

    def find(self, optimizers: Optimizers) -> None:
        """Find the masters that the optimizers given to `join` step, and those that any known optimizer hides."""
        for optimizer in optimizers.bases(given_only=True):
            self.match_stepped(optimizer, optimizers.bases())
        self.match_hidden(optimizers)

    def trains_model(self, optimizer: Optimizer, others: list[Optimizer]) -> bool:
        """Whether `optimizer` steps any of the module's parameters, directly or through a master."""
        in_module = {id(each) for each in self._module.parameters()}
        if not any(id(each) in in_module for each in stepped_by(optimizer)):
            self.match_stepped(optimizer, others, is_stepping=False)
        return any(id(each) in in_module or self.names_in(each) for each in stepped_by(optimizer))

    def match_stepped(self, optimizer: Optimizer, others: list[Optimizer], is_stepping: bool = True) -> None:
        """Find the masters among the tensors that `optimizer` steps. Raise InputError if a master may have been missed.

        A script may also train a separate head or a second model. So an optimizer is refused only if its unmatched
        tensors have a wider dtype than the parameters, and only if `is_stepping` is true.
        """
        in_module = {id(each) for each in self._module.parameters()}
        foreign = [each for each in stepped_by(optimizer) if id(each) not in in_module and not self.names_in(each)]
        if not foreign:
            return
        stepped = [each for one in (optimizer, *others) for each in stepped_by(one)]
        taken = {id(each) for each in stepped}
        served = {name for each in stepped if id(each) not in in_module for name in self.names_in(each)}
        free = {name: p for name, p in self._parameters().items() if id(p) not in taken and name not in served}
        unmatched = []
        for copy in foreign:
            fitting = (name for name, p in free.items() if _could_be_master(copy, p) and _is_copy_of(p, copy))
            if (name := next(fitting, None)) is None:
                unmatched.append(copy)
            else:
                self.copies[name] = copy
                del free[name]
        suspects = [copy for copy in unmatched if any(_is_wider(copy, p) for p in free.values())]
        could_hold_all = sum(each.numel() for each in suspects) >= sum(each.numel() for each in free.values())
        fits_one = any(copy.shape == p.shape and _is_wider(copy, p) for copy in suspects for p in free.values())
        if is_stepping and suspects and (could_hold_all or fits_one):
            raise _refusal(optimizer, list(free))

    def require_model_stepped(self, given: list[Optimizer], known: list[Optimizer]) -> None:
        """Raise InputError if `join` was given optimizers, and no known optimizer steps any part of the model.

        The given optimizers may then hold masters of the parameters' own dtype, which `match_stepped` does not find.
        """
        in_module = {id(each) for each in self._module.parameters()}
        stepped = (each for optimizer in known for each in stepped_by(optimizer))
        if given and self._parameters() and not any(id(each) in in_module or self.names_in(each) for each in stepped):
            raise _refusal(given[0], list(self._parameters()))

    def match_hidden(self, optimizers: Optimizers) -> None:
        """Find the masters that optimizers or their wrappers keep in their state or in their attributes."""
        holders = [each for each in optimizers.known if isinstance(each, Optimizer) or is_wrapper(each)]
        narrow = {name: p for name, p in self._parameters().items() if p.is_floating_point() and p.element_size() == 2}
        for holder in holders if narrow else []:
            attributes = {key: value for key, value in vars(holder).items() if key not in ("state", "param_groups")}
            spare = [each for each in _tensors_in(attributes) if not self.names_in(each)]
            for name, parameter in narrow.items():
                for key, value in getattr(holder, "state", {}).get(parameter, {}).items():
                    is_new_copy = key not in self.state_keys and _is_copy_of(parameter, value)
                    # For a parameter of all zeros, a moment would look like a copy.
                    if is_new_copy and _is_wider(value, parameter) and local_of(parameter).any():
                        self.state_keys.add(key)
                fitting = (
                    i for i, each in enumerate(spare) if _is_wider(each, parameter) and _is_copy_of(parameter, each)
                )
                if name not in self.copies and (found := next(fitting, None)) is not None:
                    self.copies[name] = spare.pop(found)

    @torch.no_grad()
    def update_from_parameters(self, optimizers: list[Optimizer]) -> None:
        """Copy the parameters, which hold the global model, into their masters.

        An element that already rounds to the global value keeps its extra precision, as it would in a single process.
        """
        for name, parameter in self._parameters().items() if self.copies or self.state_keys else []:
            in_state = [each.state.get(parameter, {}).get(key) for each in optimizers for key in self.state_keys]
            for master in (self.copies.get(name), *in_state):
                for wide, narrow in windows(master, parameter) if master is not None else []:
                    weights = narrow.to(wide.device)
                    wide.copy_(torch.where(wide.to(weights.dtype) == weights, wide, weights.to(wide.dtype)))

    @torch.no_grad()
    def move_gradients_to(self, trained: dict[str, torch.Tensor]) -> None:
        """Move the masters' gradients to the parameters, since the script may have unscaled or clipped only those."""
        for name, parameter in trained.items():
            master = self.copies.get(name)
            if master is not None and master.is_leaf and master.grad is not None:
                gradient, master.grad = master.grad.to(parameter), None
                if parameter.grad is None or not torch.equal(parameter.grad, gradient):
                    parameter.grad = gradient
