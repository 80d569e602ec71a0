"""Sites that shard the model with FSDP2, against the same training in one process."""

import json
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import fedring
from deployment import trainers_in
from groups import sharded, start_group, start_groups, whole_state
from training import assert_identical, batches_of, flat_fedavg, loss_of, mlp, pooled, step

SIZES = [5, 5, 5]


def adamw(model):
    return torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=0.02)


def site_batches(realm, ranks, sizes=SIZES):
    return list(map(pooled, zip(*(batches_of(f"{realm}/{rank}", sizes) for rank in range(ranks)), strict=True)))


def train(model, trainer, make_optimizer=adamw, **options):
    optimizer = make_optimizer(model)
    for rnd in fedring.join(model, optimizer, **options).rounds():
        for batch in rnd.batches(batches_of(trainer, SIZES)):
            step(model, optimizer, batch)
    return whole_state(model)


@pytest.mark.parametrize(
    "settings",
    [{}, {"sync": "gradients"}, {"aggregator": {"shards": 2}}, {"middles": ["eu"]}],
    ids=["weights", "gradients", "shards", "tiers"],
)
def test_sites_of_four_three_and_one_ranks_equal_one_process(deploy, settings):
    """The last layer has three rows, so one of four ranks has none of it."""
    realms = {"eu": 4, "us": 3, "asia": 1}
    job = deploy(realms, rounds=3, **settings)
    models = job.finish(start_groups(job, lambda trainer: train(sharded(mlp()), trainer)))

    expected = flat_fedavg(mlp(), adamw, [site_batches(*each) for each in realms.items()], 3)
    torch.testing.assert_close(job.model(), expected, rtol=0, atol=1e-5)
    assert_identical(job.model(), *models.values())
    assert sorted(trainers_in(job.events("round")[-1])) == sorted(job.ids)
    assert not job.events("warning") + job.events("rejected")


def test_a_site_with_replicas_mixes_with_an_unsharded_one_and_makes_one_commit(deploy):
    def large():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 701), nn.Tanh(), nn.Linear(701, 1003), nn.Tanh(), nn.Linear(1003, 3))

    def sgd(model):
        return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    job = deploy({"eu": 4, "us": 1}, rounds=3)
    ranks = start_group(job, "eu", 4, lambda trainer: train(sharded(large(), replicas=2), trainer, sgd))
    job.finish({**ranks, "us/0": job.start("us/0", lambda trainer: train(large(), trainer, sgd))})

    expected = flat_fedavg(large(), sgd, [site_batches("eu", 4), site_batches("us", 1)], 3)
    torch.testing.assert_close(job.model(), expected, rtol=0, atol=1e-5)
    size, last = sum(each.nbytes for each in expected.values()), job.events("round")[-1]
    assert (last["bytes_up"], last["bytes_down"]) == pytest.approx((2 * size, 2 * size), rel=0.01)


@pytest.mark.parametrize("compression", ["none", "bf16", "int8", "int4", "topk"])
def test_sharding_changes_no_bit_of_what_the_uplink_does(deploy, compression):
    """With three realms, the provisional models are encrypted."""

    def script(trainer):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(613, 1001), nn.Linear(1001, 3).bfloat16())
        model = sharded(model) if dist.is_initialized() else model
        generator = torch.Generator().manual_seed(ord(trainer[0]))
        for rnd in fedring.join(model, local_state=[generator]).rounds():
            change = {name: torch.randn(each.shape, generator=generator) for name, each in rnd.weights.items()}
            for name, each in rnd.weights.items():
                if dist.is_initialized():
                    rows = change[name].chunk(dist.get_world_size())
                    each, change[name] = each.to_local(), rows[dist.get_rank()]
                each += change[name]
            rnd.samples = 6 // (dist.get_world_size() if dist.is_initialized() else 1)

    settings = {"rounds": 4, "uplink": {"compression": compression}}
    plain = deploy({"asia": 1, "eu": 1, "us": 1}, **settings)
    plain.run(script)
    job = deploy({"asia": 3, "eu": 2, "us": 1}, **settings)
    job.finish(start_groups(job, script))
    assert_identical(plain.model(), job.model())


def test_buffers_are_averaged_over_the_ranks_and_a_rank_may_have_no_samples(deploy):
    def script(trainer):
        model = mlp()
        model.register_buffer("seen", torch.zeros(2))
        model.register_buffer("count", torch.zeros((), dtype=torch.long))
        for rnd in fedring.join(sharded(model)).rounds():
            model[0].bias.detach().add_(1)
            model.seen += dist.get_rank()
            model.count += dist.get_rank()
            rnd.samples = [0, 1, 3][dist.get_rank()]

    job = deploy({"eu": 3}, rounds=1)
    job.finish(start_groups(job, script))
    assert job.model()["seen"].tolist() == [1.75, 1.75]
    assert job.model()["count"] == 2
    torch.testing.assert_close(job.model()["0.bias"], mlp()[0].bias.detach() + 1)


def test_a_nan_in_one_shard_keeps_the_whole_site_out_of_that_round(deploy):
    def script(trainer):
        model = sharded(mlp())
        for rnd in fedring.join(model).rounds():
            model[0].bias.detach().to_local().add_(torch.nan if (trainer, rnd.number) == ("eu/1", 1) else 1)
            rnd.samples = 1

    job = deploy({"eu": 2, "us": 1})
    job.finish(start_groups(job, script))
    assert [trainers_in(each) for each in job.events("round")] == [["us/0"], ["eu/0", "eu/1", "us/0"]]
    torch.testing.assert_close(job.model()["0.bias"], mlp()[0].bias.detach() + 2)


