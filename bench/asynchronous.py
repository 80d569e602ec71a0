"""Times the asynchronous mode against the synchronous one, to 84% on Fashion-MNIST with one slow realm in four.

The data is IID. The realms share this machine's cores, so each sleeps until its round has taken the time that
hardware of its own would need. It fails unless the asynchronous mode is there first.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import fashion
from script_jobs import BUILD, is_trainer, job_of, of_kind, run

GOAL = 0.84
ROUND_S = {"a": 1, "b": 1, "c": 1, "slow": 5}
BATCHES = 100
SEEDS = 3
MODES = {"synchronous": (14, {}), "asynchronous": (40, {"mode": "async", "target": 2})}


def train(seed: int) -> None:
    import fedring

    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    test = fashion.load("t10k", slice(None))
    trainer = fedring.join(model, optimizer, evaluate=lambda model: fashion.score(model, *test))
    images, labels = fashion.load("train", slice(list(ROUND_S).index(trainer.realm), None, len(ROUND_S)))
    for rnd in trainer.rounds():
        end = time.monotonic() + ROUND_S[trainer.realm]
        for batch in rnd.batches(torch.randperm(len(labels)).split(64)[:BATCHES]):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        time.sleep(max(end - time.monotonic(), 0))


def time_to_goal(mode: str, seed: int) -> float:
    """Return the time from the opening of round 1 until a model that is good enough has been announced."""
    rounds, aggregator = MODES[mode]
    job = job_of(__file__, dict.fromkeys(ROUND_S, 1), rounds, str(seed))
    job["roles"]["aggregator"] = aggregator
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        events = run(job, Path(folder))
    first = next(each["round"] for each in of_kind("eval", events) if each["metrics"]["accuracy"] >= GOAL)
    seconds: float = of_kind("round", events)[first - 1]["time"] - of_kind("start", events)[0]["time"]
    print(f"{mode:13} seed {seed}: {GOAL:.0%} after {first} rounds and {seconds:.1f} s", flush=True)
    return seconds


def measure() -> int:
    times = [[time_to_goal(mode, seed) for mode in MODES] for seed in range(1, SEEDS + 1)]
    ratio = statistics.median(synchronous / asynchronous for synchronous, asynchronous in times)
    print(f"the asynchronous mode is {ratio:.1f} times as fast")
    return int(ratio <= 1)


if __name__ == "__main__":
    sys.exit(train(int(sys.argv[1])) if is_trainer() else measure())
