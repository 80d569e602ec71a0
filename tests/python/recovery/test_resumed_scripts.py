"""Scripts with state in unusual places are stopped and resumed. The reference is the undisturbed job's bits."""

import argparse
import copy
import random

import accelerate
import numpy as np
import opacus
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler, TensorDataset

import fedring
from training import Lookahead, Noam, assert_identical, batches_of, dataset_of, loss_of, mlp, seed_for, step

pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("ignore::UserWarning")]


def resume(job, rounds):
    job.job["rounds"] = rounds
    job.start_aggregator()


def assert_resumes_to_the_same_bits(deploy, script, realms=(("eu", 1),), **settings):
    undisturbed, job = (deploy(dict(realms), rounds=rounds, **settings) for rounds in (6, 1))
    for rounds in (3, 5, 6):
        job.run(script)
        resume(job, rounds)
    finals = job.run(script)
    assert_identical(finals, undisturbed.run(script))
    assert job.model_file.read_bytes() == undisturbed.model_file.read_bytes()
    assert not job.events("warning") + job.events("rejected")


class Shuffled(IterableDataset):
    def __init__(self, data):
        self.data, self.order = data, random.Random(0)

    def __iter__(self):
        return (self.data[i] for i in self.order.sample(range(len(self.data)), len(self.data)))


class Noisy(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + torch.randn(4) + random.random(), y


def unusual(kind):
    def script(trainer):
        seed_for(trainer)
        random.seed(0)
        np.random.seed(0)
        noise, counts = np.random.default_rng(0), {"batches": 0}
        model, data = mlp(), dataset_of(trainer)
        model.register_buffer("level", torch.zeros(1), persistent=False)
        outside = nn.Parameter(torch.ones(1))
        optimizer = torch.optim.Adam([*model.parameters(), *[outside] * (kind != "opacus")], lr=0.01)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.7)
        loader = {
            "workers": DataLoader(Noisy(*data.tensors), 5, shuffle=True, num_workers=2),
            "persistent workers": DataLoader(data, 5, shuffle=True, num_workers=1, persistent_workers=True),
            "own generator": DataLoader(data, 5, shuffle=True, generator=torch.Generator().manual_seed(1)),
            "set_epoch": DataLoader(data, 5, sampler=DistributedSampler(data, 1, 0)),
            "sampler's generator": DataLoader(data, 5, sampler=RandomSampler(data, generator=torch.Generator())),
            "dataset's generator": DataLoader(Shuffled(data), 5),
            "stream": iter(batches_of(trainer, [3] * 99)),
        }.get(kind.removesuffix(", whole passes"), DataLoader(data, 5, shuffle=True))
        engine = opacus.PrivacyEngine()
        if kind == "opacus":
            model, optimizer, loader = engine.make_private(
                module=model, optimizer=optimizer, data_loader=loader, noise_multiplier=1, max_grad_norm=1
            )
        elif kind == "accelerate":
            model, optimizer, loader, scheduler = accelerate.Accelerator(cpu=True).prepare(
                model, optimizer, loader, scheduler
            )
        elif kind == "lookahead":
            optimizer = Lookahead(optimizer, period=4)
        given = {} if kind == "nothing given" else {"optimizer": optimizer, "state": [scheduler]}
        for rnd in fedring.join(model, local_state=[counts], **given).rounds():
            if kind.startswith("set_epoch"):
                loader.sampler.set_epoch(rnd.number)
            if kind == "new loader each round":
                loader = DataLoader(data, 5, shuffle=True, generator=torch.Generator().manual_seed(1))
            for x, y in rnd.batches(loader, steps=None if kind.endswith("whole passes") else 3):
                level = next(model.buffers()).add_(noise.random() + np.random.rand() + random.random())
                (loss_of(model, (x + level.item() / 100, y)) * outside).backward()
                counts["batches"] += 1
                if kind != "accumulating" or counts["batches"] % 2 == 0:
                    optimizer.step()
                    optimizer.zero_grad()
            scheduler.step()
        return model.state_dict(), outside.detach(), counts, engine.accountant.history

    return script


@pytest.mark.parametrize(
    "kind",
    [
        "nothing given",
        "workers",
        "persistent workers",
        "persistent workers, whole passes",
        "own generator",
        "own generator, whole passes",
        "set_epoch",
        "set_epoch, whole passes",
        "new loader each round",
        "sampler's generator",
        "dataset's generator",
        "dataset's generator, whole passes",
        "stream",
        "accumulating",
        "opacus",
        "accelerate",
        "lookahead",
    ],
)
def test_other_scripts_resume_to_the_same_bits(deploy, kind):
    assert_resumes_to_the_same_bits(deploy, unusual(kind))


@pytest.mark.parametrize("is_chained", [False, True])
def test_a_resume_with_a_longer_schedule_takes_the_scripts_and_says_so(deploy, is_chained):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, job.job["rounds"])
        scheduler, rates = lr_scheduler.ChainedScheduler([scheduler]) if is_chained else scheduler, []
        for rnd in fedring.join(model, optimizer, state=[scheduler]).rounds():
            rates.append(optimizer.param_groups[0]["lr"])
            for batch in rnd.batches(batches_of(trainer, [4] * (2 - int(trainer[-1])))):
                step(model, optimizer, batch)
            scheduler.step()
        return rates, optimizer.state[model[0].weight]["step"].item()

    job = deploy({"eu": 2}, sync="gradients")
    job.run(script)
    resume(job, 4)
    for rates, steps in job.run(script).values():
        assert (rates, steps) == (pytest.approx([0.05, 0.05 * (1 - 0.5**0.5)]), 8)
    assert sorted(job.warnings(" is 4 here and 2 in the saved state")) == [("eu/0", 3), ("eu/1", 3)]


