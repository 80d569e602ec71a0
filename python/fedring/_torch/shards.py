"""Reads and writes the tensors of a model that FSDP2 has sharded, without any collective.

Such a tensor is a DTensor. Its *local* tensor is the rows that this rank holds, and may be empty. PyTorch imports
DTensor only on demand, so each function here first checks that the script has imported it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from fedring._codec import is_a
from fedring._errors import InputError

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.tensor import DTensor


def as_dtensor(tensor: object) -> DTensor | None:
    return tensor if is_a(tensor, "torch.distributed.tensor", "DTensor") else None  # type: ignore[return-value]


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """Return a view of what this rank holds of the tensor. That is the tensor itself, unless it is a DTensor."""
    sharded = as_dtensor(tensor)
    if sharded is None:
        return tensor
    with torch.no_grad():
        return sharded.to_local()


def storage_of(tensor: torch.Tensor) -> int:
    return local_of(tensor).untyped_storage().data_ptr()


def first_row_of(tensor: torch.Tensor) -> int | None:
    """Return where this rank's rows begin in the whole tensor, or None if every rank holds all of the tensor."""
    sharded = as_dtensor(tensor)
    if sharded is None or all(each.is_replicate() for each in sharded.placements):
        return None
    first, rows, mesh = 0, sharded.shape[0], sharded.device_mesh
    for axis, placement in enumerate(sharded.placements):
        if not placement.is_replicate():
            chunk = -(-rows // mesh.size(axis))
            before = min(chunk * mesh.get_local_rank(axis), rows)
            first, rows = first + before, min(chunk, rows - before)
    return first


def meshes_of(tensors: Iterable[torch.Tensor]) -> list[DeviceMesh]:
    return list(dict.fromkeys(each.device_mesh for each in map(as_dtensor, tensors) if each is not None))


def _fsdp_modules(root: nn.Module) -> list[Any]:
    if "torch.distributed.fsdp" not in sys.modules:
        return []
    return [each for each in root.modules() if any(kind.__name__ == "FSDPModule" for kind in type(each).__mro__)]


def reshard(root: nn.Module) -> None:
    """Put the shards back into the module. After a forward pass with no backward pass, it holds gathered copies."""
    for module in _fsdp_modules(root):
        module.reshard()


def require_addressable(root: nn.Module, tensors: dict[str, torch.Tensor]) -> None:
    """Raise InputError if another library than FSDP2 has spread any of the tensors over the ranks."""
    managed = {id(each) for module in _fsdp_modules(root) for each in module.parameters()}
    for name, tensor in tensors.items():
        sharded = as_dtensor(tensor)
        if hasattr(tensor, "ds_id"):
            library = "DeepSpeed ZeRO-3"
        elif hasattr(tensor, "_fsdp_flattened") or hasattr(tensor, "_is_flat_param"):
            library = "FSDP1 (FullyShardedDataParallel)"
        elif sharded is None or first_row_of(tensor) is None:
            continue
        elif id(tensor) not in managed or not all(map(_is_by_rows, sharded.placements)):
            library = f"tensor parallelism, or otherwise than by FSDP2 along its first axis: {sharded.placements}"
        else:
            continue
        raise InputError(f'tensor "{name}" is sharded by {library}; use fully_shard (FSDP2) or DDP in its place')


def _is_by_rows(placement: Any) -> bool:
    return bool(placement.is_replicate() or (type(placement).__name__ == "Shard" and placement.dim == 0))
