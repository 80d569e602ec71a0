"""Times a CNN's step in a ring that syncs gradients, beside DistributedDataParallel in the same processes.

On CPUs that is over Gloo. Run by itself as `ddp_step.py RANKS [MODEL]`, it takes ResNet-50 on GPUs over NCCL, and
prints the times and the memory as JSON. Ranks that outnumber the GPUs share them, and NCCL then goes over loopback.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torchvision.models import resnet18, resnet50

from figures import RUNS, Row, Series
from memory_use import resident_bytes, used_on
from script_jobs import BUILD, is_trainer, job_of, run

PASSES = 12


class Case(NamedTuple):
    make: Callable[[], nn.Module]
    batch: tuple[int, ...]
    steps: int
    on_gpu: bool = False


def small_cnn() -> nn.Module:
    blocks = [(nn.Conv2d(*widths, 3, 2, 1), nn.BatchNorm2d(widths[1]), nn.ReLU()) for widths in [(1, 16), (16, 32)]]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


CASES = {
    "ResNet-18": Case(resnet18, (16, 3, 32, 32), 4),
    "a CNN of two layers": Case(small_cnn, (64, 1, 28, 28), 50),
    "ResNet-50": Case(resnet50, (64, 3, 224, 224), 10, on_gpu=True),
}


def barrier() -> None:
    """Wait for all ranks. This uses Gloo, so that NCCL takes no memory before DistributedDataParallel needs it."""
    torch.distributed.all_reduce(torch.zeros(1))


def bytes_held(device: torch.device, ranks: int) -> float:
    """Return one rank's memory between steps."""
    if device.type == "cpu":
        return resident_bytes()
    torch.cuda.empty_cache()
    barrier()
    used = used_on(device, ranks)
    barrier()
    return used


def time_steps(
    case: Case, model: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[torch.Tensor]
) -> float:
    settle = torch.cuda.synchronize if case.on_gpu else torch.cpu.synchronize
    barrier()
    settle()
    began = time.perf_counter()
    for batch in batches:
        optimizer.zero_grad()
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=case.on_gpu):
            loss = model(batch).float().logsumexp(1).mean()
        loss.backward()
        optimizer.step()
    settle()
    return (time.perf_counter() - began) / case.steps


def train(case: Case, ranks: int) -> None:
    import fedring

    rank, out = int(os.environ["FEDRING_INDEX"]), Path(os.environ["FEDRING_OUT"])
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    if case.on_gpu and ranks > torch.cuda.device_count():
        os.environ.update(NCCL_HOSTID=str(rank), NCCL_NET="Socket")
    device = fedring.device() if case.on_gpu else torch.device("cpu")
    torch.set_num_threads(1)
    backend = "cpu:gloo,cuda:nccl" if case.on_gpu else "gloo"
    torch.distributed.init_process_group(backend, f"file://{out}/rendezvous", rank=rank, world_size=ranks)

    def make() -> tuple[nn.Module, torch.optim.Optimizer]:
        torch.manual_seed(0)
        model = case.make().to(device, memory_format=torch.channels_last)
        return model, torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    alone, (wrapped, optimizer), ours = make(), make(), make()
    same_on_all_ranks = torch.randn(case.batch, device=device).to(memory_format=torch.channels_last)
    for each in (alone, (wrapped, optimizer), ours):  # One step allocates the gradients and the momentum.
        time_steps(case, *each, [same_on_all_ranks])
    held = [bytes_held(device, ranks)]

    torch.manual_seed(rank)
    batches = case.steps * [torch.randn(case.batch, device=device).to(memory_format=torch.channels_last)]
    times: dict[str, list[float]] = {"fedring": [], "DDP": [], "no allreduce": []}
    for rnd in fedring.join(*ours).rounds():
        times["fedring"].append(time_steps(case, *ours, rnd.batches(batches)))
        if rnd.number == 1:
            held.append(bytes_held(device, ranks))
            parallel = DistributedDataParallel(wrapped, broadcast_buffers=False, gradient_as_bucket_view=True)
        times["DDP"].append(time_steps(case, parallel, optimizer, batches))
        if rnd.number == 1:
            held.append(bytes_held(device, ranks))
        times["no allreduce"].append(time_steps(case, *alone, batches))
        if rnd.number == PASSES:  # By now fedring also has the buffers of a commit.
            held.append(bytes_held(device, ranks))
    strayed, apart = (distance(ours[0], other) for other in (wrapped, alone[0]))
    if not strayed < apart / 2:
        raise SystemExit(f"the model is {strayed} from DDP's, and {apart} from one that trained alone")
    for parameter in ours[0].parameters():
        first = parameter.detach().contiguous().clone()
        torch.distributed.broadcast(first, 0)
        if not torch.equal(first, parameter):
            raise SystemExit("the ranks' parameters differ")
    if rank == 0:
        model_bytes = sum(each.nbytes for each in wrapped.parameters())
        before, first_steps, with_ddp, at_the_end = held
        ddp_bytes = with_ddp - first_steps
        figures = {
            "seconds": {name: seconds[1:] for name, seconds in times.items()},
            "bytes": {"parameters": model_bytes, "fedring": at_the_end - before - ddp_bytes, "DDP": ddp_bytes},
        }
        (out / "figures.json").write_text(json.dumps(figures))
    torch.distributed.destroy_process_group()


def distance(one: nn.Module, other: nn.Module) -> float:
    return sum((a - b).abs().sum().item() for a, b in zip(one.parameters(), other.parameters(), strict=True))


def measure(name: str, ranks: int, backend: str) -> dict[str, Any]:
    job = job_of(__file__, {"eu": ranks}, 1 + PASSES, name, str(ranks))
    job["channels"]["ring"].update(sync="gradients", backend=backend)
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        run(job, Path(folder))
        return json.loads(Path(folder, "figures.json").read_text())


def rows() -> Iterator[Row]:
    for name in (name for name, case in CASES.items() if not case.on_gpu):
        for backend in ("shm", "tcp"):
            runs = [measure(name, 2, backend)["seconds"] for _ in range(RUNS)]
            ours, theirs = (Series.of_runs(who, [run[who] for run in runs]) for who in ("fedring", "DDP"))
            yield Row(f"a step of {name}, 2 ranks, {backend}", ours, theirs, "as fast", 1.05)


def summarise(ranks: str = "2", name: str = "ResNet-50") -> None:
    figures = measure(name, int(ranks), "nccl" if CASES[name].on_gpu else "auto")
    quartiles = {who: [round(1000 * q, 2) for q in statistics.quantiles(s)] for who, s in figures["seconds"].items()}
    summary = {
        "model": name,
        "ranks": int(ranks),
        "tensors_on": "GPU" if CASES[name].on_gpu else "host",
        "step_ms_quartiles": quartiles,
        "times_as_fast_as_ddp": round(quartiles["DDP"][1] / quartiles["fedring"][1], 3),
        "mib_for_each_rank": {what: round(size / 2**20, 1) for what, size in figures["bytes"].items()},
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    if is_trainer():
        train(CASES[sys.argv[1]], int(sys.argv[2]))
    else:
        summarise(*sys.argv[1:])
