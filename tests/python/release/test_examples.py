"""The examples and the starters, as a user runs them."""

import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_model

from deployment import BUILD, SOURCE, WITH_PACKAGE, read_events, wait_for

ENVIRONMENT = {**os.environ, **WITH_PACKAGE, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def fedring(*arguments):
    return subprocess.run(
        [BUILD / "bin/fedring", *arguments], env=ENVIRONMENT, capture_output=True, text=True, timeout=600
    )


def final_metrics(folder, out, job="job.json"):
    run = fedring("run", folder / job, "--out", out)
    assert run.returncode == 0, run.stderr
    assert not read_events(out, "leave") + read_events(out, "rejected")
    assert read_events(out, "eval")[-1]["realms"].keys() == {"eu", "us"}
    return read_events(out, "eval")[-1]["metrics"]


def test_the_cnn_learns_fashion_mnist_and_ends_on_the_same_model_if_it_is_killed_halfway(tmp_path):
    folder = SOURCE / "examples/fashion_cnn"
    assert final_metrics(folder, tmp_path)["accuracy"] > 0.82
    model = runpy.run_path(folder / "train.py")["make_model"]()
    load_model(model, tmp_path / "model.safetensors")
    assert model[0][1].num_batches_tracked == 8 * 40

    out = tmp_path / "killed"
    command = [BUILD / "bin/fedring", "run", folder / "job.json", "--out", out]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as launcher:
        wait_for(lambda: read_events(out, "round", round=4), "half of the job")
        launcher.send_signal(signal.SIGSTOP)  # A stopped launcher cannot restart the workers.
        for worker in Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split():
            os.kill(int(worker), signal.SIGKILL)
        launcher.kill()
    assert not read_events(out, "done")
    final_metrics(folder, out)
    assert (out / "model.safetensors").read_bytes() == (tmp_path / "model.safetensors").read_bytes()


def test_the_transformer_learns_to_count(tmp_path):
    folder = SOURCE / "examples/transformer"
    assert final_metrics(folder, tmp_path)["loss"] < 0.3  # Without attention, the loss cannot go below log 2.
    example = runpy.run_path(folder / "train.py")
    model = example["Transformer"]()
    load_model(model, tmp_path / "model.safetensors")
    assert example["loss_of"](model, example["make_sequences"](100)) < 0.3


@pytest.mark.parametrize(("placement", "file"), [("ring", "ratings.csv"), ("aggregator", "ratings.dat")])
def test_the_rating_model_learns_generated_ratings(tmp_path, placement, file, monkeypatch):
    generator = np.random.default_rng(0)
    users, movies = generator.zipf(1.2, (2, 20_000)) % 200
    ratings = 3 + generator.normal(0, 0.7, 200)[users] + generator.normal(0, 0.7, 200)[movies]
    lines = [f"{user},{movie},{rating:.1f},0" for user, movie, rating in zip(users, movies, ratings, strict=True)]
    text = "\n".join(["userId,movieId,rating,timestamp", *lines] if file.endswith("csv") else lines)
    (tmp_path / file).write_text(text if file.endswith("csv") else text.replace(",", "::"))
    monkeypatch.setitem(ENVIRONMENT, "RATINGS", str(tmp_path / file))
    assert (
        final_metrics(SOURCE / "examples/movielens", tmp_path / "out", f"{placement}.json")["mse"] < ratings.var() / 5
    )


@pytest.mark.parametrize(("flags", "sync"), [([], "gradients"), (["--torch"], "weights")])
def test_the_starters_learn_and_are_not_overwritten(tmp_path, flags, sync):
    folder = tmp_path / "my job"
    assert "install" not in fedring("init", folder, *flags).stdout
    job = folder / "job.json"
    job.write_text(job.read_text().replace("weights", sync))
    assert final_metrics(folder, tmp_path / "out")["accuracy"] > 0.9

    job.unlink()
    again = fedring("init", folder)
    assert (again.returncode, job.exists()) == (2, False)
    assert "train.py: it exists already" in again.stderr
