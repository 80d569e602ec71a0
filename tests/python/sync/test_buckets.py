"""Gradients that are reduced in buckets, while backward still runs."""

import os
import signal

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fedring
from deployment import wait_for
from training import assert_identical, batches_of, loss_of, pooled, step

SIZES = {"eu/0": [3, 5, 2], "eu/1": [7, 1, 4]}


def wide(dtype=torch.float32):
    torch.manual_seed(0)
    layers = [nn.Linear(4, 160), nn.Tanh(), nn.Linear(160, 160), nn.Tanh(), nn.Linear(160, 160), nn.Linear(160, 3)]
    return nn.Sequential(*layers).to(dtype)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def expected(sizes=SIZES):
    model = wide()
    optimizer = sgd(model)
    for column in zip(*(batches_of(trainer, each) for trainer, each in sizes.items()), strict=True):
        step(model, optimizer, pooled(column))
    return model.state_dict()


def training(take_step):
    def script(trainer):
        model = wide()
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(batches_of(trainer, SIZES[trainer])):
                take_step(model, optimizer, batch)

    return script


@pytest.mark.parametrize("backend", ["shm", "tcp"])
@pytest.mark.parametrize(
    "packing",
    [
        {"bucket_bytes": 110_000},
        {"num_packs": 0},
        {"num_packs": 7},
        {"agg_small_grads_max_bytes": 3000, "agg_small_grads_max_group": 2},
    ],
)
def test_every_way_of_packing_gives_the_pooled_result(deploy, backend, packing):
    job = deploy({"eu": 2}, sync="gradients", rounds=1, ring={"backend": backend, **packing})
    job.run(training(step))
    torch.testing.assert_close(job.model(), expected())


def test_kept_gradients_are_views_of_one_buffer_and_may_be_changed(deploy):
    def take_step(model, optimizer, batch):
        optimizer.zero_grad(set_to_none=False)
        (2 * loss_of(model, batch)).backward()
        assert model[4].weight.grad.data_ptr() - model[2].weight.grad.data_ptr() == 4 * (160 * 160 + 160)
        for parameter in model.parameters():
            parameter.grad /= 2
        optimizer.step()

    job = deploy({"eu": 2}, sync="gradients", rounds=1, ring={"bucket_bytes": 110_000})
    job.run(training(take_step))
    torch.testing.assert_close(job.model(), expected())


def test_a_gradient_that_a_script_holds_on_to_is_not_overwritten(deploy):
    held = []

    def take_step(model, optimizer, batch):
        step(model, optimizer, batch)
        held.append((model[2].weight.grad, model[2].weight.grad.clone()))
        for pair in held:
            assert_identical(*pair)

    deploy({"eu": 2}, sync="gradients").run(training(take_step))


def test_buckets_are_reduced_before_backward_ends(deploy):
    def shared_memory_in_use():
        with open("/proc/self/status") as status:
            return int(next(line for line in status if line.startswith("RssShmem")).split()[1])

    def script(trainer):
        model = nn.Sequential(nn.Linear(4, 100), nn.Linear(100, 3000))
        for rnd in fedring.join(model).rounds():
            before = shared_memory_in_use()
            model[0].weight.register_hook(
                lambda _, before=before: wait_for(lambda: shared_memory_in_use() > before + 200, "a bucket") and None
            )
            for batch in rnd.batches(batches_of(trainer, [2])):
                loss_of(model, batch).backward()

    job = deploy({"eu": 2}, sync="gradients", rounds=1, ring={"backend": "shm", "bucket_bytes": 10_000})
    job.run(script)
    assert job.events("round")[0]["samples"] == 4


def test_a_layer_that_gets_two_gradients_in_one_backward_is_reduced_again(deploy):
    def take_step(model, optimizer, batch):
        optimizer.zero_grad()
        x, y = batch
        halves = [checkpoint(model, x.requires_grad_(), use_reentrant=True) / 2 for _ in range(2)]
        nn.functional.cross_entropy(sum(halves), y).backward()
        optimizer.step()

    job = deploy({"eu": 2}, sync="gradients", rounds=1, ring={"num_packs": 0})
    job.run(training(take_step))
    torch.testing.assert_close(job.model(), expected())


@pytest.mark.parametrize("mishap", ["killed", "nan", "raises"])
def test_no_bucket_keeps_a_member_that_drops_out_in_the_middle_of_a_step(deploy, mishap):
    def go_wrong(gradient):
        if mishap == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return gradient * torch.nan if mishap == "nan" else 1 / 0

    def script(trainer):
        if trainer != "eu/2":
            return training(step)(trainer)
        model = wide()
        model[0].weight.register_hook(go_wrong)
        for rnd in fedring.join(model).rounds():
            for batch in rnd.batches(batches_of(trainer, [9])):
                try:
                    loss_of(model, batch).backward()
                except ZeroDivisionError:
                    break
        return None

    job = deploy({"eu": 3}, sync="gradients", rounds=1, ring={"num_packs": 0})
    trainers = job.start_all(script)
    trainers.pop("eu/2").wait()
    job.finish(trainers)
    torch.testing.assert_close(job.model(), expected())


def test_bf16_transport_serves_mixed_types_and_does_not_overflow(deploy):
    def script(trainer):
        model = nn.ParameterList(torch.ones(3, dtype=each) for each in (torch.half, torch.float, torch.double))
        for rnd in fedring.join(model).rounds():
            rnd.samples = 1
            factors = (2.0**15, 2.0**100 * (1 + 2**-12), 1 + 2**-40)
            torch.autograd.backward(list(model), [torch.full_like(p, f) for p, f in zip(model, factors, strict=True)])
        return [each.grad.unique().item() for each in model]

    job = deploy({"eu": 2}, sync="gradients", rounds=1, ring={"compression": "bf16"})
    assert job.run(script)["eu/1"] == [2.0**15, 2.0**100, 1 + 2**-40]


def test_what_a_failed_backward_has_sent_is_taken_back(deploy):
    def script(_):
        model = nn.ParameterDict({name: torch.ones(2) for name in ("a", "b", "c")})
        model["c"].register_hook(lambda _: 1 / 0)
        for rnd in fedring.join(model).rounds():
            for i, _ in enumerate(rnd.batches([torch.ones(1)] * 2)):
                model.zero_grad()
                try:
                    (model["c"] * 1 + model["a"] if i == 0 else model["b"]).sum().backward()
                except ZeroDivisionError:
                    assert model["a"].grad is not None
            reached = [name for name, parameter in model.items() if parameter.grad is not None]
        return reached

    assert deploy({"eu": 2}, sync="gradients", rounds=1, ring={"num_packs": 0}).run(script)["eu/0"] == ["b"]
