"""What only a real GPU can show: streams that run behind the script, and NCCL's own failures."""

import os
import re
import signal
import threading

import pytest
import torch
from torch import nn

import fedring
import gpu
from deployment import trainers_in
from training import batches_of, mlp, pooled, step

pytestmark = pytest.mark.gpu


def backends_of(job):
    return {view["backend"] for view in job.events("view") if len(view["members"]) > 1}


def hold_up_the_stream():
    torch.cuda._sleep(100_000_000)


@pytest.mark.parametrize("sync", ["weights", "gradients"])
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_stream_that_is_far_behind_the_script_is_waited_for(deploy, sync, own_stream):
    def script(trainer):
        with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
            model = nn.ParameterList(torch.zeros(3_000_000) for _ in range(3))
            optimizer = torch.optim.SGD(model.parameters(), lr=1)
            for each in model:
                each.register_hook(lambda _: hold_up_the_stream())
            for rnd in fedring.join(model, optimizer).rounds():
                for _ in rnd.batches([torch.ones(1)] * 2):
                    optimizer.zero_grad()
                    (-sum(each.sum() for each in model) * (1 + 2 * int(trainer[-1]))).backward()
                    hold_up_the_stream()
                    optimizer.step()
            return [each.unique().tolist() for each in model]

    job = deploy({"eu": 2}, sync=sync, rounds=3, ring={"bucket_bytes": 4_000_000})
    assert job.run(script) == dict.fromkeys(job.ids, [[12]] * 3)
    assert backends_of(job) == {"nccl" if gpu.mode == "nccl" else "shm"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("victim", ["eu/0", "eu/2"])
def test_a_member_lost_amid_a_large_allreduce_corrupts_no_step(deploy, victim, number):
    def script(trainer):
        model = nn.ParameterList([torch.zeros(100_000_000)])
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        for rnd in fedring.join(model, optimizer).rounds():
            for i, _ in enumerate(rnd.batches([torch.ones(1)] * 2)):
                if (trainer, rnd.number, i) == (victim, 2, 1):
                    threading.Timer(0.03, os.kill, [os.getpid(), number]).start()
                optimizer.zero_grad()
                (-6 * model[0].sum()).backward()
                optimizer.step()
        return model[0].min().item(), model[0].max().item()

    job = deploy({"eu": 3}, sync="gradients", rounds=3, failure_timeout_s=5)
    trainers = job.start_all(script)
    del trainers[victim]
    assert job.finish(trainers) == dict.fromkeys(trainers, pytest.approx((36, 36)))
    assert trainers_in(job.events("round")[2]) == list(trainers)
    assert backends_of(job) == {"nccl" if gpu.mode == "nccl" else "shm"}


def test_a_ring_may_mix_a_gpu_and_a_cpu(deploy):
    def script(trainer):
        device = "cuda" if trainer == "eu/0" else "cpu"
        model = mlp().to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.125)
        for rnd in fedring.join(model, optimizer).rounds():
            for x, y in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, (x.to(device), y.to(device)))

    job = deploy({"eu": 2}, rounds=1)
    job.run(script)
    model = mlp()
    step(model, torch.optim.SGD(model.parameters(), lr=0.125), pooled([batches_of(each, [4])[0] for each in job.ids]))
    torch.testing.assert_close(job.model(), model.state_dict())
    assert backends_of(job) == {"shm"}


def adds_one_in_each_round(device="cuda"):
    model = nn.ParameterList([torch.zeros(1_000_000, device=device)])
    for rnd in fedring.join(model).rounds():
        rnd.samples = 1
        model[0].data += 1
    return model[0].unique().tolist()


def test_a_trainer_takes_the_gpu_of_its_local_rank(deploy):
    def script(trainer):
        device = fedring.device()
        return device.index, torch.cuda.current_device(), adds_one_in_each_round(device)

    job = deploy({"eu": 3})
    wanted = [index % torch.cuda.device_count() for index in range(3)]
    assert list(job.run(script).values()) == [(index, index, [2]) for index in wanted]


@pytest.mark.parametrize(("interface", "backend"), [(None, "nccl"), ("=absent0", "shm")])
def test_nccl_takes_the_rings_interface_and_the_ring_falls_back_from_a_wrong_one(deploy, interface, backend):
    if gpu.mode != "nccl":
        pytest.skip("it needs --gpu nccl")

    def script(trainer):
        del os.environ["NCCL_SOCKET_IFNAME"]
        os.environ.update({"NCCL_SOCKET_IFNAME": interface} if interface else {})
        return adds_one_in_each_round()

    job = deploy({"eu": 2})
    assert job.run(script) == {"eu/0": [2], "eu/1": [2]}
    assert [view["backend"] for view in job.events("view") if len(view["members"]) == 2][-1] == backend


def test_a_member_that_freezes_while_its_ring_connects_holds_nobody_up(deploy):
    job = deploy({"eu": 3}, rounds=3, failure_timeout_s=5)
    trainers = job.start_all(lambda _: adds_one_in_each_round())
    job.await_event("view", members=job.ids)
    os.kill(trainers.pop("eu/2").pid, signal.SIGSTOP)
    assert job.finish(trainers) == {"eu/0": [3], "eu/1": [3]}


def test_a_trainer_whose_gpu_is_full_says_so(deploy):
    """This test fills the GPU, so it must not run beside another test."""

    def script(trainer):
        model = nn.ParameterList([torch.zeros(250_000_000)])
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        model[0].sum().backward()
        model.cache = torch.empty(torch.cuda.mem_get_info()[0] - (256 << 20), dtype=torch.uint8)
        for rnd in fedring.join(model, optimizer).rounds():
            for _ in rnd.batches([torch.ones(1)]):
                model[0].sum().backward()
                optimizer.step()

    error = deploy({"eu": 1}, sync="gradients").start("eu/0", script).error()
    assert re.search(r"the GPU cannot allocate [\d.]+ .i?B: out of memory", error)
