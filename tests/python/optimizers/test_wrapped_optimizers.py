"""Optimisers inside wrappers, and ones that `join` never saw, each against plain PyTorch in one process."""

import copy
import itertools
import json

import accelerate
import opacus
import pytest
import torch
from opacus.utils.batch_memory_manager import BatchMemoryManager
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedring
import gpu
from training import Lookahead, batches_of, fedavg, loss_of, mlp, pooled, step

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SIZES = {"eu/0": [4] * 4, "eu/1": [6] * 3}
SGD = {"name": "sgd", "lr": 0.1}
CLIP = 0.5


def loader_of(batches):
    return DataLoader(TensorDataset(*pooled(batches)), batch_size=len(batches[0][0]))


def columns():
    rows = itertools.zip_longest(*(batches_of(trainer, sizes) for trainer, sizes in SIZES.items()))
    return [pooled([batch for batch in row if batch]) for row in rows]


def private(model, optimizer, loader, **settings):
    return opacus.PrivacyEngine().make_private(
        module=model,
        optimizer=optimizer,
        data_loader=loader,
        noise_multiplier=0,
        max_grad_norm=CLIP,
        **{"poisson_sampling": False, **settings},
    )


def clip_each_sample(model, batch):
    """DP-SGD's gradient without its noise, worked out one sample at a time."""
    total = [torch.zeros_like(each) for each in model.parameters()]
    for x, y in zip(*batch, strict=True):
        gradients = torch.autograd.grad(loss_of(model, (x[None], y[None])), list(model.parameters()))
        norm = torch.cat([each.flatten() for each in gradients]).norm()
        total = [old + each * min(1, CLIP / (norm + 1e-6)) for old, each in zip(total, gradients, strict=True)]
    for parameter, gradient in zip(model.parameters(), total, strict=True):
        parameter.grad = gradient / len(batch[0])


def plain_gradient(model, batch):
    model.zero_grad()
    loss_of(model, batch).backward()


def base_optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)


def wrapped(kind, trainer):
    model, loader = mlp(), loader_of(batches_of(trainer, SIZES[trainer]))
    optimizer = base_optimizer(model)
    if kind.startswith("opacus"):
        model, optimizer, loader = private(model, optimizer, loader)
    if "accelerate" in kind:
        model, optimizer, loader = accelerate.Accelerator(cpu=not gpu.mode).prepare(model, optimizer, loader)
    return model, Lookahead(optimizer) if kind == "lookahead" else optimizer, loader


def script_with(kind):
    def script(trainer):
        model, optimizer, loader = wrapped(kind, trainer)
        for rnd in fedring.join(model, None if "untold" in kind else optimizer).rounds():
            if kind.startswith("fresh"):
                optimizer = base_optimizer(model)
            for batch in rnd.batches(loader):
                step(model, optimizer, batch)

    return script


def reference(kind, data, mu, rounds):
    """`data` has the batches of each site that trains alone."""
    model = mlp()
    replicas = [copy.deepcopy(model) for _ in data]
    optimizers = [Lookahead(base_optimizer(each)) if kind == "lookahead" else base_optimizer(each) for each in replicas]
    for _ in range(rounds):
        for replica, optimizer, batches in zip(replicas, optimizers, data, strict=True):
            replica.load_state_dict(model.state_dict())
            optimizer = base_optimizer(replica) if kind.startswith("fresh") else optimizer
            for batch in batches:
                (clip_each_sample if kind.startswith("opacus") else plain_gradient)(replica, batch)
                for own, anchor in zip(replica.parameters(), model.parameters(), strict=True):
                    own.grad += mu * (own - anchor).detach()
                optimizer.step()
        model.load_state_dict(fedavg([e.state_dict() for e in replicas], [len(pooled(each)[0]) for each in data]))
    return model.state_dict()


KINDS = ["opacus", "opacus untold", "opacus in accelerate", "accelerate", "lookahead", "fresh", "fresh untold"]


