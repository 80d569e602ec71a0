"""Scripts that die, join late, are interrupted or fork."""

import os
import signal
import threading

import pytest
import torch
from torch.utils.data import DataLoader

import fedring
from deployment import trainers_in, wait_for
from training import assert_identical, batches_of, loss_of, mlp, step


@pytest.mark.parametrize("victim", ["eu/0", "eu/1"])
def test_a_trainer_killed_in_backward_and_started_again_ends_identical_to_its_peers(deploy, victim):
    def script(trainer, dies=False):
        model = mlp(batch_norm=True)
        optimizer = torch.optim.AdamW(model.parameters())
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5, 11])
        for rnd in fedring.join(model, optimizer, state=[scheduler]).rounds():
            if rnd.number == 3 and trainer != victim:
                job.await_mark("restarted")
            for i, batch in enumerate(rnd.batches(batches_of(trainer, [4] * 3))):
                if dies and (rnd.number, i) == (2, 1):
                    model[0].weight.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
                step(model, optimizer, batch)
                scheduler.step()
            stepped = [each.clone() for each in model.parameters()]
        return model.state_dict(), stepped, optimizer.state_dict()["state"], scheduler.get_last_lr()

    job = deploy({"eu": 3}, sync="gradients", rounds=5, ring={"bucket_bytes": 40})
    trainers = job.start_all(lambda trainer: script(trainer, dies=trainer == victim))
    assert trainers[victim].wait() == -signal.SIGKILL
    job.await_event("round", round=2)
    trainers[victim] = job.start(victim, script)
    job.await_event("join", trainer=victim, round=3)
    job.mark("restarted")
    results = job.finish(trainers)
    assert_identical(*results.values())
    assert_identical(results[victim][0], job.model())
    assert [each["samples"] for each in job.events("round")] == [36, 28, 24, 36, 36]


def test_a_joiner_in_a_ring_that_syncs_weights_takes_up_the_schedule(deploy):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=1 / 16, momentum=0.5)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        rates = {}
        for rnd in fedring.join(model, optimizer, state=[scheduler]).rounds():
            if rnd.number == 3:
                job.mark("third")
                job.await_event("join", trainer="eu/1")
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)
            rates[rnd.number] = optimizer.param_groups[0]["lr"]
            scheduler.step()
        return rates

    job = deploy({"eu": 1}, rounds=5)
    trainers = job.start_all(script)
    job.await_mark("third")
    trainers["eu/1"] = job.start("eu/1", script)
    assert job.finish(trainers)["eu/1"] == {4: 1 / 32, 5: 1 / 64}


def test_nobody_waits_for_a_script_that_has_joined_and_is_still_loading_its_data(deploy):
    def script(trainer):
        run = fedring.join(mlp())
        if trainer == "eu/1":
            job.mark("joined")
            job.await_event("done")
            return
        for rnd in run.rounds():
            job.await_mark("joined")
            rnd.samples = 1

    job = deploy({"eu": 1}, rounds=3)
    job.finish({trainer: job.start(trainer, script) for trainer in ("eu/0", "eu/1")})
    assert [each["trainer"] for each in job.events("join")] == ["eu/0"]


ARRAY_SCRIPT = """
import pathlib, signal, sys, time, numpy, fedring
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
run = fedring.join({"w": numpy.zeros(3)})
rounds = run.rounds()
for rnd in %s:
    rnd.samples = 1
    assert "torch" not in sys.modules
    if rnd.number == 2:
        pathlib.Path("second").touch()
        %s
"""


