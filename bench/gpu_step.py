"""Times ResNet-50's step on a GPU, in a ring that syncs gradients, beside DistributedDataParallel over NCCL.

The argument is the number of ranks. Ranks that outnumber the GPUs share them, and NCCL then goes over loopback.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import torch
from torchvision.models import resnet50

from script_jobs import BUILD, is_trainer, job_of, of_kind, run

BATCH = 64
STEPS = 10
PASSES = 4


def time_steps(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[torch.Tensor]) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for batch in batches:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).logsumexp(1).mean()
        loss.backward()
        optimizer.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / STEPS


def train(ranks: int) -> None:
    import fedring

    rank, out = int(os.environ["FEDRING_INDEX"]), Path(os.environ["FEDRING_OUT"])
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    if ranks > torch.cuda.device_count():
        os.environ.update(NCCL_HOSTID=str(rank), NCCL_NET="Socket")
    device = fedring.device()
    torch.distributed.init_process_group("nccl", f"file://{out}/rendezvous", rank=rank, world_size=ranks)

    def make() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
        torch.manual_seed(0)
        model = resnet50().to(device, memory_format=torch.channels_last)
        return model, torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    alone, (wrapped, optimizer), ours = make(), make(), make()
    parallel = torch.nn.parallel.DistributedDataParallel(wrapped, broadcast_buffers=False)
    torch.manual_seed(rank)
    batches = STEPS * [torch.randn(BATCH, 3, 224, 224, device=device).to(memory_format=torch.channels_last)]
    times: dict[str, list[float]] = {"no allreduce": [], "DDP": [], "fedring": []}
    for rnd in fedring.join(*ours).rounds():
        times["fedring"].append(time_steps(*ours, rnd.batches(batches)))
        times["DDP"].append(time_steps(parallel, optimizer, batches))
        times["no allreduce"].append(time_steps(*alone, batches))
    torch.testing.assert_close(list(ours[0].parameters()), list(wrapped.parameters()), rtol=0, atol=0.01)
    if rank == 0:
        (out / "times.json").write_text(json.dumps(times))
    torch.distributed.destroy_process_group()


def measure(ranks: int) -> None:
    job = job_of(__file__, {"eu": ranks}, 1 + PASSES, str(ranks))
    job["channels"]["ring"]["sync"] = "gradients"
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        views = of_kind("view", run(job, Path(folder)))
        times = json.loads(Path(folder, "times.json").read_text())
    print(f"{ranks} ranks on {torch.cuda.device_count()} of {torch.cuda.get_device_name()}, {views[-1]['backend']}")
    for name, (_, *seconds) in times.items():
        low, median, high = (1000 * each(seconds) for each in (min, statistics.median, max))
        print(f"{name:14}{median:7.1f} ms a step  ({low:.1f} to {high:.1f})")


if __name__ == "__main__":
    (train if is_trainer() else measure)(int(sys.argv[1]) if sys.argv[1:] else 2)
