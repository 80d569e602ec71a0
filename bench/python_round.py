"""Times a round of configs/synthetic.json through PyTorch beside the built-in trainer's. Fails above the target."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from script_jobs import BUILD, SOURCE, is_trainer, job_of, of_kind, run

TARGET = 1.3
PASSES = 4
WARM_UP_ROUNDS = 3
BUILT_IN = json.loads((SOURCE / "configs/synthetic.json").read_text())


def train() -> None:
    import fedring

    model = torch.nn.ParameterList(
        torch.zeros(BUILT_IN["model"]["elements"]) for _ in range(BUILT_IN["model"]["tensors"])
    )
    trainer = fedring.join(model, torch.optim.SGD(model.parameters()))
    for rnd in trainer.rounds():
        with torch.no_grad():
            for parameter in model:
                parameter += trainer.index + 1
        rnd.samples = 100 * (trainer.index + 1)


def measure() -> int:
    rounds = BUILT_IN["rounds"]
    jobs = {"built-in": BUILT_IN, "PyTorch": job_of(__file__, BUILT_IN["roles"]["trainer"]["realms"], rounds)}
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for name in PASSES * list(jobs):  # The jobs alternate, so changes of load affect them alike.
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            times[name] += [
                each["seconds"] for each in of_kind("round", run(jobs[name], Path(folder)))[WARM_UP_ROUNDS:]
            ]
            for tensor in load_file(f"{folder}/model.safetensors").values():
                torch.testing.assert_close(tensor, torch.full_like(tensor, rounds * 5 / 3))
    for name, seconds in times.items():
        low, median, high = (1000 * each for each in statistics.quantiles(seconds))
        print(f"{name:10}{median:7.1f} ms  (quartiles {low:.1f} and {high:.1f}, of {len(seconds)})")
    ratio = statistics.median(times["PyTorch"]) / statistics.median(times["built-in"])
    print(f"a round through PyTorch takes {ratio:.2f} times the built-in trainer's; the target is at most {TARGET}")
    return ratio > TARGET


if __name__ == "__main__":
    sys.exit(train() if is_trainer() else measure())
