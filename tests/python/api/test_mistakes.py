"""Each mistake in a script gets an InputError that says what is wrong."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import fedring
from deployment import SOURCE
from training import mlp

PLACE = {"realm": "eu", "index": 0, "broker": "mqtt://127.0.0.1:1"}
WEIGHTS = {"job": SOURCE / "examples/fashion_cnn/job.json", **PLACE}
GRADIENTS = {"job": SOURCE / "examples/transformer/job.json", **PLACE}


def half_tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight.data = model[0].weight.data
    return model


@pytest.mark.parametrize(
    ("join", "message"),
    [
        (lambda: fedring.join(mlp()), "set FEDRING_JOB"),
        (lambda: fedring.join(mlp(), **{**WEIGHTS, "realm": "ue"}), 'no realm is named "ue"'),
        (lambda: fedring.join(mlp().parameters(), **WEIGHTS), "the model is a generator"),
        (lambda: fedring.join(mlp(), "adam", **WEIGHTS), "optimizer has a str"),
        (lambda: fedring.join(mlp(), state=[3], **WEIGHTS), "state has a int"),
        (lambda: fedring.join(mlp(), local=["haed"], **WEIGHTS), "local names 'haed'"),
        (lambda: fedring.join(mlp(), local="*", **WEIGHTS), "frozen, local or empty"),
        (lambda: fedring.join(mlp().to("meta"), **WEIGHTS), 'tensor "0.weight" is on meta'),
        (lambda: fedring.join(nn.LazyLinear(2), **WEIGHTS), 'tensor "weight" has no shape yet'),
        (lambda: fedring.join(mlp().to(torch.float8_e4m3fn), **WEIGHTS), 'tensor "0.weight" is float8 and requires'),
        (lambda: fedring.join(mlp(), local_state=[3], **WEIGHTS), "local_state has a int"),
        (lambda: fedring.join(mlp(), masters={"w": torch.ones(1)}, **WEIGHTS), 'masters names "w"'),
        (lambda: fedring.join(mlp(), masters={"0.bias": torch.ones(1)}, **WEIGHTS), "not a tensor of the shape [8]"),
        (lambda: fedring.join(half_tied(), **GRADIENTS), '"0.weight" and "1.weight" share their memory'),
        (lambda: fedring.join({}, **WEIGHTS), "the model has no parameters"),
        (lambda: fedring.join({"w": [1.0]}, **WEIGHTS), 'tensor "w" cannot be updated in place'),
        (lambda: fedring.join({"w": np.broadcast_to(1.0, 3)}, **WEIGHTS), 'tensor "w" cannot be updated in place'),
        (lambda: fedring.join({"w": np.ones(3, ">f4")}, **WEIGHTS), 'tensor "w"'),
        (lambda: fedring.join({1: np.ones(3)}, **WEIGHTS), "a tensor's name is a string"),
    ],
)
def test_at_join(join, message):
    with pytest.raises(fedring.InputError, match=re.escape(message)):
        join()


def counting(change):
    def body(rnd, model):
        rnd.samples = 1
        change(model)

    return body


@pytest.mark.parametrize(
    ("sync", "body", "message"),
    [
        ("weights", lambda rnd, model: None, "round 1 has no count of samples"),
        ("weights", lambda rnd, model: setattr(rnd, "samples", -1), "rnd.samples is -1"),
        ("weights", lambda rnd, model: setattr(rnd, "samples", 2.5), "rnd.samples is 2.5"),
        ("weights", lambda rnd, model: list(rnd.batches(["text"])), "a batch has no tensor"),
        ("weights", lambda rnd, model: rnd.report(loss=torch.ones(2)), 'metric "loss" is a Tensor'),
        ("weights", counting(lambda model: model.requires_grad_()), '"3.bias" was frozen at join'),
        ("weights", counting(lambda model: model[3].bias.data.add_(1)), '"3.bias" is frozen, so it does not travel'),
        ("weights", counting(lambda model: model[0].half()), '"0.bias" has values of type F16'),
        ("weights", counting(lambda model: model.append(nn.Linear(1, 1))), '"4.bias" was added'),
        ("weights", counting(lambda model: model.__setitem__(0, nn.Linear(8, 4))), '"0.weight" has the shape [4, 8]'),
        ("gradients", lambda rnd, model: model(torch.ones(4)).sum().backward(), "a gradient came before any samples"),
    ],
)
def test_in_a_round(deploy, sync, body, message):
    def script(_):
        model = mlp()
        model[3].bias.requires_grad_(False)
        for rnd in fedring.join(model).rounds():
            body(rnd, model)

    job = deploy({"eu": 1}, sync=sync)
    error = job.start("eu/0", script).error()
    assert error.startswith("InputError")
    assert message in error
    job.await_event("leave")
    assert not job.events("round")


@pytest.mark.parametrize("body", [lambda rnd: rnd.reduce(), lambda rnd: None], ids=["reduce", "nothing"])
def test_arrays_without_gradients_where_the_job_syncs_them(deploy, body):
    def script(_):
        for rnd in fedring.join({"w": np.ones(3)}).rounds():
            rnd.samples = 1
            body(rnd)

    assert "InputError: the job syncs gradients" in deploy({"eu": 1}, sync="gradients").start("eu/0", script).error()
