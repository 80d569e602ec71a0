"""Fashion-MNIST's test accuracy under site_dp, and under each rule when 2 sites of 10 reverse their deltas.

The model is a softmax regression, and each site has an equal random part of the data. Usage: protection.py [SEEDS]
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from script_jobs import BUILD, is_trainer, job_of, of_kind, run

ROUNDS = 20
REVERSAL = -5  # Far within the default outlier_margin.
NOISES = (18.1, 6.7, 2.86)  # For epsilons of about 1, 3 and 8.


def train(data: Path, sites: int, seed: int, liars: int) -> None:
    import fedring

    images, labels = (np.load(data / f"train-{part}.npy", mmap_mode="r") for part in ("images", "labels"))
    model = {"weight": np.zeros((784, 10), np.float32), "bias": np.zeros(10, np.float32)}
    trainer = fedring.join(model)
    site = int(trainer.realm.removeprefix("site"))
    own = np.random.default_rng(seed).permutation(len(labels))[site::sites]
    x, y, generator = images[own], np.eye(10, dtype=np.float32)[labels[own]], np.random.default_rng([seed, site])
    for rnd in trainer.rounds():
        before = {name: each.copy() for name, each in model.items()}
        for batch in np.array_split(generator.permutation(len(own)), len(own) // 64):
            logits = x[batch] @ model["weight"] + model["bias"]
            odds = np.exp(logits - logits.max(1, keepdims=True))
            errors = (odds / odds.sum(1, keepdims=True) - y[batch]) / len(batch)
            model["weight"] -= 0.1 * x[batch].T @ errors
            model["bias"] -= 0.1 * errors.sum(0)
        for name, each in model.items() if site < liars else ():
            each[...] = before[name] + REVERSAL * (each - before[name])
        rnd.samples = len(own)


def report(label: str, data: Path, seeds: int, sites: int, liars: int = 0, rule: str = "mean", **settings: Any) -> None:
    from safetensors.numpy import load_file

    scores = []
    for seed in range(seeds):
        realms = {f"site{site}": 1 for site in range(sites)}
        job = job_of(__file__, realms, ROUNDS, *map(str, (data, sites, seed, liars))) | settings
        job["roles"]["aggregator"]["rule"] = {"name": rule}
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            events = run(job, Path(folder))
            model = load_file(Path(folder) / "model.safetensors")
        if of_kind("rejected", events):
            raise SystemExit(f"{label}: a commit was rejected")
        predicted = (np.load(data / "t10k-images.npy") @ model["weight"] + model["bias"]).argmax(1)
        scores.append(100 * (predicted == np.load(data / "t10k-labels.npy")).mean())
    spent = of_kind("round", events)[-1].get("privacy")
    label += f", epsilon {spent['epsilon']:.2f}" if spent else ""
    print(f"{label}: {statistics.mean(scores):.1f}% +- {statistics.stdev(scores):.1f}", flush=True)


def main(seeds: int) -> None:
    import fashion

    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        data = Path(folder)
        for part in ("train", "t10k"):
            images, labels = fashion.load(part, slice(None))
            np.save(data / f"{part}-images.npy", images.flatten(1).numpy() - 0.3)
            np.save(data / f"{part}-labels.npy", labels.numpy())
        report("10 honest sites, mean", data, seeds, 10)
        for rule in ("mean", "median", "trimmed_mean", "clip"):
            report(f"2 of 10 reversed, {rule}", data, seeds, 10, 2, rule)
        report("50 sites, no privacy", data, seeds, 50)
        for noise in NOISES:
            report(f"50 sites, noise {noise}", data, seeds, 50, privacy={"site_dp": {"clip": 0.3, "noise": noise}})


if __name__ == "__main__":
    if is_trainer():
        train(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 3)