def with_frozen_base(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 1001).requires_grad_(False), nn.Linear(1001, 301), nn.Linear(301, 3))


@pytest.mark.parametrize("seed_of_us", [0, 1])
def test_a_frozen_base_travels_only_to_a_site_that_has_another(deploy, seed_of_us):
    def script(trainer):
        model = with_frozen_base(seed_of_us if trainer.startswith("us") else 0)
        model[1].requires_grad_(False)
        return train(sharded(model, replicas=2 if trainer.startswith("us") else 1), trainer)

    job = deploy({"eu": 3, "us": 4})
    models = job.finish(start_groups(job, script))
    first = with_frozen_base(0)
    first[1].requires_grad_(False)
    expected = flat_fedavg(first, adamw, [site_batches("eu", 3), site_batches("us", 4)], 2)
    torch.testing.assert_close(job.model(), expected, rtol=0, atol=2e-5)
    assert_identical(job.model(), *models.values())
    assert (job.events("round")[0]["bytes_down"] > first[1].weight.nbytes) == (seed_of_us != 0)


def test_a_frozen_tensor_that_each_rank_holds_whole_may_lie_anywhere_in_its_windows(deploy):
    def script(_):
        model = nn.Sequential(nn.Linear(1001, 3).requires_grad_(False), nn.Linear(3, 2))
        model.whole = nn.Parameter(torch.arange(1_100_000.0), requires_grad=False)
        dist.fsdp.fully_shard(
            model, mesh=dist.init_device_mesh(model.whole.device.type, (2,)), ignored_params={model.whole}
        )
        for rnd in fedring.join(model).rounds():
            model[1].bias.detach().add_(1)
            rnd.samples = 1

    job = deploy({"eu": 2})
    job.finish(start_groups(job, script))
    assert job.model()["whole"].equal(torch.arange(1_100_000.0))


def test_fedprox_and_an_evaluation_work_on_shards(deploy):
    def evaluate(model):
        return {"samples": 4, "loss": loss_of(model, batches_of("test", [4])[0])}

    def script(trainer):
        if dist.is_initialized():
            return train(sharded(mlp()), trainer.replace("/1", "/0"), evaluate=evaluate)
        return train(mlp(), trainer, evaluate=evaluate)

    plain, job = (deploy({"eu": size}, rounds=3, training={"fedprox": {"mu": 2}}) for size in (1, 2))
    plain.run(script)
    job.finish(start_groups(job, script))
    torch.testing.assert_close(job.model(), plain.model(), rtol=0, atol=1e-5)
    losses = [[each["metrics"]["loss"] for each in one.events("eval")] for one in (job, plain)]
    assert len(losses[0]) == 3
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)


def resume(job, ranks, rounds, script):
    job.job["rounds"], job.job["roles"]["trainer"]["realms"]["eu"] = rounds, ranks
    job.start_aggregator()
    job.finish(start_groups(job, script))


def test_a_site_goes_on_with_its_moments_after_a_restart(deploy):
    def script(trainer):
        return train(sharded(mlp()), trainer)

    whole, job = deploy({"eu": 4}, rounds=4), deploy({"eu": 4}, rounds=2)
    for each in (whole, job):
        each.finish(start_groups(each, script))
    resume(job, 4, 4, script)
    assert_identical(whole.model(), job.model())


@pytest.mark.parametrize(("before", "after"), [(4, 3), (2, 3)])
def test_a_job_resumes_with_another_number_of_ranks(deploy, before, after):
    def script(trainer):
        return train(sharded(mlp()), trainer)

    job = deploy({"eu": before}, rounds=2)
    job.finish(start_groups(job, script))
    expected = mlp()
    expected.load_state_dict(job.model())
    resume(job, after, 4, script)
    expected = flat_fedavg(expected, adamw, [site_batches("eu", after)], 2)
    torch.testing.assert_close(job.model(), expected, rtol=0, atol=1e-5)
    assert ("eu/0", 3) in job.warnings("moments start afresh")


@pytest.mark.cpu
def test_a_rank_holds_two_copies_of_its_shard(deploy):
    model_bytes = 1_000_000_000

    def resident(figure):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(figure))

    def script(_):
        with torch.device("meta"):
            model = nn.Sequential(*(nn.Linear(5000, 5000, bias=False) for _ in range(10)))
        mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
        dist.fsdp.fully_shard(model, mesh=mesh).to_empty(device="cpu")
        shards = [each.detach().to_local().zero_() for each in model.parameters()]
        Path("/proc/self/clear_refs").write_text("5")
        before = resident("VmRSS")
        for rnd in fedring.join(model).rounds():
            for each in shards:
                each += 1
            rnd.samples = 1
        return resident("VmHWM") - before

    job = deploy({"eu": 4}, rounds=3, failure_timeout_s=60)
    taken = job.finish(start_groups(job, script))
    print({rank: each >> 20 for rank, each in taken.items()}, "MiB")
    assert max(taken.values()) < 2 * model_bytes / 4 + (128 << 20)
    assert [each.item() for each in job.model()["3.weight"].aminmax()] == [3, 3]
    assert json.loads((job.out / "checkpoint/manifest.json").read_text())["tensors"][0]["shape"] == [5000, 5000]
