"""Train a PyTorch model, or plain arrays, as one trainer of a fedring job.

run = fedring.join(model, optimizer)
for rnd in run.rounds():
    for x, y in rnd.batches(loader):
        optimizer.zero_grad()
        loss_fn(model(x), y).backward()
        optimizer.step()
"""

from fedring._errors import Error, InputError, RunError
from fedring._round import Round
from fedring._run import Run, join

__all__ = ["Error", "InputError", "Round", "Run", "RunError", "join"]
