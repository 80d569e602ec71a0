"""NVIDIA FLARE's NumPy FedAvg recipe in its POC mode: a server and clients as processes, with its mutual TLS.

The recipe takes one array, so the tensors are joined. This file is both the clients' script and the launcher.
"""

import os
import sys
import time

import numpy as np
import nvflare.client as flare
import psutil
from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
from nvflare.recipe.poc_env import PocEnv
from workload import Workload, leave_result, peak_bytes, train


def server_bytes() -> int:
    """Return the memory of the server's parent process and of its process for the job."""
    commands = {each.pid: " ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])}
    return sum(peak_bytes(pid) for pid, command in commands.items() if "-m nvflare.private.fed.app.server" in command)


def take_part(work: Workload) -> None:
    flare.init()
    index = int(flare.get_site_name().removeprefix("site-")) - 1
    boundaries = []
    while flare.is_running():
        model = flare.receive()
        boundaries.append(time.perf_counter())
        arrays = {name: np.require(array, requirements="W") for name, array in model.params.items()}
        if index == 0 and model.current_round == work.rounds:
            work.check(arrays.values(), work.rounds)
            os.chdir(os.environ["HOME"])
            leave_result(boundaries, server_bytes())
        samples = train(list(arrays.values()), index)
        flare.send(flare.FLModel(params=arrays, meta={"NUM_STEPS_CURRENT_ROUND": samples}))


def launch(work: Workload) -> None:
    os.environ.update(NVFLARE_POC_WORKSPACE=os.path.abspath("poc"), PYTHONPATH=os.path.dirname(__file__))
    np.save("first.npy", np.concatenate(work.first_model()))
    recipe = NumpyFedAvgRecipe(
        initial_ckpt=os.path.abspath("first.npy"),
        min_clients=work.clients,
        num_rounds=work.rounds + 1,
        train_script=__file__,
        train_args=" ".join(["client", *work.words()]),
    )
    recipe.execute(PocEnv(num_clients=work.clients)).get_result()


if __name__ == "__main__":
    take_part(Workload.of(sys.argv[2:])) if sys.argv[1] == "client" else launch(Workload.of(sys.argv[1:]))
