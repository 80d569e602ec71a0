"""Train a PyTorch model, or plain arrays, as one trainer of a fedring job.

run = fedring.join(model, optimizer)
for rnd in run.rounds():
    for x, y in rnd.batches(loader):
        optimizer.zero_grad()
        loss_fn(model(x), y).backward()
        optimizer.step()
"""

import importlib
from typing import TYPE_CHECKING

from fedring._aggregate import aggregate
from fedring._device import device, local_rank
from fedring._errors import Error, InputError, RunError
from fedring._place import params, total_rounds
from fedring._round import Round
from fedring._run import Run, join

if TYPE_CHECKING:
    from fedring import metrics as metrics
    from fedring import tables as tables
    from fedring._torch.bags import EmbeddingBag as EmbeddingBag
    from fedring._torch.embedding import Embedding as Embedding

# The embedding modules are left out, so that `from fedring import *` does not need PyTorch.
__all__ = [
    "Error",
    "InputError",
    "Round",
    "Run",
    "RunError",
    "aggregate",
    "device",
    "join",
    "local_rank",
    "params",
    "total_rounds",
]


def __getattr__(name: str) -> object:
    """Import `Embedding` and the modules, and with them their libraries, only when a script asks for them."""
    if name in ("hf", "lightning", "metrics", "tables"):
        return importlib.import_module(f"fedring.{name}")
    if module := {"Embedding": "embedding", "EmbeddingBag": "bags"}.get(name):
        return getattr(importlib.import_module(f"fedring._torch.{module}"), name)
    raise AttributeError(f"module 'fedring' has no attribute {name!r}")
