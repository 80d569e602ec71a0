"""Fine-tunes the pretrained distilbert/distilgpt2 across two realms. It needs the transformers package.

Each realm has one of the licences that Debian ships as its text, and keeps every fifth passage for evaluation.
"""

import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from script_jobs import BUILD, is_trainer, job_of, of_kind, run

NAME = "distilbert/distilgpt2"
TEXTS = {"eu": "GPL-3", "us": "MPL-2.0"}
LENGTH = 64


def passages_of(realm: str) -> tuple[torch.Tensor, torch.Tensor]:
    text = " ".join(Path("/usr/share/common-licenses", TEXTS[realm]).read_text().split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(NAME)(text, verbose=False)["input_ids"])
    passages = tokens.unfold(0, LENGTH, LENGTH)
    return passages[torch.arange(len(passages)) % 5 > 0], passages[::5]


def loss_of(model: torch.nn.Module, passages: torch.Tensor) -> torch.Tensor:
    return model(input_ids=passages, labels=passages).loss


def train() -> None:
    import fedring

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(NAME).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    trainer = fedring.join(model, optimizer, evaluate=lambda m: {"samples": len(test), "loss": loss_of(m, test)})
    passages, test = passages_of(trainer.realm)
    loader = torch.utils.data.DataLoader(passages, batch_size=4, shuffle=True)
    for rnd in trainer.rounds():
        for batch in rnd.batches(loader, steps=5):
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()


@torch.no_grad()
def measure() -> int:
    model = AutoModelForCausalLM.from_pretrained(NAME)
    test = torch.cat([passages_of(realm)[1] for realm in TEXTS])
    before = loss_of(model, test).item()
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        events = run(job_of(__file__, dict.fromkeys(TEXTS, 1), 4), Path(folder))
        load_model(model, f"{folder}/model.safetensors")
    after = loss_of(model, test).item()
    print(f"pretrained: loss {before:.3f}")
    for end, evaluation in zip(of_kind("round", events), of_kind("eval", events), strict=True):
        loss = evaluation["metrics"]["loss"]
        print(f"round {end['round']}: loss {loss:.3f}; {end['seconds']:.0f} s; {end['bytes_up'] / 1e6:.0f} MB up")
    print(f"model.safetensors: loss {after:.3f}")
    return after >= before


if __name__ == "__main__":
    sys.exit(train() if is_trainer() else measure())
