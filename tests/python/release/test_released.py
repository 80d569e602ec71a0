"""What release 0.1.0 has stored, opened and resumed by this build. tests/fixtures/README.md describes the files."""

import base64
import json
import re
import runpy
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import schema
from deployment import SOURCE, Deployment, Process, read_events, trainers_in
from factories import factory
from recommending import export
from training import assert_identical, fedavg, step

pytestmark = pytest.mark.cpu

RELEASED = SOURCE / "tests/fixtures/0.1.0"
TRAINED = ["mlp", "tensors", "ddp", "tables"]  # Each stored job was trained for two rounds.


def job_of(name):
    return json.loads((RELEASED / name / "job.json").read_text())


def script_of(name):
    return SimpleNamespace(**runpy.run_path(RELEASED / name / "train.py"))


def stored_model(name):
    return load_file(RELEASED / name / "saved/checkpoint/round-2.safetensors")


def stored_state(name):
    return load_file(RELEASED / name / "saved/checkpoint/round-2.state.safetensors")


def copy_of(name, tmp_path):
    return shutil.copytree(RELEASED / name, tmp_path / name)


def run_fedring(folder, *arguments):
    process = Process(["fedring", *arguments], folder / "fedring.log", cwd=folder)
    try:
        return process.ends(0)
    finally:
        process.kill()


class Resumed(Deployment):
    """A copy of a stored job, with `rounds` raised to 3."""

    def __init__(self, folder, name):
        self.name = name
        job = {**job_of(name), "rounds": 3}
        super().__init__(folder, job["roles"]["trainer"]["realms"], ring=None, **job)

    def start_aggregator(self):
        shutil.copytree(RELEASED / self.name / "saved", self.out)
        super().start_aggregator()

    def run_script(self):
        """Returns what each trainer had at the start of round 3."""

        def main(_):
            torch.manual_seed(1)  # The stored run had seed 0, so only the checkpoint has its tensors.
            return script_of(self.name).main()

        results = self.run(main)
        assert all(list(starts) == [3] for starts in results.values())
        check_logs(self.name, self.out, self.ids)
        return {trainer: starts[3] for trainer, starts in results.items()}


@pytest.fixture
def resume(tmp_path):
    yield from factory(Resumed, tmp_path)


def check_logs(name, out, trainers):
    """The stored lines must be kept byte for byte, and round 3 must follow them."""
    saved = RELEASED / name / "saved"
    commits = {}
    for file in [saved / "events.jsonl", *saved.glob("audit/*/*.jsonl")]:
        assert (out / file.relative_to(saved)).read_bytes().startswith(file.read_bytes())
    for file in out.glob("audit/*/*.jsonl"):
        for line in map(json.loads, file.read_text().splitlines()):
            if (line["what"], line["stage"]) == ("commit", "sent"):
                commits.setdefault(file.parent.name, []).append(line["round"])
    assert {realm: sorted(numbers) for realm, numbers in commits.items()} == {
        trainer.split("/")[0]: [1, 2, 3] for trainer in trainers
    }
    rounds = [(each["round"], sorted(trainers_in(each))) for each in read_events(out, "round")]
    assert rounds == [(1, trainers), (2, trainers), (3, trainers)]
    assert [(each["round"], each["resumed"]) for each in read_events(out, "start")] == [(1, False), (3, True)]
    assert not read_events(out, "rejected")


def trained(script, model, start, batches):
    """One trainer's round in plain PyTorch. Release 0.1.0 kept no trainer's optimiser, so it is a fresh one."""
    model.load_state_dict(start)
    script.train(model, script.make_optimizer(model), batches)
    return model.state_dict()


def without(tensors, name):
    return {key: tensor for key, tensor in tensors.items() if key != name}


@pytest.mark.parametrize("name", [*TRAINED, "kits"])
def test_a_job_file_is_valid(tmp_path, name):
    run_fedring(copy_of(name, tmp_path), "validate", "job.json")


