"""Scripts whose rounds are not one loop over `rnd.batches`, and scripts that go wrong, in jobs that stream."""

import json
import time

import numpy as np
import pytest
import torch
from torch import nn

import fedring
from streamed_scripts import STREAMING, Network, data_of, sgd
from training import step

UPLINK = {"streaming": STREAMING}


def adding(amount):
    """Return a script whose steps add `amount(trainer, round)` to each of its weights."""

    def script(trainer):
        model = {"w": np.ones(6)}
        for rnd in fedring.join(model).rounds():
            for _ in rnd.batches([np.zeros(1)]):
                model["w"] += amount(trainer, rnd.number)

    return script


def test_a_site_whose_fragment_is_an_outlier_goes_on_from_the_global_model(deploy):
    job = deploy({"a": 1, "b": 2, "c": 1}, rounds=4, uplink=UPLINK)
    job.run(adding(lambda trainer, number: 1e9 if (trainer, number) == ("b/1", 2) else 0.001))
    assert {each["realm"] for each in job.events("rejected")} == {"b"}
    assert [len(each["shares"]) for each in job.events("round")[-1]["fragments"]] == [4, 4, 4]
    assert job.model()["w"].max() < 1.1


def test_a_job_of_nothing_but_outliers_fails_and_its_rounds_say_so(deploy):
    job = deploy({"a": 1}, rounds=20, uplink=UPLINK)
    job.start_all(adding(lambda _, number: 0.001 if number == 1 else 1e6))
    assert job.aggregator.wait() == 1
    assert "outliers have left the model unchanged" in job.events("failed")[0]["cause"]
    assert job.events("round")[-1]["note"] == "no fragment has counted, so the model is unchanged"


def test_a_first_fragment_of_one_step_makes_no_outlier_of_the_next(deploy):
    job = deploy({"a": 1}, uplink={"streaming": {"steps": 4000, "fragments": 2, "delay": 1999}})
    job.run(adding(lambda *_: 0.001))
    assert not job.events("rejected")
    assert job.events("done")[0]["participation"] == {"a": 2}


def test_a_round_that_never_counts_leaves_local_tensors_alone(deploy):
    def script(trainer):
        model = {"w": np.zeros(6), "own": np.zeros(1)}
        run = fedring.join(model, local="own")
        for rnd in run.rounds():
            for _ in rnd.batches([np.zeros(1)]):
                model["w"] += 1
                model["own"] += 1
            if (trainer, rnd.number) == ("a/0", 2):
                time.sleep(0.2)  # The other site could run ahead by now.
                run.finish()
        return model["own"].item()

    assert deploy({"a": 1, "b": 1}, rounds=5, uplink=UPLINK).run(script) == {"a/0": 18, "b/0": 18}


def test_a_second_loader_that_would_get_no_batch_is_refused(deploy):
    def script(trainer):
        optimizer = sgd(model := Network())
        for rnd in fedring.join(model, optimizer).rounds():
            for data in (data_of(trainer), data_of("test")):
                for batch in rnd.batches(data):
                    step(model, optimizer, batch)

    trainers = deploy({"a": 1}, uplink=UPLINK).start_all(script)
    assert "another loader has used up the round's 9 steps" in trainers["a/0"].error()


def test_a_round_with_too_many_steps_gets_a_warning(deploy):
    def script(trainer):
        optimizer = sgd(model := Network())
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in 2 * data_of(trainer):
                rnd.samples += len(batch[0])
                step(model, optimizer, batch)

    job = deploy({"a": 1}, uplink=UPLINK)
    job.run(script)
    assert job.warnings("more than the 9 steps") == [("a/0", 1)]


def test_no_fragment_is_mixed_in_between_the_steps_of_two_optimizers(deploy):
    def script(trainer):
        torch.manual_seed(0)
        model = nn.ModuleDict({"critic": nn.Linear(4, 1), "generator": nn.Linear(4, 4)})
        critic, generator = model.values()
        optimizers = sgd(critic), sgd(generator)
        for rnd in fedring.join(model, optimizers).rounds():
            for x, _ in (2 * data_of(trainer))[:9]:
                rnd.samples += len(x)
                fake, before = generator(x), generator.weight.clone()
                model.zero_grad()
                (critic(fake.detach()).mean() - critic(x).mean()).backward()
                optimizers[0].step()
                assert torch.equal(generator.weight, before)
                critic(fake).mean().neg().backward()
                optimizers[1].step()

    job = deploy({"a": 1, "b": 1}, uplink=UPLINK)
    job.run(script)
    assert not job.events("warning")


def test_a_member_that_keeps_its_ring_from_going_on_from_local_weights_is_stopped(deploy):
    def script(trainer):
        optimizer = sgd(model := Network())
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches([] if trainer == "a/1" else data_of(trainer)):
                step(model, optimizer, batch)

    job = deploy({"a": 2}, sync="gradients", rounds=5, uplink=UPLINK)
    trainers = job.start_all(script)
    assert "each member must take a round's 9 steps" in trainers.pop("a/1").error()
    job.finish(trainers)


def test_the_audit_log_names_each_fragment_and_only_its_tensors(deploy):
    def script(_):
        model = {"blocks.0": np.zeros(4), "blocks.1": np.zeros(4)}
        for rnd in fedring.join(model).rounds():
            for _ in rnd.batches([np.zeros(1)]):
                for each in model.values():
                    each += 1

    job = deploy({"a": 1}, rounds=1, uplink={"streaming": {"steps": 4, "fragments": 2}})
    job.run(script)
    lines = map(json.loads, (job.out / "audit/a/0.jsonl").read_text().splitlines())
    sent = [each for each in lines if each["stage"] == "sent" and each["bytes"]]
    assert [(each.get("fragment"), sorted(each["tensors"]), each["bytes"]) for each in sent] == [
        (None, ["blocks.0", "blocks.1"], 64),
        (1, ["blocks.0"], 32),
        (2, ["blocks.1"], 32),
    ]


@pytest.mark.parametrize("placement", ["aggregator", "ring"])
def test_an_embedding_table_is_refused(deploy, placement):
    def script(_):
        for _ in fedring.join(nn.Sequential(fedring.Embedding(4, placement=placement), nn.Linear(4, 1))).rounds():
            raise AssertionError

    trainers = deploy({"a": 1}, uplink=UPLINK).start_all(script)
    assert "streaming does not carry the rows of table" in trainers["a/0"].error()
