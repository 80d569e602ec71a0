"""Rings that sync gradients, each against one process that is given the pooled batches."""

import functools
import itertools
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fedring
from training import assert_identical, batches_of, loss_of, mlp, pooled, step


@pytest.fixture(params=[{}, {"bucket_bytes": 40, "backend": "tcp"}], ids=["one bucket", "overlapped"])
def deploy(deploy, request):
    return functools.partial(deploy, ring=request.param)


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)


def pooled_steps(sizes):
    columns = itertools.zip_longest(*(batches_of(trainer, each) for trainer, each in sizes.items()))
    return [pooled([batch for batch in column if batch]) for column in columns]


def test_uneven_loaders_with_clipping_and_a_schedule(deploy):
    sizes = {"eu/0": [5], "eu/1": [3, 9, 2], "eu/2": [], "eu/3": [4, 4]}

    def make():
        model = mlp()
        optimizer = adamw(model)
        return model, optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)

    def train(model, optimizer, scheduler, batches):
        for batch in batches:
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            scheduler.step()

    def script(trainer):
        model, optimizer, scheduler = make()
        for rnd in fedring.join(model, optimizer, state=[scheduler]).rounds():
            train(model, optimizer, scheduler, rnd.batches(batches_of(trainer, sizes[trainer])))

    job = deploy({"eu": 4}, sync="gradients", rounds=3)
    job.run(script)
    expected = make()
    train(*expected, 3 * pooled_steps(sizes))
    torch.testing.assert_close(job.model(), expected[0].state_dict())
    assert [each["samples"] for each in job.events("round")] == [27] * 3


@pytest.mark.parametrize("deferred", ["first", "both", "neither"])
def test_gradients_accumulate_over_batches(deploy, deferred):
    sizes = {"eu/0": [2] * 4, "eu/1": [6] * 4}

    def script(trainer):
        model = mlp()
        optimizer = adamw(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for i, batch in enumerate(rnd.batches(batches_of(trainer, sizes[trainer]))):
                with rnd.no_sync() if deferred == "both" or (deferred, i % 2) == ("first", 0) else nullcontext():
                    (loss_of(model, batch) / 2).backward()
                if i % 2 == 1:
                    optimizer.step()
                    optimizer.zero_grad()

    job = deploy({"eu": 2}, sync="gradients", rounds=1)
    job.run(script)
    model, steps = mlp(), pooled_steps(sizes)
    optimizer = adamw(model)
    for pair in (steps[:2], steps[2:]):
        step(model, optimizer, pooled(pair))
    torch.testing.assert_close(job.model(), model.state_dict())
    assert job.events("round")[0]["samples"] == 32


@pytest.mark.parametrize("way", ["twice", "reentrant", "closure", "by hand", "skipping"])
def test_other_ways_to_a_gradient_count_each_sample_once(deploy, way):
    sizes = {"eu/0": [2, 3], "eu/1": [6, 1]}

    def train(model, optimizer, x, y):
        optimizer.zero_grad()
        if way == "twice":
            for _ in range(2):
                (loss_of(model, (x, y)) / 2).backward()
        elif way == "reentrant":
            hidden = checkpoint(model[:2], x.requires_grad_(), use_reentrant=True)
            nn.functional.cross_entropy(checkpoint(model[2:], hidden, use_reentrant=True), y).backward()
        elif way == "closure":
            return optimizer.step(lambda: loss_of(model, (x, y)).backward())
        elif way == "by hand":
            gradients = torch.autograd.grad(loss_of(model, (x, y)), list(model.parameters()))
            for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                parameter.grad = gradient
        else:
            loss_of(model, (x, y)).backward()
        return optimizer.step()

    def script(trainer):
        model = mlp()
        optimizer = adamw(model)
        skipped = batches_of("skipped", [50] if (way, trainer) == ("skipping", "eu/0") else [])
        for rnd in fedring.join(model, optimizer).rounds():
            for x, y in rnd.batches(skipped + batches_of(trainer, sizes[trainer])):
                if len(x) < 50:
                    train(model, optimizer, x, y)

    job = deploy({"eu": 2}, sync="gradients", rounds=1)
    job.run(script)
    model = mlp()
    optimizer = adamw(model)
    for batch in pooled_steps(sizes):
        step(model, optimizer, batch)
    torch.testing.assert_close(job.model(), model.state_dict())
    assert job.events("round")[0]["samples"] == 12


def test_a_parameter_has_a_gradient_if_any_members_batch_reached_it(deploy):
    def script(trainer):
        model = nn.ParameterDict({name: torch.ones(2, 3).T for name in ("all", "eu/0", "none")}).bfloat16()
        for rnd in fedring.join(model).rounds():
            rnd.samples = 1 if trainer == "eu/0" else 3
            (8 * model["all"] + (model["eu/0"] if trainer == "eu/0" else 0)).sum().backward()
            found = {name: None if p.grad is None else p.grad.unique().item() for name, p in model.items()}
        return found

    for found in deploy({"eu": 2}, sync="gradients", rounds=1).run(script).values():
        assert found == {"all": 8, "eu/0": 0.25, "none": None}


@pytest.mark.parametrize("fused", [False, True])
def test_one_members_overflow_makes_every_scaler_back_off_and_replicas_end_alike(deploy, fused):
    def script(trainer):
        model, device = mlp(), torch.get_default_device().type
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=fused)
        scaler = torch.amp.GradScaler(device, init_scale=2.0**12)
        for rnd in fedring.join(model, optimizer, state=[scaler]).rounds():
            for batch in rnd.batches(batches_of(trainer, [4] * (9 if (trainer, rnd.number) == ("eu/0", 2) else 12))):
                optimizer.zero_grad()
                with torch.autocast(device, torch.float16):
                    loss = loss_of(model, batch) * (500 if trainer == "eu/1" else 1)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
            if rnd.number == 1:
                stepped = {name: each.clone() for name, each in model.state_dict().items()}
        return stepped, optimizer.state_dict()["state"], scaler.get_scale()

    job = deploy({"eu": 2}, sync="gradients", rounds=2)
    first, second = job.run(script).values()
    assert_identical(first, second)
    assert 1 < first[2] < 2**12
    assert not torch.equal(first[0]["0.weight"], mlp()[0].weight)
    assert not job.events("rejected")


