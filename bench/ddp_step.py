"""Times a CNN's step in a ring that syncs gradients, beside DistributedDataParallel in the same processes.

On CPUs that is over Gloo. Run by itself, it takes ResNet-50 on GPUs over NCCL, with the number of ranks as its
argument. Ranks that outnumber the GPUs share them, and NCCL then goes over loopback.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torchvision.models import resnet18, resnet50

from figures import Row, Series
from script_jobs import BUILD, is_trainer, job_of, run

PASSES = 30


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


def time_steps(
    case: Case, model: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[torch.Tensor]
) -> float:
    settle = torch.cuda.synchronize if case.on_gpu else torch.cpu.synchronize
    torch.distributed.barrier()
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
    backend = "nccl" if case.on_gpu else "gloo"
    torch.distributed.init_process_group(backend, f"file://{out}/rendezvous", rank=rank, world_size=ranks)

    def make() -> tuple[nn.Module, torch.optim.Optimizer]:
        torch.manual_seed(0)
        model = case.make().to(device, memory_format=torch.channels_last)
        return model, torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    alone, (wrapped, optimizer), ours = make(), make(), make()
    parallel = nn.parallel.DistributedDataParallel(wrapped, broadcast_buffers=False, gradient_as_bucket_view=True)
    torch.manual_seed(rank)
    batches = case.steps * [torch.randn(case.batch, device=device).to(memory_format=torch.channels_last)]
    times: dict[str, list[float]] = {"fedring": [], "DDP": [], "no allreduce": []}
    for rnd in fedring.join(*ours).rounds():
        times["fedring"].append(time_steps(case, *ours, rnd.batches(batches)))
        times["DDP"].append(time_steps(case, parallel, optimizer, batches))
        times["no allreduce"].append(time_steps(case, *alone, batches))
    strayed, apart = (distance(ours[0], other) for other in (wrapped, alone[0]))
    if not strayed < apart / 2:
        raise SystemExit(f"the model is {strayed} from DDP's, and {apart} from one that trained alone")
    for parameter in ours[0].parameters():
        first = parameter.detach().contiguous().clone()
        torch.distributed.broadcast(first, 0)
        if not torch.equal(first, parameter):
            raise SystemExit("the ranks' parameters differ")
    if rank == 0:
        (out / "times.json").write_text(json.dumps({name: seconds[1:] for name, seconds in times.items()}))
    torch.distributed.destroy_process_group()


def distance(one: nn.Module, other: nn.Module) -> float:
    return sum((a - b).abs().sum().item() for a, b in zip(one.parameters(), other.parameters(), strict=True))


def measure(name: str, ranks: int, backend: str) -> dict[str, list[float]]:
    job = job_of(__file__, {"eu": ranks}, 1 + PASSES, name, str(ranks))
    job["channels"]["ring"].update(sync="gradients", backend=backend)
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        run(job, Path(folder))
        return json.loads(Path(folder, "times.json").read_text())


def rows() -> Iterator[Row]:
    for name in (name for name, case in CASES.items() if not case.on_gpu):
        for backend in ("shm", "tcp"):
            times = measure(name, 2, backend)
            theirs = Series("DDP over Gloo", times["DDP"])
            yield Row(f"a step of {name}, 2 ranks, {backend}", Series("", times["fedring"]), theirs, "as fast", 1)


def compare_on_gpus(ranks: int) -> None:
    print(f"{ranks} ranks on {torch.cuda.device_count()} of {torch.cuda.get_device_name()}")
    for name, seconds in measure("ResNet-50", ranks, "nccl").items():
        low, median, high = (1000 * each for each in statistics.quantiles(seconds))
        print(f"{name:14}{median:7.1f} ms a step  (quartiles {low:.1f} and {high:.1f})")


if __name__ == "__main__":
    if is_trainer():
        train(CASES[sys.argv[1]], int(sys.argv[2]))
    else:
        compare_on_gpus(int(sys.argv[1]) if sys.argv[1:] else 2)
