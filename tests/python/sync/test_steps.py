"""Uplinks that sync gradients, each against one process that is given the pooled batches."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

import fedring
from deployment import Fork, trainers_in
from training import assert_identical, batches_of, loss_of, mlp, pooled, step

SGD = {"name": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}
SIZES = {"eu/0": [5, 2], "eu/1": [3, 9, 2], "us/0": [4]}


@pytest.fixture
def stepping(deploy):
    def make(realms=None, optimizer=SGD, uplink=(), ring=None, rounds=6, **settings):
        uplink = {"sync": "gradients", "slice_bytes": 1024, **dict(uplink)}
        realms = realms or {"eu": 2, "us": 1}
        return deploy(realms, rounds=rounds, ring=ring, uplink=uplink, training={"optimizer": optimizer}, **settings)

    return make


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)


def one_process(model, optimizer, rounds=6, sizes=SIZES, convert=lambda x: x):
    loaders = [itertools.cycle(batches_of(trainer, each)) for trainer, each in sizes.items()]
    for _ in range(rounds):
        x, y = pooled([next(each) for each in loaders])
        step(model, optimizer, (convert(x), y))
    return model.state_dict()


def usual_script(make_model, convert=lambda x: x, wrap=lambda model: model):
    def script(trainer):
        model = make_model()
        optimizer = torch.optim.SGD(model.parameters(), lr=100)
        loader = [(convert(x), y) for x, y in batches_of(trainer, SIZES[trainer])]
        forward = wrap(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(loader):
                step(forward, optimizer, batch)
        assert {type(each) for each in model.parameters()} == {nn.Parameter}
        return model.state_dict()

    return script


class Tangled(nn.Module):
    """Its names are not in the order of use, and it uses tensors from outside their layers, some only at times."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.a_head = nn.Linear(32, 3)
        self.attention = nn.MultiheadAttention(32, 2, batch_first=True)
        self.gain = nn.Linear(32, 32)
        self.z_first = nn.Linear(4, 32)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        early = self.a_head.weight.sum() / 10 if self.calls % 2 == 0 else 0
        x = (self.z_first(x) @ self.gain.weight + self.gain.bias + early).unsqueeze(1)
        return self.a_head(self.attention(x, x, x)[0].squeeze(1).tanh())


@pytest.mark.parametrize("shards", [1, 2, 3])
@pytest.mark.parametrize("ring", [None, {}], ids=["alone", "rings"])
def test_the_usual_script_equals_one_process(stepping, shards, ring):
    job = stepping(aggregator={"shards": shards}, ring=ring, optimizer={"name": "adamw", "lr": 0.01})
    finals = job.run(usual_script(lambda: Tangled().double(), torch.Tensor.double))
    model = Tangled().double()
    expected = one_process(model, torch.optim.AdamW(model.parameters(), lr=0.01), convert=torch.Tensor.double)
    torch.testing.assert_close(job.model(), expected)
    assert_identical(job.model(), *finals.values())
    assert [each["samples"] for each in job.events("round")] == [12, 15, 11, 9, 18, 8]


def test_the_schedule_changes_no_bit_of_a_model_with_buffers_and_frozen_and_16_bit_tensors(stepping):
    def make():
        model = mlp(batch_norm=True).append(nn.Linear(3, 3)).bfloat16()
        model[3].requires_grad_(False)
        return model

    models = []
    for schedule, shards in [("priority", 2), ("fifo", 1)]:
        job = stepping(uplink={"schedule": schedule}, aggregator={"shards": shards})
        job.run(usual_script(make, torch.Tensor.bfloat16))
        models.append(job.model())
    assert_identical(*models)
    assert models[0]["1.num_batches_tracked"] == 6
    assert_identical(make()[3].weight.detach(), models[0]["3.weight"])
    assert not torch.equal(make()[0].weight, models[0]["0.weight"])


def test_forward_starts_before_the_last_step_is_over_and_waits_at_the_layer_that_is_late(stepping):
    job = stepping({"eu": 2}, rounds=3)

    def script(trainer):
        model = mlp(batch_norm=True)
        loader = batches_of(trainer, [4])
        for rnd in fedring.join(model).rounds():
            for x, y in rnd.batches(loader):
                hidden = model[0](x)
                job.mark(f"{trainer[-1]}-first-layer-{rnd.number}")
                nn.functional.cross_entropy(model[1:](hidden), y).backward()
                job.mark(f"{trainer[-1]}-whole-{rnd.number}")
            if (trainer, rnd.number) == ("eu/1", 2):  # A trainer sends buffers only when its round ends.
                job.await_mark("0-first-layer-3")
                assert not (job.folder / "0-whole-3").exists()

    job.run(script)
    assert [each["samples"] for each in job.events("round")] == [8] * 3