def test_a_resume_with_another_weight_decay_keeps_the_rate_that_a_plateau_has_lowered(deploy):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=job.job["rounds"] / 100)
        scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        for rnd in fedring.join(model, optimizer, state=[scheduler]).rounds():
            rnd.samples = 1
            scheduler.step(1)
        return optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["weight_decay"]

    job = deploy({"eu": 1}, rounds=3)
    job.run(script)
    resume(job, 4)
    assert job.run(script)["eu/0"] == (0.1 / 8, 0.04)


class Configured(lr_scheduler.LRScheduler):
    def __init__(self, optimizer):
        self.arguments = argparse.Namespace(decay=0.8)
        super().__init__(optimizer)

    def get_lr(self):
        return [each * self.arguments.decay**self.last_epoch for each in self.base_lrs]


@pytest.mark.parametrize("kind", ["NumPy's numbers", "needs pickle", "Noam"])
def test_schedules_that_a_script_has_written_itself(deploy, kind):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters(), lr=np.float64(0.1) / np.sqrt(4), eps=np.float32(0.5) ** 20)
        schedule = {"needs pickle": Configured, "Noam": lambda each: Noam(each, 5)}.get(kind, lambda _: None)(optimizer)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(batches_of(trainer, [4] * (2 if kind == "Noam" and trainer == "eu/0" else 1))):
                optimizer.zero_grad()
                loss_of(model, batch).backward()
                (schedule if kind == "Noam" else optimizer).step()
            if kind == "needs pickle":
                schedule.step()
            elif kind == "NumPy's numbers":
                optimizer.param_groups[0]["lr"] *= 0.5
        return model.state_dict()

    assert_resumes_to_the_same_bits(deploy, script, {"eu": 2}, sync="gradients")


@pytest.mark.parametrize("sync", ["weights", "gradients"])
@pytest.mark.parametrize("when", ["in round 2", "from round 2 on"])
def test_a_layer_that_is_unfrozen_into_a_new_group(deploy, when, sync):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.Adam(model[3].parameters(), lr=0.1)
        run, is_frozen = fedring.join(model, optimizer), True
        model[0].requires_grad_(False)
        for rnd in run.rounds():
            if rnd.number == 2 or (when == "from round 2 on" and rnd.number > 2 and is_frozen):
                optimizer.add_param_group({"params": model[0].requires_grad_().parameters(), "lr": 0.01})
                is_frozen = False
            for batch in rnd.batches(batches_of(trainer, [4] * (2 - int(trainer[-1])))):
                step(model, optimizer, batch)
        return model.state_dict()

    assert_resumes_to_the_same_bits(deploy, script, {"eu": 2}, sync=sync)


def test_local_state_comes_back_in_the_objects_that_the_script_holds(deploy):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        average, control, losses, totals = copy.deepcopy(model), torch.zeros(3), [], np.zeros(2)
        kept = {"average": average, "nested": {"control": control, "losses": losses}, "alias": model.state_dict()}
        for rnd in fedring.join(model, optimizer, local_state=[kept, totals]).rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)
                losses.append(loss_of(model, batch).item())
            control += model[3].bias.detach()
            average[3].bias.data.lerp_(model[3].bias.detach(), 0.5)
            totals += 1
        return average.state_dict(), control, losses, totals

    assert_resumes_to_the_same_bits(deploy, script, {"eu": 1, "us": 1})


def test_the_privacy_that_is_spent_adds_up_where_each_round_makes_the_model_private(deploy):
    def script(trainer):
        model, engine = mlp(), opacus.PrivacyEngine()
        data = dataset_of(trainer)
        for rnd in fedring.join(model).rounds():
            wrapper, optimizer, loader = engine.make_private(
                module=model,
                optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
                data_loader=DataLoader(data, 12),
                noise_multiplier=1,
                max_grad_norm=1,
            )
            for batch in rnd.batches(loader):
                step(model, optimizer, batch)
            wrapper.to_standard_module()
        return engine.accountant.history

    assert_resumes_to_the_same_bits(deploy, script)


@pytest.mark.parametrize("is_kept", [True, False])
def test_an_optimizer_that_is_made_in_the_loop_is_named_if_it_is_kept(deploy, is_kept):
    def script(trainer):
        model, optimizer = mlp(), None
        for rnd in fedring.join(model).rounds():
            optimizer = optimizer if is_kept and optimizer else torch.optim.Adam(model.parameters())
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)

    job = deploy({"eu": 1}, rounds=4)
    job.run(script)
    assert job.warnings("make it before the loop") == [("eu/0", 2)] * is_kept


def test_the_search_for_generators_leaves_a_scripts_locals_alone(deploy):
    def script(trainer, rate=0.1):
        arguments = locals()
        for rnd in fedring.join(mlp()).rounds():
            rnd.samples = 1
        return arguments["rate"]

    assert deploy({"eu": 1}).run(script) == {"eu/0": 0.1}
