"""Embedding tables: their memory, their traffic, and their speed beside PyTorch's. Fails if one misses its target."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from script_jobs import BUILD, is_trainer, job_of, of_kind, run

DIM = 32
MOST_MEMORY = 1.3
SPEED_ROWS = 1_000_000
CASES = [("zipf", 1024), ("zipf", 8192), ("zipf", 65536), ("uniform", 1024), ("uniform", 8192), ("uniform", 65536)]
PASSES = 6
TABLE_ROWS = (10_000, 1_000_000)
TOUCHED = (1000, 1000, 10_000, 10_000)


def draw(kind: str, size: int, generator: np.random.Generator) -> torch.Tensor:
    ranks = generator.zipf(1.1, size) if kind == "zipf" else generator.integers(SPEED_ROWS, size=size)
    return torch.from_numpy(ranks % SPEED_ROWS * 2654435761 % SPEED_ROWS)


def time_steps(step: Callable[[torch.Tensor], None], batches: list[torch.Tensor]) -> float:
    began = time.perf_counter()
    for keys in batches:
        step(keys)
    return (time.perf_counter() - began) / len(batches)


def race() -> None:
    """Time fedring's table and PyTorch's alternately on the same ids. Both have every row from round 1 on."""
    import fedring

    ours = fedring.Embedding(DIM, init="zeros", optimizer={"name": "adagrad", "lr": 0.05})
    theirs = torch.nn.Embedding(SPEED_ROWS, DIM, sparse=True)
    torch.nn.init.zeros_(theirs.weight)
    optimizer = torch.optim.Adagrad(theirs.parameters(), lr=0.05)
    gradient = torch.rand(SPEED_ROWS, DIM) + 0.5

    def our_step(keys: torch.Tensor) -> None:
        rnd.samples += len(keys)
        ours(keys).backward(gradient[: len(keys)])

    def their_step(keys: torch.Tensor) -> None:
        optimizer.zero_grad()
        theirs(keys).backward(gradient[: len(keys)])
        optimizer.step()

    generator = np.random.default_rng(0)
    times: dict[str, list[list[float]]] = {f"{kind} {size}": [] for kind, size in CASES}
    for rnd in fedring.join(ours).rounds():
        if rnd.number == 1:
            our_step(torch.arange(SPEED_ROWS))
            their_step(torch.arange(SPEED_ROWS))
            continue
        for kind, size in CASES:
            batches = [draw(kind, size, generator) for _ in range(max(2**18 // size, 10))]
            their_time = time_steps(their_step, batches)
            began = time.perf_counter()
            time_steps(our_step, batches)
            ours(batches[0][:1])  # A lookup waits for the last update.
            times[f"{kind} {size}"].append([(time.perf_counter() - began) / len(batches), their_time])
        with torch.no_grad():
            torch.testing.assert_close(ours(torch.arange(SPEED_ROWS)), theirs.weight, atol=1e-4, rtol=1e-3)
    Path(os.environ["FEDRING_OUT"], "times.json").write_text(json.dumps(times))


def touch(placement: str, rows: int) -> None:
    """Round 1 makes the table. Later batches have 65,536 ids."""
    import fedring

    table = fedring.Embedding(DIM, "ring" if placement == "ring" else "aggregator")
    for rnd in fedring.join(table).rounds():
        keys = torch.arange(rows) if rnd.number == 1 else torch.arange(65536) % TOUCHED[rnd.number - 2]
        rnd.samples = len(keys)
        table(keys).sum().backward()


def exchange(rows: int) -> None:
    """Two members look up the same ids. What crosses loopback during their steps is the ring's."""
    import fedring

    def loopback_bytes() -> int:
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    table = fedring.Embedding(DIM)
    per_step = {}
    for rnd in fedring.join(table).rounds():
        keys = torch.arange(rows) if rnd.number == 1 else torch.arange(65536) % TOUCHED[rnd.number - 2]
        readings = []
        for _ in range(1 if rnd.number == 1 else 11):
            rnd.samples += len(keys)
            table(keys).sum().backward()
            readings.append(loopback_bytes())
        if rnd.number > 1:
            per_step[TOUCHED[rnd.number - 2]] = (readings[-1] - readings[0]) // 10
    Path(os.environ["FEDRING_OUT"], f"bytes-{os.environ['FEDRING_INDEX']}.json").write_text(json.dumps(per_step))


