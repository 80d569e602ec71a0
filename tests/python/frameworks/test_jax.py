"""JAX with Optax, against the same training in one process. Only forks run JAX, which no fork survives."""

import signal

import jax
import numpy as np
import optax
import pytest

import fedring
from deployment import Fork, trainers_in, wait_for
from training import assert_identical, batches_of

ROUNDS, STEPS = 3, 2
SIZES = {"eu/0": [4, 4], "eu/1": [2, 2], "us/0": [4, 4]}


def first_weights():
    generator = np.random.default_rng(0)
    layers = [{"w": generator.normal(size=shape), "b": np.zeros(shape[1])} for shape in [(4, 8), (8, 3)]]
    return jax.tree.map(jax.numpy.float32, {"layers": layers})


@jax.jit
def loss_of(weights, x, y):
    hidden, output = weights["layers"]
    logits = jax.numpy.tanh(x @ hidden["w"] + hidden["b"]) @ output["w"] + output["b"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


gradients_of = jax.jit(jax.grad(loss_of))


def data_of(trainer):
    return [(x.numpy(), y.numpy()) for x, y in batches_of(trainer, SIZES[trainer])]


def adam():
    return optax.adam(optax.linear_schedule(0.05, 0, 2 * ROUNDS * STEPS))


@jax.jit
def stepped(weights, state, gradients):
    updates, state = adam().update(gradients, state)
    return optax.apply_updates(weights, updates), state


def script(trainer, in_round=lambda number: None):
    optimizer, weights = adam(), first_weights()
    kept = {"optimizer": optimizer.init(weights)}
    run = fedring.join(weights, state=[kept])
    for rnd in run.rounds():
        in_round(rnd.number)
        weights = rnd.weights
        for batch in rnd.batches(data_of(trainer)):
            if gradients := rnd.average(gradients_of(weights, *batch), weights):
                weights, kept["optimizer"] = stepped(weights, kept["optimizer"], gradients)
        rnd.weights = weights
    return int(kept["optimizer"][1].count), float(loss_of(run.weights, *data_of("us/0")[0]))


def reference(committers):
    """A committer is trainers in lockstep."""
    optimizer, weights = adam(), first_weights()
    states = [optimizer.init(weights) for _ in committers]
    samples = [sum(sum(SIZES[each]) for each in trainers) for trainers in committers]
    for _ in range(ROUNDS):
        replicas = []
        for index, trainers in enumerate(committers):
            replica = weights
            for batches in zip(*map(data_of, trainers), strict=True):
                gradients = gradients_of(replica, *map(np.concatenate, zip(*batches, strict=True)))
                replica, states[index] = stepped(replica, states[index], gradients)
            replicas.append(replica)
        weights = jax.tree.map(lambda *each: np.float32(np.average(each, axis=0, weights=samples)), *replicas)
    named = {f"layers.{i}.{key}": each for i, layer in enumerate(weights["layers"]) for key, each in layer.items()}
    return named, float(loss_of(weights, *data_of("us/0")[0]))


@pytest.mark.parametrize("settings", [{"ring": None}, {"sync": "weights"}, {"sync": "gradients"}], ids=str)
def test_a_job_equals_fedavg_with_one_schedule(deploy, settings):
    job = deploy({"eu": 2, "us": 1}, rounds=ROUNDS, **settings)
    results = job.run(script)

    eu = [["eu/0", "eu/1"]] if settings.get("sync") == "gradients" else [["eu/0"], ["eu/1"]]
    expected, loss = Fork(job.folder / "reference", lambda: reference([*eu, ["us/0"]])).result()
    assert job.model().keys() == expected.keys()
    for name, found in job.model().items():
        np.testing.assert_allclose(found, expected[name], rtol=0, atol=1e-5)
    assert list(results.values()) == 3 * [(ROUNDS * STEPS, pytest.approx(loss, abs=1e-5))]
    assert not job.events("warning") + job.events("rejected")


def dies_in(number):
    return lambda trainer: script(trainer, lambda now: now == number and signal.raise_signal(signal.SIGKILL))


def test_a_killed_trainer_has_its_optimizer_back(deploy):
    whole, job = (deploy({"eu": 1}, rounds=ROUNDS) for _ in range(2))
    expected = whole.run(script)
    job.start("eu/0", dies_in(3)).wait()
    assert job.run(script) == expected
    assert_identical(whole.model(), job.model())


def test_a_member_that_has_missed_steps_takes_its_peers_optimizer(deploy):
    def waits(number):
        wait_for(lambda: number != 3 or len(job.events("join")) == 3, "the restart")

    job = deploy({"eu": 2}, sync="gradients", rounds=5)
    survivor = job.start("eu/0", lambda trainer: script(trainer, waits))
    job.start("eu/1", dies_in(2)).wait()
    job.await_event("round", round=2)
    results = job.finish({"eu/0": survivor, "eu/1": job.start("eu/1", script)})
    assert results["eu/0"] == results["eu/1"]
    assert trainers_in(job.events("round")[-1]) == ["eu/0", "eu/1"]
    assert not job.events("rejected")
