"""Exports PyTorch tensors to `_core` as DLPack capsules, without copying them."""

import torch

from fedring._errors import InputError
from fedring._torch.shards import local_of

_STORED_AS = {
    "torch.complex64": "C64",
    "torch.float8_e4m3fn": "F8_E4M3",
    "torch.float8_e4m3fnuz": "F8_E4M3FNUZ",
    "torch.float8_e5m2": "F8_E5M2",
    "torch.float8_e5m2fnuz": "F8_E5M2FNUZ",
    "torch.float8_e8m0fnu": "F8_E8M0",
}


def stored_as(tensor: torch.Tensor) -> str | None:
    """Return the safetensors name of the tensor's dtype, if `export` presents that dtype as another one."""
    return _STORED_AS.get(str(tensor.dtype))


def is_float8(tensor: torch.Tensor) -> bool:
    return tensor.dtype.is_floating_point and tensor.dtype.itemsize == 1


def export_problem(tensor: torch.Tensor) -> str | None:
    """Return the reason why `export` refuses the tensor, as the end of a sentence, or None."""
    if isinstance(tensor, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)):
        return "has no shape yet; run one batch through the model before join"
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        return "is not a plain dense tensor; convert it, or name it in `local`"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"is on {tensor.device}; move it to the CPU or to a CUDA device"
    if torch._C._dispatch_keys(local_of(tensor)).has(torch._C.DispatchKey.Python):
        return (
            f"is a {type(local_of(tensor)).__name__}, which has no memory of its own; convert it, or name it in `local`"
        )
    return None


def export(name: str, tensor: torch.Tensor) -> object:
    """Return a DLPack capsule. Complex numbers become pairs of floats on a last axis, and 8-bit floats become bytes."""
    if problem := export_problem(tensor):
        raise InputError(f'tensor "{name}" {problem}')
    numbers = local_of(tensor).detach()
    if numbers.is_complex():
        numbers = torch.view_as_real(numbers)
    elif is_float8(numbers):
        numbers = numbers.view(torch.uint8)
    return torch.to_dlpack(numbers)  # type: ignore[attr-defined]  # It is public, and not in __all__.


def stream_of(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else 0
