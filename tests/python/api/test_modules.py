"""Modules whose state_dict is not the model, and tensors of unusual types and habits, against plain PyTorch."""

import copy

import numpy as np
import opacus
import pytest
import torch
import torch.distributed
from safetensors.torch import load_model, save_model
from torch import nn
from torch.ao import quantization
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import fedring
from training import assert_identical, batches_of, fedavg, flat_fedavg, loss_of, mlp, pooled, step

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

SIZES = {"eu/0": [4, 4], "eu/1": [6, 6]}
DATA = [batches_of(trainer, sizes) for trainer, sizes in SIZES.items()]


def sgd(model):
    return torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=0.1, momentum=0.5)


def usual_script(make, **arguments):
    def script(trainer):
        model = make()
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer, **arguments).rounds():
            for batch in rnd.batches(batches_of(trainer, SIZES[trainer])):
                step(model, optimizer, batch)
        return [each.detach() for each in model.parameters()]

    return script


def expected(make, sync, rounds=2):
    return flat_fedavg(make(), sgd, DATA if sync == "weights" else [[*map(pooled, zip(*DATA, strict=True))]], rounds)


def altered(how):
    model = mlp()
    changes = {
        "halved copies": lambda _, state, *__: state.update({name: each.half() for name, each in state.items()}),
        "renamed": lambda _, state, *__: state.update(gamma=state.pop("0.weight")),
        "left out": lambda _, state, *__: state.__delitem__("0.weight"),
        "derived": lambda _, state, *__: state.update(norm=state["0.weight"].norm()),
    }
    if how in changes:
        model.register_state_dict_post_hook(changes[how])
    elif how == "compiled part":
        model[0] = torch.compile(model[0], backend="eager")
    elif how == "checkpointed part":
        model[0] = checkpoint_wrapper(model[0])
    else:
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        model = torch.compile(nn.parallel.DistributedDataParallel(model), backend="eager")
    return model


@pytest.mark.parametrize("sync", ["weights", "gradients"])
@pytest.mark.parametrize(
    "how", ["halved copies", "renamed", "left out", "derived", "compiled part", "checkpointed part"]
)
@pytest.mark.cpu
def test_the_model_is_the_module_under_its_bare_names(deploy, how, sync):
    job = deploy({"eu": 2}, sync=sync)
    finals = job.run(usual_script(lambda: altered(how)))
    torch.testing.assert_close(job.model(), expected(mlp, sync))
    assert_identical(*finals.values(), [job.model()[name] for name in mlp().state_dict()])


