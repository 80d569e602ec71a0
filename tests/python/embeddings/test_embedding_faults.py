"""Embedding tables whose owners die, join and start again."""

import os
import random
import shutil
import signal
import threading

import pytest
import torch
from torch.testing import assert_close

import fedring
from embedding_scripts import STEPS, count_up, counter, recommender, train
from recommending import KEYS, export, zipf_batches
from training import assert_identical


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize(("victim", "backend", "seed"), [("eu/0", "tcp", 1), ("eu/2", "shm", 2)])
def test_a_kill_amid_exchanges_takes_only_that_members_rows_back_to_the_start_of_the_round(
    deploy, victim, backend, seed, local
):
    keys, steps = torch.arange(3000), 12

    def script(trainer):
        table = counter(dim=8, local=local)
        seen = {}
        for rnd in fedring.join(table).rounds():
            seen[rnd.number] = table(keys).detach()
            for step in range(steps):
                if (trainer, rnd.number, step) == (victim, 3, 5):
                    threading.Timer(random.Random(seed).random() / 200, os.kill, [os.getpid(), signal.SIGKILL]).start()
                    while True:
                        table(keys)
                rnd.samples += 1
                (-table(keys).sum()).backward()
        return seen, table(keys).detach()

    job = deploy({"eu": 3}, sync="gradients", rounds=4, ring={"backend": backend})
    trainers = job.start_all(script)
    assert trainers.pop(victim).wait() == -signal.SIGKILL
    results = job.finish(trainers)
    assert_identical(*results.values())
    seen, final = results["eu/1"]
    assert [each["round"] for each in job.events("round")] == [1, 2, 3, 4]
    assert_close(seen[3], torch.full((3000, 8), 2.0 * steps))
    gained = (seen[4] - seen[3]).round()
    assert gained.unique().tolist() == [steps - 5, steps]
    assert 0.25 < (gained == steps - 5).float().mean() < 0.42
    assert_close(final, seen[4] + steps)


@pytest.mark.parametrize("local", [False, True])
def test_random_kills_and_joins_lose_no_finished_round(deploy, local):
    keys, steps = torch.arange(2000), 6

    def script(_):
        table = counter(dim=4, local=local)
        seen = {}
        for rnd in fedring.join(table).rounds():
            rows = table(keys).detach().round()
            if rnd.wanted:
                seen[rnd.number] = rows
            for _ in range(steps):
                rnd.samples += 1
                (-table(keys).sum()).backward()
            if (job.folder / "enough").exists():
                break
        return seen

    job = deploy({"eu": 4}, sync="gradients", rounds=100_000, aggregator={"shards": 2})
    trainers = job.start_all(script)
    chance = random.Random(3)
    job.await_event("round")
    for _ in range(6):
        victim = chance.choice(["eu/0", "eu/1", "eu/2"])
        threading.Event().wait(chance.random() / 20)
        trainers[victim].kill()
        trainers[victim] = job.start(victim, script)
        job.await_event("round", round=job.events("round")[-1]["round"] + 4)
    job.mark("enough")
    seen = trainers["eu/3"].result()
    assert list(seen) == list(range(1, len(seen) + 1))
    gains = [seen[number + 1] - seen[number] for number in range(1, len(seen))]
    assert all(gain.min() >= 0 and gain.max() == steps for gain in gains)
    assert sum(gain.min() < steps for gain in gains) <= 6


def test_a_joiner_takes_over_rows_and_changes_no_bit_of_them(deploy):
    def script(trainer):
        def batches_in(rnd):
            if joins and rnd.number == 2:
                job.mark("second")
                job.await_event("join", trainer="eu/1")
            return zipf_batches(str(rnd.number), [6, 6]) if trainer == "eu/0" else []

        return train(recommender("adam", local=["users"]), batches_in)

    joins = False
    job = deploy({"eu": 1}, sync="gradients", rounds=4)
    alone = job.run(script)["eu/0"]
    joins = True
    job = deploy({"eu": 1}, sync="gradients", rounds=4)
    trainers = job.start_all(script)
    job.await_mark("second")
    trainers["eu/1"] = job.start("eu/1", script)
    results = job.finish(trainers)
    assert_identical(alone, results["eu/0"])
    assert_identical(results["eu/1"][0], {number: alone[0][number] for number in (3, 4, "end")})


