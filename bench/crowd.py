"""Hundreds of trainers with a tiny model: how many messages a round takes, and what waiting costs."""

import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from figures import Row, Series
from synthetic import WARM_UP_ROUNDS, job_of, running

MEGABYTES = 0.004
ROUNDS = 6
WATCH_S = 10


def segments_sent() -> int:
    """With data, by all of this network namespace. A small message is one, whether to a mate, a shard or the broker."""
    names, counts = (line.split() for line in Path("/proc/net/netstat").read_text().splitlines()[:2])
    return int(counts[names.index("TCPOrigDataSent")])


def messages_in_a_round(realms: int, trainers: int) -> Series:
    """Heartbeats go by the clock, so trainers sleep for a second, which makes rounds of about one length."""
    job = job_of(MEGABYTES, realms, trainers, ROUNDS + 1)
    job["model"]["step_ms"] = 1000
    counts = []
    with running(job) as run:
        for finished in range(WARM_UP_ROUNDS, WARM_UP_ROUNDS + ROUNDS + 1):
            run.await_events("round", finished)
            counts.append(segments_sent())
    return Series(f"{realms} realms of {trainers}", [(counts[-1] - counts[0]) / ROUNDS])


def cores_used(workers: list[psutil.Process]) -> list[float]:
    def seconds(worker: psutil.Process) -> float:
        threads = Path(f"/proc/{worker.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    before = list(map(seconds, workers))
    time.sleep(WATCH_S)
    return [(seconds(worker) - then) / WATCH_S for worker, then in zip(workers, before, strict=True)]


def idle_rows() -> Iterator[Row]:
    job = job_of(MEGABYTES, 20, 10, 0)
    job["rounds"], job["model"]["step_ms"] = 1, 1000 * (WATCH_S + 6)
    with running(job) as run:
        run.await_events("start", 1)
        time.sleep(3)
        *trainers, aggregator = cores_used(run.workers("trainer") + run.workers("aggregator"))
    limit = Series("the limit", [0.01])
    yield Row("the busiest of 200 idle trainers", Series("", [max(trainers)]), limit, target=1, unit="% of a core")
    yield Row("their aggregator", Series("", [aggregator]), limit, target=1, unit="% of a core")


def rows() -> Iterator[Row]:
    full = messages_in_a_round(20, 10)
    for realms, trainers in [(2, 10), (20, 5)]:
        growth = 200 / (realms * trainers)
        fewer = messages_in_a_round(realms, trainers)
        yield Row("a round of 20 realms of 10", full, fewer, target=1.1 * growth, unit="messages")
    yield from idle_rows()
