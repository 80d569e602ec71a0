"""Installs the peers (other frameworks), each in its own environment, and runs them on the synthetic model's work."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from peers.workload import Workload
from script_jobs import BUILD, SOURCE
from synthetic import TENSORS, Trial

WARM_UP_ROUNDS = 1
LONGEST_TRIAL_S = 600
# The namespaces keep a peer off every network, and end every process that the peer has started.
# A peer's loopback gets the congestion control that fedring chooses there.
APART = [
    "unshare",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
    "sh",
    "-c",
    'ip link set lo up && echo reno > /proc/sys/net/ipv4/tcp_congestion_control && "$@"',
    "-",
]


@dataclass(frozen=True)
class Peer:
    name: str
    requirement: str
    script: str

    @property
    def programs(self) -> Path:
        return Path(sys.prefix).parent / "peers" / self.requirement.replace("==", "-") / "bin"

    def install(self) -> None:
        if not (self.programs / "pip").exists():
            subprocess.run([sys.executable, "-m", "venv", self.programs.parent], check=True)
        subprocess.run(
            [self.programs / "pip", "install", "-q", "--disable-pip-version-check", self.requirement], check=True
        )

    def start(self, folder: Path, arguments: list[str], environment: dict[str, str]) -> psutil.Popen:
        """Start the peer's script, with that folder as its home. Its output goes to the file `log` there."""
        own = {
            "HOME": str(folder),
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
        }
        command = [*APART, "timeout", str(LONGEST_TRIAL_S), "python", SOURCE / "bench/peers" / self.script, *arguments]
        with (folder / "log").open("w") as log:
            return psutil.Popen(command, cwd=folder, env=own | environment, stdout=log, stderr=log)

    def trial(self, megabytes: float, clients: int, rounds: int) -> Trial:
        work = Workload(clients, TENSORS, round(megabytes * 1e6 / 4 / TENSORS), WARM_UP_ROUNDS + rounds)
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            self.start(Path(folder), work.words(), {}).wait()
            result = Path(folder, "result.json")
            if not result.exists():
                raise SystemExit(f"{self.name} failed:\n{Path(folder, 'log').read_text()[-4000:]}")
            found = json.loads(result.read_text())
        return Trial(found["seconds"][WARM_UP_ROUNDS:], found["peak_bytes"])


FLOWERS = [
    Peer("Flower 1.28, direct", "flwr==1.28.0", "flower_direct.py"),
    Peer("Flower 1.42, direct", "flwr==1.42.0", "flower_direct.py"),
]
SUPERLINK = Peer("Flower 1.42, SuperLink", "flwr==1.42.0", "flower_link.py")
FLARE = Peer("NVIDIA FLARE 2.9, mutual TLS", "nvflare==2.9.0", "flare.py")
FLARE_LORA = Peer("NVIDIA FLARE 2.9, simulator", "nvflare==2.9.0", "flare_lora.py")
SECURE_FLOWER = Peer("Flower 1.42, SecAgg+", "flwr==1.42.0", "flower_secure.py")
