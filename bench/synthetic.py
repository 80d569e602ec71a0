"""Runs the synthetic model with `fedring run`, watches its processes, and checks what comes out."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from safetensors import safe_open

from peers.workload import peak_bytes
from script_jobs import BUILD, SOURCE, of_kind

TENSORS = 10
WARM_UP_ROUNDS = 2  # The buffer pools fill during these rounds.


def job_of(megabytes: float, realms: list[int], rounds: int, rings: bool = True, **aggregator: Any) -> dict[str, Any]:
    """Return a job with the given number of trainers in each realm, and `rounds` rounds after the warm-up.

    A trainer's delta depends on its index, so only realms of unequal sizes, or no rings, make commits differ.
    """
    job: dict[str, Any] = json.loads((SOURCE / "configs/synthetic.json").read_text())
    job["rounds"] = WARM_UP_ROUNDS + rounds
    job["model"].update(tensors=TENSORS, elements=round(megabytes * 1e6 / 4 / TENSORS))
    job["roles"]["trainer"]["realms"] = {f"site{number}": trainers for number, trainers in enumerate(realms)}
    job["roles"]["aggregator"].update(aggregator)
    if not rings:
        del job["channels"]["ring"]
    return job


class Running:
    def __init__(self, job: dict[str, Any], folder: Path, flags: tuple[str, ...]) -> None:
        self.job, self.folder = job, folder
        (folder / "job.json").write_text(json.dumps(job))
        command = [BUILD / "bin/fedring", "run", folder / "job.json", "--out", folder, *flags]
        self.process = psutil.Popen(command, stdout=subprocess.DEVNULL)

    def events(self, kind: str) -> list[dict[str, Any]]:
        log = self.folder / "events.jsonl"
        return of_kind(kind, [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else [])

    def await_events(self, kind: str, count: int) -> None:
        while len(self.events(kind)) < count:
            if self.process.poll() is not None:
                raise SystemExit(f"the job ended before {count} {kind} events")
            time.sleep(0.05)

    def workers(self, kind: str) -> list[psutil.Process]:
        return [each for each in self.process.children() if each.name() == f"fedring-{kind}"]

    def check(self) -> None:
        if self.process.wait() != 0:
            raise SystemExit("the job failed")
        realms = self.job["roles"]["trainer"]["realms"]
        amounts = np.concatenate([1 + np.arange(trainers) for trainers in realms.values()])
        samples = 100 * amounts.sum()
        if [each["samples"] for each in self.events("round")] != self.job["rounds"] * [samples]:
            raise SystemExit("a round lacks a trainer")
        with safe_open(self.folder / "model.safetensors", "numpy") as model:
            for tensor in map(model.get_tensor, model.keys()):
                expected = self.job["rounds"] * np.average(amounts, weights=amounts)
                np.testing.assert_allclose([tensor.min(), tensor.max()], expected, rtol=1e-4)


@contextmanager
def running(job: dict[str, Any], *flags: str) -> Iterator[Running]:
    """The job is waited for and checked at the end of the block."""
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        run = Running(job, Path(folder), flags)
        try:
            yield run
            run.check()
        finally:
            if run.process.poll() is None:
                run.process.terminate()
                run.process.wait()


@dataclass
class Trial:
    seconds: list[float]
    peak_bytes: int
    """The most that the aggregator, or a peer's server, had resident."""


def trial(job: dict[str, Any], *flags: str) -> Trial:
    with running(job, *flags) as run:
        run.await_events("join", 1)
        (aggregator,) = run.workers("aggregator")
        peak = 0
        with suppress(OSError, IndexError):  # The aggregator has ended.
            while True:
                peak = peak_bytes(aggregator.pid)
                time.sleep(0.05)
        return Trial([each["seconds"] for each in run.events("round")[WARM_UP_ROUNDS:]], peak)
