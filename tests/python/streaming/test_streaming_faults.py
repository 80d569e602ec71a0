"""Deaths, restarts and late sites while fragments are in flight."""

import os
import signal

import pytest
import torch

from deployment import trainers_in, wait_for
from groups import sharded, start_group, start_groups
from streamed_scripts import DILOCO, SIZES, STREAMING, Network, stepper, train
from streaming import streaming_diloco
from training import assert_identical

SETTINGS = {"rounds": 4, "uplink": {"streaming": STREAMING}, "aggregator": {"optimizer": DILOCO, "quorum": None}}


def script_with(before_step=lambda trainer, rnd, number: None, width=100, wrap=lambda model: model):
    return lambda trainer: train(wrap(Network(width)), trainer, lambda rnd, number: before_step(trainer, rnd, number))


def pausing(job, place, trainers=None):
    """Each trainer, or each of `trainers`, waits before that step of that round until the test lets it go on."""

    def before_step(trainer, rnd, number):
        if (rnd.number, number) == place and trainer in (trainers or job.ids):
            job.mark(trainer.replace("/", "-"))
            job.await_mark("go on")

    return before_step


def await_pause(job, trainers=None):
    for trainer in trainers or job.ids:
        job.await_mark(trainer.replace("/", "-"))


def senders_of(round_event):
    return [[share["trainer"] for share in each["shares"]] for each in round_event["fragments"]]


@pytest.mark.parametrize("place", [(1, 5), (3, 1), (3, 9)])
@pytest.mark.parametrize(
    ("victims", "sync", "compression"),
    [("aggregator", "weights", "int8"), ("aggregator", "gradients", "none"), ("all", "gradients", "int8")],
)
def test_a_resumed_job_has_the_bits_of_an_undisturbed_one(deploy, victims, sync, compression, place):
    settings = SETTINGS | {"sync": sync, "uplink": {"streaming": STREAMING, "compression": compression}}
    undisturbed, job = (deploy({"a": 2, "b": 1}, **settings) for _ in range(2))
    undisturbed.run(script_with())
    trainers = job.start_all(script_with(pausing(job, place)))
    await_pause(job)
    job.aggregator.kill()
    if victims == "all":
        for each in trainers.values():
            each.kill()
            each.wait()
        trainers = job.start_all(script_with())
    job.restart_aggregator()
    job.mark("go on")
    assert_identical(undisturbed.model(), *job.finish(trainers).values(), job.model())


def test_sharded_sites_resume_with_their_local_weights(deploy):
    job = deploy({"b": 2, "c": 1}, **SETTINGS)
    trainers = start_groups(job, script_with(pausing(job, (3, 5)), wrap=sharded))
    await_pause(job)
    for each in [job.aggregator, *trainers.values()]:
        each.kill()
        each.wait()
    job.start_aggregator()
    job.finish(start_groups(job, script_with(wrap=sharded)))
    steppers = [stepper("b/0", "b/1"), stepper("c/0")]
    expected = streaming_diloco(Network(100), steppers, 4, **STREAMING, lr=0.4, momentum=0.9)[-1]
    torch.testing.assert_close(job.model(), expected.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("sync", ["weights", "gradients"])
@pytest.mark.parametrize("victim", ["a/0", "a/1"], ids=["the committer", "another member"])
def test_the_survivors_commit_each_fragment_and_the_victim_comes_back_at_a_round(deploy, sync, victim):
    def before_step(trainer, rnd, number):
        if (trainer, rnd.number, number) == (victim, 2, 5):  # Its second fragment is in flight.
            os.kill(os.getpid(), signal.SIGKILL)
        if (trainer, rnd.number, number) == ("b/0", 2, 7):
            wait_for(lambda: len(job.events("join", trainer=victim)) == 2, "the victim's return")

    job = deploy({"a": 3, "b": 1}, sync=sync, **SETTINGS)
    trainers = job.start_all(script_with(before_step))
    trainers[victim].wait()
    trainers[victim] = job.start(victim, script_with())
    assert_identical(*job.finish(trainers).values(), job.model())
    survivors = [each for each in job.ids if each != victim]
    _, second, third, fourth = job.events("round")
    assert senders_of(second)[1] in (survivors, job.ids)
    assert [senders_of(second)[0], senders_of(second)[2]] == [job.ids, survivors]
    assert senders_of(third) == senders_of(fourth) == [job.ids] * 3
    size = sum(each.nbytes for each in job.model().values())
    assert second["bytes_down"] < 2.8 * size  # A new committer goes on from the model that it has.
    assert not job.events("rejected")


def test_a_site_that_comes_back_within_a_round_sits_that_round_out(deploy):
    job = deploy({"b": 2, "c": 1}, **SETTINGS)
    ranks = start_group(job, "b", 2, script_with(pausing(job, (2, 4)), wrap=sharded))
    trainers = {"c/0": job.start("c/0", script_with())}
    await_pause(job, ranks)
    for each in ranks.values():
        each.kill()
    trainers |= start_group(job, "b", 2, script_with(wrap=sharded))
    assert_identical(*job.finish(trainers).values(), job.model())
    _, second, third, _ = job.events("round")
    assert senders_of(second) == [job.ids, ["c/0"], ["c/0"]]
    assert senders_of(third) == [job.ids] * 3
    assert third["fragments"][0]["shares"][0] == {"trainer": "b/0", "samples": SIZES["b/0"]}


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_a_deadline_leaves_a_stuck_site_out_of_the_fragments_that_it_misses(deploy, sync):
    def before_step(trainer, rnd, number):
        if (trainer[0], rnd.number, number) == ("a", 2, 4):
            job.await_event("round", round=2)

    job = deploy({"a": 2, "b": 1}, sync=sync, **SETTINGS | {"aggregator": {"deadline_s": 4}})
    assert_identical(*job.run(script_with(before_step)).values(), job.model())
    _, second, _, fourth = job.events("round")
    assert senders_of(second) == [job.ids, ["b/0"], ["b/0"]]
    assert trainers_in(second) == ["b/0"]
    assert senders_of(fourth) == [job.ids] * 3


def test_a_stop_ends_the_job_with_the_global_model_at_every_site(deploy):
    job = deploy({"a": 1, "b": 1}, **SETTINGS)
    trainers = job.start_all(script_with(pausing(job, (2, 5))))
    await_pause(job)
    job.command("stop")
    job.await_event("stopping")
    job.mark("go on")
    models = job.finish(trainers)
    expected = streaming_diloco(Network(100), [stepper("a/0"), stepper("b/0")], 2, **STREAMING, lr=0.4, momentum=0.9)
    torch.testing.assert_close(job.model(), expected[-1].state_dict(), rtol=0, atol=1e-5)
    assert_identical(job.model(), *models.values())
    assert [each["round"] for each in job.events("eval")] == [1, 2]
