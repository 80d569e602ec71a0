"""Follows the tutorial and the recipes as a reader does, with real processes and a real broker on loopback.

Each `sh` block is typed into a terminal. A first line such as `# north, south` names the machines, each of which is a
folder with a terminal of its own. Every other block needs one of these comments on the line before it:

    <!-- test: save as FILE -->       the block becomes that file
    <!-- test: merge into FILE -->    the block is a JSON merge patch, in which null removes a key
    <!-- test: apply to FILE -->      the block is a diff without line numbers, whose hunks `@@` separates
    <!-- test: output -->             the last terminal has printed these lines, with any numbers
    <!-- test: quoted from PATH -->   the block is part of that file of the repository
    <!-- not run: REASON -->          the block is only parsed

These comments stand alone, for what the page's prose tells the reader to do or to wait for:

    <!-- test: hand out FILE... -->              each site gets the hub's files, and its kit if it has been issued
    <!-- test: bring FILE from SITE -->          the hub gets that file
    <!-- test: wait until COMMAND -->            the command is repeated until it succeeds
    <!-- test: await a round of TRAINER... -->   a new round has exactly these trainers
    <!-- test: take the files of PATH -->        the hub gets that folder of the repository
    <!-- test: take the built C++ example -->    examples/cpp, as the main build has compiled it

A new recipe also needs a function here that checks its outcome.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from manual_pages import Block, Directive, parse, steps_of
from safetensors.torch import load_file

from deployment import BUILD, ENVIRONMENT, SOURCE, WITH_PACKAGE, Process, read_events, trainers_in, wait_for
from hub import free_port

pytestmark = pytest.mark.cpu

DOCS = SOURCE / "docs"
PAGES = ["tutorial.md", "deploying.md", "embeddings.md", "serving.md"]
PAGES += sorted(f"recipes/{page.name}" for page in DOCS.glob("recipes/*.md"))
SITES = ["north", "south", "west"]
READERS_ENVIRONMENT = {
    **WITH_PACKAGE,
    "PATH": f"{BUILD / 'bin'}:{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


class Terminal(Process):
    """A shell in its own process group. A command that fails ends it."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.blocks = 0
        options = {"cwd": folder, "stdin": subprocess.PIPE, "text": True, "start_new_session": True}
        super().__init__(["bash", "-e", "-o", "pipefail"], folder.with_suffix(".log"), READERS_ENVIRONMENT, **options)

    def type(self, commands):
        self.blocks += 1
        self.stdin.write(f"{{\n{commands}\n}} < /dev/null\necho block {self.blocks} is through\n")
        self.stdin.flush()
        mark = f"block {self.blocks} is through"
        wait_for(lambda: self.poll() is not None or mark in self.output(), f"the end of {commands!r}")
        assert mark in self.output(), f"{commands}\n{self.output()[-3000:]}"


