"""Logistic regression on made-up data. Put your own model and data in their place."""

import numpy as np

import fedring

FEATURES = 20
TRUTH = np.random.default_rng(0).normal(size=FEATURES)


def make_data(samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.normal(size=(samples, FEATURES))
    return x, x @ TRUTH > 0


def evaluate(model: dict[str, np.ndarray]) -> dict[str, float]:
    return {"samples": len(test_y), "accuracy": np.mean((test_x @ model["weight"] > 0) == test_y)}


weight = np.zeros(FEATURES)
gradient = np.zeros(FEATURES)
run = fedring.join({"weight": weight}, gradients={"weight": gradient}, evaluate=evaluate)

rng = np.random.default_rng([run.index, *run.realm.encode()])  # Each trainer has data of its own.
batches = [make_data(32, rng) for _ in range(10)]
test_x, test_y = make_data(200, rng)

for rnd in run.rounds():  # `weight` holds the global model here.
    for x, y in rnd.batches(batches):
        logits = x @ weight
        gradient[:] = x.T @ (1 / (1 + np.exp(-logits)) - y) / len(y)
        if rnd.reduce():  # With "sync": "gradients", this puts the ring's mean into `gradient`.
            weight -= 0.5 * gradient
        rnd.report(loss=np.mean(np.logaddexp(0, logits) - y * logits))
