"""The held-out loss of a small transformer that two sites train from scratch, for equal tokens, by each method.

The text is the language reference that ships with Python, byte by byte, and every tenth page of it is held out.
Usage: streaming_loss.py [SEEDS [WORD]]. With a word, it runs only the methods that have that word in their names.
"""

import statistics
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import nn

from script_jobs import BUILD, is_trainer, job_of, of_kind, run

WIDTH, BLOCKS, LENGTH, BATCH, PAGE = 48, 4, 32, 12, 2048
STEPS, ROUNDS = 12, 200
RATE, WARM_UP = 5e-3, 100
MOST_EXCESS = 0.02

DILOCO = {"name": "diloco", "lr": 0.4, "momentum": 0.9}
STREAMING = {"steps": STEPS, "fragments": 4, "delay": 1, "mix": 0.5}
# The aggregator's optimiser, and the uplink's settings. SparseLoCo has its error feedback in place of momentum.
# Its rate was chosen from 1, 2 and 3.5 on seeds 0 and 10.
METHODS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "DiLoCo": (DILOCO, {}),
    "data-parallel": ({"name": "fedavg"}, {}),
    "streaming": (DILOCO, {"streaming": STREAMING}),
    "streaming with int4": (DILOCO, {"streaming": STREAMING, "compression": "int4"}),
    "topk": ({"name": "fedavg", "lr": 2}, {"compression": "topk"}),
}


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(128, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, 0, batch_first=True, norm_first=True) for _ in range(BLOCKS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 128))

    def forward(self, texts: torch.Tensor) -> torch.Tensor:
        """Return the mean loss of each byte after the first."""
        hidden = self.tokens(texts[:, :-1]) + self.places.weight
        for block in self.blocks:
            hidden = block(hidden, nn.Transformer.generate_square_subsequent_mask(LENGTH), is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), texts[:, 1:].flatten())


def pages(held_out: bool) -> torch.Tensor:
    text = " ".join(" ".join(sorted(set(topics.values()))).split()).encode("ascii", "replace")
    whole = torch.tensor(list(text)).unfold(0, PAGE, PAGE)
    return whole[(torch.arange(len(whole)) % 10 == 0) == held_out]


def train(seed: int) -> None:
    import fedring

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP, 1 - step / (STEPS * ROUNDS))
    )
    trainer = fedring.join(model, optimizer, state=[schedule])
    site = trainer.index + (trainer.realm == "us")
    texts = pages(held_out=False)[site::2].flatten().unfold(0, LENGTH + 1, 1)
    picks = torch.randint(len(texts), (STEPS * ROUNDS, BATCH), generator=torch.Generator().manual_seed(2 * seed + site))
    batches = (texts[each] for each in picks)
    for rnd in trainer.rounds():
        for batch in rnd.batches(batches, steps=STEPS):
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()
            schedule.step()


def loss_by(method: str, seed: int) -> float:
    from safetensors.torch import load_file

    is_parallel = method == "data-parallel"
    job = job_of(__file__, {"eu": 2} if is_parallel else {"eu": 1, "us": 1}, ROUNDS, str(seed))
    job["checkpoint_every"] = ROUNDS
    job["roles"]["aggregator"]["optimizer"], uplink = METHODS[method]
    job["channels"]["uplink"] |= uplink
    job["channels"]["ring"]["sync"] = "gradients" if is_parallel else "weights"
    model = Transformer()
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        events = run(job, Path(folder))
        model.load_state_dict(load_file(Path(folder) / "model.safetensors"))
    if sum(each["samples"] for each in of_kind("round", events)) != 2 * ROUNDS * STEPS * BATCH:
        raise SystemExit(f"{method}: the job has not trained on all of its tokens")
    with torch.no_grad():
        return float(model(pages(held_out=True).unfold(1, LENGTH + 1, LENGTH).flatten(0, 1)))


def main(seeds: str = "3", word: str = "") -> int:
    means: dict[str, float] = {}
    for method in (each for each in METHODS if word in each or each == "DiLoCo"):
        losses = [loss_by(method, seed) for seed in range(int(seeds))]
        means[method] = statistics.mean(losses)
        each = ", ".join(f"{loss:.3f}" for loss in losses)
        print(f"{method}: {means[method]:.3f} ({each}), {means[method] / means['DiLoCo'] - 1:+.1%}", flush=True)
    return max(loss for name, loss in means.items() if name != "data-parallel") > (1 + MOST_EXCESS) * means["DiLoCo"]


if __name__ == "__main__":
    sys.exit(train(int(sys.argv[1])) if is_trainer() else main(*sys.argv[1:]))
