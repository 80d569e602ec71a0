"""Runs the demo job with each compression. Fails if int8 saves too little traffic or costs too much accuracy."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from script_jobs import BUILD, SOURCE, of_kind, run

LEAST_SAVING = 3.8
MOST_POINTS = 0.5
SEEDS = (1, 2, 3)


def outcome_of(compression: str, seed: int) -> tuple[float, float]:
    """Return the most bytes in any round after the first, and the final accuracy in percent."""
    job = json.loads((SOURCE / "configs/fashion-hybrid.json").read_text())
    job["seed"] = seed
    job["channels"]["uplink"]["compression"] = compression
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        events = run(job, Path(folder))
    traffic = max(each["bytes_up"] + each["bytes_down"] for each in of_kind("round", events)[1:])
    return traffic, 100 * of_kind("eval", events)[-1]["metrics"]["accuracy"]


def measure() -> int:
    traffic, accuracy = {}, {}
    for compression in ("none", "bf16", "int8"):
        counts, scores = zip(*(outcome_of(compression, seed) for seed in SEEDS), strict=True)
        traffic[compression], accuracy[compression] = max(counts), statistics.mean(scores)
        saving = traffic["none"] / max(counts)
        print(f"{compression}: {max(counts):,} bytes ({saving:.2f} times less);", *(f"{each:.2f}%" for each in scores))
    return int(traffic["none"] / traffic["int8"] < LEAST_SAVING or accuracy["none"] - accuracy["int8"] >= MOST_POINTS)


if __name__ == "__main__":
    sys.exit(measure())
