"""With `--gpu`, each forked trainer keeps its tensors on a GPU, while the tests' own process stays on the CPU."""

import os
import pickle
import tempfile

import pytest
import torch
from _pytest.runner import runtestprotocol

mode = None
"""With "host", a ring's members share the first GPU and so reduce through the host. With "nccl", they spread over the
GPUs, and if those are too few then each member passes for a host, so that NCCL lets it share one."""
LARGEST_RING = 4


def configure(config):
    global mode
    mode = config.getoption("gpu")
    # A process that has touched CUDA, as any backward pass does, cannot fork a trainer.
    if mode:
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def run_in_a_fork(item):
    """Run each test in a fork. A test's reference may touch CUDA, and no trainer could be forked afterwards."""
    if not mode:
        return None
    hooks = item.ihook
    hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    with tempfile.TemporaryFile() as file:
        if (child := os.fork()) == 0:
            try:
                reports = runtestprotocol(item, log=False)
                pickle.dump([hooks.pytest_report_to_serializable(config=item.config, report=r) for r in reports], file)
                file.flush()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        file.seek(0)
        for data in pickle.load(file):
            hooks.pytest_runtest_logreport(report=hooks.pytest_report_from_serializable(config=item.config, data=data))
    hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def skip_what_does_not_apply(item):
    if item.get_closest_marker("cpu" if mode else "gpu"):
        pytest.skip("it is for the CPU" if mode else "it needs --gpu")


def enter():
    """Move this trainer's process to its GPU. The trainer still draws the random numbers that it would on the CPU."""
    if not mode:
        return
    if mode == "nccl":
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        if torch.cuda.device_count() < LARGEST_RING:
            os.environ.update(NCCL_HOSTID=str(os.getpid()), NCCL_NET="Socket")
        torch.cuda.set_device(int(os.environ.get("FEDRING_INDEX", 0)) % torch.cuda.device_count())
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    torch.set_default_device("cuda")
    torch.empty(1)
    for name in ("rand", "randn", "randint", "randperm"):
        setattr(torch, name, _drawn_on_the_cpu(getattr(torch, name)))
    for name in ("uniform_", "normal_"):
        setattr(torch.Tensor, name, _filled_on_the_cpu(getattr(torch.Tensor, name)))


def _drawn_on_the_cpu(draw):
    return lambda *args, device="cuda", **kwargs: draw(*args, device="cpu", **kwargs).to(device)


def _filled_on_the_cpu(fill):
    return lambda tensor, *args, **kwargs: tensor.copy_(fill(torch.empty_like(tensor, device="cpu"), *args, **kwargs))
