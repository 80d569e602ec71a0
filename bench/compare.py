"""Compares fedring with other frameworks and with this machine's limits. scripts/bench runs it in a network namespace.

The arguments choose the parts to run. The contenders in a row run alternately, so changes of load affect them alike.
"""

import json
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from huggingface_hub import snapshot_download

import crowd
import ddp_step
import fine_tuning
import footprint
import site_state
from chart import draw
from figures import HEADING, RUNS, Row, Series
from limits import bare_copies, bare_disk, bare_tcp
from rivals import FLARE, FLARE_LORA, FLOWERS, SECURE_FLOWER, SUPERLINK
from script_jobs import BUILD, SOURCE
from synthetic import job_of, running, trial

MB = 10**6
COPIES_IN_A_ROUND = 24  # docs/reference/performance.md counts them.

Contender = Callable[[], list[float]]


def alternately(contenders: dict[str, Contender]) -> list[Series]:
    runs = [{name: contender() for name, contender in contenders.items()} for _ in range(RUNS)]
    return [Series.of_runs(name, [run[name] for run in runs]) for name in contenders]


def rounds_of(job: dict[str, Any], *flags: str) -> Contender:
    return lambda: trial(job, *flags).seconds


def against_flower(
    megabytes: float, clients: int, rounds: int, ours: dict[str, tuple[Contender, float | None]]
) -> Iterator[Row]:
    """Compare with Flower. `ours` maps each row's name to fedring's contender and its target ratio."""
    flowers = {peer.name: lambda peer=peer: peer.trial(megabytes, clients, rounds).seconds for peer in FLOWERS}
    found = alternately({work: contender for work, (contender, _) in ours.items()} | flowers)
    faster, slower = sorted(found[len(ours) :], key=lambda series: series.median)
    for series in found[: len(ours)]:
        yield Row(series.name, series, faster, "as fast", ours[series.name][1])
    yield Row(found[0].name, found[0], slower, "as fast")


def flower() -> Iterator[Row]:
    hybrid = job_of(25, [2, 2], 30)
    with_four = {
        "25 MB, 2 realms of 2": (rounds_of(hybrid), 20),
        "25 MB, 2 realms of 2, mutual TLS": (rounds_of(hybrid, "--secure"), 12),
        "25 MB, 4 trainers without rings": (rounds_of(job_of(25, [4], 30, rings=False)), 15),
    }
    yield from against_flower(25, 4, 5, with_four)
    yield from against_flower(
        25, 16, 5, {"25 MB, 16 trainers without rings": (rounds_of(job_of(25, [16], 10, rings=False)), 15)}
    )
    tiny = {
        "4 kB, 4 trainers without rings": (rounds_of(job_of(0.004, [4], 300, rings=False)), 6),
        "4 kB, 2 realms of 2": (rounds_of(job_of(0.004, [2, 2], 300)), None),
    }
    yield from against_flower(0.004, 4, 300, tiny)


def flare() -> Iterator[Row]:
    ours = {
        "25 MB, 2 realms of 2, mutual TLS": rounds_of(job_of(25, [2, 2], 30), "--secure"),
        "25 MB, 4 sites of 1, mutual TLS": rounds_of(job_of(25, [1, 1, 1, 1], 15), "--secure"),
    }
    *found, theirs = alternately(ours | {FLARE.name: lambda: FLARE.trial(25, 4, 4).seconds})
    yield from (Row(each.name, each, theirs, "as fast", 20) for each in found)


def peers() -> Iterator[Row]:
    """Compare the servers' memory, for which one run is enough, and time Flower's slower path."""
    work, ours = "25 MB, 4 trainers without rings", trial(job_of(25, [4], 30, rings=False))
    for peer in [SUPERLINK, FLARE, *FLOWERS]:
        theirs = peer.trial(25, 4, 4)
        if peer == SUPERLINK:
            yield Row(work, Series("", ours.seconds), Series(peer.name, theirs.seconds), "as fast")
        yield Row(
            "its server's memory", Series("", [ours.peak_bytes]), Series(peer.name, [theirs.peak_bytes]), unit="MiB"
        )


