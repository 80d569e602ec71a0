"""The LoRA job of examples/distilgpt2 in NVIDIA FLARE's simulator, through its own adapter for the Trainer.

This file is the launcher, the server's model and the clients' script. The server holds only the adapters, which it
reads from first.pt.
"""

import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

import torch


class Adapters(torch.nn.Module):
    def state_dict(self) -> dict[str, torch.Tensor]:
        return torch.load(Path.home() / "first.pt")


def take_part(example_file: str) -> None:
    import nvflare.client.hf as flare

    sys.modules["fedring"] = sys.modules["fedring.hf"] = ModuleType("unused")
    example = runpy.run_path(example_file)
    flare.init()
    trainer = example["trainer_of"]("lora", flare.get_site_name(), 0, Path.home())
    flare.patch(trainer, local_steps=example["STEPS"])
    while flare.is_running():
        trainer.evaluate()
        trainer.train()


def launch(example_file: str, rounds: str) -> None:
    from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
    from nvflare.recipe.sim_env import SimEnv

    recipe = FedAvgRecipe(
        model={"class_path": "flare_lora.Adapters"},
        min_clients=2,
        num_rounds=int(rounds),
        train_script=__file__,
        train_args=f"client {example_file}",
        key_metric="",
    )
    recipe.execute(SimEnv(clients=["eu", "us"], workspace_root=os.path.abspath("workspace"))).get_result()


if __name__ == "__main__":
    take_part(sys.argv[2]) if sys.argv[1] == "client" else launch(*sys.argv[1:])
