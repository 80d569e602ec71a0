"""What the GPU suite runs, most valuable first. A part gives its commands for a machine, and reads their output."""

import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build/bin"


class Machine(NamedTuple):
    gpus: int
    is_double: bool  # Whether test doubles replace CUDA and NCCL. PyTorch's tensors then stay on the host.


class Check:
    """the kernel, and every back end's conformance suite with 1 to 8 ranks"""

    def command(self, machine):
        return [PROGRAMS / "fedring-gpu-check", *(["--megabytes", "2"] if machine.is_double else [])]

    def read(self, status, output):
        return status == 0, {"timings": [line for line in output.splitlines() if " ms" in line]}


class Benchmark:
    """A part whose program prints its figures as one line of JSON."""

    def read(self, status, output):
        summary = re.search(r'^\{"model.*', output, re.MULTILINE)
        return status == 0, json.loads(summary[0]) if summary else {}


class Step(Benchmark):
    """a step's speed and the device's memory beside DistributedDataParallel, which is a second communicator too"""

    def command(self, machine):
        arguments = ["2", "a CNN of two layers"] if machine.is_double else [str(min(max(machine.gpus, 2), 8))]
        return [sys.executable, ROOT / "bench/ddp_step.py", *arguments]


class Footprint(Benchmark):
    """the device's and the host's memory, and a round's time, in a ring that syncs weights"""

    def command(self, machine):
        return [
            sys.executable,
            ROOT / "bench/footprint.py",
            *(["host", "2"] if machine.is_double else ["gpu", "200", "2000"]),
        ]


class Doctor:
    """the doctor's checks of the GPU and NCCL"""

    def command(self, machine):
        trainer = ["--realm", "eu", "--index", "0", "--broker", "mqtt://127.0.0.1:1"]  # Those checks need no broker.
        return [PROGRAMS / "fedring", "doctor", ROOT / "configs/synthetic.json", *trainer]

    def read(self, status, output):
        passed = dict(re.findall(r"^ok +(GPU|NCCL) +(.*)", output, re.MULTILINE))
        return passed.keys() == {"GPU", "NCCL"}, passed


class Tests:
    def __init__(self, what, mode, *selection, side_by_side=True):
        self.__doc__ = what
        self.mode, self.selection, self.side_by_side = mode, selection, side_by_side

    def command(self, machine):
        workers = min(6, len(os.sched_getaffinity(0)) // 2 + 1) if self.side_by_side else 0
        flags = ["--verbose", "-p", "xdist.plugin", "-p", "no:cacheprovider", f"--numprocesses={workers}"]
        place = [] if machine.is_double else [f"--gpu={self.mode}"]
        tests = [f"tests/python/{each}" for each in self.selection]
        return [sys.executable, "-m", "pytest", *flags, *place, *tests]

    def read(self, status, output):
        """Count the lines that pytest prints for each test, so that a part which is cut short still has a count."""
        lines = [line for line in output.splitlines() if re.search(r"\[ *\d+%\]", line)]
        failed = [re.search(r"tests/python/\S+", line)[0] for line in lines if re.search(" (FAILED|ERROR) ", line)]
        counts = {word.lower(): sum(f" {word} " in line for line in lines) for word in ("PASSED", "SKIPPED")}
        return status == 0, {**counts, "failed": failed}


PARTS = {
    "check": Check(),
    "step": Step(),
    "footprint": Footprint(),
    "failures": Tests(
        "members that die or freeze inside NCCL, its interface, a full GPU, slow streams and fedring.device()",
        "nccl",
        "sync/test_gpu.py",
        side_by_side=False,
    ),
    "gradients": Tests(
        "overlapped buckets, GradScaler, accumulating without no_sync, and drift",
        "nccl",
        "sync/test_buckets.py",
        "sync/test_gradients.py",
        "api/test_counting.py::test_accumulated_batches_of_any_sizes_equal_the_pooled_batch",
        "api/test_counting.py::test_drift_is_named_whatever_the_loaders_lengths",
    ),
    "state": Tests(
        "a site's saved state, with the GPU's generator",
        "host",
        "recovery/test_restarts.py::test_living_trainers_go_back_with_an_aggregator_that_has_lost_rounds",
        "recovery/test_restarts.py::test_a_member_that_comes_back_has_its_own_head_and_its_peers_schedule",
        "recovery/test_restarts.py::test_a_job_that_is_stopped_or_killed_again_and_again_ends_as_an_undisturbed_one[steps]",
    ),
    "steps": Tests("steps on the aggregator", "nccl", "sync/test_steps.py"),
    "embeddings": Tests("embedding tables", "nccl", "embeddings/test_embeddings.py"),
    "models": Tests(
        "constant buffers, integer arrays, complex tensors, a loader's workers, and the hybrid ResNet against FedAvg",
        "host",
        "api/test_models.py",
        "sync/test_references.py",
        "recovery/test_membership.py",
        "api/test_modules.py::test_complex_parameters_train",
        "api/test_modules.py::test_an_integer_array_is_that_of_the_trainer_with_the_most_samples_and_a_counter_is_the_maximum",
    ),
    "masters": Tests("master weights", "host", "optimizers/test_masters.py"),
    "wrappers": Tests("Opacus and Accelerate", "host", "optimizers/test_wrapped_optimizers.py"),
    "groups": Tests(
        "sites with DDP and FSDP2", "host", "groups/test_sharded_sites.py", "groups/test_process_groups.py"
    ),
    "frameworks": Tests(
        "the trainers of transformers and Lightning, Accelerate with a process group, and JAX",
        "host",
        *(f"frameworks/test_{name}.py" for name in ("hf", "lightning", "accelerate", "jax")),
    ),
    "streaming": Tests("fragments that leave and are mixed in while training goes on", "host", "streaming"),
    "doctor": Doctor(),
}
