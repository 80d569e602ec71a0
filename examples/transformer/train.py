"""A small causal transformer whose bf16 embedding is tied to its output layer. It learns to count in steps.

The rings sync gradients, which are accumulated over two batches and then clipped.
"""

import zlib

import torch
from torch import nn

import fedring

TOKENS = 32
LENGTH = 12
WIDTH = 48


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, WIDTH, dtype=torch.bfloat16)
        nn.init.normal_(self.embedding.weight, std=0.2)
        self.position = nn.Parameter(0.02 * torch.randn(LENGTH, WIDTH))
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, batch_first=True)
        self.output = nn.Linear(WIDTH, TOKENS, bias=False, dtype=torch.bfloat16)
        self.output.weight = self.embedding.weight
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(LENGTH))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.layer(self.embedding(tokens) + self.position, self.mask)
        return self.output(hidden.bfloat16()).float()


def make_sequences(count: int) -> torch.Tensor:
    start, step = torch.randint(TOKENS, (count, 1)), torch.randint(1, 3, (count, 1))
    return (start + step * torch.arange(LENGTH + 1)) % TOKENS


def loss_of(model: nn.Module, sequences: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(sequences[:, :-1]).transpose(1, 2), sequences[:, 1:])


def main() -> None:
    def evaluate(model: nn.Module) -> dict[str, float]:
        return {"samples": len(test), "loss": loss_of(model, test).item()}

    torch.manual_seed(0)
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 10))
    run = fedring.join(model, optimizer, state=[warm_up], evaluate=evaluate)

    torch.manual_seed(zlib.crc32(f"{run.realm}/{run.index}".encode()))
    batches = make_sequences(16 * (30 + 10 * run.index)).split(16)  # A ring's members may have unequal data.
    test = make_sequences(100)

    for rnd in run.rounds():
        for i, sequences in enumerate(rnd.batches(batches)):
            loss = loss_of(model, sequences)
            rnd.report(loss=loss)
            if i % 2 == 0:
                with rnd.no_sync():
                    (loss / 2).backward()
                continue
            (loss / 2).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            warm_up.step()


if __name__ == "__main__":
    main()