def one_trainer(rounds: int, *arguments: str) -> dict[str, Any]:
    job = job_of(__file__, {"site": 1}, rounds, *arguments)
    del job["channels"]["ring"]
    if "aggregator" in arguments:
        job["channels"]["uplink"]["sync"] = "gradients"
        job["training"] = {"optimizer": {"name": "sgd"}}
    return job


def measure_memory() -> bool:
    for optimizer in ("sgd", "adagrad", "adam"):
        output = subprocess.run([BUILD / "bin/bench-table", optimizer], check=True, capture_output=True).stdout
        raw, peak = map(int, output.split())
        print(f"10 million rows, {optimizer}: {peak / 1e6:.0f} MB at the peak, {peak / raw:.3f} times its numbers")
        if peak > MOST_MEMORY * raw:
            return False
    return True


def measure_traffic(folder: Path) -> bool:
    per_key = []
    for placement in ("ring", "aggregator"):
        for rows in TABLE_ROWS:
            job = one_trainer(1 + len(TOUCHED), placement, str(rows))
            rounds = of_kind("round", run(job, folder / f"{placement}-{rows}"))
            for keys, event in list(zip(TOUCHED, rounds[1:], strict=True))[1::2]:  # A ring fetches a round later.
                up, down = event["bytes_up"], event["bytes_down"]
                per_key.append((up + down) / keys / (2 if placement == "ring" else 1))  # A ring moves the moments too.
                print(f"{placement:>10}, {rows:9,} rows, {keys:6,} distinct keys: {up:9,} bytes up, {down:9,} down")
    for rows in TABLE_ROWS:
        job = job_of(__file__, {"site": 2}, 1 + len(TOUCHED), "exchange", str(rows))
        job["channels"]["ring"].update(sync="gradients", backend="tcp")
        run(job, folder / f"exchange-{rows}")
        for keys, moved in json.loads((folder / f"exchange-{rows}/bytes-0.json").read_text()).items():
            per_key.append(moved / int(keys))  # Each member owns half of the other's keys.
            print(f"all-to-all, {rows:9,} rows, {int(keys):6,} distinct keys: {moved:9,} bytes a step")
    return all(1 <= each / (2 * DIM * 4) < 1.25 for each in per_key)


def measure_speed(folder: Path) -> bool:
    run(one_trainer(1 + PASSES, "race"), folder)
    ratios = []
    for case, passes in json.loads((folder / "times.json").read_text()).items():
        ours, theirs = (1000 * statistics.median(each) for each in zip(*passes, strict=True))
        spread = sorted(their_time / our_time for our_time, their_time in passes)
        ratios.append(theirs / ours)
        print(
            f"{case:>14} ids: {ours:6.2f} ms a step, and PyTorch {theirs:6.2f}: "
            f"{ratios[-1]:.2f} times as fast ({spread[0]:.2f} to {spread[-1]:.2f})"
        )
    return min(ratios) >= 1


def measure() -> int:
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        parts = {
            "memory": measure_memory,
            "traffic": lambda: measure_traffic(Path(name)),
            "speed": lambda: measure_speed(Path(name) / "race"),
        }
        missed = [part for part in sys.argv[1:] or parts if not parts[part]()]
    print(f"missed its target: {', '.join(missed)}" if missed else "all are within their targets")
    return bool(missed)


if __name__ == "__main__":
    if not is_trainer():
        sys.exit(measure())
    elif sys.argv[1] == "race":
        race()
    elif sys.argv[1] == "exchange":
        exchange(int(sys.argv[2]))
    else:
        touch(sys.argv[1], int(sys.argv[2]))
