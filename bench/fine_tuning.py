"""Runs the LoRA job of examples/distilgpt2 at two sites of one trainer, in fedring and in NVIDIA FLARE.

Both use the same script, libraries and threads. A run lasts from the command to its exit, when the model is saved.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import peft
import psutil
import torch
from huggingface_hub.constants import HF_HOME
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from distilgpt2 import EXAMPLE, FOLDER, held_out_loss
from figures import RUNS, Row, Series
from rivals import FLARE_LORA
from script_jobs import BUILD, SOURCE

JOB = json.loads((FOLDER / "lora.json").read_text())
ENVIRONMENT = {"HF_HOME": HF_HOME, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}

Cost = tuple[float, int]
"""The seconds, and the most bytes that all processes held together. A page that several share counts once."""


def cost_of(process: psutil.Popen) -> Cost:
    began, peak = time.perf_counter(), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(recursive=True)]))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.5)
    if process.returncode != 0:
        raise SystemExit(f"{process.args} exited with status {process.returncode}")
    return time.perf_counter() - began, peak


def in_fedring(folder: Path, model: torch.nn.Module) -> Cost:
    role = {"realms": {"eu": 1, "us": 1}, "command": [sys.executable, str(FOLDER / "train.py"), "lora"]}
    (folder / "job.json").write_text(json.dumps(JOB | {"roles": JOB["roles"] | {"trainer": role}}))
    command = [BUILD / "bin/fedring", "run", folder / "job.json", "--out", folder]
    environment = os.environ | ENVIRONMENT | {"PYTHONPATH": str(BUILD / "python")}
    cost = cost_of(psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL))
    model.load_state_dict(load_file(folder / "model.safetensors"), strict=False)
    return cost


def in_flare(folder: Path, model: torch.nn.Module) -> Cost:
    torch.save(peft.get_peft_model_state_dict(model), folder / "first.pt")
    paths = os.pathsep.join([str(SOURCE / "bench/peers"), sysconfig.get_path("purelib")])
    arguments = [str(FOLDER / "train.py"), str(JOB["rounds"])]
    cost = cost_of(FLARE_LORA.start(folder, arguments, ENVIRONMENT | {"PYTHONPATH": paths}))
    (saved,) = folder.glob("workspace/**/FL_global_model.pt")
    if (folder / "log").read_text().count("Aggregated 2/2 results") < JOB["rounds"]:
        raise SystemExit(f"{FLARE_LORA.name} has not finished its rounds:\n{(folder / 'log').read_text()[-4000:]}")
    peft.set_peft_model_state_dict(model, torch.load(saved, weights_only=False)["model"])
    return cost


def pretrained() -> torch.nn.Module:
    return EXAMPLE["with_adapters"](AutoModelForCausalLM.from_pretrained(EXAMPLE["NAME"], local_files_only=True))


def checked(run: Callable[[Path, torch.nn.Module], Cost], loss_before: float) -> Cost:
    """`run` must load what it has trained into the model."""
    model = pretrained()
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        cost = run(Path(folder), model)
    loss = held_out_loss(model.eval())
    print(f"{run.__name__}: the held-out loss went from {loss_before:.3f} to {loss:.3f}", flush=True)
    if not loss < loss_before - 0.02:
        raise SystemExit("the job has learnt too little")
    return cost


def rows() -> Iterator[Row]:
    before = held_out_loss(pretrained().eval())
    costs = [[checked(run, before) for run in (in_fedring, in_flare)] for _ in range(RUNS)]
    for measure, (work, unit) in enumerate([("LoRA on distilgpt2", "ms"), ("its processes' memory", "MiB")]):
        ours, theirs = ([[run[system][measure]] for run in costs] for system in (0, 1))
        yield Row(work, Series.of_runs("", ours), Series.of_runs(FLARE_LORA.name, theirs), target=1, unit=unit)
