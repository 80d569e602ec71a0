"""int4 and topk in real jobs, against references in one process."""

import os
import signal

import pytest
import torch

import codes
import fedring
from deployment import trainers_in
from training import assert_identical

pytestmark = [pytest.mark.cpu, pytest.mark.parametrize("compression", ["int4", "topk"])]

# Neither size is whole blocks, and the first tensor ends inside one.
SIZES = [200_003, 70_001]


def make_model():
    return torch.nn.ParameterList(torch.zeros(size) for size in SIZES)


def flat(tensors):
    return torch.cat([each.detach() for each in tensors])


def trained(weights, trainer, number):
    """A step towards a target that is the trainer's own, and moves from round to round."""
    generator = torch.Generator().manual_seed(int.from_bytes(trainer.encode()[-4:], "little") + 1000 * number)
    return weights + (torch.randn(len(weights), generator=generator) - weights) / 4


def train(model, trainer, number):
    after = trained(flat(model), trainer, number)
    for parameter, values in zip(model, after.split(SIZES), strict=True):
        parameter.detach().copy_(values)


def reference(compression, rings, rounds):
    """Return the model before the first round and after each. `rings` has each ring's members, of equal samples."""
    models, master = [torch.zeros(sum(SIZES))], torch.zeros(sum(SIZES))
    residuals = [0] * len(rings)
    for number in range(1, rounds + 1):
        model, mean = models[-1], 0
        for index, ring in enumerate(rings):
            delta = sum(trained(model, trainer, number) - model for trainer in ring) / len(ring)
            decoded, residuals[index] = codes.upload(compression, delta, residuals[index])
            mean = mean + decoded * (len(ring) / sum(map(len, rings)))
        master = master + mean
        models.append(codes.download(compression, model, master))
    return models


@pytest.mark.parametrize("shards", [1, 2])
def test_every_replica_has_the_model_of_the_reference_in_every_round(deploy, compression, shards):
    """With three realms, the provisional models are encrypted."""

    def script(trainer):
        model, seen = make_model(), []
        for rnd in fedring.join(model).rounds():
            seen.append(flat(model))
            train(model, trainer, rnd.number)
            rnd.samples = 1
        return [*seen, flat(model)]

    job = deploy(
        {"asia": 1, "eu": 2, "us": 1}, rounds=6, uplink={"compression": compression}, aggregator={"shards": shards}
    )
    seen = job.run(script)
    assert_identical(*seen.values())
    assert_identical(flat(job.model()[name] for name in "01"), seen["us/0"][-1])
    expected = reference(compression, [["asia/0"], ["eu/0", "eu/1"], ["us/0"]], 6)
    torch.testing.assert_close(seen["us/0"], expected, rtol=0, atol=1e-5)
    assert expected[-1].abs().max() > 0.25

    raw = 3 * 4 * sum(SIZES)
    saving_up, saving_down = {"int4": (7.5, 7.5), "topk": (100, 23)}[compression]
    for event in job.events("round")[2:]:  # The initial weights travel uncompressed.
        assert raw / event["bytes_up"] >= saving_up
        assert raw / event["bytes_down"] >= saving_down


def test_the_residual_outlives_a_committer_and_a_restart_of_the_aggregator(deploy, compression):
    def script(trainer):
        model = make_model()
        for rnd in fedring.join(model).rounds():
            if rnd.number in (3, 5, 7):
                job.mark(f"in {rnd.number}")
                job.await_mark(f"go {rnd.number}")
                if rnd.number == 5 and trainer == "eu/0":
                    os.kill(os.getpid(), signal.SIGKILL)
            train(model, "eu/0", rnd.number)  # So the ring's mean is the same whoever its members are.
            rnd.samples = 1

    job = deploy({"eu": 1}, rounds=9, uplink={"compression": compression}, aggregator={"join_wait_s": 1})
    job.start("eu/0", script)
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

    assert trainers_in(job.events("round")[-1]) == ["eu/1"]
    expected = reference(compression, [["eu/0"]], 9)[-1]
    torch.testing.assert_close(flat(job.model()[name] for name in "01"), expected, rtol=0, atol=1e-5)


def test_the_residual_outlives_a_restart_of_the_only_trainer(deploy, compression):
    def script(trainer, dies_in=None):
        model = make_model()
        for rnd in fedring.join(model).rounds():
            if rnd.number == dies_in:
                job.mark("dying")
                os.kill(os.getpid(), signal.SIGKILL)
            train(model, trainer, rnd.number)
            rnd.samples = 1

    job = deploy({"eu": 1}, rounds=6, uplink={"compression": compression})
    job.start("eu/0", lambda trainer: script(trainer, dies_in=4))
    job.await_mark("dying")
    job.await_event("leave")
    job.start("eu/0", script)
    assert job.aggregator.wait(120) == 0

    expected = reference(compression, [["eu/0"]], 6)[-1]
    torch.testing.assert_close(flat(job.model()[name] for name in "01"), expected, rtol=0, atol=1e-5)


def test_two_tiers_encode_at_each_tier_and_pass_the_download_on(deploy, compression):
    def script(trainer):
        model = make_model()
        for rnd in fedring.join(model).rounds():
            train(model, trainer, rnd.number)
            rnd.samples = 2 if trainer == "us/0" else 1
        return flat(model)

    settings = {"uplink": {"compression": compression}, "aggregator": {"shards": 2}}
    job = deploy({"eu/de": 1, "eu/fr": 1, "us": 1}, rounds=4, middles=["eu"], **settings)
    final = job.run(script)
    assert_identical(flat(job.model()[name] for name in "01"), *final.values())

    def sent(sender, delta):
        decoded, residuals[sender] = codes.upload(compression, delta, residuals.get(sender, 0))
        return decoded

    model, master, residuals = torch.zeros(sum(SIZES)), 0, {}
    for number in range(1, 5):
        de, fr, us = (sent(trainer, trained(model, trainer, number) - model) for trainer in job.ids)
        master = master + (sent("eu", (de + fr) / 2) + us) / 2
        model = codes.download(compression, model, master)
    torch.testing.assert_close(final["us/0"], model, rtol=0, atol=1e-5)
