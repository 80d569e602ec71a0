"""Fine-tunes the pretrained distilbert/distilgpt2 with the Trainer of transformers.

With `lora`, each trainer tunes adapters by itself. With `fsdp`, each site shards the whole model over its trainers.
A site's text is two of the licences that Debian ships, and every fifth passage of it is held out.
"""

import os
import sys
from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, Trainer, TrainingArguments

import fedring.hf

NAME = "distilbert/distilgpt2"
LICENCES = {"eu": ["GPL-3", "GFDL-1.3"], "us": ["MPL-2.0", "Apache-2.0"]}
LENGTH = 64
STEPS = 4

Passages = list[dict[str, torch.Tensor]]


def passages_of(realm: str) -> tuple[Passages, Passages]:
    """Return the passages to train on, and those that are held out."""
    words = (word for name in LICENCES[realm] for word in Path("/usr/share/common-licenses", name).read_text().split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(NAME)(" ".join(words), verbose=False)["input_ids"])
    passages = [{"input_ids": each, "labels": each} for each in tokens.unfold(0, LENGTH, LENGTH)]
    return [each for index, each in enumerate(passages) if index % 5 > 0], passages[::5]


def with_adapters(model: PreTrainedModel) -> torch.nn.Module:
    torch.manual_seed(0)
    adapters = peft.LoraConfig(task_type="CAUSAL_LM", r=8, target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(model, adapters)


def trainer_of(method: str, realm: str, index: int, out: Path) -> Trainer:
    train, held_out = passages_of(realm)
    model = AutoModelForCausalLM.from_pretrained(NAME)
    model.loss_type = "ForCausalLM"  # The Trainer would otherwise count each passage's first token as a label.
    if method == "lora":  # The trainers have no process group, which would share the site's data out.
        model, train, held_out = with_adapters(model), train[index::2], held_out[index::2]
    arguments = TrainingArguments(
        learning_rate=2e-3 if method == "lora" else 1e-4,
        fsdp=method == "fsdp",
        per_device_eval_batch_size=1,
        per_device_train_batch_size=4,
        save_strategy="no",
        output_dir=f"{out}/trainers/{realm}/{index}",
        use_cpu=not torch.cuda.is_available(),
    )
    return Trainer(model, arguments, train_dataset=train, eval_dataset=held_out)


def main(method: str) -> None:
    realm, index = os.environ["FEDRING_REALM"], int(os.environ["FEDRING_INDEX"])
    trainer = trainer_of(method, realm, index, Path(os.environ["FEDRING_OUT"]))
    fedring.hf.federate(trainer, steps=STEPS)
    trainer.train()


if __name__ == "__main__":
    main(sys.argv[1])
