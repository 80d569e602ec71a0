"""FedProx and the server optimisers, from PyTorch."""

import copy

import numpy as np
import pytest
import torch

import fedring
from training import assert_identical, batches_of, fedavg, loss_of, mlp, pooled, step

MU = 0.5


def sgd(model, **options):
    return torch.optim.SGD(model.parameters(), lr=0.2, **options)


def with_the_term_in_the_loss(model, batches):
    model = copy.deepcopy(model)
    anchors = copy.deepcopy(list(model.parameters()))
    optimizer = sgd(model)
    for batch in batches:
        optimizer.zero_grad()
        distance = sum(((p - a) ** 2).sum() for p, a in zip(model.parameters(), anchors, strict=True))
        (loss_of(model, batch) + MU / 2 * distance).backward()
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("sync", ["weights", "gradients"])
@pytest.mark.parametrize("how", ["plain", "closure", "fused and scaled"])
def test_fedprox_equals_the_term_in_the_loss(deploy, sync, how):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model, fused=how == "fused and scaled")
        scaler = torch.amp.GradScaler("cpu", init_scale=8, enabled=how == "fused and scaled")
        for rnd in fedring.join(model, optimizer, state=[scaler]).rounds():
            for batch in rnd.batches(batches_of(trainer, [4] * 3)):
                optimizer.zero_grad()
                if how == "closure":
                    optimizer.step(lambda batch=batch: loss_of(model, batch).backward())
                else:
                    scaler.scale(loss_of(model, batch)).backward()
                    scaler.step(optimizer)
                    scaler.update()

    job = deploy({"eu": 2}, sync=sync, training={"fedprox": {"mu": MU}})
    job.run(script)
    data = [batches_of(trainer, [4] * 3) for trainer in job.ids]
    if sync == "gradients":
        data = [[pooled(column) for column in zip(*data, strict=True)]]
    model = mlp()
    for _ in range(2):
        model.load_state_dict(fedavg([with_the_term_in_the_loss(model, each) for each in data], [1] * len(data)))
    torch.testing.assert_close(job.model(), model.state_dict())


def test_a_script_without_an_optimizer_must_ask_for_mu(deploy):
    def script(trainer):
        run = fedring.join({"w": np.zeros(1)})
        mu = run.proximal_mu if trainer == "eu/0" else None
        for rnd in run.rounds():
            rnd.samples = 1
        return mu

    trainers = deploy({"eu": 2}, training={"fedprox": {}}).start_all(script)
    assert trainers["eu/0"].result() == 0.01
    assert "proximal_mu" in trainers["eu/1"].error()


def test_fedadam_leaves_batch_norm_statistics_to_plain_averaging(deploy):
    def train(model, batches):
        for batch in batches:
            step(model, sgd(model), batch)

    def script(trainer):
        model = mlp(batch_norm=True)
        for rnd in fedring.join(model).rounds():
            train(model, rnd.batches(batches_of(trainer, [4, 4])))

    job = deploy({"eu": 1, "us": 1}, rounds=1, aggregator={"optimizer": {"name": "fedadam"}})
    job.run(script)
    replicas = [mlp(batch_norm=True) for _ in job.ids]
    for trainer, replica in zip(job.ids, replicas, strict=True):
        train(replica, batches_of(trainer, [4, 4]))
    expected = fedavg([each.state_dict() for each in replicas], [1, 1])
    for name, first in mlp(batch_norm=True).named_parameters():
        change = expected[name] - first.detach()
        expected[name] = first.detach() + 0.01 * 0.1 * change / (0.1 * change.abs() + 0.001)
    torch.testing.assert_close(job.model(), expected)
    assert_identical(job.model()["1.num_batches_tracked"], torch.tensor(2))


class Wrapping(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


@pytest.mark.parametrize(("kind", "sparse"), [(Wrapping, False), (torch.optim.SGD, True)])
def test_fedprox_pulls_once_for_a_subclass_and_for_sparse_gradients(deploy, kind, sparse):
    def script(_):
        model = torch.nn.Embedding.from_pretrained(torch.zeros(2, 1), freeze=False, sparse=sparse)
        sgd(model)  # Making an SGD adds PyTorch's step hooks to the base class.
        optimizer = kind(model.parameters(), lr=1)
        for rnd in fedring.join(model, optimizer).rounds():
            for rows in rnd.batches([torch.tensor([1, 1])] * 40):
                optimizer.zero_grad()
                (-model(rows).mean()).backward()
                optimizer.step()

    job = deploy({"eu": 1}, rounds=1, training={"fedprox": {"mu": MU}})
    job.run(script)
    torch.testing.assert_close(job.model()["weight"], torch.tensor([[0], [1 / MU]]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_fedprox_pulls_each_element_of_a_large_strided_tensor_to_its_own_global_weight(deploy, dtype):
    first = torch.arange(3 * 700 * 600).remainder(997).reshape(3, 700, 600).to(dtype).transpose(1, 2)

    def script(_):
        model = torch.nn.ParameterList([first.clone()])
        optimizer = torch.optim.SGD(model, lr=1)
        for rnd in fedring.join(model, optimizer).rounds():
            for _ in range(2):
                model[0].grad = torch.full_like(model[0], -1)
                optimizer.step()
            rnd.samples = 1

    job = deploy({"eu": 1}, rounds=2, training={"fedprox": {"mu": MU}})
    job.run(script)
    torch.testing.assert_close(job.model()["0"], first + 2 * (2 - MU), rtol=0, atol=0)


def test_fedprox_refuses_an_optimizer_of_copies(deploy):
    def script(_):
        next(iter(fedring.join(mlp(), sgd(mlp())).rounds()))

    assert "steps none of" in deploy({"eu": 1}, training={"fedprox": {}}).start("eu/0", script).error()
