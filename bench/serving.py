"""Exports a large table to Redis beside `redis-cli --pipe`, follows its job, and imports it.

Usage: serving.py [ROWS]. It fails if a target is missed.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import redis

from script_jobs import BUILD, is_trainer, job_of, run

DIM, PASSES, FOLLOWED_ROUNDS = 32, 3, 5
LEAST_RATIO, MOST_MIB, MOST_SHARE = 0.7, 256, 0.012
ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(BUILD / "python"),
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
}


def train(rows: int) -> None:
    """Each round adds 1 to another hundredth of the rows."""
    import torch

    import fedring

    table = fedring.Embedding(DIM, "aggregator", optimizer={"name": "sgd", "lr": 1})
    for rnd in fedring.join(table).rounds():
        rnd.samples += 1
        table(torch.arange(rnd.number, rows, 100)).sum().neg().backward()
        time.sleep(2)


def write_table(file: Path, rows: int) -> None:
    """Each row holds its key modulo 1,000."""
    ends = (8 * rows, (8 + 4 * DIM) * rows)
    keys = {"dtype": "I64", "shape": [rows], "data_offsets": [0, ends[0]]}
    values = {"dtype": "F32", "shape": [rows, DIM], "data_offsets": ends}
    header = json.dumps({"embedding.keys": keys, "embedding.values": values}).encode()
    firsts = range(0, rows, 10_000)
    with file.open("wb") as output:
        output.write(len(header).to_bytes(8, "little") + header)
        output.writelines(np.arange(first, first + 10_000).tobytes() for first in firsts)
        output.writelines(np.repeat(np.arange(10_000, dtype="f4") % 1000, DIM).tobytes() for _ in firsts)


def write_commands(out: Path, file: Path) -> None:
    """The exporter's own commands, which are MSETs of a partition's rows, a thousand at a time."""
    import hiredis

    from fedring._core import SavedTables
    from fedring._redis.changes import changes_after
    from fedring._redis.layout import Keys

    with file.open("wb") as output:
        for table, keys, rows, _ in changes_after(SavedTables.open(str(out), ""), 0):
            pairs = zip(Keys("served").of_rows(table, keys.tolist()), rows.tolist(), strict=True)
            words = [word for pair in pairs for word in pair]
            output.writelines(
                hiredis.pack_command(("MSET", *words[at : at + 2000])) for at in range(0, len(words), 2000)
            )


def measured(*command: object, **options: Any) -> tuple[float, float]:
    """Return the seconds and the peak MiB. A peak is never below that of this small process."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=ENVIRONMENT, stdout=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} has failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def compare(folder: Path, port: int, rows: int) -> bool:
    fedring, out, url, client = (
        BUILD / "bin/fedring",
        folder / "out",
        f"redis://127.0.0.1:{port}",
        redis.Redis("127.0.0.1", port, socket_timeout=None),
    )
    write_table(folder / "table", rows)
    peaks = {"import from a file": measured(fedring, "import", folder / "table", out)}
    (folder / "table").unlink()
    job = job_of(__file__, {"eu": 1}, 1, str(rows)) | {"name": "served", "training": {"optimizer": {"name": "sgd"}}}
    job["channels"]["uplink"]["sync"] = "gradients"
    run(job, out)

    write_commands(out, folder / "commands")
    ratios = []
    for _ in range(PASSES):
        with (folder / "commands").open("rb") as commands:
            measured("redis-cli", "-p", port, "flushall")
            piped, _ = measured("redis-cli", "-p", port, "--pipe", stdin=commands)
        measured("redis-cli", "-p", port, "flushall")
        before = client.info("stats")["total_net_input_bytes"]
        peaks["export"] = measured(fedring, "export", out, url)
        ratios.append(piped / peaks["export"][0])
        print(f"redis-cli --pipe {piped:.1f} s, fedring export {peaks['export'][0]:.1f} s", flush=True)
    (folder / "commands").unlink()
    whole = (exported := client.info("stats")["total_net_input_bytes"]) - before

    resumed = threading.Thread(target=run, args=(job | {"rounds": 1 + FOLLOWED_ROUNDS}, out))
    resumed.start()
    while (out / "events.jsonl").read_text().count('"event":"start"') < 2:
        time.sleep(0.1)
    measured(fedring, "export", out, url, "--follow")
    resumed.join()
    share = (client.info("stats")["total_net_input_bytes"] - exported) / FOLLOWED_ROUNDS / whole
    for key in range(0, rows, 997):
        expected = np.full(DIM, key % 1000 + (1 <= key % 100 <= 1 + FOLLOWED_ROUNDS), "f4")
        if client.get(f"fedring:served:embedding:{key}") != expected.tobytes():
            raise SystemExit(f"row {key} is wrong")

    client.delete(*client.keys("fedring:served:export*"))
    peaks["export over unknown rows"] = measured(fedring, "export", out, url)
    peaks["import from Redis"] = measured(fedring, "import", url, folder / "next", "--job", "served")
    for name, (seconds, peak) in peaks.items():
        print(f"{name}: {seconds:.1f} s, {peak:.0f} MiB (at most {MOST_MIB})")
    print(f"the export has {statistics.median(ratios):.2f} times the pipe's rate (at least {LEAST_RATIO})")
    print(f"a round that touches 1% of the rows sends {share:.2%} of the bytes")
    is_small = all(peak <= MOST_MIB for _, peak in peaks.values())
    return is_small and statistics.median(ratios) >= LEAST_RATIO and share <= MOST_SHARE


def main(rows: str = "10000000") -> int:
    sys.path.insert(0, str(BUILD / "python"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                return not compare(Path(folder), port, int(rows))
            finally:
                server.kill()


if __name__ == "__main__":
    sys.exit(train(int(sys.argv[1])) if is_trainer() else main(*sys.argv[1:]))
