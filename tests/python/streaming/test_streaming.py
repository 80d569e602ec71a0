"""Streaming jobs with real processes, against Streaming DiLoCo in one process."""

import itertools
import json

import numpy as np
import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

import fedring
import schema
from deployment import BUILD, Process, trainers_in
from groups import sharded, start_groups
from streamed_scripts import DILOCO, SIZES, STREAMING, Network, data_of, sgd, stepper, train
from streaming import streaming_diloco
from training import assert_identical, batches_of, loss_of, step


def assert_as_in_one_process(job, models, committers, width=6, streaming=STREAMING, **outer):
    expected = streaming_diloco(
        Network(width), [stepper(*each) for each in committers], job.job["rounds"], **streaming, **outer
    )
    torch.testing.assert_close(job.model(), expected[-1].state_dict(), rtol=0, atol=1e-5)
    assert_identical(job.model(), *models.values())
    losses = [loss_of(each, batches_of("test", [16])[0]).item() for each in expected]
    assert [each["metrics"]["loss"] for each in job.events("eval")] == pytest.approx(losses, abs=1e-5)
    assert not job.events("warning") + job.events("rejected")
    schema.check_output(job.out)


@pytest.mark.parametrize(
    ("settings", "streaming"),
    [
        ({"ring": None}, STREAMING),
        ({}, STREAMING),
        ({"sync": "gradients"}, STREAMING),
        ({"sync": "gradients"}, {"steps": 4, "fragments": 4, "delay": 0, "mix": 0}),
        ({"ring": {"backend": "tcp"}}, {"steps": 10, "fragments": 3}),
        ({}, {"steps": 3, "fragments": 1, "delay": 2}),
    ],
    ids=["no ring", "weights", "gradients", "gradients at every step", "uneven steps", "one fragment"],
)
def test_a_job_equals_streaming_diloco_in_one_process(deploy, settings, streaming):
    job = deploy({"a": 2, "b": 1}, rounds=3, uplink={"streaming": streaming}, **settings)
    models = job.run(lambda trainer: train(Network(), trainer))
    in_step = settings.get("sync") == "gradients"
    assert_as_in_one_process(job, models, [["a/0", "a/1"], ["b/0"]] if in_step else zip(job.ids), streaming=streaming)
    assert [each["samples"] for each in job.events("round")] == [streaming["steps"] * (3 + 6 + 5)] * 3


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("optimizer", [{"name": "fedavg"}, DILOCO], ids=["fedavg", "diloco"])
def test_a_large_model_crosses_once_a_round_on_shards_and_under_masks(deploy, deploy_securely, optimizer, secure):
    settings = {"rounds": 3, "uplink": {"streaming": STREAMING}, "aggregator": {"shards": 2, "optimizer": optimizer}}
    job = (deploy_securely if secure else deploy)({"a": 2, "b": 1, "c": 1}, **settings)
    models = job.run(lambda trainer: train(Network(200), trainer))
    outer = {key: value for key, value in optimizer.items() if key != "name"}
    assert_as_in_one_process(job, models, zip(job.ids), 200, **outer)
    size, middle = sum(each.nbytes for each in job.model().values()), job.events("round")[1]
    assert (middle["bytes_up"], middle["bytes_down"]) == pytest.approx((3 * size, 3 * size), rel=0.05)
    for fragment in middle["fragments"]:
        assert fragment["shares"] == [{"trainer": each, "samples": 9 * SIZES[each]} for each in job.ids]


@pytest.mark.parametrize("wrap", [sharded, DistributedDataParallel], ids=["fsdp", "ddp"])
def test_sites_with_process_groups_equal_one_process(deploy, monkeypatch, wrap):
    monkeypatch.setitem(SIZES, "a/1", 3)  # A process group weighs its ranks alike.
    job = deploy({"a": 3, "b": 2, "c": 1}, rounds=3, uplink={"streaming": STREAMING}, aggregator={"optimizer": DILOCO})
    models = job.finish(start_groups(job, lambda trainer: train(wrap(Network(100)), trainer)))
    committers = [["a/0", "a/1", "a/2"], ["b/0", "b/1"], ["c/0"]]
    assert_as_in_one_process(job, models, committers, 100, lr=0.4, momentum=0.9)


@pytest.mark.parametrize("counts", ["before", "after"])
def test_a_loop_that_counts_for_itself_is_followed_by_its_optimiser(deploy, counts):
    def script(trainer):
        model, batches = Network(), itertools.cycle(data_of(trainer))
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in itertools.islice(batches, 9):
                rnd.samples += len(batch[0]) * (counts == "before")
                step(model, optimizer, batch)
                rnd.samples += len(batch[0]) * (counts == "after")

    streaming = STREAMING | {"delay": 1}
    job = deploy({"a": 1, "b": 1}, uplink={"streaming": streaming})
    job.run(script)
    expected = streaming_diloco(Network(), [stepper("a/0"), stepper("b/0")], 2, **streaming)[-1]
    torch.testing.assert_close(job.model(), expected.state_dict(), rtol=0, atol=1e-5)
    assert not job.events("warning")


