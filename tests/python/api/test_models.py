"""What becomes of each kind of tensor."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_model, save_model
from torch import nn

import fedring
from deployment import trainers_in
from training import assert_identical, batches_of, fedavg, mlp, seed_for, step


class Zoo(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 5, 2)
        self.embedding = nn.Embedding(7, 3, dtype=torch.bfloat16)
        self.a_head = nn.Linear(3, 7, bias=False, dtype=torch.bfloat16)
        self.a_head.weight = self.embedding.weight
        self.halves = nn.Parameter(torch.randn(5).half())
        self.doubles = nn.Parameter(torch.randn(3).double())
        self.scalar = nn.Parameter(torch.randn(()))
        self.nothing = nn.Parameter(torch.empty(0, 4))
        self.transposed = nn.Parameter(torch.randn(3, 4).T)
        self.base = nn.Parameter(torch.randn(3).half(), requires_grad=False)
        self.register_buffer("sliced", torch.randn(9)[::2])
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("counter", torch.tensor(2**60))
        self.register_buffer("small", torch.zeros(3, dtype=torch.int8))
        self.register_buffer("flags", torch.zeros(4, dtype=torch.bool))
        self.register_buffer("cache", torch.randn(2), persistent=False)

    @torch.no_grad()
    def move(self, number):
        for tensor in [each for each in self.parameters() if each.requires_grad]:
            tensor += number * torch.arange(1, tensor.numel() + 1).view(tensor.shape) / 8
        self.sliced = self.sliced + number  # A new tensor in the old one's place.
        self.counter += number
        self.small -= number
        self.flags[number - 1] = True


def zoo_of(trainer):
    seed_for(trainer)
    return Zoo().to(memory_format=torch.channels_last if trainer == "us/0" else torch.contiguous_format)


def stored_zoo():
    model = zoo_of("file")
    model.sliced = model.sliced.clone()  # The safetensors package refuses a model with a part of a tensor.
    return model


def test_every_kind_of_tensor_is_combined_by_its_rule_and_keeps_its_type_and_shape(deploy):
    numbers = {"eu/0": 1, "eu/1": 2, "us/0": 3}

    def script(trainer):
        model = zoo_of(trainer)
        for rnd in fedring.join(model).rounds():
            model.move(numbers[trainer])
            rnd.samples = 10 * numbers[trainer]
        return model.state_dict()

    job = deploy({"eu": 2, "us": 1}, rounds=1)
    replicas = job.run(script)
    moved = [zoo_of("eu/0") for _ in numbers]
    for model, number in zip(moved, numbers.values(), strict=True):
        model.move(number)
    stored = stored_zoo()
    load_model(stored, job.model_file)
    assert_identical(stored.state_dict(), *replicas.values())
    torch.testing.assert_close(stored.state_dict(), fedavg([each.state_dict() for each in moved], [10, 20, 30]))
    assert stored.counter == 2**60 + 3
    assert stored.state_dict().keys() - job.model().keys() == {"a_head.weight"}


def test_bf16_travels_as_it_is_and_its_master_copy_outlasts_a_restart(deploy):
    def script(_):
        weights = {"w": torch.ones(100_000, dtype=torch.bfloat16)}
        for rnd in fedring.join(weights).rounds():
            weights["w"] += 2**-7
            rnd.samples = 1
        return weights["w"]

    # A round adds a quarter of the spacing, so two leave no trace but in the master copy, and three round up.
    job = deploy({"eu": 2}, aggregator={"optimizer": {"name": "fedavg", "lr": 0.25}})
    assert job.run(script)["eu/1"].unique().item() == 1
    assert job.events("round")[1]["bytes_up"] == pytest.approx(200_000, rel=0.02)
    job.job["rounds"] = 3
    job.start_aggregator()
    assert job.run(script)["eu/1"].unique().item() == 1 + 2**-7


class Lora(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(4, 100_000).requires_grad_(False)
        self.down, self.up = nn.Linear(4, 2), nn.Linear(2, 3)

    def forward(self, x):
        return self.base(x)[:, :3] + self.up(self.down(x))


@pytest.mark.parametrize("same_base", [True, False])
def test_frozen_tensors_travel_once_and_only_to_those_who_lack_them(deploy, same_base):
    def script(trainer):
        seed_for("eu/0" if same_base else trainer)
        model = Lora()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for rnd in fedring.join(model, optimizer).rounds():
            if rnd.number == 2:
                job.await_mark("joined")
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)
        return model.state_dict()

    job = deploy({"eu": 2, "us": 1}, rounds=4)
    trainers = job.start_all(script)
    job.await_event("round")
    trainers["us/1"] = job.start("us/1", script)
    job.await_event("join", trainer="us/1")
    job.mark("joined")
    assert_identical(job.finish(trainers)["us/1"], *(each.result() for each in trainers.values()), job.model())
    seed_for("eu/0")
    assert torch.equal(job.model()["base.weight"], Lora().base.weight)

    base_bytes = 5 * 100_000 * 4
    events = job.events("start") + job.events("round")
    assert [round(each["bytes_up"] / base_bytes, 1) for each in events] == [1, 0, 0, 0, 0]
    assert round(sum(each["bytes_down"] for each in events) / base_bytes, 1) == (0 if same_base else 1)


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_local_tensors_stay_at_their_trainer_and_may_differ_in_shape(deploy, sync):
    def script(trainer):
        model = mlp()
        model[3] = nn.Linear(8, 3 + int(trainer[-1]))
        optimizer = torch.optim.Adam(model.parameters())
        for rnd in fedring.join(model, optimizer, local=["3"]).rounds():
            for batch in rnd.batches(batches_of(trainer, [4] * (3 - int(trainer[-1])))):
                step(model, optimizer, batch)
        return model.state_dict(), optimizer.state[model[3].weight]["step"].item()

    job = deploy({"eu": 2}, sync=sync)
    (first, first_steps), (second, second_steps) = job.run(script).values()
    assert job.model().keys() == {"0.weight", "0.bias"}
    assert_identical(job.model()["0.weight"], first["0.weight"], second["0.weight"])
    assert (first_steps, second_steps) == (6, 4)


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda m: m.__setitem__(3, nn.Linear(8, 4)), '"3.weight" is F32 [4, 8], and the model\'s is F32 [3, 8]'),
        (lambda m: m[0].bfloat16(), '"0.weight" is BF16 [8, 4]'),
        (lambda m: m[3].bias.requires_grad_(False), '"3.bias" is F32 [3] (frozen)'),
        (lambda m: m.register_buffer("extra", torch.ones(1)), '"extra" is not in the model'),
    ],
)
def test_a_mismatch_names_the_tensor_and_the_job_goes_on(deploy, alter, message):
    def script(trainer):
        model = mlp()
        if trainer == "us/0":
            alter(model)
        for rnd in fedring.join(model).rounds():
            rnd.samples = 1

    job = deploy({"eu": 1, "us": 1})
    trainers = job.start_all(script)
    error = trainers.pop("us/0").error()
    assert error.startswith("InputError")
    assert message in error
    job.finish(trainers)
    assert message in job.events("rejected")[0]["cause"]


def test_model_init_may_be_a_whole_saved_model_with_tied_frozen_and_local_tensors(deploy, tmp_path):
    save_model(stored_zoo(), tmp_path / "start.safetensors", force_contiguous=True)

    def script(trainer):
        model = zoo_of(trainer)
        if trainer == "eu/2":
            model.scalar = nn.Parameter(torch.ones(2))
        for rnd in fedring.join(model, local="doubles").rounds():
            rnd.samples = 1
        return model.state_dict()

    job = deploy({"eu": 2}, model={"init": "../start.safetensors"})
    assert 'in the file, tensor "scalar" is F32 [], and the model\'s is F32 [2]' in job.start("eu/2", script).error()
    for trainer, state in job.run(script).items():
        assert_identical(state, {**zoo_of("file").state_dict(), "doubles": zoo_of(trainer).doubles})


@pytest.mark.parametrize("sync", ["weights", "gradients"])
@pytest.mark.parametrize("local", [[], ["3"]])
def test_a_trainer_with_nan_is_named_and_counts_again_in_the_next_round(deploy, sync, local):
    def script(trainer):
        model = mlp(batch_norm=True)
        optimizer = torch.optim.Adam(model.parameters())
        for rnd in fedring.join(model, optimizer, local=local).rounds():
            for x, y in rnd.batches(batches_of(trainer, [4, 4])):
                step(model, optimizer, (x * torch.nan if (trainer, rnd.number) == ("eu/0", 1) else x, y))

    job = deploy({"eu": 2}, sync=sync)
    job.run(script)
    assert [trainers_in(each) for each in job.events("round")] == [["eu/1"], ["eu/0", "eu/1"]]
    assert [each["trainer"] for each in job.events("rejected")] == ["eu/0"]
    assert all(each.isfinite().all() for each in job.model().values())


def test_numpy_arrays_are_updated_in_place_and_each_realm_is_evaluated(deploy):
    def script(trainer):
        whole = np.zeros((3, 4))
        arrays = {"w": whole[::-1, ::2], "n": np.zeros((), np.uint32)}
        samples = 30 if trainer == "us/0" else 5
        run = fedring.join(arrays, evaluate=lambda model: {"samples": samples, "mean": samples * model["w"].mean()})
        for rnd in run.rounds():
            arrays["w"] += run.index
            arrays["n"] += 1 + run.index
            rnd.samples = 1 + run.index
            rnd.report(loss=np.float32(run.index))
        return whole.tolist(), int(arrays["n"])

    job = deploy({"eu": 2, "us": 1})
    assert job.run(script)["us/0"] == ([[1, 0, 1, 0]] * 3, 4)
    assert job.events("round")[0]["metrics"] == {"loss": 0.5}
    last = job.events("eval", round=2)[0]
    assert last["metrics"] == {"mean": (10 * 5 + 30 * 30) / 40}
    assert last["realms"] == {
        "eu": {"samples": 10, "metrics": {"mean": 5}},
        "us": {"samples": 30, "metrics": {"mean": 30}},
    }


def test_evaluation_leaves_no_trace_in_the_model(deploy):
    def script(trainer):
        def evaluate(model):
            assert not model(torch.randn(5, 4)).requires_grad
            return {"samples": 5}

        model = mlp(batch_norm=True)
        model[2].eval()
        for rnd in fedring.join(model, evaluate=evaluate).rounds():
            rnd.samples = 1
        return [each.training for each in model], model[1].num_batches_tracked.item()

    assert deploy({"eu": 1}).run(script) == {"eu/0": ([True, True, False, True], 0)}


def test_buffers_stay_exact_if_constant_and_may_start_at_inf_or_shrink_in_bf16(deploy):
    def script(trainer):
        arrays = {
            "constant": torch.arange(99.0) * 0.3,
            "minimum": torch.tensor(torch.inf),
            "variance": torch.ones(1).bfloat16(),
        }
        for rnd in fedring.join(arrays, buffers="*").rounds():
            arrays["minimum"].clamp_(max=0)
            arrays["variance"].fill_(2e-4 if rnd.number == 2 else 0.31 + 0.21 * int(trainer[-1]))
            rnd.samples = 3 + 4 * int(trainer[-1])

    job = deploy({"eu": 2, "us": 1})
    job.run(script)
    assert_identical(
        job.model(),
        {
            "constant": torch.arange(99.0) * 0.3,
            "minimum": torch.tensor(0.0),
            "variance": torch.tensor([2e-4]).bfloat16(),
        },
    )
