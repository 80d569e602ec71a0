"""Follows the tutorial and the recipes, and checks what each leaves behind. A new recipe needs a function here."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from manual_pages import Block, steps_of
from manual_reader import SITES, Reader
from safetensors.torch import load_file

from deployment import SOURCE, trainers_in, wait_for

pytestmark = pytest.mark.cpu

DOCS = SOURCE / "docs"
PAGES = ["tutorial.md", "deploying.md", "embeddings.md", "serving.md"]
PAGES += sorted(f"recipes/{page.name}" for page in DOCS.glob("recipes/*.md"))


@pytest.mark.parametrize("page", PAGES)
def test_the_page_works_as_written(page, tmp_path):
    check = OUTCOMES[Path(page).stem.replace("-", "_")]
    reader = Reader(tmp_path)
    try:
        for step in steps_of((DOCS / page).read_text()):
            if isinstance(step, Block):
                reader.use(step)
            else:
                reader.obey(step)
        check(reader)
    finally:
        reader.close()


@pytest.mark.parametrize("text", ["```python\nx = 1\n```\n", "<!-- not run: -->\n```sh\ntrue\n```\n"])
def test_a_block_that_is_neither_run_nor_marked_with_a_reason_fails(text, tmp_path):
    reader = Reader(tmp_path)
    try:
        with pytest.raises(pytest.fail.Exception, match="neither run nor marked"):
            reader.use(*steps_of(text))
    finally:
        reader.close()


OUTCOMES = {}


def outcome(check):
    """Registers the check of the page after which it is named."""
    OUTCOMES[check.__name__.removeprefix("after_")] = check
    return check


@outcome
def after_tutorial(reader):
    for out in ("trial", None):
        reader.has_learnt(out)
        reader.was_undisturbed(out)
        everyone = ["north/0", "north/1", "south/0", "west/0"]
        assert list(map(trainers_in, reader.events("round", out))) == [everyone] * 10
    assert {commit["via"] for commit in reader.commits()} == {"tls"}
    assert float(re.search(r"accuracy on new data: ([\d.]+)%", reader.terminal("hub").output())[1]) > 90
    assert (reader.out() / "report.html").exists()
    for site in SITES:
        reader.terminal(site).says("accuracy here")


@outcome
def after_deploying(reader):
    assert {commit["via"] for commit in reader.commits()} == {"tls"}
    assert {each["realm"] for each in reader.events("leave")} == {"south"}
    assert not (reader.folder / "kits/sites/west/key.pem").exists()
    assert (reader.folder / "kits/sites/east/cert.pem").exists()
    assert f"CONNECT 127.0.0.1:{reader.ports['7000']}" in reader.terminal("proxy").output()
    reader.terminal("north").says("has changed, and is in use")


@outcome
def after_embeddings(reader):
    for out in (None, "steps"):
        losses = [each["metrics"]["loss"] for each in reader.events("round", out)]
        assert losses[-1] < losses[0] / 5
    for table in ("movies", "users"):
        exported = load_file(reader.folder / f"{table}.safetensors")
        assert exported.keys() == {f"{table}.keys", f"{table}.values"}
        assert sorted(exported[f"{table}.keys"].tolist()) == list(range(20))


@outcome
def after_serving(reader):
    for line in ("after round 5\n", "\n5\n", "predicted 5.0\n"):
        assert line in reader.last.output()
    assert reader.last.output().count("movies: 4 rows imported") == 2


@outcome
def after_accelerate(reader):
    reader.has_learnt()
    reader.was_undisturbed()


@outcome
def after_asynchronous(reader):
    reader.has_learnt()
    assert {len(each["commits"]) for each in reader.events("round")} == {2}
    assert max(commit["staleness"] for commit in reader.commits()) > 0


@outcome
def after_audit(reader):
    assert re.findall(r"round (\d+): 160 bytes", reader.last.output()) == [str(each) for each in range(1, 11)]


@outcome
def after_best(reader):
    best = max(reader.events("eval"), key=lambda each: each["metrics"]["accuracy"])
    assert reader.events("done")[0]["best_round"] == best["round"]
    assert reader.events("stopping", "good-enough", by="script")
    assert reader.events("eval", "evaluated")[0]["metrics"] == best["metrics"]


@outcome
def after_by_hand(reader):
    reader.has_learnt()
    assert [each["resumed"] for each in reader.events("start")] == [False, True]
    assert reader.events("leave", trainer="eu/0")
    rounds = [each["round"] for each in reader.events("round")]
    assert rounds == list(range(1, len(rounds) + 1))


@outcome
def after_compression(reader):
    reader.has_learnt()
    records = map(json.loads, (reader.out() / "audit/eu/0.jsonl").read_text().splitlines())
    sizes = {each["bytes"] for each in records if (each["what"], each["stage"]) == ("commit", "sent")}
    assert 20 <= max(sizes) < 40  # The model has 20 numbers of 8 bytes.


@outcome
def after_cpp(reader):
    np.testing.assert_allclose(reader.model()["line"], [2, 1], atol=1e-4)


@outcome
def after_csv(reader):
    reader.has_learnt()
    assert reader.events("done", "split")
    assert [reader.events("round", out)[0]["samples"] for out in (None, "split")] == [2 * 2 * 27, 2 * 27]


@outcome
def after_data_parallel(reader):
    reader.has_learnt()
    reader.was_undisturbed()
    assert {(each["realm"], each["backend"]) for each in reader.events("view")} == {("eu", "tcp")}


@outcome
def after_fedprox(reader):
    reader.has_learnt()


@outcome
def after_fine_tune(reader):
    reader.has_learnt(accuracy=0.8)
    before, after = load_file(reader.folder / "pretrained.safetensors"), reader.model()
    assert after.keys() == {"0.weight", "0.bias", "1.weight", "1.bias"}
    assert after["0.weight"].equal(before["0.weight"])
    assert not after["1.weight"].equal(before["1.weight"])


@outcome
def after_flame(reader):
    reader.has_learnt("imported", accuracy=0.8)
    assert list(map(trainers_in, reader.events("round", "imported"))) == [["default/0", "default/1"]] * 5


@outcome
def after_fsdp(reader):
    reader.has_learnt()
    reader.was_undisturbed()
    assert reader.model()["0.weight"].shape == (32, 20)


@outcome
def after_go_back(reader):
    assert [each["round"] for each in reader.events("round")] == list(range(1, 8))
    assert reader.events("done")[-1]["model_hash"] == reader.events("round", round=7)[0]["model_hash"]
    assert re.findall(r"^round-(\d+).safetensors", reader.last.output(), re.MULTILINE) == ["10", "6", "7", "8", "9"]


@outcome
def after_hugging_face(reader):
    reader.was_undisturbed()
    assert reader.events("eval")[-1]["metrics"]["loss"] < 1  # A guess would get log 32.
    assert {each["samples"] for each in reader.events("round")} == {2 * 5 * 8, 2 * (4 * 8 + 4)}
    assert (reader.folder / "counter/config.json").exists()


@outcome
def after_jax(reader):
    reader.has_learnt()
    reader.was_undisturbed()
    assert reader.model().keys() == {"dense.kernel", "dense.bias"}


@outcome
def after_launchers(reader):
    reader.has_learnt()
    assert trainers_in(reader.events("round")[-1]) == ["eu/0", "eu/1", "us/0", "us/1"]


@outcome
def after_lightning(reader):
    reader.has_learnt()
    reader.was_undisturbed()
    assert [each["samples"] for each in reader.events("round")] == 10 * [640]


@outcome
def after_master_weights(reader):
    reader.has_learnt()
    reader.was_undisturbed()
    assert {str(tensor.dtype) for tensor in reader.model().values()} == {"torch.bfloat16"}


@outcome
def after_monitor(reader):
    reader.has_learnt()
    assert reader.events("stopping")
    assert "job starter: running" in reader.last.output()
    assert '{"event":' in reader.last.output()
    assert (reader.out() / "report.html").exists()
    wait_for(lambda: "2 realms, 4 trainers" in (reader.folder / "watch.log").read_text(), "a line from watch")


@outcome
def after_numpy(reader):
    reader.has_learnt()
    line = reader.model("line")
    np.testing.assert_allclose([line["slope"].item(), line["offset"].item()], [2, 1], atol=1e-4)


@outcome
def after_one_port(reader):
    reader.has_learnt()
    assert {commit["via"] for commit in reader.commits()} == {"mqtt"}


@outcome
def after_opacus(reader):
    reader.has_learnt(accuracy=0.6)  # The noise is not seeded, and a guess would get a third.
    assert 0 < reader.events("round")[-1]["metrics"]["epsilon"] < 10


@outcome
def after_outliers(reader):
    reader.has_learnt()
    assert {(each["realm"], each["round"]) for each in reader.events("rejected")} == {("us", 5)}
    assert reader.events("done")[0]["participation"] == {"eu": 10, "us": 9}


@outcome
def after_parameter_servers(reader):
    for out, gradients in [(None, 4), ("backup", 3)]:
        reader.has_learnt(out)
        assert [each["samples"] for each in reader.events("round", out)] == [32 * gradients] * 100


@outcome
def after_params(reader):
    reader.has_learnt()
    reader.was_undisturbed()
    assert reader.model()["0.weight"].shape == (16, 20)


@outcome
def after_pooled_metrics(reader):
    metrics = reader.events("eval")[-1]["metrics"]
    assert metrics["auc"] > 0.99
    assert metrics["classes.accuracy"] == pytest.approx(metrics["accuracy"])


@outcome
def after_resume(reader):
    assert [each["round"] for each in reader.events("round")] == list(range(1, 16))
    assert "150 steps in all" in reader.last.output()


@outcome
def after_schedule(reader):
    for out in (None, "by-round"):
        reader.has_learnt(out)
        rates = [each["metrics"]["rate"] for each in reader.events("round", out)]
        assert rates == pytest.approx([0.1] * 5 + [0.05] * 5)


@outcome
def after_selection(reader):
    reader.has_learnt()
    assert {len(each["commits"]) for each in reader.events("round")} == {2}
    assert len({commit["realm"] for commit in reader.commits()}) > 2


@outcome
def after_server_optimizer(reader):
    reader.has_learnt()
    assert load_file(reader.out() / "checkpoint/round-10.state.safetensors").keys() >= {"m/weight", "v/weight"}


@outcome
def after_simulate(reader):
    assert "200 seeds" in reader.last.output()
    assert "eu/0" in (reader.folder / "transcript.txt").read_text()


@outcome
def after_statistics(reader):
    reader.has_learnt()
    totals = [json.loads(file.read_text())["totals"] for file in sorted(reader.out().glob("sums/*"))]
    assert sum(totals[0]["classes"]["values"]) == sum(totals[2]["counts"]["values"]) == 4 * 320


@outcome
def after_robust(reader):
    reader.has_learnt()
    assert reader.events("eval", "own-rule")[-1]["metrics"]["accuracy"] > 0.8


@outcome
def after_secure_aggregation(reader):
    reader.has_learnt()
    reader.was_undisturbed()


@outcome
def after_site_dp(reader):
    assert reader.events("stopping", by="budget", round=4)


@outcome
def after_slow_link(reader):
    reader.was_undisturbed()
    assert reader.events("eval")[-1]["metrics"]["loss"] < 1  # A guess would get log 32.
    assert "training" in reader.last.output()


@outcome
def after_stragglers(reader):
    assert reader.events("done")[0]["participation"] == {"eu": 3, "us": 0}


@outcome
def after_study(reader):
    assert reader.events("eval", "out/test-lr-1.0")[0]["metrics"]["auc"] > 0.98
    assert (reader.folder / "report.html").exists()
    for job in ("lr-0.03", "lr-0.1", "lr-0.3", "lr-1.0"):
        reader.was_undisturbed(f"out/{job}")


@outcome
def after_tiers(reader):
    reader.has_learnt()
    commits = reader.events("round")[-1]["commits"]
    assert [(each["realm"], len(each["trainers"])) for each in commits] == [("eu", 3), ("us", 1)]


@outcome
def after_tracking(reader):
    assert re.findall(r"job (\w+): (\d+) new points", reader.last.output()) == [
        (job, "90") for job in ("fast", "slow", "slow")
    ]
    assert len(list(reader.folder.glob("runs/*/*/sites/*"))) == 4
    assert '"params.lr":"0.01"' in (reader.folder / "report.html").read_text()
