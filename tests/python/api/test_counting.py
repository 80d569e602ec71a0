"""How samples are counted, and how they weigh where members' batches and loaders differ."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import DataLoader

import fedring
from training import Noam, assert_identical, batches_of, loss_of, mlp, pooled, step

SEQUENCES = [torch.ones(length, 2) for length in (9, 8, 7, 6, 5, 4, 3)]
IMAGES = [torch.ones(3, 4 + i, 4) for i in range(7)]


def counts(deploy, make_loader, model=mlp):
    def script(_):
        for rnd in fedring.join(model()).rounds():
            return [rnd.samples for _ in rnd.batches(make_loader())]

    return deploy({"eu": 1}).start("eu/0", script)


@pytest.mark.parametrize(
    ("make_loader", "totals"),
    [
        (lambda: DataLoader(SEQUENCES, 3, collate_fn=pad_sequence), [3, 6, 7]),
        (lambda: DataLoader(SEQUENCES, 3, collate_fn=pack_sequence, drop_last=True), [3, 6]),
        (lambda: DataLoader(SEQUENCES, 4, collate_fn=lambda items: {"tokens": torch.cat(items)[None]}), [4, 7]),
        (
            lambda: DataLoader(IMAGES, batch_sampler=[[0], [1, 2, 3, 4], [5, 6]], collate_fn=list, num_workers=2),
            [1, 5, 7],
        ),
        (lambda: DataLoader(["a", "b", "c"], 2), [2, 3]),
        (lambda: [pack_sequence(SEQUENCES)], [7]),
        (lambda: [{"x": torch.ones(5, 2), "y": [np.ones(5)], "scale": torch.tensor(2)}], [5]),
    ],
    ids=["sequence first", "packed", "flattened", "batch sampler", "texts", "packed in a list", "nested"],
)
def test_samples_come_from_the_sampler_or_from_shapes_that_agree(deploy, make_loader, totals):
    assert counts(deploy, make_loader).result() == totals


@pytest.mark.parametrize(
    ("batch", "model", "found"),
    [
        ((torch.ones(9, 4, 2), torch.ones(4)), mlp, "tensors of the lengths 4 and 9"),
        ((IMAGES[:2], torch.ones(3)), mlp, "a list of tensors that may each be one image"),
        (IMAGES, mlp, "a list of tensors that may each be one image"),
        ((torch.ones(9, 4), torch.ones(9, 4)), lambda: nn.LSTM(1, 1), "a first axis that may be time"),
    ],
)
def test_a_batch_that_could_be_read_in_two_ways_asks_for_a_count(deploy, batch, model, found):
    error = counts(deploy, lambda: [batch], model).error()
    assert error.startswith(f"InputError: a batch has {found}")
    assert error.endswith("pass batches a `count`")


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)


def rows_of(sizes):
    rows = itertools.zip_longest(*(batches_of(trainer, each) for trainer, each in sizes.items()))
    return [pooled([batch for batch in row if batch]) for row in rows]


@pytest.mark.parametrize("ring", [{}, {"bucket_bytes": 40}], ids=["one bucket", "overlapped"])
@pytest.mark.parametrize("deferred", [(), (0,), (1,), (0, 1), (0, 1, 2)])
def test_accumulated_batches_of_any_sizes_equal_the_pooled_batch(deploy, deferred, ring):
    sizes = {"eu/0": [1, 9, 2, 7, 1, 1], "eu/1": [8, 1, 1, 2, 2, 9], "eu/2": [3, 3, 3, 1, 5, 1]}

    def train(model, optimizer, batches, window, context=lambda _: nullcontext()):
        for i, batch in enumerate(batches):
            with context(i % 3):
                (loss_of(model, batch) * len(batch[0]) / sum(window[i - i % 3 :][:3])).backward()
            if i % 3 == 2:
                if len(deferred) < 3:
                    nn.utils.clip_grad_norm_(model.parameters(), 0.2)
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)

    def script(trainer):
        model = mlp().append(nn.Linear(3, 9000))  # Its gradient becomes a view of the ring's buffer.
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            batches = rnd.batches(batches_of(trainer, sizes[trainer]))
            train(
                model,
                optimizer,
                batches,
                sizes[trainer],
                lambda i, r=rnd: r.no_sync() if i in deferred else nullcontext(),
            )

    job = deploy({"eu": 3}, sync="gradients", ring=ring)
    job.run(script)
    model = mlp().append(nn.Linear(3, 9000))
    rows = 2 * rows_of(sizes)
    train(model, sgd(model), rows, [len(x) for x, _ in rows])
    torch.testing.assert_close(job.model(), model.state_dict())
    assert [each["samples"] for each in job.events("round")] == [60, 60]
    assert not job.events("rejected")


def test_gradients_that_are_cleared_through_their_data_stay_cleared(deploy):
    sizes = {"eu/0": [1, 9], "eu/1": [8, 1]}

    def train(model, batches):
        for batch in batches:
            loss_of(model, batch).backward()
            for each in model.parameters():
                each.data -= 0.1 * each.grad.data
                each.grad.data.zero_()

    def script(trainer):
        model = mlp()
        for rnd in fedring.join(model).rounds():
            train(model, rnd.batches(batches_of(trainer, sizes[trainer])))

    job = deploy({"eu": 2}, sync="gradients")
    job.run(script)
    model = mlp()
    train(model, 2 * rows_of(sizes))
    torch.testing.assert_close(job.model(), model.state_dict())


@pytest.mark.parametrize("lengths", [(5, 4, 2), (2, 7, 7), (4, 4, 4)])
def test_accumulating_over_loaders_of_different_lengths_applies_each_gradient_once(deploy, lengths):
    sizes = {f"eu/{index}": [4] * length for index, length in enumerate(lengths)}

    def train(model, optimizer, batches):
        for i, batch in enumerate(batches, 1):
            (loss_of(model, batch) / 3).backward()
            if i % 3 == 0:
                optimizer.step()
                optimizer.zero_grad()

    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            train(model, optimizer, rnd.batches(batches_of(trainer, sizes[trainer])))

    job = deploy({"eu": 3}, sync="gradients", rounds=3)
    job.run(script)
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):  # What is left over at the end of a pass goes into the next pass's first step.
        train(model, optimizer, rows_of(sizes))
    torch.testing.assert_close(job.model(), model.state_dict())
    assert not job.events("rejected")


@pytest.mark.parametrize("calls", ["the model", "its layers"])
def test_a_count_that_is_set_once_weighs_each_step_by_its_own_batch(deploy, calls):
    sizes = {"eu/0": [5, 5, 5, 2], "eu/1": [2, 9]}

    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            rnd.samples = sum(sizes[trainer])
            for batch in batches_of(trainer, sizes[trainer]):
                step(model if calls == "the model" else lambda x: model[3](model[0](x).tanh()), optimizer, batch)

    job = deploy({"eu": 2}, sync="gradients")
    job.run(script)
    model = mlp()
    optimizer = sgd(model)
    for batch in 2 * rows_of(sizes):
        step(model, optimizer, batch)
    torch.testing.assert_close(job.model(), model.state_dict())
    assert [each["samples"] for each in job.events("round")] == [28, 28]


@pytest.mark.parametrize("how", ["assigned", "added", "count"])
def test_a_count_of_tokens_is_the_weight(deploy, how):
    def script(trainer):
        model = nn.Embedding(1, 1, _weight=torch.zeros(1, 1))
        tokens, value = (3, 1) if trainer == "eu/0" else (9, 5)
        batch = torch.zeros(2, 5, dtype=torch.long)
        for rnd in fedring.join(model).rounds():
            if how == "assigned":
                rnd.samples = tokens
            elif how == "added":
                rnd.samples += tokens
            else:
                next(rnd.batches([batch], lambda _: tokens))
            (value * model(batch).mean()).backward()
            gradient = model.weight.grad.item()
        return gradient

    assert deploy({"eu": 2}, sync="gradients", rounds=1).run(script)["eu/0"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("no forward", "several steps follow one count"),
        ("added once", "several steps follow one count"),
        ("arrays", "several steps follow one count"),
        ("one batch", "it is unclear which is the gradient's weight"),
    ],
)
def test_a_count_that_cannot_weigh_the_steps_is_refused(deploy, how, message):
    def script(trainer):
        model, total = mlp(), 12 if trainer == "eu/0" else 8
        optimizer = sgd(model)
        arrays = {"w": np.zeros(1)}
        for rnd in (fedring.join(arrays, gradients=arrays) if how == "arrays" else fedring.join(model)).rounds():
            rnd.samples = rnd.samples + total if how == "added once" else total
            for batch in batches_of(trainer, [4] * (1 if how == "one batch" else 2)):
                if how == "arrays":
                    rnd.reduce()
                else:
                    step((lambda x: x @ model[3].weight.T[:4]) if how == "no forward" else model, optimizer, batch)

    for trainer in deploy({"eu": 2}, sync="gradients").start_all(script).values():
        assert trainer.error().startswith("InputError")
        assert message in trainer.error()


@pytest.mark.parametrize("lengths", [(4, 1, 3), (1, 4, 2), (2, 2, 5)])
@pytest.mark.parametrize("cause", ["weight decay", "clipping"])
def test_drift_is_named_whatever_the_loaders_lengths(deploy, lengths, cause):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(batches_of(trainer, [4] * lengths[int(trainer[-1])])):
                optimizer.zero_grad()
                loss_of(model, batch).backward()
                if trainer == odd and cause == "clipping":
                    nn.utils.clip_grad_value_(model.parameters(), 0.01)
                optimizer.step()
                if trainer == odd and cause == "weight decay":
                    model[0].weight.data *= 0.999

    odd = f"eu/{lengths.index(min(lengths))}"
    job = deploy({"eu": 3}, sync="gradients", rounds=1)
    job.run(script)
    assert [each["trainer"] for each in job.events("rejected")] == [odd]


class WarmUp:
    def __init__(self, steps):
        self.state = {"steps": steps, "done": 0}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


@pytest.mark.parametrize(
    ("make", "difference"),
    [
        (
            lambda o, n: torch.optim.lr_scheduler.OneCycleLR(o, 0.1, 4 * n),
            "total_steps of OneCycleLR is 32 here and 16",
        ),
        (lambda o, n: WarmUp(n), "steps of WarmUp is 8 here and 4"),
        (lambda o, n: o.param_groups[0].update(lr=n / 10) or WarmUp(1), "param_groups.0.lr of SGD is 0.8 here and 0.4"),
    ],
)
def test_members_whose_schedules_differ_are_refused_before_their_first_step(deploy, make, difference):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer, state=[make(optimizer, 4 if trainer == "eu/0" else 8)]).rounds():
            assert trainer == "eu/0"
            rnd.samples = 1

    error = deploy({"eu": 2}, sync="gradients").start_all(script)["eu/1"].error()
    assert error.startswith("InputError")
    assert difference in error


@pytest.mark.parametrize(
    ("make", "difference"),
    [
        (torch.optim.lr_scheduler.CosineAnnealingLR, 'T_max of CosineAnnealingLR for "0.weight" is 8 here and 4'),
        (lambda o, n: torch.optim.lr_scheduler.LambdaLR(o, lambda i: 1 - i / n), "is 0.875 here and 0.75"),
        (Noam, 'warm_up of Noam for "0.weight" is 8 here and 4'),
    ],
)
def test_schedules_that_differ_are_refused_although_join_was_not_told_of_them(deploy, make, difference):
    def script(trainer):
        model = mlp()
        scheduler = make(sgd(model), 4 if trainer == "eu/0" else 8)
        for rnd in fedring.join(model).rounds():
            rnd.samples = 1
            scheduler.step()

    assert difference in deploy({"eu": 2}, sync="gradients").start_all(script)["eu/1"].error()


def test_batches_that_are_unreduced_at_a_rounds_end_keep_their_weight(deploy):
    def script(trainer):
        model = nn.Embedding(1, 1, _weight=torch.zeros(1, 1))
        sizes, value = ([1, 2], 1) if trainer == "eu/0" else ([7, 2], 5)
        for rnd in fedring.join(model).rounds():
            rnd.samples += sizes[rnd.number - 1]
            with rnd.no_sync() if rnd.number == 1 else nullcontext():
                (value * model.weight.sum() / 2).backward()
        return model.weight.grad.item()

    job = deploy({"eu": 2}, sync="gradients")
    assert job.run(script)["eu/0"] == pytest.approx((3 * 1 + 9 * 5) / 12)
    assert [each["samples"] for each in job.events("round")] == [0, 12]


def test_a_rate_that_is_replaced_after_equal_steps_is_named(deploy):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)
            if trainer == "eu/1":  # As a scheduler does that goes by this member's own loss.
                optimizer.param_groups[0]["lr"] /= 2

    job = deploy({"eu": 2}, sync="gradients")
    job.run(script)
    assert job.warnings("param_groups.0.lr of SGD is 0.05 here and 0.1") == [("eu/1", 2)]


def test_a_joiner_that_trains_alone_keeps_a_schedule_that_is_not_its_peers(deploy):
    def script(trainer):
        model = mlp()
        optimizer = sgd(model)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5 if trainer == "eu/0" else 0.25)
        rates = []
        for rnd in fedring.join(model, optimizer, state=[scheduler]).rounds():
            if rnd.number == 2:
                job.mark("second")
                job.await_event("join", trainer="eu/1")
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)
            rates += scheduler.get_last_lr()
            scheduler.step()
        return rates

    job = deploy({"eu": 1}, rounds=4)
    trainers = job.start_all(script)
    job.await_mark("second")
    trainers["eu/1"] = job.start("eu/1", script)
    assert_identical(job.finish(trainers)["eu/1"], [0.1, 0.025])
    assert job.warnings("gamma of ExponentialLR is 0.25 here and 0.5") == [("eu/1", 3)]
