"""A small classifier on made-up data. Put your own model and data in their place."""

import zlib

import torch
from torch.utils.data import DataLoader, TensorDataset

import fedring

FEATURES = 20
TRUTH = torch.randn(FEATURES, 3, generator=torch.manual_seed(0))


def make_data(samples: int) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.randn(samples, FEATURES)
    return x, (x @ TRUTH).argmax(1)


def evaluate(model: torch.nn.Module) -> dict[str, float]:
    return {"samples": len(test_y), "accuracy": (model(test_x).argmax(1) == test_y).float().mean().item()}


model = torch.nn.Sequential(torch.nn.Linear(FEATURES, 32), torch.nn.ReLU(), torch.nn.Linear(32, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
run = fedring.join(model, optimizer, evaluate=evaluate)

torch.manual_seed(zlib.crc32(f"{run.realm}/{run.index}".encode()))  # Each trainer has data of its own.
loader = DataLoader(TensorDataset(*make_data(320)), batch_size=32, shuffle=True)
test_x, test_y = make_data(200)

for rnd in run.rounds():  # The model holds the global weights here.
    for x, y in rnd.batches(loader):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()  # With "sync": "gradients", they are the ring's mean when this returns.
        optimizer.step()
        rnd.report(loss=loss)
