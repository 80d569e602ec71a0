"""One round of a model with one huge tensor.

Usage: large_tensor.py GIB TRAINERS. Each trainer needs twice the tensor in memory, since the script's own copy
is in a file, and the aggregator twice.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from script_jobs import BUILD, is_trainer, job_of, of_kind, run

PERIOD = 1021  # A prime, so that bytes that land at a wrong offset are seen.


def train(rows: int) -> None:
    import fedring

    weights = np.memmap(f"weights-{os.getpid()}", np.float32, "w+", shape=(rows, PERIOD))
    trainer = fedring.join({"w": weights})
    for rnd in trainer.rounds():
        weights += (trainer.index + 1) * np.arange(PERIOD, dtype=np.float32)
        rnd.samples = 1


def measure(rows: int, trainers: int) -> None:
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        events = run(job_of(__file__, {"eu": trainers}, 1, *sys.argv[1:]), Path(folder))
        file = Path(folder, "model.safetensors")
        stored = np.memmap(file, np.float32, "r", file.stat().st_size - 4 * rows * PERIOD, (rows, PERIOD))
        for extreme in (stored.min(0), stored.max(0)):
            np.testing.assert_allclose(extreme, (trainers + 1) / 2 * np.arange(PERIOD), rtol=1e-6)
    (end,) = of_kind("round", events)
    dropped = len(of_kind("leave", events))
    print(
        f"a round of {end['bytes_up'] / 2**30:.2f} GiB took {end['seconds']:.1f} s, and {dropped} trainers were dropped"
    )


if __name__ == "__main__":
    size = int(float(sys.argv[1]) * 2**30 / 4 / PERIOD)
    train(size) if is_trainer() else measure(size, int(sys.argv[2]))
