"""A frozen base reaches whoever lacks it, checkpoints leave it out, and the job still leaves one whole model."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import fedring
from deployment import trainers_in, wait_for
from training import assert_identical

pytestmark = pytest.mark.cpu

BASE = torch.arange(1_500_000, dtype=torch.float32)


def adding(amount):
    """Only the first trainer has the job's base."""

    def script(trainer):
        base = nn.Parameter(BASE.clone() if trainer == "eu/0" else -BASE, requires_grad=False)
        model = nn.ParameterDict({"base": base, "adapter": torch.zeros(3)})
        for rnd in fedring.join(model).rounds():
            assert torch.equal(base, BASE)
            model["adapter"].data += amount
            rnd.samples = 1

    return script


def model_with(adapter):
    return {"base": BASE, "adapter": torch.full([3], float(adapter))}


@pytest.mark.parametrize("shards", [1, 3])
def test_the_base_is_written_once_and_lasts_through_a_resume_and_a_rewind(deploy, shards):
    job = deploy({"eu": 2, "us": 1}, rounds=3, aggregator={"shards": shards})
    job.run(adding(1))
    frozen = job.out / "checkpoint/frozen.safetensors"
    written = frozen.stat().st_mtime_ns
    assert_identical(
        job.model(), model_with(3), load_file(frozen) | load_file(job.out / "checkpoint/round-3.safetensors")
    )

    job.job["rounds"] = 4
    job.start_aggregator()
    job.run(adding(1))
    assert_identical(job.model(), model_with(4))

    job.start_aggregator("--from-round", "2")
    job.run(adding(10))
    assert_identical(job.model(), model_with(2 + 2 * 10))
    assert frozen.stat().st_mtime_ns == written
    assert all(each.stat().st_size < 1000 for each in job.out.glob("checkpoint/round-*.safetensors"))


@pytest.mark.parametrize("ending", ["stop", "terminate"])
def test_a_job_that_ends_early_leaves_a_whole_model(deploy, ending):
    job = deploy({"eu": 1}, rounds=10**6)
    job.start_all(adding(1))
    job.await_event("round", round=2)
    job.command("stop").ends(0) if ending == "stop" else job.aggregator.terminate()
    job.aggregator.wait(120)
    assert_identical(job.model(), model_with(job.events("round")[-1]["round"]))


def test_the_base_reaches_trainers_below_middle_aggregators(deploy):
    job = deploy({"eu": 2, "us": 2, "za": 1}, middles=["eu", "us"], rounds=2)
    job.run(adding(1))
    assert_identical(job.model(), model_with(2))


def test_a_joiner_gets_the_base_from_a_peer_while_the_committer_is_overdue(deploy):
    def script(trainer):
        base = nn.Parameter(-BASE if trainer == "eu/2" else BASE.clone(), requires_grad=False)
        model = nn.ParameterDict({"base": base, "adapter": torch.zeros(3)})
        for rnd in fedring.join(model).rounds():
            assert torch.equal(base, BASE)
            if trainer == "eu/0":
                job.await_mark("never")
            model["adapter"].data += 1
            rnd.samples = 1

    job = deploy({"eu": 2}, rounds=10**6, aggregator={"deadline_s": 0.5})
    job.start_all(script)
    job.await_event("round")
    job.start("eu/2", script)
    wait_for(lambda: ["eu/1", "eu/2"] in map(trainers_in, job.events("round")), "a round with the joiner")


def test_a_job_without_a_base_ends_well_when_its_model_has_been_moved(deploy):
    def script(_):
        model = nn.ParameterList([torch.zeros(3)])

        def evaluate(_):
            job.model_file.rename(job.folder / "moved")
            return {"samples": 1}

        for rnd in fedring.join(model, evaluate=evaluate).rounds():
            model[0].data += 1
            rnd.samples = 1

    job = deploy({"eu": 1}, rounds=1)
    job.run(script)
    assert load_file(job.folder / "moved")["0"].tolist() == [1, 1, 1]
