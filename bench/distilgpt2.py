"""Runs both jobs of examples/distilgpt2, or those that are named, and exports each. It downloads that model.

It fails unless the held-out loss falls, the exported folder gives the job's last loss, and only adapters leave a site
of the LoRA job after the initial weights.
"""

import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM

from script_jobs import BUILD, SOURCE, of_kind, run

FOLDER = SOURCE / "examples/distilgpt2"
sys.path.append(str(BUILD / "python"))
EXAMPLE = runpy.run_path(str(FOLDER / "train.py"))


@torch.no_grad()
def held_out_loss(model: torch.nn.Module) -> float:
    passages = [each["input_ids"] for realm in EXAMPLE["LICENCES"] for each in EXAMPLE["passages_of"](realm)[1]]
    batches = torch.stack(passages).split(8)
    return sum(len(each) * model(input_ids=each, labels=each).loss.item() for each in batches) / len(passages)


def sends_only_adapters(folder: Path) -> bool:
    lines = [json.loads(line) for log in folder.glob("audit/*/*.jsonl") for line in log.read_text().splitlines()]
    uploads = [each for each in lines if each["stage"] == "sent" and each["tensors"]]
    for each in sorted(uploads, key=lambda each: each["round"]):
        print(
            f"round {each['round']}: {each['from']} sent {each['bytes'] / 1e6:.2f} MB, {len(each['tensors'])} tensors"
        )
    return all("lora_" in name for each in uploads if each["round"] > 0 for name in each["tensors"])


def holds(method: str, folder: Path, before: float) -> bool:
    job = json.loads((FOLDER / f"{method}.json").read_text())
    job["roles"]["trainer"]["command"] = [sys.executable, str(FOLDER / "train.py"), method]
    losses = [each["metrics"]["loss"] for each in of_kind("eval", run(job, folder))]
    subprocess.run([BUILD / "bin/fedring", "export", folder, folder / "export", "--format", "hf"], check=True)
    load = peft.AutoPeftModelForCausalLM if method == "lora" else AutoModelForCausalLM
    exported = held_out_loss(load.from_pretrained(folder / "export"))
    print(f"{method}: the rounds' losses are {', '.join(f'{each:.5f}' for each in losses)}; exported, {exported:.5f}")
    return exported < before and abs(exported - losses[-1]) < 1e-4 and (method != "lora" or sends_only_adapters(folder))


def main(methods: list[str]) -> int:
    before = held_out_loss(AutoModelForCausalLM.from_pretrained(EXAMPLE["NAME"]))
    print(f"pretrained: {before:.5f}")
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        failed = [method for method in methods if not holds(method, Path(name, method), before)]
    return len(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["lora", "fsdp"]))