@pytest.mark.parametrize("how", ["cached view", "functional", "compiled module", "compiled later", "compiled function"])
def test_uses_that_cannot_be_seen_still_get_the_right_weights(stepping, how):
    def wrap(model):
        if how == "compiled module":
            model.compile(backend="eager")
            return model
        if how == "compiled later":
            return torch.compile(model, backend="eager", fullgraph=True)
        if how == "compiled function":
            return torch.compile(lambda x: model(x), backend="eager")
        if how == "functional":
            return lambda x: torch.func.vmap(torch.func.functional_call, (None, None, 0))(
                model, dict(model.named_parameters()), x
            )
        weight = model[0].weight.t()
        return lambda x: model[1:](x @ weight + model[0].bias) + 0 * model[0].weight.sum()

    job = stepping()
    job.run(usual_script(mlp, wrap=wrap))
    model = mlp()
    torch.testing.assert_close(job.model(), one_process(model, sgd(model)))


@pytest.mark.parametrize("how", ["two passes", "clipped", "scaled", "scaled in secret", "closure"])
def test_the_aggregator_gets_the_gradients_as_they_are_at_the_step(stepping, how):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        scaler = torch.amp.GradScaler("cpu", init_scale=4, enabled=how.startswith("scaled"))
        loader = batches_of(trainer, SIZES[trainer])
        for rnd in fedring.join(model, optimizer, state=[scaler] if how == "scaled" else []).rounds():
            for batch in rnd.batches(loader):
                if how == "closure":
                    optimizer.step(lambda batch=batch: loss_of(model, batch).backward())
                    continue
                for share in {"two passes": [0.25, 0.75], "clipped": [8]}.get(how, [1]):
                    scaler.scale(share * loss_of(model, batch)).backward()
                if how == "clipped":
                    nn.utils.clip_grads_with_norm_(model.parameters(), 1e6, torch.tensor(8e6))
                scaler.step(optimizer)
                scaler.update()

    job = stepping()
    job.run(script)
    model = mlp()
    torch.testing.assert_close(job.model(), one_process(model, sgd(model)))
    assert not job.events("rejected")


@pytest.mark.parametrize("how", ["break", "thread", pytest.param("fork", marks=pytest.mark.cpu)])
def test_whoever_looks_at_the_model_finds_the_rounds_weights(stepping, how):
    def script(trainer):
        model = mlp()
        loader = batches_of(trainer, SIZES[trainer])
        for rnd in fedring.join(model).rounds():
            if rnd.number == 4 and how == "break":
                break
            if rnd.number == 4 and how == "thread":
                return ThreadPoolExecutor().submit(lambda: copy.deepcopy(model.state_dict())).result()
            if rnd.number == 4:
                return Fork(job.folder / "child", model.state_dict).result()
            for batch in rnd.batches(loader):
                loss_of(model, batch).backward()
        return model.state_dict()

    job = stepping({"eu": 1})
    found = job.start("eu/0", script).result()
    model = mlp()
    torch.testing.assert_close(found, one_process(model, sgd(model), 3, {"eu/0": SIZES["eu/0"]}))


def test_no_sync_over_the_whole_loader_makes_a_step_of_each_pass(stepping):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        loader = batches_of(trainer, [3] * 4)
        for rnd in fedring.join(model, optimizer).rounds():
            with rnd.no_sync():
                for batch in rnd.batches(loader):
                    loss_of(model, batch).backward()
            optimizer.step()

    job = stepping({"eu": 1}, rounds=3)
    job.run(script)
    assert [each["samples"] for each in job.events("round")] == [12] * 3


def test_the_scripts_own_step_moves_only_local_tensors(stepping):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        loader = batches_of(trainer, SIZES[trainer])
        for rnd in fedring.join(model, optimizer, local="3").rounds():
            for batch in rnd.batches(loader):
                before = copy.deepcopy(model.state_dict())
                step(model, optimizer, batch)
                assert torch.equal(model[0].weight, before["0.weight"])
                assert not torch.equal(model[3].weight, before["3.weight"])

    job = stepping()
    job.run(script)
    assert set(job.model()) == {"0.weight", "0.bias"}