@pytest.mark.parametrize("name", TRAINED)
def test_an_event_log_makes_a_report(tmp_path, name):
    folder = copy_of(name, tmp_path)
    assert "cannot read" not in run_fedring(folder, "report", "saved")
    page = (folder / "saved/report.html").read_text()
    history, _ = json.JSONDecoder().raw_decode(page, re.search(r'"history":\s*', page).end())
    rounds = read_events(folder / "saved", "round")
    assert [each["round"] for each in history["timeline"]] == [1, 2]
    assert history["bytes"] == sum(each["bytes_up"] + each["bytes_down"] for each in rounds)


def test_a_built_in_job_goes_on_with_its_moments_and_its_exact_copy(tmp_path):
    folder = copy_of("mlp", tmp_path)
    out, trainers = folder / "saved", ["eu/0", "eu/1", "us/0"]
    (folder / "job.json").write_text(json.dumps({**job_of("mlp"), "rounds": 3}))
    run_fedring(folder, "run", "job.json", "--out", "saved")
    check_logs("mlp", out, trainers)
    schema.check_output(out)

    start, ends, samples = stored_model("mlp"), [], []
    for trainer in trainers:
        rows = torch.from_numpy(np.loadtxt(folder / f"data/{trainer.replace('/', '-')}.csv", delimiter=",", skiprows=1))
        layers = nn.ModuleList([nn.Linear(3, 4), nn.Linear(4, 2)])
        named = nn.ModuleDict({"layers": layers})
        named.load_state_dict(start)
        optimizer = torch.optim.SGD(layers.parameters(), lr=0.1, momentum=0.5)
        for _ in range(2):  # An epoch is one batch, so its order does not matter.
            step(nn.Sequential(layers[0], nn.ReLU(), layers[1]), optimizer, (rows[:, :3].float(), rows[:, 3].long()))
        ends.append(named.state_dict())
        samples.append(len(rows))

    before, after = stored_state("mlp"), load_file(out / "checkpoint/round-3.state.safetensors")
    model, mean = load_file(out / "model.safetensors"), fedavg(ends, samples)
    # An int8-encoded delta is off by at most 1/254 of its largest number.
    error_up = max((end[name] - start[name]).abs().max().item() for end in ends for name in start) / 254
    error_down = max((after[f"master/{name}"] - start[name]).abs().max().item() for name in start) / 254
    for name in start:
        m, v, master = (f"{part}/{name}" for part in ("m", "v", "master"))
        delta = (after[m] - 0.9 * before[m]) / 0.1
        assert_close(delta, mean[name] - start[name], rtol=0, atol=error_up + 1e-6)
        assert_close(after[v], 0.99 * before[v] + 0.01 * delta**2, rtol=1e-4, atol=1e-12)
        assert_close(after[master], before[master] + 0.05 * after[m] / (after[v].sqrt() + 0.001), rtol=0, atol=1e-6)
        assert_close(model[name], after[master], rtol=0, atol=error_down + 1e-6)


def test_a_model_goes_on_with_each_kind_of_tensor(resume):
    job, script, stored = resume("tensors"), script_of("tensors"), stored_model("tensors")
    start = {**stored, "offset": torch.zeros(2)}  # Release 0.1.0 kept no local tensors.
    assert_identical(start, *job.run_script().values())

    samples = list(script.SAMPLES.values())
    ends = [trained(script, script.Model(), start, script.batches_of(realm)) for realm in script.SAMPLES]
    master = stored_state("tensors")["master/gain"]
    assert not torch.equal(master, stored["gain"].float())  # Otherwise a lost master would not show.
    master = master + fedavg([{"gain": end["gain"].float() - stored["gain"].float()} for end in ends], samples)["gain"]
    assert_close(load_file(job.out / "checkpoint/round-3.state.safetensors")["master/gain"], master)

    model = job.model()
    assert_close(model, {**without(fedavg(ends, samples), "offset"), "gain": master.bfloat16()})
    assert_identical(model["projection"], stored["projection"])
    # Both buffers come from realm eu, which has 3 batches a round, with 6 samples of label 0 and 4 of label 1.
    assert model["norm.num_batches_tracked"].item() == 9
    assert model["label_counts"].tolist() == [18, 12]