@pytest.mark.parametrize("mu", [0, 2])
@pytest.mark.parametrize("sync", ["weights", "gradients"])
@pytest.mark.parametrize("kind", KINDS)
def test_in_a_ring(deploy, kind, sync, mu):
    job = deploy({"eu": 2}, sync=sync, rounds=3, **({"training": {"fedprox": {"mu": mu}}} if mu else {}))
    job.run(script_with(kind))
    data = [columns()] if sync == "gradients" else [batches_of(trainer, sizes) for trainer, sizes in SIZES.items()]
    torch.testing.assert_close(job.model(), reference(kind, data, mu, 3))
    assert [each["samples"] for each in job.events("round")] == [34] * 3
    assert not job.events("rejected") + job.events("warning")


@pytest.mark.parametrize("ring", [None, {}], ids=["alone", "ring"])
@pytest.mark.parametrize("kind", KINDS)
def test_with_gradients_on_the_uplink(deploy, kind, ring):
    job = deploy({"eu": 2}, rounds=3, ring=ring, uplink={"sync": "gradients"}, training={"optimizer": SGD})
    job.run(script_with(kind))
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in columns()[:3]:
        (clip_each_sample if kind.startswith("opacus") else plain_gradient)(model, batch)
        optimizer.step()
    torch.testing.assert_close(job.model(), model.state_dict())
    if kind.startswith("opacus"):  # A raw gradient that went ahead would be a second upload in its round.
        sent = map(json.loads, (job.out / "audit/eu/0.jsonl").read_text().splitlines())
        assert [each["round"] for each in sent if (each["stage"], each["what"]) == ("sending", "commit")] == [1, 2, 3]


@pytest.mark.parametrize("uplink", ["weights", "gradients"])
@pytest.mark.parametrize("way", ["ghost clipping", "physical batches", "whole batches"])
def test_opacus_that_is_applied_after_join(deploy, way, uplink):
    def script(trainer):
        model, loader, criterion = mlp(), loader_of(batches_of(trainer, SIZES[trainer][:1])), nn.CrossEntropyLoss()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        run = fedring.join(model)
        for rnd in run.rounds():
            if way == "ghost clipping":
                model, optimizer, criterion, loader = private(
                    model, optimizer, loader, criterion=criterion, grad_sample_mode="ghost"
                )
            else:
                model, optimizer, loader = private(model, optimizer, loader)
            most = 2 if way == "physical batches" else 100
            with BatchMemoryManager(data_loader=loader, max_physical_batch_size=most, optimizer=optimizer) as parts:
                for x, y in rnd.batches(parts):
                    optimizer.zero_grad()
                    criterion(model(x), y).backward()
                    optimizer.step()

    settings = {"uplink": {"sync": uplink}, "training": {"optimizer": SGD}} if uplink == "gradients" else {}
    job = deploy({"eu": 2}, sync="gradients", rounds=1, ring={"bucket_bytes": 40}, **settings)
    job.run(script)
    model = mlp()
    clip_each_sample(model, columns()[0])
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    torch.testing.assert_close(job.model(), model.state_dict())


@pytest.mark.parametrize("mode", ["weights", "gradients", "uplink"])
@pytest.mark.parametrize("mistake", ["inner optimizer", "second optimizer", "no optimizer"])
def test_no_unclipped_gradient_leaves_a_model_with_opacus(deploy, mistake, mode):
    def script(trainer):
        model, loader = mlp(), loader_of(batches_of(trainer, [4]))
        body = model[0] if mistake == "second optimizer" else model
        optimizer = inner = base_optimizer(body)
        if mistake == "no optimizer":
            opacus.GradSampleModule(model)
        else:
            _, optimizer, loader = private(body, inner, loader)
        head = base_optimizer(model[3]) if mistake == "second optimizer" else None
        for rnd in fedring.join(model).rounds():
            for batch in rnd.batches(loader):
                loss_of(model, batch).backward()
                rnd.reduce()
                for each in {"inner optimizer": [inner], "second optimizer": [optimizer, head]}.get(mistake, []):
                    each.step()

    settings = {"uplink": {"sync": "gradients"}, "training": {"optimizer": SGD}} if mode == "uplink" else {"sync": mode}
    job = deploy({"eu": 1}, **settings)
    error = job.start("eu/0", script).error()
    assert error.startswith("InputError")
    assert "an unclipped gradient would leave" in error
    assert not any('"what":"commit"' in each.read_text() for each in job.out.glob("audit/*/*"))


