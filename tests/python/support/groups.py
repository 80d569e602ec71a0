"""Starts realms whose trainers are the ranks of a Gloo process group, and shards or replicates their models."""

import datetime
import os

import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def start_group(job, realm, size, function):
    """Start the realm's ranks, each of which calls `function` with its trainer's id. Return them by that id."""
    store = job.folder / f"store-{len(job.processes)}"

    def rank(trainer):
        index = int(trainer.rsplit("/", 1)[1])
        os.environ.update(GLOO_SOCKET_IFNAME="lo", RANK=str(index), LOCAL_RANK=str(index), WORLD_SIZE=str(size))
        os.environ.update(LOCAL_WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
        patience = datetime.timedelta(minutes=4)
        dist.init_process_group("gloo", f"file://{store}", timeout=patience, world_size=size, rank=index)
        return function(trainer)

    return {f"{realm}/{index}": job.start(f"{realm}/{index}", rank) for index in range(size)}


def start_groups(job, function):
    realms = job.job["roles"]["trainer"]["realms"]
    return {id: rank for realm, size in realms.items() for id, rank in start_group(job, realm, size, function).items()}


def sharded(model, replicas=1):
    """Apply FSDP2 to each layer that has parameters, and to the whole. With `replicas`, that is HSDP."""
    device, size = next(model.parameters()).device.type, dist.get_world_size()
    if replicas == 1:
        mesh = init_device_mesh(device, (size,))
    else:
        mesh = init_device_mesh(device, (replicas, size // replicas), mesh_dim_names=("replicate", "shard"))
    for layer in model.children():
        if isinstance(layer, nn.Linear):
            fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def whole_state(model):
    state = model.state_dict().items()
    return {name: each.full_tensor() if hasattr(each, "full_tensor") else each.clone() for name, each in state}
