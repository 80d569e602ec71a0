"""The models and training loops that the tests of embedding tables run as trainers."""

import torch

import fedring
from recommending import DENSE, DIM, OPTIMIZERS, TABLES, Recommender, loss_of

STEPS = {"uplink": {"sync": "gradients"}, "training": {"optimizer": DENSE}}


def recommender(optimizer="adagrad", local=(), **options):
    settings = {"name": optimizer, **OPTIMIZERS[optimizer][1]}
    return Recommender(
        *(fedring.Embedding(DIM, optimizer=settings, std=0.5, local=name in local, **options) for name in TABLES)
    )


def train(model, batches_in, **options):
    """Returns the rows at the start of each round and after the last, and the dense weights."""
    optimizer = torch.optim.SGD(model.parameters(), lr=DENSE["lr"])
    seen = {}
    for rnd in fedring.join(model, optimizer, **options).rounds():
        seen[rnd.number] = model.rows()
        for batch in rnd.batches(batches_in(rnd)):
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()
    return {**seen, "end": model.rows()}, model.head.state_dict()


def count_up(table, keys_in, **options):
    """With SGD at a rate of 1, a row that starts at 0 holds how often its key has come."""
    for rnd in fedring.join(table, **options).rounds():
        for keys in keys_in(rnd):
            rnd.samples += 1
            (-table(torch.as_tensor(keys)).sum()).backward()


def counter(**options):
    return fedring.Embedding(options.pop("dim", 1), init="zeros", optimizer={"name": "sgd", "lr": 1}, **options)
