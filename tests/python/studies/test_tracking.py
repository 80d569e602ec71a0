"""`fedring track`, read back by TensorBoard and MLflow themselves, and the report that compares runs."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import fedring
from browsing import NASTY
from deployment import BUILD, SOURCE, Process, wait_for
from federation import WITH_PYTHON

pytestmark = pytest.mark.cpu

PARAMS = {"lr": 0.5, "layers": [1, 2], NASTY: NASTY}


def scripted(offset=0, before_round=lambda number: None):
    def script(trainer):
        model, is_us = {"w": np.zeros(1)}, trainer == "us/0"

        def evaluate(_):
            return {"samples": 2, "auc": fedring.metrics.AUC([0.2 + is_us / 2, 0.4 + is_us / 2], [0, 1]), "f1@0.5": 1}

        for rnd in fedring.join(model, evaluate=evaluate).rounds():
            before_round(rnd.number)
            model["w"] += 1
            rnd.samples = 1
            rnd.report(loss=offset + rnd.number + 2 * is_us)

    return script


class TensorBoard:
    def __init__(self, folder):
        self.folder = folder / "tensorboard"
        self.flags = ["--tensorboard", self.folder]

    def runs(self):
        from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

        runs = EventMultiplexer(size_guidance={"scalars": 0, "tensors": 0}, purge_orphaned_data=False)
        return runs.AddRunsFromDirectory(str(self.folder)).Reload()

    def curve(self, name, site=None):
        runs = self.runs()
        names = [each for each in runs.Runs() if each.split("/")[3:] == ([site] if site else [])]
        return [
            (each.step, each.value)
            for run in names
            if name in runs.Runs()[run]["scalars"]
            for each in runs.Scalars(run, name)
        ]

    def check_descriptions(self):
        from tensorboard.plugins.hparams import metadata

        runs = self.runs()
        run = min(runs.Runs())
        (content,) = runs.PluginRunToTagToContent("hparams")[run].values()
        assert metadata.parse_session_start_info_plugin_data(content).hparams["lr"].number_value == 0.5
        texts = {
            tag: [each.tensor_proto.string_val[0] for each in runs.Tensors(run, f"about/{tag}")]
            for tag in ("params", "eval/auc")
        }
        assert list(map(json.loads, texts["params"])) == [PARAMS]
        assert list(map(json.loads, texts["eval/auc"])) == ["pooled over eu, us"]


class MLflow:
    def __init__(self, folder):
        from mlflow import MlflowClient

        self.flags = ["--mlflow", f"sqlite:///{folder}/mlflow.db"]
        self.client = MlflowClient(self.flags[1])

    def runs(self):
        experiment = self.client.get_experiment_by_name("test")
        return self.client.search_runs([experiment.experiment_id]) if experiment else []

    def curve(self, name, site=None):
        key = f"sites/{site}/{name}" if site else name
        points = [each for run in self.runs() for each in self.client.get_metric_history(run.info.run_id, key)]
        return sorted((each.step, each.value) for each in points)

    def check_descriptions(self):
        (run,) = self.runs()
        assert (run.info.run_name, run.info.status) == ("test", "FINISHED")
        assert sorted(run.data.params.values()) == sorted(["0.5", "[1, 2]", NASTY])
        assert run.data.tags["eval/auc"] == "pooled over eu, us"
        assert [value for key, value in run.data.metrics.items() if key.startswith("eval/f1_0.5")] == [1]


@pytest.mark.parametrize("kind", [TensorBoard, MLflow])
def test_the_tracker_has_each_point_once_live_again_and_after_going_back(deploy, tmp_path, monkeypatch, kind):
    def track(*flags):
        command = [BUILD / "bin/fedring", "track", job.out, *tracker.flags, *flags]
        job.processes.append(Process(command, tmp_path / "track.log", WITH_PYTHON, cwd=tmp_path))
        return job.processes[-1]

    monkeypatch.chdir(tmp_path)
    job = deploy({"eu": 1, "us": 1}, rounds=4, params=PARAMS)
    trainers = job.start_all(scripted(before_round=lambda number: number == 3 and job.await_mark("tracked")))
    tracker = kind(tmp_path)
    following = track("--follow")
    wait_for(lambda: following.poll() or len(tracker.curve("train/loss")) == 2, "two rounds to be tracked")
    job.mark("tracked")
    job.finish(trainers)
    following.ends(0)
    assert "0 new points, up to round 4" in track().ends(0)
    for site, extra in [(None, 1), ("eu", 0), ("us", 2)]:
        assert tracker.curve("train/loss", site) == [(number, number + extra) for number in range(1, 5)]
        assert tracker.curve("eval/auc", site) == [(number, 1 if site else 0.75) for number in range(1, 5)]
    tracker.check_descriptions()

    job.start_aggregator("--from-round", "2")
    job.run(scripted(offset=10))
    track().ends(0)
    assert tracker.curve("train/loss") == [(1, 2), (2, 3), (3, 14), (4, 15)]
    tracker.check_descriptions()


def test_track_says_what_is_missing(tmp_path):
    for flags, words in [([], "give --tensorboard"), (["--tensorboard", tmp_path], "name the job's --out folder")]:
        assert words in Process([BUILD / "bin/fedring", "track", tmp_path, *flags], tmp_path / "log", WITH_PYTHON).ends(
            2
        )


def test_a_comparison_keeps_params_as_text_and_takes_a_released_log(browse, deploy, tmp_path):
    jobs = [deploy({"eu": 1, "us": 1}, params=PARAMS | {NASTY: value}) for value in (NASTY, {"a": 1})]
    for job in jobs:
        job.run(scripted())
    jobs[0].command("report", jobs[0].out, jobs[1].out, "--out", tmp_path / "two.html").ends(0)
    page = browse((tmp_path / "two.html").as_uri(), viewport={"width": 360, "height": 700})
    expect(page).to_have_title("2 runs")
    expect(page.locator("tbody th")).to_have_text([str(job.out) for job in jobs])
    expect(page.locator("thead th").nth(1)).to_contain_text("</script><img")
    expect(page.locator("tbody tr").last).to_contain_text("last evaluated, of round 2")
    assert page.locator("img").count() == page.locator(".winner").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    released = next((SOURCE / "tests/fixtures/0.1.0").rglob("events.jsonl")).parent
    jobs[0].command("report", jobs[0].out, released, "--out", tmp_path / "old.html").ends(0)
    expect(browse((tmp_path / "old.html").as_uri()).locator("tbody tr")).to_have_count(2)
