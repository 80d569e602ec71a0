"""Hundreds of trainers with a tiny model: how many messages a round takes, and what waiting costs."""

import math
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from figures import Row, Series
from synthetic import WARM_UP_ROUNDS, job_of, running

MEGABYTES = 0.004
ROUNDS = 60
WATCH_S = 10


def segments_sent() -> int:
    """Return how many TCP segments with data this network namespace has sent. A small message is one segment."""
    names, counts = (line.split() for line in Path("/proc/net/netstat").read_text().splitlines()[:2])
    return int(counts[names.index("TCPOrigDataSent")])


def cpu_seconds(worker: psutil.Process) -> float:
    threads = Path(f"/proc/{worker.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


class Idling(NamedTuple):
    messages_a_second: float
    busiest_trainer: float
    aggregator: float


def idling(realms: int, trainers: int) -> Idling:
    """Measure the messages and the CPU time while every trainer sleeps in the job's only round."""
    job = job_of(MEGABYTES, realms * [trainers], 0)
    job["rounds"], job["model"]["step_ms"] = 1, 1000 * (WATCH_S + 7)
    with running(job) as run:
        run.await_events("start", 1)
        time.sleep(4)
        workers = run.workers("trainer") + run.workers("aggregator")
        before = [segments_sent(), *map(cpu_seconds, workers)]
        time.sleep(WATCH_S)
        after = [segments_sent(), *map(cpu_seconds, workers)]
    messages, *cores, aggregator = ((late - early) / WATCH_S for early, late in zip(before, after, strict=True))
    return Idling(messages, max(cores), aggregator)


def segments_between(workers: list[psutil.Process]) -> int:
    """Return how many segments with data these processes have sent each other, on connections that are still open."""
    table = subprocess.run(["ss", "-tinpHO"], stdout=subprocess.PIPE, text=True, check=True).stdout
    sockets = re.findall(r"(\S+) +(\S+) +users:.*?pid=(\d+)(?:.*data_segs_out:(\d+))?", table)
    owners = {(near, far): pid for near, far, pid, _ in sockets}
    pids = {str(worker.pid) for worker in workers}
    return sum(
        int(sent or 0) for near, far, pid, sent in sockets if pid in pids and owners.get((far, near)) in pids - {pid}
    )


def messages_in_a_round(realms: int, trainers: int) -> float:
    """Count a round's messages on rings and uplinks. The broker's are left out, since nearly all are periodic."""
    marks = []
    with running(job_of(MEGABYTES, realms * [trainers], ROUNDS + 8000 // (realms * trainers))) as run:
        for finished in (WARM_UP_ROUNDS, WARM_UP_ROUNDS + ROUNDS):
            run.await_events("round", finished)
            (aggregator,) = run.workers("aggregator")
            aggregator.suspend()  # So that both counts are of one moment.
            try:
                time.sleep(0.5)
                marks.append((segments_between([aggregator, *run.workers("trainer")]), len(run.events("round"))))
            finally:
                aggregator.resume()
    messages, rounds = (late - early for early, late in zip(*marks, strict=True))
    return messages / rounds


def rows() -> Iterator[Row]:
    full, *smaller = sizes = [(20, 10), (2, 10), (20, 5)]
    idle = {size: idling(*size) for size in sizes}
    counts = {
        "a round": {size: messages_in_a_round(*size) for size in sizes},
        "an idle second": {size: idle[size].messages_a_second for size in sizes},
    }
    for span, count in counts.items():
        for realms, trainers in smaller:
            ours, fewer = Series("", [count[full]]), Series(f"{realms} realms of {trainers}", [count[realms, trainers]])
            linear = math.prod(full) / (realms * trainers)
            yield Row(f"{span} of 20 realms of 10", ours, fewer, target=1.1 * linear, unit="messages")
    for work, cores in [
        ("the busiest of 200 idle trainers", idle[full].busiest_trainer),
        ("their aggregator", idle[full].aggregator),
    ]:
        yield Row(work, Series("", [cores]), Series("the limit", [0.01]), target=1, unit="% of a core")
