"""NIID-Bench's FedAvg run on Fashion-MNIST with a Dirichlet 0.5 split, as 10 trainers in 2 realms.

It fails if the best accuracy is more than a point from the published one. Usage: niid.py [SEED]
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import fashion
from script_jobs import BUILD, is_trainer, job_of, of_kind, run

PUBLISHED = 88.09
REALMS = {"eu": 5, "us": 5}
PARTIES = sum(REALMS.values())
ROUNDS = 50
EPOCHS = 10
BATCH = 64


def dirichlet_split(labels: torch.Tensor, seed: int) -> list[torch.Tensor]:
    """Each class is dealt out by shares of its own, among the parties that are still below an even part."""
    random = np.random.default_rng(seed)
    parties: list[list[int]] = [[] for _ in range(PARTIES)]
    for label in labels.unique():
        members = random.permutation((labels == label).nonzero().flatten().numpy())
        shares = random.dirichlet([0.5] * PARTIES) * [len(each) < len(labels) / PARTIES for each in parties]
        cuts = (np.cumsum(shares / shares.sum()) * len(members)).astype(int)[:-1]
        for party, part in zip(parties, np.split(members, cuts), strict=True):
            party += part.tolist()
    return [torch.tensor(each) for each in parties]


def make_model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def train(seed: int, epochs: int) -> None:
    import fedring

    torch.manual_seed(seed)
    model = make_model().to(memory_format=torch.channels_last)
    trainer = fedring.join(model, evaluate=lambda model: fashion.score(model, *test))
    party = list(REALMS).index(trainer.realm) * REALMS["eu"] + trainer.index
    images, labels = fashion.load("train", dirichlet_split(fashion.labels_of("train"), seed)[party])
    test = fashion.load("t10k", slice(party, None, PARTIES))
    torch.manual_seed(seed * PARTIES + party)
    for rnd in trainer.rounds():
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-5, fused=True)
        for _ in range(epochs):
            for batch in rnd.batches(torch.randperm(len(labels)).split(BATCH)):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
                optimizer.step()


def events_of(job: dict[str, Any]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(dir=BUILD, prefix="niid-") as folder:
        return run(job, Path(folder))


def traffic_in(events: list[dict[str, Any]]) -> float:
    return float(statistics.median(each["bytes_up"] + each["bytes_down"] for each in of_kind("round", events)))


def measure(seed: str) -> int:
    flat = job_of(__file__, REALMS, 3, seed, "1")
    del flat["channels"]["ring"]
    flat_traffic = traffic_in(events_of(flat))
    job = job_of(__file__, REALMS, ROUNDS, seed, str(EPOCHS))
    job["roles"]["aggregator"]["join_wait_s"] = 600  # On a busy machine, ten trainers take minutes to start.
    events = events_of(job)
    if rejections := of_kind("rejected", events):
        raise RuntimeError(f"an honest commit was left out: {rejections[0]}")
    for each in of_kind("round", events):
        if sum(len(commit["trainers"]) for commit in each["commits"]) != PARTIES:
            raise RuntimeError(
                f"a party was missing from round {each['round']}; these left: {of_kind('leave', events)}"
            )
    curve = {each["round"]: 100 * each["metrics"]["accuracy"] for each in of_kind("eval", events)}
    for number, accuracy in curve.items():
        print(f"round {number:2}  {accuracy:.2f}%")
    best = max(curve.values())
    print(f"the best accuracy is {best:.2f}%, and the published one {PUBLISHED}%")
    print(f"a round moves {traffic_in(events):,.0f} bytes at the aggregator, and {flat_traffic:,.0f} without rings")
    return int(abs(best - PUBLISHED) > 1)


if __name__ == "__main__":
    sys.exit(train(*map(int, sys.argv[1:])) if is_trainer() else measure(sys.argv[1] if sys.argv[1:] else "1"))
