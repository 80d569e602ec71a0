"""Runs a benchmark's own file as the trainers of a job, on the build in this checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[1]
BUILD = SOURCE / "build"


def is_trainer() -> bool:
    return "FEDRING_REALM" in os.environ


def job_of(script: str, realms: dict[str, int], rounds: int, *arguments: str) -> dict[str, Any]:
    job: dict[str, Any] = json.loads((SOURCE / "configs/synthetic.json").read_text())
    del job["model"]
    job["rounds"] = rounds
    job["roles"]["trainer"] = {"realms": realms, "command": [sys.executable, os.path.abspath(script), *arguments]}
    return job


def run(job: dict[str, Any], folder: Path, *flags: str) -> list[dict[str, Any]]:
    """Run the job, and return its events. The job leaves its model in `folder`."""
    folder.mkdir(exist_ok=True)
    (folder / "job.json").write_text(json.dumps(job))
    paths = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))
    command = [BUILD / "bin/fedring", "run", folder / "job.json", "--out", folder, *flags]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, stdout=subprocess.DEVNULL, check=True)
    return [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]


def of_kind(kind: str, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [each for each in events if each["event"] == kind]