def test_training_goes_on_while_a_fragment_is_in_flight_and_waits_at_its_step(deploy):
    def script(trainer):
        def before_step(rnd, number):
            job.mark(f"{trainer[0]} is at {rnd.number}.{number}")
            if (trainer, rnd.number, number) == ("b/0", 1, 1):
                job.await_mark("a is at 1.3")  # It has sent its first fragment after step 1.
                assert not (job.folder / "a is at 1.4").exists()

        return train(Network(), trainer, before_step)

    job = deploy({"a": 1, "b": 1}, uplink={"streaming": STREAMING})
    assert_as_in_one_process(job, job.run(script), zip(job.ids))


def test_a_round_without_steps_syncs_all_fragments_as_it_ends_and_says_so(deploy):
    def script(trainer):
        model = {"w": np.zeros(5), "count": np.zeros((), int), "mask": np.array([0, -np.inf])}
        for rnd in fedring.join(model, buffers="mask").rounds():
            model["w"] += SIZES[trainer]
            model["count"] += 1
            rnd.samples = 1
        return model["count"].item()

    job = deploy({"a": 1, "b": 1}, rounds=3, uplink={"streaming": STREAMING | {"mix": 0}})
    assert set(job.run(script).values()) == {3}
    assert job.model()["w"].tolist() == [12] * 5
    assert job.model()["mask"].tolist() == [0, -np.inf]
    assert sorted(job.warnings("fewer than the 9 steps")) == [("a/0", 1), ("b/0", 1)]


@pytest.mark.parametrize("reads_again", [True, False])
def test_immutable_arrays_must_be_read_again_after_each_step(deploy, reads_again):
    def script(trainer):
        import jax.numpy as jnp  # The GPU suite runs this file without JAX.

        run = fedring.join({"w": jnp.zeros(6)})
        for rnd in run.rounds():
            weights = rnd.weights
            for _ in rnd.batches([np.zeros(1)]):
                weights = rnd.weights if reads_again else weights
                rnd.weights = weights = {"w": weights["w"] + 1}

    job = deploy({"a": 1}, uplink={"streaming": STREAMING | {"mix": 0}})
    trainers = job.start_all(script)
    if reads_again:
        job.finish(trainers)
        assert job.model()["w"].tolist() == [8, 8, 11, 11, 14, 14]  # The two steps of each delay are mixed away.
    else:
        assert "read rnd.weights before each step" in trainers["a/0"].error()


def test_nan_costs_a_site_its_local_weights_and_reaches_no_model(deploy):
    def script(trainer):
        def poison(rnd, number):
            if (trainer, rnd.number, number) == ("b/0", 2, 4):
                model.head.bias.detach().fill_(torch.nan)

        return train(model := Network(), trainer, poison)

    job = deploy({"a": 1, "b": 1}, rounds=3, uplink={"streaming": STREAMING})
    assert_identical(*job.run(script).values(), job.model())
    sites = [[len(each["shares"]) for each in round_["fragments"]] for round_ in job.events("round")]
    assert sites == [[2, 2, 2], [2, 1, 2], [2, 2, 2]]
    assert all(each.isfinite().all() for each in job.model().values())


def test_a_script_finishes_the_job_and_a_sum_comes_before_the_first_step(deploy):
    def script(trainer):
        model, totals = {"w": np.zeros(3)}, []
        run = fedring.join(model)
        for rnd in run.rounds():
            totals.append(run.sum(n=rnd.number)["n"])
            for _ in rnd.batches([np.zeros(1)]):
                model["w"] += 1
            if rnd.number == 2:
                run.finish()
        return totals, model["w"].tolist()

    job = deploy({"a": 1, "b": 1}, rounds=5, uplink={"streaming": STREAMING})
    results = job.run(script)
    assert results["a/0"] == results["b/0"] == ([2, 4], job.model()["w"].tolist())
    assert list(map(trainers_in, job.events("round"))) == [job.ids] * 2


@pytest.mark.parametrize(
    ("streaming", "changes", "cause"),
    [
        ({"delay": 3}, {}, "delay of 3 must be below steps / fragments, which is 3"),
        ({"fragments": 10}, {}, "at most one for each of the 9 steps"),
        ({"mix": 1}, {}, "mix"),
        ({}, {"mode": "async", "target": 1}, "the asynchronous mode"),
        ({}, {"target": 1}, "a target"),
        ({}, {"select": {"count": 1}}, "select"),
        ({}, {"rule": {"name": "clip"}}, "the rule clip"),
    ],
)
def test_validate_refuses_what_streaming_cannot_do(tmp_path, streaming, changes, cause):
    job = {"version": 1, "name": "j", "rounds": 1, "model": {"name": "synthetic"}}
    job["roles"] = {"aggregator": changes, "trainer": {"realms": {"a": 1, "b": 1}}}
    job["channels"] = {"uplink": {"pair": ["trainer", "aggregator"], "streaming": STREAMING | streaming}}
    (tmp_path / "job.json").write_text(json.dumps(job))
    assert cause in Process([BUILD / "bin/fedring", "validate", tmp_path / "job.json"], tmp_path / "log").ends(2)
