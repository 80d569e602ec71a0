"""The memory that fedring takes in a trainer, beside the script's own tensors."""

import re
import resource
from pathlib import Path

import pytest
import torch
from torch import nn

import fedring
from deployment import trainers_in

pytestmark = pytest.mark.cpu

MODEL_BYTES = 200_000_000
SLACK = 64 << 20


def own(figure):
    return 1024 * int(re.search(rf"{figure}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def memory_taken_to_train(model, steps=1):
    optimizer = torch.optim.SGD([model["trained"]], lr=1)
    gradient = torch.full_like(model["trained"], -1)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = own("VmRSS")
    for rnd in fedring.join(model, optimizer).rounds():
        model["trained"].grad = gradient
        for _ in range(steps):
            rnd.samples += 1
            optimizer.step()
    return own("VmHWM") - before


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_member_holds_two_copies_of_what_trains(deploy, dtype):
    def script(_):
        return memory_taken_to_train(
            nn.ParameterDict({"trained": torch.ones(MODEL_BYTES // dtype.itemsize, dtype=dtype)})
        )

    job = deploy({"eu": 2}, rounds=3)
    assert max(job.run(script).values()) < 2 * MODEL_BYTES + SLACK
    assert [each.item() for each in job.model()["trained"].aminmax()] == [4, 4]


def test_streaming_takes_one_fragment_more(deploy):
    def script(_):
        return memory_taken_to_train(nn.ParameterDict({"trained": torch.ones(MODEL_BYTES // 4)}), steps=8)

    job = deploy({"eu": 2}, rounds=3, uplink={"streaming": {"steps": 8, "fragments": 4}})
    assert max(job.run(script).values()) < 2.25 * MODEL_BYTES + SLACK


def test_fedprox_takes_no_further_copy(deploy):
    def script(_):
        return memory_taken_to_train(nn.ParameterDict({"trained": torch.ones(1, 50, MODEL_BYTES // 200)}))

    job = deploy({"eu": 2}, rounds=3, training={"fedprox": {"mu": 0.5}})
    assert max(job.run(script).values()) < 2 * MODEL_BYTES + (128 << 20)
    assert [each.item() for each in job.model()["trained"].aminmax()] == [4, 4]


def test_a_frozen_base_is_not_held_even_while_it_travels(deploy):
    def script(trainer):
        base = nn.Parameter(torch.full([MODEL_BYTES // 4], 7.0 if trainer == "eu/0" else 1.0), requires_grad=False)
        taken = memory_taken_to_train(nn.ParameterDict({"trained": torch.zeros(10), "base": base}))
        return taken < SLACK, [each.item() for each in base.aminmax()]

    job = deploy({"eu": 2, "us": 2})
    assert job.run(script) == dict.fromkeys(job.ids, (True, [7, 7]))


def test_a_trainer_that_runs_out_of_memory_gives_the_size_and_its_ring_goes_on(deploy):
    def script(trainer):
        model = nn.ParameterList([torch.zeros(MODEL_BYTES // 4)])
        if trainer == "eu/0":
            resource.setrlimit(resource.RLIMIT_AS, 2 * [own("VmSize") + 3 * MODEL_BYTES // 2])
        for rnd in fedring.join(model).rounds():
            model[0].data += 1
            rnd.samples = 1

    job = deploy({"eu": 2}, aggregator={"join_wait_s": 1})
    trainers = job.start_all(script)
    assert "the host cannot allocate 200.0 MB: out of memory" in trainers.pop("eu/0").error()
    job.finish(trainers)
    assert trainers_in(job.events("round")[-1]) == ["eu/1"]
