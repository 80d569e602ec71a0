"""DP-SGD with Opacus. Backward leaves raw gradients, which Opacus replaces only inside its optimiser's step.

So nothing is handed over during backward, and a step that is not Opacus's may not move what leaves the site.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from fedring._errors import InputError
from fedring._snapshots import Stateful, is_generator
from fedring._torch.optimizers import layers_of, stepped_by


def is_private_optimizer(optimizer: object) -> bool:
    opacus = sys.modules.get("opacus.optimizers")
    return opacus is not None and isinstance(optimizer, opacus.DPOptimizer)


def is_private(module: torch.nn.Module) -> bool:
    """Opacus marks each parameter that it computes per-sample gradients for."""
    return "opacus" in sys.modules and any(hasattr(each, "grad_sample") for each in module.parameters())


def calling_optimizer(base: Optimizer) -> Any:
    """Opacus's optimiser, if the step of `base` that is under way was called by it."""
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "step")
    return next((each for each in callers if is_private_optimizer(each) and base in list(layers_of(each))), None)


def divisor_of(private: Any) -> int | None:
    """What the sum of the clipped gradients has been divided by. Weighting by that gives the pooled batch's mean."""
    if private.loss_reduction != "mean":
        return None
    return max(round(float(private.expected_batch_size) * private.accumulated_iterations), 1)


def companions_of(private: Any) -> list[object]:
    """The generator of its noise, and the accountant that it tells of each step."""
    closure = [cell.cell_contents for cell in getattr(private.step_hook, "__closure__", None) or ()]
    return [each for each in (private.generator, *closure) if is_generator(each) or isinstance(each, Stateful)]


def refusal(name: str) -> InputError:
    return InputError(
        f'the model uses Opacus, and "{name}" is trained outside its DPOptimizer, so an unclipped gradient would leave '
        "this site; step the optimizer that make_private returns, and freeze the rest or name it in `local`"
    )


def require_all_private(optimizers: Iterable[Any], shared: Mapping[str, torch.Tensor]) -> None:
    """Refuses ahead of time what would be refused at the first step."""
    known = [each for each in optimizers if isinstance(each, Optimizer)]
    private = {id(p) for each in known if is_private_optimizer(each) for p in stepped_by(each)}
    stepped = {id(p) for each in known for p in stepped_by(each)}
    for name, parameter in shared.items():
        if private and id(parameter) in stepped and id(parameter) not in private and parameter.requires_grad:
            raise refusal(name)