def start() -> Iterator[Row]:
    def seconds() -> float:
        began = time.perf_counter()
        with running(job_of(0.004, [2, 2], 1) | {"rounds": 1}) as run:
            run.process.wait()
            return time.perf_counter() - began

    whole = Series("", [seconds() for _ in range(15)])
    yield Row("fedring run, with one round of 4 kB on 2 realms of 2", whole, Series("the limit", [0.5]), target=1)


def limits() -> Iterator[Row]:
    for work, megabytes, rounds in [("25 MB, 2 realms of 2", 25, 30), ("4 kB, 2 realms of 2", 0.004, 300)]:
        size = round(megabytes * MB)
        contenders = {
            "": rounds_of(job_of(megabytes, [2, 2], rounds)),
            "a write and fsync": partial(bare_disk, size, 10),
        }
        if megabytes > 1:
            contenders["loopback TCP, 100 MB"] = partial(bare_tcp, 4 * size, 15)
            contenders[f"{COPIES_IN_A_ROUND} copies in memory"] = partial(bare_copies, size, COPIES_IN_A_ROUND, 10)
        ours, *bare = alternately(contenders)
        yield from (Row(work, ours, each) for each in bare)


def transports() -> Iterator[Row]:
    def over(ring: str, uplink: str, *flags: str) -> Contender:
        job = job_of(25, [2, 2], 10)
        job["channels"]["ring"]["backend"], job["channels"]["uplink"]["backend"] = ring, uplink
        return rounds_of(job, *flags)

    ways = {
        "plaintext": over("shm", "tcp"),
        "TLS on the uplinks": over("shm", "tcp", "--secure"),
        "TLS on the rings too": over("tcp", "tcp", "--secure"),
        "through the broker": over("shm", "mqtt"),
        "through the broker, with TLS to it and inside": over("shm", "mqtt", "--secure"),
    }
    plain, *others = alternately(ways)
    yield from (Row(f"25 MB, 2 realms of 2, {each.name}", each, plain) for each in others)


def links() -> Iterator[Row]:
    """One connection need not fill a long link, so that link's baseline is bare TCP on the short link."""

    def over(round_trip_ms: int, control: str, realms: int = 2) -> tuple[Series, list[float]]:
        command = [BUILD / "bin/bench-link", str(realms), "100", str(round_trip_ms), control]
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        return Series("", found["rounds"]), found["bare"]

    ours, bare = over(0, "cubic")
    wire = Series("bare TCP, up and down", bare)
    yield Row("25 MB over 100 Mbit/s, CUBIC", ours, wire, target=0.6)
    ours, bare = over(0, "bbr")
    yield Row("25 MB over 100 Mbit/s, BBR", ours, Series(wire.name, bare), target=0.6)
    ours, bare = over(0, "cubic", realms=3)  # With three commits, the provisional model is encrypted.
    yield Row("25 MB over 100 Mbit/s, CUBIC, 3 realms", ours, Series(wire.name, bare), target=0.6)
    for control in ("cubic", "bbr"):
        work, (ours, bare) = f"25 MB over 100 Mbit/s and 100 ms, {control.upper()}", over(100, control)
        yield Row(work, ours, Series("bare TCP without the 100 ms", wire.values), target=0.75)
        yield Row(work, ours, Series("bare TCP with them", bare))


def memory() -> Iterator[Row]:
    for megabytes, realms in [(200, 2), (200, 20), (1000, 4)]:
        peak = Series("", [trial(job_of(megabytes, [2] + (realms - 1) * [1], 2)).peak_bytes])
        limit = Series("twice the model and 256 MiB", [2 * megabytes * MB + (256 << 20)])
        yield Row(f"the aggregator's memory, {megabytes:,} MB, {realms} realms", peak, limit, target=1, unit="MiB")


