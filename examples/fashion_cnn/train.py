"""A CNN with BatchNorm on Fashion-MNIST, from Debian's dataset-fashion-mnist. A round is 40 steps."""

import gzip
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedring

DATA = Path("/usr/share/datasets/fashion-mnist")


def read_idx(name: str, header_bytes: int) -> torch.Tensor:
    return torch.frombuffer(bytearray(gzip.decompress((DATA / name).read_bytes())), dtype=torch.uint8)[header_bytes:]


def load(part: str, quarter: int) -> tuple[torch.Tensor, torch.Tensor]:
    images = read_idx(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    labels = read_idx(f"{part}-labels-idx1-ubyte.gz", 8)
    return images[quarter::4] / 255, labels[quarter::4].long()


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


def make_model() -> nn.Module:
    return nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def main() -> None:
    def evaluate(model: nn.Module) -> dict[str, float]:
        return {"samples": len(test_y), "accuracy": (model(test_x).argmax(1) == test_y).float().mean().item()}

    torch.manual_seed(0)
    model = make_model().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    run = fedring.join(model, optimizer, state=[scheduler], evaluate=evaluate)

    quarter = (2 * (run.realm == "us") + run.index) % 4  # A real site would open its own files.
    loader = DataLoader(TensorDataset(*load("train", quarter)), batch_size=64, shuffle=True)
    test_x, test_y = load("t10k", quarter)

    for rnd in run.rounds():
        for x, y in rnd.batches(loader, steps=40):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            rnd.report(loss=loss)
        scheduler.step()


if __name__ == "__main__":
    main()
