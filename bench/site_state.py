"""Times a round of ResNet-18 with AdamW in a ring of two, with its saved state and with an empty one in its place.

The two take turns within one job, in blocks of rounds. A block's first round is left out, since the files of the block
before are still being flushed and removed in it.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.models import resnet18

from figures import Row, Series
from script_jobs import BUILD, is_trainer, job_of, of_kind, run

BLOCK = 3
TRAINING_S = 5
BATCH = (16, 3, 32, 32)


def keeps_state(round_number: int) -> bool:
    return (round_number - 1) // BLOCK % 2 == 0


def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: torch.Tensor) -> None:
    optimizer.zero_grad()
    model(batch).logsumexp(1).mean().backward()
    optimizer.step()


def train(architecture: str, steps: int) -> None:
    import fedring
    from fedring import _codec
    from fedring._state import ScriptState

    torch.manual_seed(0)
    small = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 10))
    model = resnet18() if architecture == "resnet" else small
    optimizer = torch.optim.AdamW(model.parameters())
    step(model, optimizer, torch.randn(BATCH))  # So that a round without training has moments to save too.
    whole = {name: getattr(ScriptState, name) for name in ("save_shared", "save_own")}
    batches = [torch.randn(BATCH)] * steps
    for rnd in fedring.join(model, optimizer).rounds():
        for batch in rnd.batches(batches):
            step(model, optimizer, batch)
        if steps == 0:
            rnd.samples = 1
        for name, save in whole.items():
            setattr(ScriptState, name, save if keeps_state(rnd.number) else lambda _, room: _codec.encode({}, room))


def steps_for(seconds: float) -> int:
    """Return how many steps take at least `seconds`, going by the quickest of a few steps on one core."""
    torch.set_num_threads(1)
    model = resnet18()
    optimizer = torch.optim.AdamW(model.parameters())
    times = []
    for _ in range(6):
        began = time.perf_counter()
        step(model, optimizer, torch.randn(BATCH))
        times.append(time.perf_counter() - began)
    return int(seconds / min(times)) + 1


def row_of(work: str, job: dict[str, Any], target: float | None = None) -> Row:
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        rounds = [each for each in of_kind("round", run(job, Path(folder))) if each["round"] % BLOCK != 1]
    kept, empty = ([e["seconds"] for e in rounds if keeps_state(e["round"]) == keeps] for keeps in (True, False))
    return Row(work, Series(work, kept), Series("no state", empty), target=target)


def rows() -> Iterator[Row]:
    steps = steps_for(TRAINING_S)
    for sync, count, blocks, target in [
        ("weights", steps, 12, 1.05),
        ("gradients", steps, 12, 1.05),
        ("weights", 0, 20, None),
    ]:
        job = job_of(__file__, {"eu": 2}, blocks * BLOCK, "resnet", str(count))
        job["channels"]["ring"]["sync"] = sync
        yield row_of(f"ResNet-18 with AdamW, {count} steps, a ring of {sync}", job, target)
    job = job_of(__file__, {"eu": 1}, 600 * BLOCK, "perceptron", "1")
    del job["channels"]["ring"]
    job["channels"]["uplink"]["sync"] = "gradients"
    yield row_of("a small perceptron, whose round is one step", job | {"training": {"optimizer": {"name": "adamw"}}})


if __name__ == "__main__" and is_trainer():
    train(sys.argv[1], int(sys.argv[2]))