def test_a_model_in_distributed_data_parallel_keeps_its_stored_names(resume):
    job, script, stored = resume("ddp"), script_of("ddp"), stored_model("ddp")
    assert sorted(stored) == ["module.0.bias", "module.0.weight", "module.2.weight"]
    torch.manual_seed(1)
    start = {**stored, "module.2.bias": script.make_model()[2].bias.detach()}  # The bias is local, so it is new.
    assert_identical(start, *job.run_script().values())

    wrappers = [nn.Sequential(), nn.Sequential()]
    for wrapper in wrappers:
        wrapper.add_module("module", script.make_model())
    ends = [trained(script, wrapper, start, script.batches_of(index)) for index, wrapper in enumerate(wrappers)]
    assert_close(job.model(), without(fedavg(ends, script.SAMPLES), "module.2.bias"))


def tables_after(rounds):
    """The columns of each table's touched rows, by PyTorch's optimisers with each row as a parameter of its own."""
    script, tables = script_of("tables"), {}
    for name, kind, lr in [("items", torch.optim.Adagrad, 0.5), ("users", torch.optim.Adam, 0.25)]:
        rows = [torch.zeros(2, requires_grad=True) for _ in range(rounds + 3)]
        optimizer = kind(rows, lr=lr)
        for number in range(1, rounds + 1):
            optimizer.zero_grad()
            (number * (torch.stack(rows[number - 1 : number + 3]) @ script.SLOPES).mean()).backward()
            optimizer.step()
        slots = {slot: torch.stack([optimizer.state[row][slot] for row in rows]) for slot in optimizer.state[rows[0]]}
        steps = slots.pop("step").int()
        tables[name] = {"keys": script.KEYS[: len(rows)], "values": torch.stack(rows).detach(), "steps": steps, **slots}
    return tables


def check_exports(out, rounds):
    expected = tables_after(rounds)
    for name, flags in [("items", []), ("users", ["--site", "eu"])]:
        tables = export(out, "--slots", *flags)
        assert tables[name].pop("scores").max() == rounds
        assert_close(tables, {name: expected[name]})


def test_tables_are_exported_with_their_slots(tmp_path):
    check_exports(copy_of("tables", tmp_path) / "saved", rounds=2)


def test_a_shared_and_a_local_table_go_on_with_their_slots(resume):
    job = resume("tables")
    # The last key is new in round 3.
    expected = {name: torch.cat([table["values"], torch.zeros(1, 2)]) for name, table in tables_after(2).items()}
    for rows in job.run_script().values():
        assert_close(rows, expected)
    check_exports(job.out, rounds=3)
    assert job.model()["bias"].item() == pytest.approx(-0.125 * (1 + 2 + 3))


# The stored kits have no private keys. So each certificate is given a fresh key and dates that never run out, and it
# and each revocation list are signed again. Names, serial numbers, extensions and revocations keep their bytes.

PEM = re.compile(r"-----BEGIN (CERTIFICATE|X509 CRL)-----(.*?)-----END \1-----", re.DOTALL)
SEQUENCE, BIT_STRING = 0x30, 0x03
LONG_AGO, NEVER = b"\x17\x0d000101000000Z", b"\x18\x0f99991231235959Z"


