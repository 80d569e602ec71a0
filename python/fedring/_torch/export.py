"""Tensors as DLPack capsules, for the compiled part."""

import torch

from fedring._errors import InputError


def unfitness(tensor: torch.Tensor) -> str | None:
    if isinstance(tensor, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)):
        return "has no shape yet; run one batch through the model before join"
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        return "is not a plain dense tensor; convert it, or name it in `local`"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"is on {tensor.device}; move it to the CPU or to a CUDA device"
    return None


def export(name: str, tensor: torch.Tensor) -> object:
    if fault := unfitness(tensor):
        raise InputError(f'tensor "{name}" {fault}')
    return torch.to_dlpack(tensor.detach())  # type: ignore[attr-defined]  # It is public, and not in __all__.


def stream_of(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else 0
