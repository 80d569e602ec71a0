"""Measures the memory that fedring takes in a trainer, beside the script's own tensors, in a ring of two.

Run by itself as `footprint.py host|gpu MEGABYTES...`, it prints its figures as JSON. Trainers that outnumber the GPUs
share them, and NCCL then goes over loopback.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from torch import nn

from figures import Row, Series
from memory_use import resident_bytes, used_on
from peers.workload import peak_bytes
from script_jobs import BUILD, is_trainer, job_of, of_kind, run

MB, MIB = 10**6, 2**20
TENSORS = 10
ROUNDS = 4
MEMBERS = 2
GAIN = 1.5  # In each round the members add 1 and 2, with equal weights.


@dataclass(frozen=True)
class Case:
    trained_mb: int
    dtype: str = "float32"
    frozen_mb: int = 0
    compression: str = "none"
    on_gpu: bool = False

    def tensors(self, megabytes: int, device: torch.device) -> list[torch.Tensor]:
        dtype = getattr(torch, self.dtype)
        elements = megabytes * MB // TENSORS // dtype.itemsize
        return [torch.zeros(elements, dtype=dtype, device=device) for _ in range(TENSORS if megabytes else 0)]


@dataclass
class Footprint:
    host_bytes: int
    """The peak of the member that took the most, less what that member held before it joined."""
    device_bytes: int
    seconds: list[float]
    checkpoint_bytes: int


def train(case: Case) -> None:
    import fedring

    index, out = int(os.environ["FEDRING_INDEX"]), Path(os.environ["FEDRING_OUT"])
    if case.on_gpu and torch.cuda.device_count() < MEMBERS:
        os.environ.update(NCCL_HOSTID=str(index), NCCL_NET="Socket")
    device = fedring.device() if case.on_gpu else torch.device("cpu")
    torch.set_num_threads(1)
    model = nn.Module()
    model.trained = nn.ParameterList(case.tensors(case.trained_mb, device))
    model.base = nn.ParameterList(case.tensors(case.frozen_mb, device)).requires_grad_(False)
    for each in model.base:
        each.data += 1
    torch.zeros(1, dtype=getattr(torch, case.dtype), device=device).add_(1)  # PyTorch loads its kernel now.
    optimizer = torch.optim.SGD(model.trained)  # PyTorch imports 150 MB of its own code for any optimiser.
    torch.distributed.init_process_group("gloo", f"file://{out}/rendezvous", rank=index, world_size=MEMBERS)
    torch.distributed.barrier()
    host_before, device_before, device_peak = resident_bytes(), used_on(device, MEMBERS), 0
    torch.distributed.barrier()
    for rnd in fedring.join(model, optimizer).rounds():
        device_peak = max(device_peak, used_on(device, MEMBERS))
        for each in model.trained:
            each.data += index + 1
        rnd.samples = 1
    figures = [peak_bytes() - host_before, device_peak - device_before]
    (out / f"taken-{index}.json").write_text(json.dumps(figures))


def check(model_file: Path) -> None:
    with safe_open(model_file, "torch") as model:
        for name in model.keys():  # noqa: SIM118 (It is no dict.)
            expected = 1 if name.startswith("base") else GAIN * ROUNDS
            if any(abs(extreme.item() / expected - 1) > 0.01 for extreme in model.get_tensor(name).aminmax()):
                raise SystemExit(f"{name} is not {expected}")


def finish(job: dict[str, object], folder: Path) -> list[float]:
    """Run the job, check its model, and return the seconds of the rounds that find their buffers allocated."""
    rounds = of_kind("round", run({**job, "failure_timeout_s": 60}, folder))
    check(folder / "model.safetensors")
    return [each["seconds"] for each in rounds[1:]]


def measure(case: Case) -> Footprint:
    job = job_of(__file__, {"eu": MEMBERS}, ROUNDS, json.dumps(asdict(case)))
    job["channels"]["ring"]["backend"] = "nccl" if case.on_gpu else "auto"
    job["channels"]["uplink"]["compression"] = case.compression
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        folder = Path(name)
        seconds = finish(job, folder)
        host, device = map(max, *(json.loads(file.read_text()) for file in folder.glob("taken-*.json")))
        checkpoints = folder.glob("checkpoint/round-*.safetensors")
        return Footprint(host, device, seconds, max(file.stat().st_size for file in checkpoints))


def measure_on_the_double(megabytes: int) -> int:
    """Return the most device memory that fedring took in a member, as the test double counts it."""
    job = job_of(__file__, {"eu": MEMBERS}, ROUNDS)
    job["channels"]["ring"]["backend"] = "nccl"
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        double = [f"LD_LIBRARY_PATH={BUILD}/bin/gpu-double", f"FEDRING_DOUBLE_PEAKS={name}/peaks"]
        job["roles"]["trainer"]["command"] = ["env", *double, f"{BUILD}/bin/large-gpu-trainer", str(megabytes)]
        finish(job, Path(name))
        return max(map(int, Path(name, "peaks").read_text().split())) - megabytes * MB


def within(work: str, taken: int, what: str, limit: int, target: float | None = 1) -> Row:
    return Row(work, Series("", [taken]), Series(what, [limit]), target=target, unit="MiB")


def rows() -> Iterator[Row]:
    small, large = 200, 2000
    on_the_device = {megabytes: measure_on_the_double(megabytes) for megabytes in (small, large)}
    yield within("a trainer's device memory, 2 GB", on_the_device[large], "256 MiB", 256 * MIB)
    yield within("a trainer's device memory, 2 GB", on_the_device[large], "200 MB", on_the_device[small])

    found = {dtype: measure(Case(large, dtype)) for dtype in ("float32", "bfloat16")}
    bound = ("twice the model and 128 MiB", 2 * large * MB + 128 * MIB)
    for dtype, each in found.items():
        yield within(f"a trainer's host memory, 2 GB of {dtype}", each.host_bytes, *bound)
    tenth = Series("200 MB", measure(Case(small)).seconds)
    yield Row("a round of 2 GB, a ring of 2", Series("", found["float32"].seconds), tenth, target=11)
    for codec in ("bf16", "int8"):
        taken = measure(Case(large // 2, compression=codec)).host_bytes
        yield within(f"a trainer's host memory, 1 GB sent as {codec}", taken, "the model", large // 2 * MB, None)

    adapters, with_base = measure(Case(10)), measure(Case(10, frozen_mb=large))
    added = max(with_base.host_bytes - adapters.host_bytes, 0)
    yield within("the host memory that a frozen base of 2 GB adds", added, "64 MiB", 64 * MIB)
    yield within("a checkpoint beside that base", with_base.checkpoint_bytes, "what trains", 10 * MB, 1.01)


def summarise(place: str, *sizes: str) -> None:
    cases = [
        Case(int(megabytes), dtype, on_gpu=place == "gpu") for megabytes in sizes for dtype in ("float32", "bfloat16")
    ]
    print(json.dumps({"models": [asdict(case) | asdict(measure(case)) for case in cases]}))


if __name__ == "__main__":
    if is_trainer():
        train(Case(**json.loads(sys.argv[1])))
    else:
        summarise(*sys.argv[1:])
