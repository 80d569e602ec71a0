"""Tiers, the asynchronous mode and compression, from PyTorch and NumPy."""

import os
import signal

import numpy as np
import pytest
import torch

import fedring
from deployment import trainers_in
from training import assert_identical, batches_of, flat_fedavg, mlp, step


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)


def test_two_tiers_equal_flat_fedavg_with_buffers_and_frozen_tensors(deploy):
    def make_model():
        model = mlp(batch_norm=True)
        model[0].requires_grad_(False)
        return model

    def data(trainer):
        return batches_of(trainer, [3] * len(trainer))

    def script(trainer):
        model = make_model()
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(data(trainer)):
                step(model, optimizer, batch)
        return model.state_dict()

    job = deploy({"eu/de": 2, "eu/north": 1, "us": 1}, middles=["eu"])
    assert_identical(*job.run(script).values(), job.model())
    torch.testing.assert_close(job.model(), flat_fedavg(make_model(), sgd, [data(each) for each in job.ids], 2))


@pytest.mark.parametrize("middles", [[], ["eu"]])
@pytest.mark.parametrize("compression", ["bf16", "int8"])
def test_compressed_replicas_are_identical_in_every_type(deploy, compression, middles):
    def script(trainer):
        model = torch.nn.ParameterList(
            torch.zeros(size, dtype=dtype)
            for size, dtype in [(30_001, torch.float32), (77, torch.float64), (301, torch.bfloat16)]
        )
        model.register_buffer("count", torch.tensor(0))
        model.register_buffer("mean", torch.zeros(3))
        seen = []
        for rnd in fedring.join(model).rounds():
            seen.append({name: tensor.clone() for name, tensor in model.state_dict().items()})
            with torch.no_grad():
                for parameter in model:
                    parameter += torch.linspace(-1, 1, len(parameter))
            model.count += 1001
            model.mean += 1.0009765625
            rnd.samples = 1
        return [*seen, model.state_dict()]

    job = deploy(
        {"eu/de": 2, "eu/fr": 1, "us": 1},
        rounds=4,
        middles=middles,
        uplink={"compression": compression},
        aggregator={"shards": 2},
    )
    seen = job.run(script)
    assert_identical(*seen.values())
    model = job.model()
    assert_identical(model, seen["us/0"][-1])
    assert model["count"] == 4004
    torch.testing.assert_close(model["mean"], torch.full([3], 4 * 1.0009765625))
    for name, error in [("0", 0.01), ("1", 0.01), ("2", 0.05)]:
        torch.testing.assert_close(model[name].float(), torch.linspace(-4, 4, len(model[name])), atol=error, rtol=0)
    last = job.events("round")[-1]
    raw = 4 * 30_001 * len(last["commits"])
    assert max(last["bytes_up"], last["bytes_down"]) < raw * (0.56 if compression == "bf16" else 0.31)


def test_no_residual_is_lost_or_doubled_by_a_new_committer_or_a_restart(deploy):
    """The small element moves by a tenth of a step a round, so only feedback gets it anywhere."""

    def run(disturbed):
        def script(trainer):
            w = np.zeros(2, np.float32)
            for rnd in fedring.join({"w": w}).rounds():
                if disturbed and rnd.number in (3, 5, 7):
                    job.mark(f"in {rnd.number}")
                    job.await_mark(f"go {rnd.number}")
                    if rnd.number == 5 and trainer == "eu/0":
                        os.kill(os.getpid(), signal.SIGKILL)
                w += np.float32([127, 0.125])
                rnd.samples = 1

        job = deploy({"eu": 1}, rounds=9, uplink={"compression": "int8"}, aggregator={"join_wait_s": 1})
        job.start("eu/0", script)
        if disturbed:
            job.await_mark("in 3")
            job.start("eu/1", script)
            job.await_event("join", trainer="eu/1")
            job.mark("go 3")
            job.mark("go 5")
            job.await_mark("in 7")
            job.aggregator.kill()
            job.aggregator.wait()
            job.mark("go 7")
            job.start_aggregator()
        assert job.aggregator.wait(120) == 0
        return job

    calm, disturbed = run(False), run(True)
    assert calm.model()["w"].tolist() == [9 * 127, 1]
    assert trainers_in(disturbed.events("round")[-1]) == ["eu/1"]
    assert [each["model_hash"] for each in disturbed.events("round")] == [
        each["model_hash"] for each in calm.events("round")
    ]


def test_a_stale_commit_brings_its_buffers_as_values(deploy):
    def script(trainer):
        model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(model.weight)
        model.register_buffer("variance", torch.ones(1))
        model.register_buffer("count", torch.tensor(0))
        for rnd in fedring.join(model).rounds():
            if trainer == "eu/0":
                job.mark("slow")
                job.await_mark("late")
            elif rnd.number == 4:
                job.mark("late")
                job.await_event("round", round=4)
            job.await_mark("slow")
            model.weight.data += 1
            model.count += 1
            model.variance.fill_(0.25 if trainer == "eu/0" else 0.125)
            rnd.samples = 1

    job = deploy({"eu": 1, "us": 1}, rounds=4, aggregator={"mode": "async", "target": 1})
    job.run(script)
    assert job.model() == {"weight": 3 + 1 / 2, "variance": 0.25, "count": 3}
