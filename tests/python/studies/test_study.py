"""The example study, undisturbed and with its processes killed. The manual's tests run it as its recipe says."""

import json
import os
import runpy
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from safetensors.numpy import load_file
from sklearn.metrics import confusion_matrix, log_loss, roc_auc_score

from browsing import curves_on
from deployment import SOURCE
from federation import children_of

pytestmark = pytest.mark.cpu

EXAMPLE = SOURCE / "examples/study"
SITES = ["north", "south", "west"]
JOBS = ["lr-0.03", "lr-0.1", "lr-0.3", "lr-1.0"]
RECORDS = {site: runpy.run_path(EXAMPLE / "prepare.py")["records_of"](site) for site in SITES}

# Runs train.py, which waits in each round that has a file hold-ROUND in the site's folder.
HOLDING = """
import pathlib, runpy, time, fedring
report = fedring.Round.report
def holding(rnd, **metrics):
    while pathlib.Path(f"hold-{rnd.number}").exists():
        time.sleep(0.01)
    report(rnd, **metrics)
fedring.Round.report = holding
runpy.run_path("train.py")
"""


def open_study(federate):
    hub = federate(dict.fromkeys(SITES, 1), job=json.loads((EXAMPLE / "job.json").read_text()))
    hub.policy = json.loads((EXAMPLE / "site.json").read_text())
    for site in SITES:
        (hub.folder / site).mkdir()
        shutil.copy(EXAMPLE / "train.py", hub.folder / site)
        np.savez(hub.folder / site / "patients.npz", **RECORDS[site])
        start_agent(hub, site)
    return hub


def start_agent(hub, site):
    program = hub.policy["programs"]["diagnose"] | {"command": [sys.executable, "-c", HOLDING], "folder": site}
    hub.start_agent(site, programs={"diagnose": program})


def joined(split):
    columns = [[each[key][each["split"] == split] for each in RECORDS.values()] for key in ("features", "is_malignant")]
    return tuple(map(np.concatenate, columns))


def predictions_of(file, split):
    model, (train, _), (x, y) = load_file(file), joined("train"), joined(split)
    return y, 1 / (1 + np.exp(-((x - train.mean(0)) / train.std(0) @ model["weight"] + model["bias"])))


def descendants_of(pid):
    threads = f"/proc/{pid}/task"
    files = [f"{threads}/{thread}/children" for thread in os.listdir(threads)]
    children = [int(child) for file in files for child in Path(file).read_text().split()]
    return children + [each for child in children for each in descendants_of(child)]


def check_figures(hub):
    losses = {}
    for job in JOBS:
        best = hub.events_of(job, "done")[-1]["best_round"]
        by_round = {each["round"]: each["metrics"]["loss"] for each in hub.events_of(job, "eval")}
        assert hub.events_of(job, "stopping")[0]["by"] == "patience"
        assert best == min(by_round, key=by_round.get)
        losses[job] = log_loss(*predictions_of(hub.folder / f"out/{job}/best.safetensors", "validation"))
        assert losses[job] == pytest.approx(by_round[best])
    winner = min(losses, key=losses.get)
    y, scores = predictions_of(hub.folder / f"out/{winner}/best.safetensors", "test")
    (test,) = hub.events_of(f"test-{winner}", "eval")
    assert test["metrics"]["auc"] == pytest.approx(roc_auc_score(y, scores), abs=1e-3)
    assert test["confusion"] == {"malignant": confusion_matrix(y, scores > 0.5).tolist()}
    return winner


def check_report(page, hub, winner):
    expect(page.locator("#headline")).to_contain_text(f"{winner} has the lowest loss")
    expect(page.locator("thead th")).to_have_text(
        ["run", "lr", "ended", "model", "loss", "auc", "malignant.accuracy", "malignant.f1"]
    )
    expect(page.locator("tbody td:nth-of-type(1)")).to_have_text(["0.03", "0.1", "0.3", "1.0"])
    expect(page.locator(".winner th")).to_have_text(winner)
    best = hub.events_of(winner, "done")[0]["best_round"]
    for words in ("its patience has run out", f"best, of round {best}", "pooled over north, south, west"):
        expect(page.locator(".winner")).to_contain_text(words)
    expect(page.locator("#curves h3").first).to_have_text("test loss by round, mean")
    for job, points in curves_on(page)[0].items():
        logged = [(each["round"], each["metrics"]["loss"]) for each in hub.events_of(job, "eval")]
        np.testing.assert_allclose(points, logged, rtol=1e-4)
    assert list(curves_on(page)[0]) == JOBS


def test_the_study_is_right_and_has_the_same_models_if_a_trainer_an_agent_and_the_hub_are_killed(browse, federate):
    calm = open_study(federate)
    calm.run(sys.executable, EXAMPLE / "study.py")
    winner = check_figures(calm)
    check_report(browse((calm.folder / "report.html").as_uri()), calm, winner)

    hub = open_study(federate)
    for number in (2, 3, 4, 5):
        (hub.folder / f"north/hold-{number}").touch()
    study = hub.start(sys.executable, EXAMPLE / "study.py")

    def in_round(number, *pids):
        for job in JOBS[:2]:
            hub.await_round(job, number - 1)
        for pid in [pid for find in pids for pid in find()]:
            os.kill(pid, signal.SIGKILL)
        (hub.folder / f"north/hold-{number}").unlink()

    in_round(2, lambda: children_of(hub.agents["north"]))
    in_round(3, lambda: [hub.agents["south"].pid])
    hub.agents["south"].wait()
    start_agent(hub, "south")
    in_round(4, lambda: descendants_of(study.pid)[-1:])  # An aggregator.
    in_round(5, lambda: [study.pid, *reversed(descendants_of(study.pid)), hub.broker.pid])
    hub.restart_broker()
    hub.run(sys.executable, EXAMPLE / "study.py")

    assert check_figures(hub) == winner
    assert len(hub.events_of(JOBS[0], "start")) + len(hub.events_of(JOBS[1], "start")) == 5
    assert len(hub.audit("north", "started")) == 7
    for job in JOBS:
        file = f"out/{job}/best.safetensors"
        assert (hub.folder / file).read_bytes() == (calm.folder / file).read_bytes()
