"""A site's program: logistic regression on patients.npz, with the learning rate that the hub gives."""

import numpy as np

import fedring

EPOCHS, BATCH = 4, 16


def logits_of(model: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    return x @ model["weight"] + model["bias"]


def loss_of(logits: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean(np.logaddexp(0, logits) - y * logits))


def evaluate(model: dict[str, np.ndarray]) -> dict:
    x, y = part(run.params["evaluate_on"])
    logits = logits_of(model, x)
    return {
        "samples": len(y),
        "loss": loss_of(logits, y),
        "auc": fedring.metrics.AUC(logits, y),
        "malignant": fedring.metrics.ConfusionMatrix(logits > 0, y),
    }


def part(split: str) -> tuple[np.ndarray, np.ndarray]:
    rows = patients["split"] == split
    return (patients["features"][rows] - mean) / deviation, patients["is_malignant"][rows]


patients = dict(np.load("patients.npz"))
raw = patients["features"][patients["split"] == "train"]
model = {"weight": np.zeros(raw.shape[1]), "bias": np.zeros(1)}
run = fedring.join(model, evaluate=evaluate)

# Every site normalises by the mean and the deviation of all sites' training data.
totals = run.sum(count=len(raw), sums=raw.sum(0))
mean = totals["sums"] / totals["count"]
deviation = np.sqrt(run.sum(squares=((raw - mean) ** 2).sum(0))["squares"] / totals["count"])

x, y = part("train")
rate = run.params.get("lr", 0.1)
for rnd in run.rounds():
    generator = np.random.default_rng(rnd.number)
    for _ in range(EPOCHS):
        for rows in np.array_split(generator.permutation(len(y)), max(len(y) // BATCH, 1)):
            errors = (1 + np.tanh(logits_of(model, x[rows]) / 2)) / 2 - y[rows]
            model["weight"] -= rate * errors @ x[rows] / len(rows)
            model["bias"] -= rate * errors.mean()
    rnd.samples = len(y)
    rnd.report(loss=loss_of(logits_of(model, x), y))
