"""Predicts MovieLens ratings by factorisation with biases. A random tenth is held out.

    RATINGS=$PWD/ml-latest-small/ratings.csv fedring run examples/movielens/ring.json

Each realm has half of the users. On the ring their table is local, so their ids never leave the realm.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import nn

import fedring

FACTORS = 32
BATCH = 256
DECAY = 0.1

Ratings = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def read_ratings(path: str) -> Ratings:
    """From ratings.csv or ratings.dat: the user, the movie and the rating, and then anything."""
    if not path:
        raise fedring.InputError("set RATINGS to the full path of a MovieLens ratings.csv or ratings.dat")
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            lines = (re.sub("::|[;\t]", ",", line) for line in file if not re.match(r'(?i)"?user|\W*$', line))
            table = np.loadtxt(lines, "i8,i8,f4", delimiter=",", usecols=(0, 1, 2), quotechar='"', ndmin=1)
    except (OSError, ValueError) as error:
        raise fedring.InputError(f"{path}: expected MovieLens ratings: {error}") from None
    if len(table) == 0 or not np.isfinite(table["f2"]).all():
        raise fedring.InputError(f"{path}: expected MovieLens ratings, each a number")
    users, movies, ratings = (torch.from_numpy(table[column].copy()) for column in ("f0", "f1", "f2"))
    return users, movies, ratings


class Factorisation(nn.Module):
    """The last number of a row is its bias."""

    def __init__(self, placement: Literal["ring", "aggregator"]) -> None:
        super().__init__()
        optimizer: dict[str, str | float] = {"name": "adagrad", "lr": 0.05}
        self.users = fedring.Embedding(FACTORS + 1, placement, optimizer=optimizer, local=placement == "ring")
        self.movies = fedring.Embedding(FACTORS + 1, placement, optimizer=optimizer)
        self.mean = nn.Parameter(torch.tensor(3.5))

    def forward(self, users: torch.Tensor, movies: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The predictions, and the size of the rows behind each."""
        user, movie = self.users(users), self.movies(movies)
        predictions = self.mean + user[:, -1] + movie[:, -1] + (user[:, :-1] * movie[:, :-1]).sum(1)
        return predictions, user.square().sum(1) + movie.square().sum(1)


class Batches:
    """In a new order on each pass."""

    def __init__(self, data: Ratings, rows: torch.Tensor) -> None:
        self.data, self.rows = data, rows

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for rows in self.rows[torch.randperm(len(self.rows))].split(BATCH):
            yield [column[rows] for column in self.data]


def main() -> None:
    def evaluate(model: Factorisation) -> dict[str, float]:
        predictions, _ = model(users[test], movies[test])
        return {"samples": len(test), "mse": (predictions - ratings[test]).square().mean().item()}

    model = Factorisation("aggregator" if sys.argv[1:] == ["aggregator"] else "ring")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    run = fedring.join(model, optimizer, evaluate=evaluate)

    users, movies, ratings = data = read_ratings(os.environ.get("RATINGS", ""))
    torch.manual_seed(0)
    shuffled = torch.randperm(len(ratings))
    test, train = (  # A real site would open its own file.
        rows[users[rows] % 2 == (run.realm == "us")][run.index % 2 :: 2]
        for rows in shuffled.tensor_split([len(shuffled) // 10])
    )
    batches = Batches(data, train)

    for rnd in run.rounds():
        for batch_users, batch_movies, batch_ratings in rnd.batches(batches):
            optimizer.zero_grad()
            predictions, sizes = model(batch_users, batch_movies)
            error = (predictions - batch_ratings).square().mean()
            (error + DECAY * sizes.mean()).backward()
            optimizer.step()
            rnd.report(mse=error)


if __name__ == "__main__":
    main()