@pytest.mark.parametrize("sync", ["weights", "gradients"])
@pytest.mark.parametrize("mistake", ["all by hand", "the head by hand", "unwrapped again"])
def test_raw_gradients_that_are_applied_by_hand_do_not_leave(deploy, mistake, sync):
    def script(trainer):
        model, loader = mlp(), loader_of(batches_of(trainer, [4]))
        if mistake != "unwrapped again":
            _, optimizer, loader = private(model, base_optimizer(model[0]), loader)
        for rnd in fedring.join(model).rounds():
            wrapper = opacus.GradSampleModule(model) if mistake == "unwrapped again" else None
            for batch in rnd.batches(loader):
                loss_of(model, batch).backward()
                if mistake == "the head by hand":
                    optimizer.step()
                for each in (model[3] if mistake == "the head by hand" else model).parameters():
                    each.data -= 0.1 * each.grad
            model.zero_grad()
            if wrapper:
                wrapper.to_standard_module()

    job = deploy({"eu": 1}, sync=sync)
    assert "an unclipped gradient would leave" in job.start("eu/0", script).error()
    assert not any('"what":"commit"' in each.read_text() for each in job.out.glob("audit/*/*"))


def test_a_raw_gradient_that_is_left_over_when_opacus_is_taken_off_is_not_sent(deploy):
    def script(trainer):
        model = mlp()
        for rnd in fedring.join(model).rounds():
            wrapper, optimizer, loader = private(model, base_optimizer(model), loader_of(batches_of(trainer, [4])))
            for batch in rnd.batches(loader):
                step(model, optimizer, batch) if rnd.number == 1 else loss_of(model, batch).backward()
            wrapper.to_standard_module()

    job = deploy({"eu": 1}, uplink={"sync": "gradients"}, training={"optimizer": SGD})
    job.run(script)
    assert [each["samples"] for each in job.events("round")] == [4, 0]


@pytest.mark.parametrize("wrapped", ["before join", "in the loop"])
def test_a_dry_runs_gradient_does_not_reach_a_peer(deploy, wrapped):
    def script(trainer):
        model = mlp()
        optimizer = base_optimizer(model)
        if wrapped == "before join":
            _, optimizer, _ = private(model, optimizer, loader_of(batches_of(trainer, [4])))
        if trainer == "eu/0":
            loss_of(model, batches_of(trainer, [4])[0]).backward()
        for rnd in fedring.join(model, optimizer).rounds():
            rnd.samples = 0
            if rnd.number == 2:
                break
        return model[0].weight.grad

    job = deploy({"eu": 2}, sync="gradients")
    gradients = {trainer: process.result() for trainer, process in job.start_all(script).items()}
    assert gradients["eu/0"] is not None
    assert gradients["eu/1"] is None


class SharpnessAware(torch.optim.Optimizer):
    """SAM as it is usually written: it puts the weights back by replacing each parameter's `.data`."""

    def __init__(self, inner):
        super().__init__(inner.param_groups, inner.defaults)
        self.inner = inner

    def step(self, closure):
        parameters = self.param_groups[0]["params"]
        closure()
        for each in parameters:
            self.state[each]["old"] = each.data.clone()
            each.data.add_(each.grad, alpha=0.05)
        closure()
        for each in parameters:
            each.data = self.state[each]["old"]
        self.inner.step()