def test_no_sync_accumulates_several_batches_into_a_step(stepping):
    def script(trainer):
        model = mlp()
        loader = batches_of(trainer, [3] * 4)
        for rnd in fedring.join(model).rounds():
            model.zero_grad()
            for i, batch in enumerate(rnd.batches(loader)):
                with rnd.no_sync() if i == 0 else nullcontext():
                    (loss_of(model, batch) / 2).backward()

    job = stepping({"eu": 1}, rounds=4)
    job.run(script)
    model = mlp()
    optimizer = sgd(model)
    batches = batches_of("eu/0", [3] * 4)
    for pair in [batches[:2], batches[2:]] * 2:
        step(model, optimizer, pooled(pair))
    torch.testing.assert_close(job.model(), model.state_dict())


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("how", ["scaled", "clipped"])
def test_batches_that_are_left_over_at_the_loaders_end_wait_for_the_next_step(stepping, how, restarts):
    def train(model, optimizer, scaler, batches, progress):
        for batch in batches:
            scaler.scale(loss_of(model, batch) / 2).backward()
            progress["batches"] += 1
            if progress["batches"] % 2 == 0:
                if how == "clipped":
                    nn.utils.clip_grad_norm_(model.parameters(), 0.05)
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()

    def make():
        model = mlp()
        return model, torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu", enabled=how == "scaled")

    def script(trainer):
        parts, loader, progress = make(), batches_of(trainer, [4] * 3), {"batches": 0}
        for rnd in fedring.join(*parts[:2], local_state=progress).rounds():
            train(*parts, rnd.batches(loader), progress)

    job = stepping({"eu": 1}, optimizer={"name": "sgd", "lr": 0.1}, rounds=2 if restarts else 4)
    if restarts:
        job.run(script)
        job.job["rounds"] = 4
        job.start_aggregator()
    job.run(script)
    parts = make()
    train(*parts, 2 * batches_of("eu/0", [4] * 3), {"batches": 0})
    torch.testing.assert_close(job.model(), parts[0].state_dict())
    assert [each["samples"] for each in job.events("round")] == [8, 0, 8, 8]
    assert job.warnings("") == job.warnings("wait for the next step") == [("eu/0", 2)]


def test_a_script_that_steps_only_if_reduce_says_so_takes_one_batch_a_round(stepping):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        loader = batches_of(trainer, SIZES[trainer])
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(loader):
                loss_of(model, batch).backward()
                if rnd.reduce():
                    optimizer.step()

    job = stepping()
    job.run(script)
    model = mlp()
    torch.testing.assert_close(job.model(), one_process(model, sgd(model)))


def test_a_worker_that_runs_out_of_data_holds_nobody_up(stepping):
    def script(trainer):
        model = mlp()
        stream = iter(batches_of(trainer, [2] * (2 if trainer == "eu/0" else 4)))
        for rnd in fedring.join(model).rounds():
            for batch in rnd.batches(stream):
                loss_of(model, batch).backward()

    job = stepping({"eu": 2}, rounds=5)
    job.run(script)
    assert [trainers_in(each) for each in job.events("round")] == [["eu/0", "eu/1"]] * 2 + [["eu/1"]] * 2 + [[]]


def test_arrays_and_evaluation_at_checkpoints(stepping):
    def script(_):
        model, gradients = {"w": np.zeros(3)}, {"w": -np.ones(3)}
        run = fedring.join(model, gradients=gradients, evaluate=lambda m: {"samples": 1, "w": m["w"][0]})
        for rnd in run.rounds():
            rnd.samples = 1
            assert not rnd.reduce()

    job = stepping(optimizer={"name": "sgd", "lr": 1}, rounds=5, checkpoint_every=2)
    job.run(script)
    assert [(each["round"], round(each["metrics"]["w"], 6)) for each in job.events("eval")] == [(2, 2), (4, 4), (5, 5)]


@pytest.mark.parametrize("mistake", ["second batch", "after the step"])
def test_a_second_step_in_a_round_is_refused(stepping, mistake):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        batch = batches_of(trainer, [2])[0]
        for rnd in fedring.join(model, optimizer).rounds():
            rnd.samples = 2
            loss_of(model, batch).backward()
            if mistake == "second batch":
                rnd.samples += 2
            else:
                optimizer.step()
            loss_of(model, batch).backward()

    assert "a round is one step" in stepping({"eu": 1}).start("eu/0", script).error()
