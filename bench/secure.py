"""What TLS, and sending tensors through the broker, cost a round of a 25 MB model on 2 realms of 2 trainers."""

import json
import statistics
import tempfile
from pathlib import Path

from script_jobs import BUILD, SOURCE, of_kind, run

PASSES = 3
WAYS = {
    "plaintext": ("shm", "tcp"),
    "TLS": ("shm", "tcp", "--secure"),
    "TLS, on the rings too": ("tcp", "tcp", "--secure"),
    "through the broker": ("shm", "mqtt"),
    "through the broker, with TLS": ("shm", "mqtt", "--secure"),
}


def round_times(ring: str, uplink: str, *flags: str) -> list[float]:
    job = json.loads((SOURCE / "configs/synthetic.json").read_text())
    job["rounds"] = 12
    job["channels"]["ring"]["backend"] = ring
    job["channels"]["uplink"]["backend"] = uplink
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        rounds = of_kind("round", run(job, Path(folder), *flags))
    if [each["samples"] for each in rounds] != [600] * job["rounds"]:
        raise SystemExit("a round lacks a trainer")
    return [each["seconds"] for each in rounds[2:]]


def measure() -> None:
    times: dict[str, list[float]] = {name: [] for name in WAYS}
    for _ in range(PASSES):
        for name, way in WAYS.items():
            times[name] += round_times(*way)
    for name, seconds in times.items():
        median = statistics.median(seconds)
        print(
            f"{name:>28}: {1000 * median:5.0f} ms ({1000 * min(seconds):.0f} to {1000 * max(seconds):.0f}), "
            f"{median / statistics.median(times['plaintext']):.2f} times plaintext"
        )


if __name__ == "__main__":
    measure()
