"""Whole jobs against PyTorch without fedring."""

import pytest
import torch
import torchvision
from safetensors.torch import load_model
from torch.nn.parallel import DistributedDataParallel

import fedring
from deployment import Fork
from training import assert_identical, batches_of, fedavg, flat_fedavg, step


def resnet(dtype):
    torch.manual_seed(0)
    return torchvision.models.resnet18(num_classes=10).to(dtype)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)


def images_of(trainer, sizes, dtype):
    return [(x.to(dtype), y) for x, y in batches_of(trainer, sizes, (3, 32, 32), 10)]


def train(dtype, sizes):
    def script(trainer):
        model = resnet(dtype)
        optimizer = sgd(model)
        run = fedring.join(model, optimizer)
        for rnd in run.rounds():
            for batch in rnd.batches(images_of(trainer, sizes[trainer], dtype)):
                step(model, optimizer, batch)
        return model.state_dict()

    return script


def relative_error(found, expected, start):
    """Return the error over all floating-point tensors, relative to the delta that training made."""
    floats = [name for name, tensor in expected.items() if tensor.is_floating_point()]
    assert all(torch.equal(found[name], expected[name]) for name in expected.keys() - floats)
    error, change = (
        max(
            (each[name] - expected[name]).abs().max().item()
            for name in floats
            if "running" not in name or each is found
        )
        for each in (found, start)
    )
    print(f"largest difference {error:.1e}; largest change of a parameter {change:.1e}")
    return error / change


# In fp32 a rounding error soon flips a ReLU, so rounds that start from an aggregate are compared in fp64.
@pytest.mark.parametrize(("dtype", "rounds", "tolerance"), [(torch.float32, 1, 1e-4), (torch.float64, 2, 1e-10)])
def test_a_hybrid_resnet_job_equals_flat_fedavg(deploy, dtype, rounds, tolerance):
    sizes = {"eu/0": [8, 8], "eu/1": [6], "us/0": [8, 5], "us/1": [7]}
    job = deploy({"eu": 2, "us": 2}, rounds=rounds)
    replicas = job.run(train(dtype, sizes))

    stored = resnet(dtype)
    load_model(stored, job.model_file)
    assert_identical(stored.state_dict(), *replicas.values())

    def without_fedring():
        return flat_fedavg(resnet(dtype), sgd, [images_of(each, sizes[each], dtype) for each in sizes], rounds)

    job.processes.append(
        reference := Fork(job.folder / "reference", without_fedring)
    )  # A fork has the trainers' device.
    assert relative_error(stored.state_dict(), reference.result(), resnet(dtype).state_dict()) < tolerance


@pytest.mark.parametrize(("dtype", "rounds", "tolerance"), [(torch.float32, 1, 1e-4), (torch.float64, 2, 1e-10)])
def test_a_gradient_ring_equals_distributed_data_parallel(deploy, dtype, rounds, tolerance):
    sizes = {"eu/0": [8, 8], "eu/1": [8, 8]}
    job = deploy({"eu": 2}, sync="gradients", rounds=rounds)
    job.run(train(dtype, sizes))

    def with_gloo(rank):
        torch.distributed.init_process_group("gloo", f"file://{job.folder}/store", rank=rank, world_size=2)
        model = DistributedDataParallel(resnet(dtype), broadcast_buffers=False)
        optimizer = sgd(model)
        for batch in rounds * images_of(job.ids[rank], [8, 8], dtype):
            step(model, optimizer, batch)
        torch.distributed.barrier()
        return model.module.state_dict()

    ranks = [Fork(job.folder / f"gloo-{r}", lambda r=r: with_gloo(r), {"GLOO_SOCKET_IFNAME": "lo"}) for r in (0, 1)]
    job.processes += ranks
    expected = fedavg([each.result() for each in ranks], [1, 1])  # Only their BatchNorm statistics differ.
    assert relative_error(job.model(), expected, resnet(dtype).state_dict()) < tolerance
