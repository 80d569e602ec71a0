"""What only a real GPU can show: streams that run behind the script, and NCCL's own failures."""

import os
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
            model = nn.ParameterList(torch.zeros(3_000_000, device=fedring.device()) for _ in range(3))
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
def test_a_member_lost_amid_a_large_allreduce_spoils_no_step(deploy, victim, number):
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
