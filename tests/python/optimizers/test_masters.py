"""Optimisers with master weights of their own, against one process that copies each global model into them."""

import copy

import pytest
import torch

import fedring
from training import assert_identical, batches_of, fedavg, loss_of, mlp, seed_for, step


class KeepsMasters(torch.optim.Optimizer):
    """It is given the 16-bit parameters, and makes each one's master at its first step."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    @torch.no_grad()
    def step(self):
        for each in self.param_groups[0]["params"]:
            each.copy_(self.state[each].setdefault("fp32", each.float()).sub_(each.grad.float(), alpha=0.1))


class Mixed:
    def __init__(self, model, kind):
        self.model, self.kind, self.named = model, kind, None
        self.masters = [each.detach().float().requires_grad_() for each in model.parameters()]
        if kind.startswith("flat"):
            self.flat = torch.cat([each.detach().flatten() for each in self.masters]).requires_grad_()
            parts = self.flat.detach().split([each.numel() for each in self.masters])
            self.masters = [part.view_as(each) for part, each in zip(parts, self.masters, strict=True)]
            self.named = dict(zip(dict(model.named_parameters()), self.masters, strict=True))
        stepped = [self.flat] if kind.startswith("flat") else self.masters
        self.optimizer = KeepsMasters(model.parameters()) if kind == "in state" else torch.optim.SGD(stepped, lr=0.1)

    def train(self, batches):
        for x, y in batches:
            self.model.zero_grad()
            loss_of(self.model, (x.bfloat16(), y)).backward()
            gradients = [each.grad.float() for each in self.model.parameters()]
            if self.kind.startswith("flat"):
                self.flat.grad = torch.cat([each.flatten() for each in gradients])
            for master, gradient in zip(self.masters, gradients, strict=True):
                master.grad = None if self.kind.startswith("flat") else gradient
            self.optimizer.step()
            for parameter, master in zip(self.model.parameters(), self.masters, strict=True):
                parameter.data.copy_(parameter if self.kind == "in state" else master)


def script_with(kind):
    def script(trainer):
        model = mlp().bfloat16()
        if trainer != "eu/0":  # The first global model has to reach the masters too.
            seed_for(trainer)
            model[0].reset_parameters()
        mixed = Mixed(model, kind)
        optimizer = None if kind == "untold" else mixed.optimizer
        for rnd in fedring.join(model, optimizer, masters=mixed.named if kind == "flat" else None).rounds():
            mixed.train(rnd.batches(batches_of(trainer, [4] * (3 if trainer == "eu/0" else 2))))

    return script


@pytest.mark.parametrize("kind", ["stepped", "untold", "in state", "flat"])
def test_masters_follow_the_global_model(deploy, kind):
    job = deploy({"eu": 1, "us": 1}, rounds=3)
    job.run(script_with(kind))
    model = mlp().bfloat16()
    for _ in range(3):
        replicas = [Mixed(copy.deepcopy(model), "stepped") for _ in range(2)]
        replicas[0].train(batches_of("eu/0", [4] * 3))
        replicas[1].train(batches_of("us/0", [4] * 2))
        model.load_state_dict(fedavg([each.model.state_dict() for each in replicas], [12, 8]))
    torch.testing.assert_close(job.model(), model.state_dict(), atol=0.01, rtol=0)


@pytest.mark.parametrize("kind", ["stepped", "in state", "flat"])
def test_a_site_alone_keeps_its_masters_digits_across_rounds_and_a_resume(deploy, kind):
    job = deploy({"eu": 1}, rounds=2)
    job.run(script_with(kind))
    job.job["rounds"] = 4
    job.start_aggregator()
    job.run(script_with(kind))
    mixed = Mixed(mlp().bfloat16(), kind)
    mixed.train(4 * batches_of("eu/0", [4] * 3))
    torch.testing.assert_close(job.model(), mixed.model.state_dict(), atol=2**-9, rtol=2**-7)


@pytest.mark.parametrize("kind", ["stepped", "in state", "flat"])
def test_a_member_that_runs_out_of_data_takes_its_peers_masters(deploy, kind):
    job = deploy({"eu": 2}, sync="gradients", rounds=4)
    job.run(script_with(kind))
    assert not job.events("rejected") + job.events("warning")


def test_fedprox_pulls_a_flat_master_as_it_does_separate_ones(deploy):
    jobs = [deploy({"eu": 1, "us": 1}, training={"fedprox": {"mu": mu}}) for mu in (3, 3, 1e-9)]
    for job, kind in zip(jobs, ["flat", "stepped", "stepped"], strict=True):
        job.run(script_with(kind))
    assert_identical(jobs[0].model(), jobs[1].model())
    assert not torch.equal(jobs[1].model()["0.weight"], jobs[2].model()["0.weight"])


def test_fedprox_does_not_pull_a_master_that_has_not_moved(deploy):
    def script(_):
        master = torch.full([3], 1.001, requires_grad=True)
        model = torch.nn.ParameterList([master.detach().bfloat16()])
        optimizer = torch.optim.Adam([master], lr=0.1)
        for rnd in fedring.join(model, optimizer, masters={"0": master}).rounds():
            master.grad = torch.tensor([0.0, 0.0, 1.0])
            optimizer.step()
            model[0].data.copy_(master)
            rnd.samples = 1

    job = deploy({"eu": 1}, rounds=1, training={"fedprox": {"mu": 1}})
    job.run(script)
    assert job.model()["0"].tolist() == [1, 1, pytest.approx(0.9, abs=0.01)]


def test_masters_that_cannot_be_found_are_refused_with_the_way_to_name_them(deploy):
    error = deploy({"eu": 1}).start("eu/0", script_with("flat and unnamed")).error()
    assert error.startswith("InputError")
    assert 'masters={"0.weight": its_master' in error


def test_a_large_head_outside_the_model_is_not_taken_for_masters(deploy):
    def script(trainer):
        model, head = mlp(), torch.nn.Linear(3, 100)
        optimizer = torch.optim.SGD([*model[3].parameters(), *head.parameters()], lr=0.1)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(lambda x: head(model(x)), optimizer, batch)

    job = deploy({"eu": 1})
    job.run(script)
    assert not torch.equal(job.model()["3.weight"], mlp()[3].weight)


def test_a_personal_copy_of_the_model_is_not_taken_for_masters(deploy):
    def script(trainer):
        model = mlp()
        personal = copy.deepcopy(model)
        optimizer = torch.optim.SGD(personal.parameters(), lr=0)
        for rnd in fedring.join(model).rounds():
            rnd.samples = 1
            model[0].bias.data += 1
            optimizer.step()
        return personal.state_dict()

    assert_identical(deploy({"eu": 1}).run(script)["eu/0"], mlp().state_dict())