def merged(document, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(document or {})
    for key, value in patch.items():
        if value is None:
            del result[key]
        else:
            result[key] = merged(result.get(key), value)
    return result


def edited(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines()
        before = "\n" + "".join(f"{line[1:]}\n" for line in lines if not line.startswith("+"))
        after = "\n" + "".join(f"{line[1:]}\n" for line in lines if not line.startswith("-"))
        assert text.count(before) == 1, f"the file must have these lines once:{before}"
        text = text.replace(before, after)
    return text


class Reader:
    """Does what a page says. The reader's own machine is the hub."""

    def __init__(self, folder):
        self.root, self.folder = folder, folder / "hub"
        self.terminals = {}
        self.last = self.terminal("hub")
        self.ports = {port: str(free_port()) for port in ("8883", "7000", "8750", "3128", "6379")}

    def terminal(self, machine):
        if machine not in self.terminals:
            self.terminals[machine] = Terminal(self.root / machine)
        return self.terminals[machine]

    def close(self):
        for terminal in self.terminals.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(terminal.pid, signal.SIGKILL)
            terminal.wait()

    def on_loopback(self, commands):
        """The page's hosts become this machine, and its ports free ones."""
        commands = commands.replace("--host hub.example.org", "--host localhost --broker mqtts://localhost:8883")
        commands = re.sub(r"\w+\.example\.org|0\.0\.0\.0", "localhost", commands)
        return re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: self.ports[port[0]], commands)

    def type(self, commands):
        if "proxy.example.org" in commands:
            self.start_proxy()
        machines = re.match(r"# ([a-z, ]+)\n", commands)
        for machine in machines[1].split(", ") if machines else ["hub"]:
            self.last = self.terminal(machine)
            self.last.type(self.on_loopback(commands))

    def start_proxy(self):
        proxy = self.terminal("proxy")
        proxy.type(f"printf 'Listen 127.0.0.1\\nPort {self.ports['3128']}\\n' > conf; tinyproxy -d -c conf &")
        proxy.says("Starting main loop")

    def use(self, block: Block):
        match block.directive.split():
            case [] if block.language == "sh":
                self.type(block.text)
            case ["test:", "save", "as", name]:
                (self.folder / name).write_text(block.text)
            case ["test:", "merge", "into", name]:
                file = self.folder / name
                file.write_text(json.dumps(merged(json.loads(file.read_text()), json.loads(block.text))))
            case ["test:", "apply", "to", name]:
                file = self.folder / name
                file.write_text(edited(file.read_text(), block.text))
            case ["test:", "output"]:
                for line in block.text.splitlines():
                    pattern = r"[\d.]+".join(map(re.escape, re.split(r"\d[\d.]*", line)))
                    assert re.search(pattern, self.last.output()), f"{line}\n{self.last.output()[-3000:]}"
            case ["test:", "quoted", "from", path]:
                assert block.text in (SOURCE / path).read_text()
            case ["not", "run:", _, *_]:
                parse(block)
            case _:
                pytest.fail(f"this block is neither run nor marked with the reason:\n{block.text}")

    def obey(self, directive: Directive):
        match directive.text.split():
            case ["test:", "hand", "out", *names]:
                self.hand_out(names)
            case ["test:", "bring", name, "from", site]:
                shutil.copy(self.root / site / name, self.folder)
            case ["test:", "wait", "until", *command]:
                self.type(f"until {' '.join(command)}; do sleep 0.05; done")
            case ["test:", "await", "a", "round", "of", *trainers]:
                before = len(self.events("round"))
                wait_for(lambda: trainers in map(trainers_in, self.events("round")[before:]), f"a round of {trainers}")
            case ["test:", "take", "the", "files", "of", path]:
                shutil.copytree(SOURCE / path, self.folder, dirs_exist_ok=True)
            case ["test:", "take", "the", "built", "C++", "example"]:
                shutil.copytree(SOURCE / "examples/cpp", self.folder, dirs_exist_ok=True)
                (self.folder / "build").symlink_to(BUILD / "bin")
            case _:
                pytest.fail(f"unknown directive: {directive.text}")

    def hand_out(self, names):
        def carry(source, target):
            """A running trainer must not see half a file."""
            os.replace(shutil.copy(source, f"{target}.part"), target)

        for site in SITES:
            (self.root / site).mkdir(exist_ok=True)
            for name in names:
                carry(self.folder / name, self.root / site / name)
            if (kit := self.folder / "kits/sites" / site).exists():
                shutil.copytree(kit, self.root / site / "kit", copy_function=carry, dirs_exist_ok=True)

    def out(self, name=None):
        """By default, the folder that the job writes to if it is given no --out."""
        return self.folder / (name or f"out/{json.loads((self.folder / 'job.json').read_text())['name']}")

    def events(self, kind, out=None, **having):
        return read_events(self.out(out), kind, **having)

    def commits(self, out=None):
        return [commit for each in self.events("round", out) for commit in each["commits"]]

    def model(self, out=None):
        return load_file(self.out(out) / "model.safetensors")

    def has_learnt(self, out=None, accuracy=0.9):
        assert self.events("done", out)
        assert self.events("eval", out)[-1]["metrics"]["accuracy"] > accuracy

    def was_undisturbed(self, out=None):
        assert not [each for kind in ("leave", "rejected", "warning") for each in self.events(kind, out)]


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