@pytest.mark.parametrize("placement", ["ring", "aggregator"])
def test_a_restore_from_three_owners_into_two_gives_every_row_and_slot_back(deploy, placement):
    local = ["users"] if placement == "ring" else []
    settings = {"sync": "gradients", **(STEPS if placement == "aggregator" else {})}

    def script(trainer):
        batches = []

        def batches_in(rnd):
            batches[:] = zipf_batches(str(rnd.number), [60]) if trainer == "eu/0" else []
            return batches

        return train(recommender("adam", local, placement=placement), batches_in)

    def saved(job):
        return export(job.out, "--slots"), export(job.out, "--slots", "--site", "eu") if local else {}

    def resume(job, owners, rounds):
        job.job["rounds"] = rounds
        job.job["roles"]["aggregator"]["shards"] = job.job["roles"]["trainer"]["realms"]["eu"] = owners
        job.ids = job.ids[:owners]
        job.start_aggregator()
        return job.run(script)["eu/0"]

    straight = deploy({"eu": 3}, rounds=8, aggregator={"shards": 3}, **settings)
    expected = straight.run(script)["eu/0"]
    job = deploy({"eu": 3}, rounds=4, aggregator={"shards": 3}, failure_timeout_s=2, **settings)
    job.run(script)
    assert len(saved(job)[0]["items"]["keys"]) > len(KEYS) / 2
    result = resume(job, 2, 8)
    assert_identical(result[0][5], expected[0][5])
    assert_identical(result[0]["end"], expected[0]["end"])
    assert_identical(saved(job), saved(straight))
    assert job.events("done")[-1]["model_hash"] == straight.events("done")[-1]["model_hash"]


@pytest.mark.parametrize("where", [{}, {"local": True}, {"placement": "aggregator"}])
def test_an_aggregator_that_goes_back_to_its_checkpoint_takes_the_rows_with_it(deploy, where):
    def script(_):
        def keys_in(rnd):
            if rnd.number == 6 and not (job.folder / "restarted").exists():
                job.mark("sixth")
                job.await_mark("restarted")
            return [[0, rnd.number]]

        table = counter(**where)
        count_up(table, keys_in)
        return table(torch.arange(10)).flatten().tolist()

    job = deploy({"eu": 2}, sync="gradients", rounds=8, checkpoint_every=3, **(STEPS if "placement" in where else {}))
    trainers = job.start_all(script)
    job.await_mark("sixth")
    job.await_event("round", round=3)
    job.restart_aggregator()
    job.await_event("start", resumed=True)
    job.mark("restarted")
    assert job.finish(trainers) == {key: [8, 1, 1, 1, 1, 1, 1, 1, 1, 0] for key in job.ids}


def test_steps_go_on_when_a_committer_dies_in_a_lookup(deploy):
    keys = torch.arange(3000)

    def script(trainer):
        def keys_in(rnd):
            if (trainer, rnd.number) == ("eu/0", 4):
                threading.Timer(0.005, os.kill, [os.getpid(), signal.SIGKILL]).start()
                while True:
                    table(keys)
            return [keys]

        table = counter(dim=8, placement="aggregator")
        count_up(table, keys_in)
        return table(keys).detach()

    job = deploy({"eu": 3}, sync="gradients", rounds=8, aggregator={"shards": 2}, **STEPS)
    trainers = job.start_all(script)
    assert trainers.pop("eu/0").wait() == -signal.SIGKILL
    for rows in job.finish(trainers).values():
        assert_close(rows, torch.full((3000, 8), 8.0))


def test_a_member_that_does_not_see_the_sites_folder_is_refused(deploy):
    job = deploy({"eu": 2}, sync="gradients")
    job.start("eu/0", lambda _: count_up(counter(local=True), lambda _: [[1]]))
    job.await_event("join", trainer="eu/0")
    other = job.start("eu/1", lambda _: count_up(counter(local=True), lambda _: [[1]], out=job.folder / "elsewhere"))
    assert "eu/0 saves local tables in another folder" in other.error()


def test_another_runs_local_tables_are_left_as_they_are(deploy):
    first = deploy({"eu": 1}, sync="gradients")
    first.run(lambda _: count_up(counter(local=True), lambda _: [[1]]))
    before = export(first.out, "--site", "eu")
    shutil.rmtree(first.out / "state")  # Otherwise the saved state would be refused before the table.
    second = deploy({"eu": 1}, sync="gradients")
    trainer = second.start("eu/0", lambda _: count_up(counter(local=True), lambda _: [[2]], out=first.out))
    assert "InputError" in trainer.error()
    assert "local tables of another run" in trainer.error()
    assert_identical(export(first.out, "--site", "eu"), before)


@pytest.mark.parametrize("damage", ["missing", "changed"])
def test_damaged_rows_are_not_resumed_from(deploy, damage, capfd):
    job = deploy({"eu": 1}, sync="gradients")
    job.run(lambda _: count_up(counter(), lambda _: [[1]]))
    folder = job.out / "checkpoint/rows"
    if damage == "missing":
        shutil.rmtree(folder)
    else:
        file = max(folder.iterdir())
        file.write_bytes(file.read_bytes().replace(torch.tensor(2.0).numpy().tobytes(), b"evil", 1))
    job.start_aggregator()
    assert job.aggregator.wait(60) == 2
    assert "damaged" in capfd.readouterr().err