def growth() -> Iterator[Row]:
    sizes = {"25 MB, 2 realms": (25, 2, 20), "250 MB, 2 realms": (250, 2, 4), "25 MB, 20 realms": (25, 20, 4)}
    places = {"in memory": 2**40, "spilled": 0}
    found = alternately(
        {
            f"{size}, {place}": rounds_of(job_of(megabytes, realms // 2 * [1, 2], rounds, staging_bytes=budget))
            for place, budget in places.items()
            for size, (megabytes, realms, rounds) in sizes.items()
        }
    )
    in_memory, spilled = found[: len(sizes)], found[len(sizes) :]
    for small, *larger in (in_memory, spilled):
        yield from (Row(each.name, each, small, target=11) for each in larger)
    yield from (
        Row(each.name, each, Series("in memory", other.values)) for each, other in zip(spilled, in_memory, strict=True)
    )


PARTS = {
    "flower": flower,
    "flare": flare,
    "fine-tuning": fine_tuning.rows,
    "start": start,
    "links": links,
    "ddp": ddp_step.rows,
    "state": site_state.rows,
    "footprint": footprint.rows,
    "memory": memory,
    "growth": growth,
    "crowd": crowd.rows,
    "peers": peers,
    "limits": limits,
    "transports": transports,
}
# These print tables of their own, and fail if they miss a target.
PROGRAMS = {
    "allreduce": [BUILD / "bin/bench-allreduce"],
    "coders": [BUILD / "bin/bench-coders"],
    "priority": [BUILD / "bin/bench-steps", "priority"],
    "secure": [sys.executable, SOURCE / "bench/secure.py"],
    "serving": [sys.executable, SOURCE / "bench/serving.py"],
    "streaming": [BUILD / "bin/bench-streaming"],
    "streaming-loss": [sys.executable, SOURCE / "bench/streaming_loss.py"],
    "embeddings": [sys.executable, SOURCE / "bench/embeddings.py"],
}


def chosen(names: list[str]) -> list[str]:
    known = [*PARTS, *PROGRAMS]
    if unknown := set(names) - set(known):
        raise SystemExit(f"there is no part {', '.join(sorted(unknown))}; choose among {', '.join(known)}")
    return names or known


def install(names: list[str]) -> None:
    if "fine-tuning" in names:
        snapshot_download(fine_tuning.EXAMPLE["NAME"], allow_patterns=["*.json", "*.txt", "model.safetensors"])
    needed = {
        "flower": FLOWERS,
        "flare": [FLARE],
        "fine-tuning": [FLARE_LORA],
        "peers": [*FLOWERS, SUPERLINK, FLARE],
        "secure": [SECURE_FLOWER],
    }
    for peer in dict.fromkeys(peer for name in names for peer in needed.get(name, [])):
        try:
            peer.install()
        except subprocess.CalledProcessError:
            print(f"{peer.name} does not install, so the parts that need it will fail.")


def measure(names: list[str]) -> int:
    rows, failed = [], []
    print(HEADING, flush=True)
    for name in (name for name in names if name in PARTS):
        try:
            for row in PARTS[name]():
                rows.append(row)
                print(row.line(), flush=True)
        except (Exception, SystemExit):  # The other parts are still worth their time.
            traceback.print_exc()
            failed.append(f"the part {name}, which failed")
    if draw(rows, BUILD / "performance.png"):
        print(f"The chart is {BUILD / 'performance.png'}", flush=True)
    short = [row.work for row in rows if row.is_short] + failed
    short += [name for name in names if name in PROGRAMS and subprocess.run(PROGRAMS[name]).returncode != 0]
    print(f"Short of its target: {'; '.join(short)}" if short else "Every target holds.")
    return bool(short)


if __name__ == "__main__":
    verb, *names = sys.argv[1:]
    sys.exit({"install": install, "measure": measure}[verb](chosen(names)))