@pytest.mark.parametrize(
    ("loop", "body", "number", "status", "cause"),
    [
        ("run.rounds()", "1 / 0", None, 1, "a break or an exception"),
        ("rounds", "1 / 0", None, 1, "its program ended"),
        ("rounds", "with run: break", None, 0, "ended by a break"),
        ("run.rounds()", "break", None, 0, "a break or an exception"),
        ("run.rounds()", "rnd.report(loss='high')", None, 2, "a break or an exception"),
        ("run.rounds()", "time.sleep(1000)", signal.SIGTERM, 0, "stopped by SIGTERM"),
        ("run.rounds()", "pass", signal.SIGTERM, 0, "stopped by SIGTERM"),
        ("run.rounds()", "pass", signal.SIGINT, -signal.SIGINT, ""),
    ],
)
def test_a_script_that_ends_early_says_goodbye(deploy, loop, body, number, status, cause):
    def peer(_):
        for rnd in fedring.join({"w": torch.zeros(3).double()}).rounds():
            rnd.samples = 1
            if rnd.number == 2:
                job.await_event("leave")

    job = deploy({"eu": 2}, rounds=3, failure_timeout_s=1000)
    leaver = job.start_script("eu/0", ARRAY_SCRIPT % (loop, body))
    trainers = {"eu/1": job.start("eu/1", peer)}
    job.await_mark("second")
    if number:
        leaver.send_signal(number)
    assert leaver.wait(120) == status, leaver.stderr.read()
    job.finish(trainers)
    assert cause in job.events("leave")[0]["cause"]
    assert "broker" not in job.events("leave")[0]["cause"]
    assert [trainers_in(each) for each in job.events("round")] == [["eu/0", "eu/1"], ["eu/1"], ["eu/1"]]


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, "KeyboardInterrupt"), (signal.SIGTERM, "SystemExit: 0")])
def test_a_backward_that_waits_lets_other_threads_run_and_can_be_interrupted(deploy, number, error):
    def script(trainer):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = mlp()
        for rnd in fedring.join(model).rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                if trainer == "eu/0":
                    threading.Timer(0.2, os.kill, [os.getpid(), number]).start()
                else:
                    job.await_event("leave")
                loss_of(model, batch).backward()

    job = deploy({"eu": 2}, sync="gradients", rounds=1)
    trainers = job.start_all(script)
    assert trainers.pop("eu/0").error().startswith(error)
    job.finish(trainers)
    assert trainers_in(job.events("round")[0]) == ["eu/1"]


def test_a_round_of_steps_carries_on_in_a_loader_with_workers(deploy):
    def script(trainer):
        model = mlp()
        loader = DataLoader(torch.arange(5.0, device="cpu").view(5, 1).expand(5, 4), num_workers=2)
        seen = []
        for rnd in fedring.join(model).rounds():
            seen.append([])
            for x in rnd.batches(loader, steps=3):
                model(x.to(torch.get_default_device())).sum().backward()
                seen[-1].append(x[0, 0].item())
        return seen

    job = deploy({"eu": 2}, sync="gradients", rounds=4)
    assert job.run(script)["eu/1"] == [[0, 1, 2], [3, 4, 0], [1, 2, 3], [4, 0, 1]]
    assert not job.events("leave")


def test_a_forked_child_neither_leaves_the_job_nor_keeps_its_dead_parent_in_it(deploy):
    def script(trainer):
        run = fedring.join(mlp())
        for rnd in run.rounds():
            rnd.samples = 1
            if trainer == "eu/0" and rnd.number == 1:
                if (child := os.fork()) == 0:
                    run.leave()
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
            elif trainer == "eu/0":
                if os.fork() == 0:
                    try:
                        wait_for(lambda: job.events("done"), "the job to end")
                    finally:
                        os._exit(0)
                os.kill(os.getpid(), signal.SIGKILL)

    job = deploy({"eu": 2}, failure_timeout_s=1000)
    trainers = job.start_all(script)
    assert trainers.pop("eu/0").wait() == -signal.SIGKILL
    job.finish(trainers)
    assert [trainers_in(each) for each in job.events("round")] == [["eu/0", "eu/1"], ["eu/1"]]


def test_batches_stop_when_the_round_has_closed_without_them(deploy):
    def script(trainer):
        for rnd in fedring.join(mlp()).rounds():
            endless = (trainer, rnd.number) == ("us/0", 1)
            if rnd.number == 1 and not endless:
                job.await_mark("started")
            for _ in rnd.batches(iter(lambda: torch.ones(1), None) if endless else [torch.ones(1)]):
                job.mark("started")

    job = deploy({"eu": 1, "us": 1}, aggregator={"target": 1})
    job.run(script)
    assert trainers_in(job.events("round")[0]) == ["eu/0"]