def test_a_step_with_no_finite_gradient_is_skipped(deploy):
    def script(trainer):
        model = mlp()
        optimizer = adamw(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for i, (x, y) in enumerate(rnd.batches(2 * batches_of(trainer, [4]))):
                step(model, optimizer, (x * torch.nan if i == 0 else x, y))

    job = deploy({"eu": 2}, sync="gradients", rounds=1)
    job.run(script)
    model = mlp()
    step(model, adamw(model), pooled_steps({"eu/0": [4], "eu/1": [4]})[0])
    torch.testing.assert_close(job.model(), model.state_dict())


def test_buffers_take_the_mean_by_each_members_samples(deploy):
    def script(trainer):
        model = nn.BatchNorm1d(1, momentum=1)
        for rnd in fedring.join(model).rounds():
            for x in rnd.batches([torch.full((2, 1), 4.0)] if trainer == "eu/0" else [torch.full((3, 1), 8.0)] * 2):
                model(x).sum().backward()

    job = deploy({"eu": 2}, sync="gradients", rounds=1)
    job.run(script)
    assert job.model()["running_mean"] == (2 * 4 + 6 * 8) / 8
    assert job.model()["num_batches_tracked"] == 2


def test_arrays_reduce_their_gradients_on_request(deploy):
    def script(trainer):
        weight, gradient = np.zeros(3, np.float32), np.zeros(3, np.float32)
        run = fedring.join({"w": weight}, gradients={"w": gradient})
        for rnd in run.rounds():
            for _ in range(2):
                gradient[:] = 4 * run.index
                rnd.samples += 1 + 2 * run.index
                if rnd.reduce():
                    weight -= gradient
        return weight.tolist()

    assert deploy({"eu": 2}, sync="gradients").run(script) == {"eu/0": [-12] * 3, "eu/1": [-12] * 3}


def test_replicas_stay_equal_with_alternating_optimisers_an_empty_batch_and_a_custom_state(deploy):
    class Decaying(torch.optim.SGD):
        steps = 0

        def decay(self):
            self.steps += 1
            self.param_groups[0]["lr"] = 0.1 / self.steps

        def state_dict(self):
            return {**super().state_dict(), "steps": self.steps}

        def load_state_dict(self, state):
            self.steps = state["steps"]
            super().load_state_dict(state)

    def script(trainer):
        model = mlp()
        optimizers = {layer: Decaying(model[layer].parameters(), lr=0.1) for layer in (0, 3)}
        for rnd in fedring.join(model, optimizers.values()).rounds():
            sizes = {"eu/0": [4], "eu/1": [4, 0, 4], "eu/2": [4] * 3}[trainer] if rnd.number == 1 else [4]
            for batch in rnd.batches(batches_of(trainer, sizes)):
                for layer, optimizer in optimizers.items():
                    model.requires_grad_(False)[layer].requires_grad_()
                    step(model, optimizer, batch)
                    optimizer.decay()
            stepped = [each.clone() for each in model.parameters()]
        return stepped

    job = deploy({"eu": 3}, sync="gradients")
    assert_identical(*job.run(script).values())
    assert not job.events("rejected")


def test_a_replica_that_drifts_is_named(deploy):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.2 if trainer == "eu/2" else 0.1)
        for rnd in fedring.join(model).rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)

    job = deploy({"eu": 3}, sync="gradients", rounds=1)
    job.run(script)
    assert [(each["trainer"], "other parameters" in each["cause"]) for each in job.events("rejected")] == [
        ("eu/2", True)
    ]


def test_a_buffer_that_is_not_finite_does_not_cost_the_ring_its_steps(deploy):
    def script(trainer):
        model = mlp(batch_norm=True)
        optimizer = adamw(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for i, (x, y) in enumerate(rnd.batches(batches_of(trainer, [4] * (5 if trainer == "eu/0" else 1)))):
                step(model, optimizer, (x * torch.nan if i == 2 else x, y))

    job = deploy({"eu": 2}, sync="gradients", rounds=1)
    job.run(script)
    assert job.events("round")[0]["samples"] == 20
    assert all(each.isfinite().all() for each in job.model().values())