def test_sharpness_aware_steps_equal_those_of_one_process_for_each_realm(deploy):
    def train(model, optimizer, batches):
        for batch in batches:
            optimizer.step(lambda batch=batch: plain_gradient(model, batch))

    def script(trainer):
        model = mlp()
        optimizer = SharpnessAware(base_optimizer(model))
        for rnd in fedring.join(model, optimizer).rounds():
            train(model, optimizer, rnd.batches(batches_of(trainer, SIZES.get(trainer, [5]))))

    job = deploy({"eu": 2, "us": 1}, sync="gradients", rounds=3)
    job.run(script)
    replicas = [mlp(), mlp()]
    optimizers = [SharpnessAware(base_optimizer(each)) for each in replicas]
    for _ in range(3):
        for replica, optimizer, batches in zip(replicas, optimizers, [columns(), batches_of("us/0", [5])], strict=True):
            train(replica, optimizer, batches)
        expected = fedavg([each.state_dict() for each in replicas], [34, 5])
        for replica in replicas:
            replica.load_state_dict(expected)
    torch.testing.assert_close(job.model(), expected)
    assert not job.events("rejected")


def test_opacus_is_refused_before_a_fragment_leaves(deploy):
    job = deploy({"eu": 1}, uplink={"streaming": {"steps": 4, "fragments": 2}})
    trainer = job.start_all(script_with("opacus"))["eu/0"]
    assert "a fragment would leave before Opacus's round" in trainer.error()
    assert '"commit"' not in (job.out / "audit/eu/0.jsonl").read_text()


def test_a_step_during_backward_is_refused_where_gradients_are_synced(deploy):
    def script(trainer):
        model = mlp()
        for parameter in model.parameters():
            optimizer = torch.optim.SGD([parameter], lr=0.1)
            parameter.register_post_accumulate_grad_hook(lambda _, optimizer=optimizer: optimizer.step())
        for rnd in fedring.join(model).rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                loss_of(model, batch).backward()

    assert "steps during backward" in deploy({"eu": 1}, sync="gradients").start("eu/0", script).error()


@pytest.mark.parametrize("mode", ["ring", "uplink"])
def test_accelerate_accumulates_as_it_does_alone(deploy, mode):
    sizes = {"eu/0": [4] * 4, "eu/1": [4] * (3 if mode == "ring" else 4)}

    def script(trainer):
        accelerator = accelerate.Accelerator(cpu=not gpu.mode, gradient_accumulation_steps=2)
        model = mlp()
        loader = loader_of(batches_of(trainer, sizes[trainer]))
        model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(loader):
                with accelerator.accumulate(model):
                    accelerator.backward(loss_of(model, batch))
                    optimizer.step()
                    optimizer.zero_grad()

    steps = {"uplink": {"sync": "gradients"}, "training": {"optimizer": SGD}, "rounds": 4, "ring": None}
    job = deploy({"eu": 2}, **({"sync": "gradients"} if mode == "ring" else steps))
    job.run(script)
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    rows = itertools.zip_longest(*(batches_of(trainer, each) for trainer, each in sizes.items()))
    for i, row in enumerate(2 * list(rows)):
        (loss_of(model, pooled([batch for batch in row if batch])) / 2).backward()
        if i % 2 == 1:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(job.model(), model.state_dict())
    assert not job.events("rejected")


def test_fedprox_refuses_a_script_that_steps_by_hand_without_the_term(deploy):
    def script(trainer):
        model = mlp()
        for rnd in fedring.join(model, base_optimizer(model)).rounds():
            rnd.samples = 1
            model[0].bias.data += 1

    job = deploy({"eu": 1}, training={"fedprox": {"mu": 1}})
    assert "no torch.optim.Optimizer has stepped the model" in job.start("eu/0", script).error()
