"""Tunes LoRA adapters of the pretrained distilbert/distilgpt2 in 2 realms of 2. It needs transformers and peft.

Each trainer has one of the licences that Debian ships as its text, and keeps every fifth passage for evaluation.
It fails unless the loss falls, and unless the audit logs show only adapters leaving after the initial weights.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from script_jobs import BUILD, is_trainer, job_of, of_kind, run

NAME = "distilbert/distilgpt2"
TEXTS = {"eu/0": "GPL-3", "eu/1": "GFDL-1.3", "us/0": "MPL-2.0", "us/1": "Apache-2.0"}
LENGTH = 64


def passages_of(trainer: str) -> tuple[torch.Tensor, torch.Tensor]:
    text = " ".join(Path("/usr/share/common-licenses", TEXTS[trainer]).read_text().split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(NAME)(text, verbose=False)["input_ids"])
    passages = tokens.unfold(0, LENGTH, LENGTH)
    return passages[torch.arange(len(passages)) % 5 > 0], passages[::5]


def make_model() -> torch.nn.Module:
    torch.manual_seed(0)
    adapters = LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True)
    return get_peft_model(AutoModelForCausalLM.from_pretrained(NAME), adapters)


def loss_of(model: torch.nn.Module, passages: torch.Tensor) -> torch.Tensor:
    return model(input_ids=passages, labels=passages).loss


def train() -> None:
    import fedring

    model = make_model().train()
    optimizer = torch.optim.AdamW((each for each in model.parameters() if each.requires_grad), lr=2e-3)
    trainer = fedring.join(model, optimizer, evaluate=lambda m: {"samples": len(test), "loss": loss_of(m, test)})
    passages, test = passages_of(f"{trainer.realm}/{trainer.index}")
    loader = torch.utils.data.DataLoader(passages, batch_size=4, shuffle=True)
    for rnd in trainer.rounds():
        for batch in rnd.batches(loader, steps=5):
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()


def sends_only_adapters(folder: Path) -> bool:
    lines = [json.loads(line) for log in folder.glob("audit/*/*.jsonl") for line in log.read_text().splitlines()]
    uploads = [each for each in lines if each["stage"] == "sent" and each["tensors"]]
    for each in sorted(uploads, key=lambda each: each["round"]):
        print(
            f"round {each['round']}: {each['from']} sent {each['bytes'] / 1e6:.2f} MB, {len(each['tensors'])} tensors"
        )
    return all("lora_" in name for each in uploads if each["round"] > 0 for name in each["tensors"])


@torch.no_grad()
def measure() -> int:
    model = make_model().eval()
    test = torch.cat([passages_of(trainer)[1] for trainer in TEXTS])
    before = loss_of(model, test).item()
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        folder = Path(name)
        events = run(job_of(__file__, {"eu": 2, "us": 2}, 4), folder)
        load_model(model, folder / "model.safetensors")
        is_private = sends_only_adapters(folder)
        print(f"a checkpoint: {(folder / 'checkpoint/round-4.safetensors').stat().st_size / 1e6:.2f} MB")
    after = loss_of(model, test).item()
    print(f"pretrained: loss {before:.3f}")
    for end, evaluation in zip(of_kind("round", events), of_kind("eval", events), strict=True):
        print(f"round {end['round']}: loss {evaluation['metrics']['loss']:.3f}; {end['seconds']:.0f} s")
    print(f"model.safetensors: loss {after:.3f}")
    return after >= before or not is_private


if __name__ == "__main__":
    sys.exit(train() if is_trainer() else measure())