def der(tag, body):
    size = len(body).to_bytes((len(body).bit_length() + 7) // 8, "big")
    return bytes([tag]) + (size if len(body) < 0x80 else bytes([0x80 + len(size)]) + size) + body


def der_extent(data):
    """Return where the body of the first DER element begins and ends."""
    if data[1] < 0x80:
        return 2, 2 + data[1]
    begin = 2 + data[1] - 0x80
    return begin, begin + int.from_bytes(data[2:begin], "big")


def der_fields(sequence):
    rest, fields = sequence[slice(*der_extent(sequence))], []
    while rest:
        _, end = der_extent(rest)
        fields.append(rest[:end])
        rest = rest[end:]
    return fields


def openssl(*arguments, given=b""):
    return subprocess.run(["openssl", *arguments], input=given, check=True, capture_output=True).stdout


def signed_again(pem, ca_key, key=None):
    """Return a newly signed certificate for `key`, or a newly signed revocation list if there is no `key`."""
    label, text = PEM.search(pem).groups()
    content, algorithm, _ = der_fields(base64.b64decode(text))
    fields = der_fields(content)
    if key:
        fields[4] = der(SEQUENCE, LONG_AGO + NEVER)
        fields[6] = openssl("pkey", "-in", key, "-pubout", "-outform", "DER")
    else:
        fields[3:5] = LONG_AGO, NEVER
    content = der(SEQUENCE, b"".join(fields))
    signature = der(BIT_STRING, b"\0" + openssl("dgst", "-sha256", "-sign", ca_key, given=content))
    text = base64.encodebytes(der(SEQUENCE, content + algorithm + signature)).decode()
    return f"-----BEGIN {label}-----\n{text}-----END {label}-----\n"


def new_key(folder):
    file = folder / "key.pem"
    openssl("genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", file)
    return file


def give_keys(kits):
    ledger = json.loads((kits / "authority/ledger.json").read_text())
    ca_key = new_key(kits / "authority")
    keys = {ledger["chain"]: ca_key} | {file.read_text(): new_key(file.parent) for file in kits.rglob("cert.pem")}
    # The ledger's certificates whose kits are left out keep their signatures, which nothing reads.
    fresh = {pem: signed_again(pem, ca_key, key) for pem, key in keys.items()}
    for file in [*kits.rglob("ca.pem"), *kits.rglob("cert.pem")]:
        file.write_text(fresh[file.read_text()])
    for file in kits.rglob("revoked.pem"):
        file.write_text(signed_again(file.read_text(), ca_key))
    ledger["chain"] = fresh[ledger["chain"]]
    for entry in ledger["issued"]:
        entry["certificate"] = fresh.get(entry["certificate"], entry["certificate"])
    (kits / "authority/ledger.json").write_text(json.dumps(ledger))


@pytest.fixture
def hub(make_hub):
    hub = make_hub({})
    hub.job = job_of("kits")
    hub.job["roles"]["aggregator"]["quorum"] = 1
    hub.write_job()
    give_keys(shutil.copytree(RELEASED / "kits/saved", hub.kits))
    return hub


def test_kits_admit_a_site_and_keep_a_revoked_one_out(hub):
    # The copies stay as they were stored, whatever provisioning does to the originals.
    stored = {name: hub.copy_kit(f"sites/{name}", name) for name in ("north", "south")}
    hub.open()
    broker = ["--broker", f"mqtts://127.0.0.1:{hub.port}"]
    refusal = hub.run("fedring", "doctor", "job.json", "--kit", stored["south"], *broker, status=1)
    assert "certificate has been revoked" in refusal
    hub.run("fedring-trainer", "job.json", "--kit", stored["north"], "--index", 0, *broker)
    hub.aggregator.ends(0)
    commits = [(commit["trainers"], commit["via"]) for each in hub.events("round") for commit in each["commits"]]
    assert commits == 2 * [(["north/0"], "tls")]


def test_an_authority_ledger_still_knows_what_it_has_issued_revoked_and_awaited(hub):
    def field(kit, flag):
        return openssl("x509", "-in", hub.kits / kit / "cert.pem", "-noout", flag).decode().strip()

    def pem_files():
        return {file: file.read_bytes() for file in hub.kits.rglob("*.pem") if file.name != "revoked.pem"}

    before = pem_files()
    assert "sites/west: it waits for --sign" in hub.provision()
    assert pem_files() == before
    assert (hub.kits / "aggregator/revoked.pem").read_text().startswith(f"Revoked: {hub.job['name']}:site:south\n-")
    assert json.loads((hub.kits / "sites/north/kit.json").read_text())["broker"] == "mqtts://127.0.0.1:8883"

    serials, key = [field(f"sites/{name}", "-serial") for name in ("north", "south")], field("sites/north", "-pubkey")
    hub.provision("--renew", "north")
    hub.run("openssl", "verify", "-CAfile=kits/aggregator/ca.pem", "kits/sites/north/cert.pem")
    assert field("sites/north", "-pubkey") == key
    serials.append(field("sites/north", "-serial"))

    hub.provision("--revoke", "north")
    listed = openssl("crl", "-in", hub.kits / "aggregator/revoked.pem", "-noout", "-text").decode()
    assert sorted(f"serial={each}" for each in re.findall(r"Serial Number: (\w+)", listed)) == sorted(serials)
