"""Finds the process group that a script trains in, as under DistributedDataParallel or FSDP2."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from fedring._errors import InputError

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

# Gloo's thread releases a finished collective a little later. Freeing the collective's tensors there needs the GIL,
# which aborts the process if Python has begun to exit. So this list keeps the newest collectives alive.
_newest_collectives: deque[object] = deque(maxlen=16)


def find_ddp(module: nn.Module) -> DistributedDataParallel | None:
    """Return the wrapper that averages the module's gradients. A script may have given `join` the bare module."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    own = set(map(id, module.parameters()))
    wrappers = (each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel))
    return next((each for each in wrappers if hasattr(each, "reducer") and own & set(map(id, each.parameters()))), None)


class TorchProcessGroup:
    """Implements `ProcessGroup`."""

    def __init__(self, group: dist.ProcessGroup | None, device: torch.device, syncs_gradients: bool) -> None:
        self.rank = dist.get_rank(group)
        self.size = dist.get_world_size(group)
        self.syncs_gradients = syncs_gradients
        self._group = group
        works_on_host = "cpu:" in dist.get_backend_config(group) or not torch.cuda.is_available()
        self._device = torch.device("cpu") if works_on_host else device if device.type == "cuda" else "cuda"

    @staticmethod
    def of(module: nn.Module, meshes: Sequence[DeviceMesh], device: torch.device) -> TorchProcessGroup | None:
        """Return the group that shards or replicates the module, or else the default group, if it has other ranks.

        Any collective in a script's loop would hang if the ranks saw different rounds, so the default group counts even
        if it does nothing to the module.
        """
        if meshes:
            widest = max(meshes, key=lambda mesh: mesh.size())
            if widest.size() == dist.get_world_size():
                return TorchProcessGroup(None, device, syncs_gradients=True)
            raise InputError(
                f"the model is sharded over {widest.size()} of {dist.get_world_size()} ranks, as in a pipeline; "
                "each site must shard the whole model over all of its ranks"
            )
        if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size() == 1:
            return None
        ddp = find_ddp(module)
        return TorchProcessGroup(ddp.process_group if ddp else None, device, syncs_gradients=ddp is not None)

    def all_gather(self, own: bytes) -> list[bytes]:
        sizes = [int(each) for each in self._all_gather(torch.tensor([len(own)], device="cpu"))]
        padded = torch.frombuffer(bytearray(own.ljust(max(*sizes, 1))), dtype=torch.uint8)
        return [bytes(each[:size].tolist()) for each, size in zip(self._all_gather(padded), sizes, strict=True)]

    def _all_gather(self, own: torch.Tensor) -> list[torch.Tensor]:
        own = own.to(self._device)
        gathered = [torch.empty_like(own) for _ in range(self.size)]
        collective = dist.all_gather(gathered, own, self._group, async_op=True)
        _newest_collectives.append(collective)
        collective.wait()
        return [each.cpu() for each in gathered]
