"""Runs a study from the hub: four learning rates, two at a time, and then the best model on the test data.

After a crash, run it again. Each job goes on from its checkpoint.
"""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RATES = [0.03, 0.1, 0.3, 1.0]
TEMPLATE = json.loads(Path("job.json").read_text())


def run_job(name: str, **changes: object) -> dict:
    """Run the template with these changes, and return its last evaluation."""
    file = Path(f"{name}.json")
    file.write_text(json.dumps(TEMPLATE | {"name": name} | changes))
    subprocess.run(["fedring", "run", file, "--kits", "kits"], check=True, stdout=subprocess.DEVNULL)
    events = map(json.loads, Path(f"out/{name}/events.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "eval"][-1]


def try_rate(rate: float) -> tuple[float, str]:
    name = f"lr-{rate}"
    best = run_job(name, params={"lr": rate, "evaluate_on": "validation"})["best"]
    print(f"{name}: validation loss {best['value']:.4f} in round {best['round']}", flush=True)
    return best["value"], name


with ThreadPoolExecutor(2) as pool:
    results = list(pool.map(try_rate, RATES))
subprocess.run(["fedring", "report", *(f"out/{name}" for _, name in results)], check=True)

_, winner = min(results)
best_model = {"init": f"out/{winner}/best.safetensors"}
test = run_job(f"test-{winner}", rounds=0, model=best_model, params={"evaluate_on": "test"})
print(f"{winner} on {test['samples']} test samples: AUC {test['metrics']['auc']:.4f}, {test['confusion']}")
