"""What secure aggregation costs: rounds of 25 MB with 4 sites, beside plain rounds under TLS and Flower's SecAgg+."""

import re
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import rivals
from synthetic import WARM_UP_ROUNDS, job_of, running

SITES = 4
MEGABYTES = 25
MBIT = 100


@contextmanager
def shaped(port: str) -> Iterator[None]:
    """Give the traffic to and from that port as much as one link for each site would carry, in each direction."""
    commands = ["qdisc add dev lo root handle 1: htb"]
    for number, end in enumerate(("sport", "dport"), 1):
        commands.append(f"class add dev lo parent 1: classid 1:{number} htb rate {SITES * MBIT}mbit quantum 65536")
        commands.append(f"filter add dev lo parent 1: protocol ip u32 match ip {end} {port} 0xffff flowid 1:{number}")
    subprocess.run(["tc", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    try:
        yield
    finally:
        subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)


def seconds_of(is_secure: bool, is_shaped: bool) -> list[float]:
    job = job_of(MEGABYTES, [1] * SITES, 3 if is_shaped else 15) | {"privacy": {"secure_aggregation": is_secure}}
    with running(job, "--secure") as run:
        run.await_events("join", 1)
        port = re.findall(r"committers dial [\d.]+:(\d+)", (run.folder / "logs/aggregator.log").read_text())[0]
        with shaped(port) if is_shaped else nullcontext():
            run.process.wait()
        return [each["seconds"] for each in run.events("round")[WARM_UP_ROUNDS:]]


def medians(is_shaped: bool, passes: int) -> list[float]:
    """Of plain rounds and of secure ones, which are run in turns."""
    runs = [[seconds_of(is_secure, is_shaped) for is_secure in (False, True)] for _ in range(passes)]
    return [statistics.median(seconds for run in kind for seconds in run) for kind in zip(*runs, strict=True)]


def main() -> None:
    plain, secure = medians(False, 3)
    print(f"loopback: plain {plain:.3f} s, secure {secure:.3f} s, {secure / plain:.2f} times (at most 2)", flush=True)
    flower = statistics.median(rivals.SECURE_FLOWER.trial(MEGABYTES, SITES, 2).seconds)
    print(f"{rivals.SECURE_FLOWER.name}: {flower:.1f} s, {flower / secure:.0f} times as long (at least 10)", flush=True)
    plain, secure = medians(True, 1)
    print(f"{MBIT} Mbit/s: plain {plain:.2f} s, secure {secure:.2f} s, {secure / plain:.2f} times (at most 1.1)")


if __name__ == "__main__":
    main()