@pytest.mark.cpu
def test_a_site_with_compiled_ddp_trains_with_a_plain_one(deploy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    job = deploy({"eu": 2})
    job.run(lambda trainer: usual_script(mlp if trainer == "eu/0" else lambda: altered("ddp"))(trainer))
    torch.testing.assert_close(job.model(), expected(mlp, "weights"))


@pytest.mark.cpu
def test_local_takes_a_name_with_or_without_the_wrappers_prefix(deploy):
    def script(trainer):
        for rnd in fedring.join(
            opacus.GradSampleModule(mlp()), local="3" if trainer == "eu/0" else "_module.3"
        ).rounds():
            rnd.samples = 1

    job = deploy({"eu": 2})
    job.run(script)
    assert job.model().keys() == {"0.weight", "0.bias"}


class Remembers(nn.Linear):
    def __init__(self, how):
        super().__init__(1, 1)
        self.how, self.total = how, torch.zeros(2)

    def get_extra_state(self):
        return self.total.clone() if self.how == "extra state" else {"note": "not a tensor"}

    def set_extra_state(self, state):
        self.total = state.clone() if self.how == "extra state" else self.total

    def _save_to_state_dict(self, destination, *arguments):
        super()._save_to_state_dict(destination, *arguments)
        if self.how == "unregistered":
            destination["total"] = self.total


@pytest.mark.parametrize(("how", "name"), [("extra state", "_extra_state"), ("unregistered", "total")])
def test_a_tensor_that_only_the_state_dict_shows_is_averaged_and_reaches_the_module(deploy, how, name):
    def script(trainer):
        model = Remembers(how)
        for rnd in fedring.join(model, evaluate=lambda m: {"samples": 1, "total": m.total[0]}).rounds():
            rnd.samples = 1
            model.total += 1 if trainer == "eu/0" else 9
        return model.total.tolist()

    job = deploy({"eu": 2})
    assert job.run(script) == {"eu/0": [10, 10], "eu/1": [10, 10]}
    assert job.model()[name].tolist() == [10, 10]
    assert [each["metrics"]["total"] for each in job.events("eval")] == [5, 10]


class Spectral(nn.Module):
    """Its complex gradient is large enough to become a view of the ring's buffer, and it is conjugated."""

    def __init__(self, float8=None):
        super().__init__()
        torch.manual_seed(0)
        self.filters = nn.Parameter(torch.randn(3, 3000, dtype=torch.cfloat))
        self.gain = nn.Parameter(torch.randn(3))
        if float8:
            self.base = nn.Parameter(torch.randn(3).to(float8), requires_grad=False)
            self.register_buffer("scales", torch.rand(3).to(float8))

    def forward(self, x):
        return (torch.fft.rfft(x) * self.filters.conj().mean(1) * 100).abs() * self.gain


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_complex_parameters_train(deploy, sync):
    job = deploy({"eu": 2}, sync=sync, ring={"bucket_bytes": 40})
    job.run(usual_script(Spectral))
    torch.testing.assert_close(job.model(), expected(Spectral, sync), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("float8", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_a_file_with_complex_and_float8_tensors_starts_a_job_that_resumes_and_loads(deploy, tmp_path, float8):
    start = Spectral(float8)
    start.base.data = torch.tensor([1, 2, 4]).to(float8)
    save_model(start, tmp_path / "start.safetensors")
    job = deploy({"eu": 2}, model={"init": "../start.safetensors"}, rounds=1)
    job.run(usual_script(lambda: Spectral(float8)))
    job.job["rounds"] = 2
    job.start_aggregator()
    job.run(usual_script(lambda: Spectral(float8)))
    model = Spectral(float8)
    load_model(model, job.model_file)
    assert model.base.float().tolist() == [1, 2, 4]
    assert_identical(model.scales.float(), start.scales.float())
    torch.testing.assert_close(model.filters.detach(), expected(Spectral, "weights")["filters"], atol=1e-4, rtol=1e-4)


def test_complex_numpy_arrays_are_averaged(deploy):
    def script(trainer):
        arrays = {"w": np.zeros((2, 3), np.complex64).T}
        for rnd in fedring.join(arrays).rounds():
            rnd.samples = 1
            arrays["w"] += 2 if trainer == "eu/0" else 4j

    job = deploy({"eu": 2})
    job.run(script)
    assert_identical(job.model()["w"], torch.full((3, 2), 2 + 4j))


def quantised(version):
    model = nn.Sequential(quantization.QuantStub(), *mlp(), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig("x86", version)
    return quantization.prepare_qat(model)


@pytest.mark.parametrize("version", [0, 1], ids=["plain observers", "fused observers"])
@pytest.mark.cpu
def test_quantisation_aware_training_equals_one_process_and_its_observers_are_saved(deploy, version):
    def script(trainer):
        model = quantised(version)
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(DATA[0] if trainer == "eu/0" else []):
                step(model, optimizer, batch)
        return model.state_dict()

    job = deploy({"eu": 2})
    finals = job.run(script)
    model = quantised(version)
    optimizer = sgd(model)
    for batch in 2 * DATA[0]:
        step(model, optimizer, batch)
    loaded = quantised(version)
    load_model(loaded, job.model_file)
    for state in (loaded.state_dict(), *finals.values()):
        torch.testing.assert_close(dict(state), dict(model.state_dict()))


@pytest.mark.parametrize("first", [None, torch.empty(0)], ids=["none", "empty"])
def test_any_other_buffer_that_takes_its_shape_late_stays_at_its_site_and_is_named(deploy, first):
    def script(trainer):
        model = mlp()
        model.register_buffer("seen", first)
        for rnd in fedring.join(model).rounds():
            rnd.samples = 1
            model.seen = torch.cat([torch.empty(0) if model.seen is None else model.seen, torch.ones(1) * rnd.number])
        return model.seen.tolist()

    job = deploy({"eu": 1})
    job.run(script)
    job.job["rounds"] = 3
    job.start_aggregator()
    assert job.run(script) == {"eu/0": [1, 2, 3]}
    assert job.warnings('buffer "seen" has taken its shape after join')[0] == ("eu/0", 1)


class Merging(nn.Module):
    """In eval mode its adapter is part of the frozen weight."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.base = nn.Linear(4, 3).requires_grad_(False)
        self.down, self.up = nn.Parameter(torch.randn(2, 4)), nn.Parameter(torch.randn(3, 2) / 10)
        self.merged = False

    def train(self, mode=True):
        if mode == self.merged:
            self.base.weight.data += (-1 if mode else 1) * self.up.data @ self.down.data
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return self.base(x) + (0 if self.merged else x @ self.down.T @ self.up.T)


@pytest.mark.parametrize("evaluates", ["through join", "at the end of each round", "before join"])
def test_a_layer_that_merges_in_eval_mode_keeps_its_frozen_weight(deploy, evaluates):
    def script(trainer):
        model = Merging().train(evaluates != "before join")
        optimizer = sgd(model)
        evaluate = None if evaluates != "through join" else lambda m: {"samples": 4, "loss": loss_of(m, DATA[0][0])}
        for rnd in fedring.join(model, optimizer, evaluate=evaluate).rounds():
            model.train()
            for batch in rnd.batches(batches_of(trainer, SIZES[trainer])):
                step(model, optimizer, batch)
            model.train(evaluates != "at the end of each round")
        return loss_of(model, DATA[0][0]).detach()

    job = deploy({"eu": 2}, rounds=4)
    losses = job.run(script)
    model = Merging()
    model.load_state_dict(expected(Merging, "weights", 4))
    torch.testing.assert_close(job.model(), model.state_dict())
    torch.testing.assert_close(losses["eu/1"], loss_of(model, DATA[0][0]).detach())


def test_a_real_change_to_such_a_weight_is_still_refused(deploy):
    def script(_):
        model = Merging()
        for rnd in fedring.join(model).rounds():
            rnd.samples = 1
            model.base.weight.data *= 1.01

    assert '"base.weight" is frozen' in deploy({"eu": 1}).start("eu/0", script).error()


@pytest.mark.parametrize(
    "topology",
    [{"ring": None}, {}, {"sync": "gradients"}, {"middles": ["eu"]}, {"aggregator": {"shards": 2}}],
    ids=["alone", "weights", "gradients", "tiers", "shards"],
)
def test_an_integer_array_is_that_of_the_trainer_with_the_most_samples_and_a_counter_is_the_maximum(deploy, topology):
    samples = {"eu/0": 4, "eu/1": 5, "us/0": 2, "us/1": 3, "us/2": 5}  # eu/1 ties with us/2, and comes first.

    def state_of(trainer):
        generator = torch.Generator().manual_seed(list(samples).index(trainer))
        return {
            "a_counter": torch.tensor(10 - samples[trainer]),
            "b_order": torch.randperm(300_000, generator=generator),
            "c_counter": torch.tensor([10 - samples[trainer]]),
            "mask": torch.rand(9, generator=generator) > 0.5,
        }

    def script(trainer):
        model = nn.Linear(1, 1)
        for name, tensor in state_of("eu/0").items():
            model.register_buffer(name, torch.zeros_like(tensor))
        for rnd in fedring.join(model).rounds():
            rnd.samples += samples[trainer]
            model(torch.ones(1)).sum().backward()
            model.load_state_dict(state_of(trainer), strict=False)

    job = deploy({"eu": 2, "us": 3}, rounds=1, **topology)
    job.run(script)
    wanted = fedavg([*map(state_of, samples)], list(samples.values()))
    assert_identical({name: job.model()[name] for name in wanted}, wanted)


def test_constants_that_differ_are_named_and_statistics_and_local_ones_are_not(deploy):
    def script(trainer):
        model = mlp(batch_norm=True)
        own = float(trainer[-1])
        model.register_buffer("mean", torch.tensor([own]))
        model.register_buffer("labels", torch.tensor([0, int(own)]))
        model.register_buffer("kept", torch.tensor([own]))
        model.temperature = nn.Parameter(torch.tensor(own), requires_grad=False)
        model[1].running_mean += own
        optimizer = sgd(model)
        for rnd in fedring.join(model, optimizer, local="kept").rounds():
            for batch in rnd.batches(DATA[0]):
                step(model, optimizer, batch)

    job = deploy({"eu": 2}, rounds=3)
    job.run(script)
    (warning,) = job.events("warning", trainer="eu/1", round=1)
    assert 'tensor "labels", "mean", "temperature", which' in warning["cause"]
    assert "`local`" in warning["cause"]
    assert job.events("warning") == [warning]


@pytest.mark.parametrize("writeable", [True, False])
def test_weights_serve_code_that_makes_new_arrays(deploy, writeable):
    def array(values):
        made = np.array(values, np.float32)
        made.flags.writeable = writeable
        return made

    def script(trainer):
        tree = {"layers": ({"w": array([0, 0])}, array(1)), "bias": array([5])}
        run = fedring.join(tree, evaluate=lambda t: {"samples": 1, "w": t["layers"][0]["w"][0]})
        seen = []
        for rnd in run.rounds():
            seen.append(old := rnd.weights)
            rnd.samples = 1
            more = 1 + 2 * run.index
            rnd.weights = {
                "layers": ({"w": array(old["layers"][0]["w"] + more)}, old["layers"][1] * 2),
                "bias": old["bias"],
            }
        return [each["layers"][0]["w"].tolist() for each in (*seen, run.weights)], float(run.weights["layers"][1])

    job = deploy({"eu": 2})
    assert job.run(script)["eu/1"] == ([[0, 0], [2, 2], [4, 4]], 4)
    assert {name: each.tolist() for name, each in job.model().items()} == {
        "layers.0.w": [4, 4],
        "layers.1": 4,
        "bias": [5],
    }
    assert [each["metrics"]["w"] for each in job.events("eval")] == [2, 4]
    assert not job.events("warning")


def test_weights_serve_a_functional_update_of_a_module(deploy):
    def script(trainer):
        model = mlp()
        for rnd in fedring.join(model).rounds():
            weights = copy.deepcopy(rnd.weights)
            for batch in rnd.batches(batches_of(trainer, SIZES[trainer])):
                gradients = torch.func.grad(lambda w, b: loss_of(lambda x: torch.func.functional_call(model, w, x), b))(
                    weights, batch
                )
                weights = {name: each - 0.1 * gradients[name] for name, each in weights.items()}
            rnd.weights = weights

    job = deploy({"eu": 2})
    job.run(script)
    torch.testing.assert_close(
        job.model(), flat_fedavg(mlp(), lambda m: torch.optim.SGD(m.parameters(), lr=0.1), DATA, 2)
    )
