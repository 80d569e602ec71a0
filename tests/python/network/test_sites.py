"""Sites behind firewalls, each in a network namespace."""

import filecmp
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from deployment import SOURCE, Process, read_events, trainers_in, wait_for
from hosts import HUB, PROXY, Hosts

SITES = ["north", "south", "west"]


def ids_in(*realms):
    return [f"{realm}/{index}" for realm in sorted(realms) for index in (0, 1)]


@pytest.mark.parametrize("via", ["tls", "mqtt"])
def test_three_firewalled_sites_train_and_outlast_one_being_cut_off(make_hub, tmp_path, via):
    hub = make_hub(dict.fromkeys(SITES, 2), uplink={"backend": "mqtt"} if via == "mqtt" else {}, failure_timeout_s=3)
    with Hosts(tmp_path, SITES) as hosts:
        enter = {name: host.enter(hub.folder) for name, host in hosts.items()}
        proxy = hub.start(*hosts.raise_firewalls([8883] if via == "mqtt" else [8883, 7000]))
        hub.provision("--host", HUB)
        hub.start_broker(*enter["hub"])
        hub.aggregator = hub.start_aggregator(*([] if via == "mqtt" else ["--listen", "[::]:7000"]), enter=enter["hub"])
        trainers = [
            hub.trainer(
                site,
                "--listen",
                "wire:7100-7101",
                *(["--proxy", PROXY] * (site == "south")),
                index=index,
                enter=enter[site],
            )
            for site in SITES
            for index in (0, 1)
        ]
        assert [commit["via"] for commit in hub.await_round_of(*ids_in(*SITES))["commits"]] == [via] * 3
        assert f"CONNECT {HUB}:8883" in proxy.output()
        assert (f"CONNECT {HUB}:7000" in proxy.output()) == (via == "tls")
        for site in SITES:
            knock = [sys.executable, "-Sc", f"import socket; socket.create_connection(('{hosts[site].address}', 7100))"]
            hub.run(*enter[site], *knock)
            assert "ConnectionRefusedError" in hub.run(*enter["hub"], *knock, status=1)

        hosts["north"].cut_off()
        wait_for(lambda: len(hub.events("leave", realm="north")) == 2, "north to be dropped")
        hub.await_round_of(*ids_in("south", "west"))
        hosts["north"].allow_only("tcp dport 8883" if via == "mqtt" else "tcp dport { 8883, 7000 }")
        hub.await_round_of(*ids_in(*SITES))
        assert [each.poll() for each in trainers] == [None] * 6
        hub.check_model()


class Shell(Process):
    """An operator's terminal on one host. A command that fails ends it."""

    def __init__(self, host, folder):
        folder.mkdir()
        self.folder, self.blocks = folder, 0
        command = [*host.enter(folder), "bash", "-e"]
        super().__init__(command, folder / "terminal.log", stdin=subprocess.PIPE, text=True, start_new_session=True)

    def type(self, block):
        self.blocks += 1
        self.stdin.write(f"{block}\necho block {self.blocks} is through\n")
        self.stdin.flush()
        self.says(f"block {self.blocks} is through")


def test_the_deployment_page_works_as_written(tmp_path):
    page = (SOURCE / "docs/deploying.md").read_text()
    blocks = re.findall(r"```sh\n# ([a-z, ]+)\n(.*?)```", page, re.DOTALL)

    def carry(source, target):
        """A trainer that is just starting must not see half a file."""
        if not os.path.exists(target) or not filecmp.cmp(source, target, shallow=False):
            os.replace(shutil.copy(source, f"{target}.part"), target)

    def carry_files():
        hub = shells["hub"].folder
        for site, shell in list(shells.items())[1:]:
            carry(hub / "job.json", shell.folder / "job.json")
            if (shell.folder / "kit/request.pem").exists():
                shutil.copy(shell.folder / "kit/request.pem", hub)
            if (hub / "kits/sites" / site).exists():
                shutil.copytree(
                    hub / "kits/sites" / site, shell.folder / "kit", copy_function=carry, dirs_exist_ok=True
                )

    def await_realms(*realms):
        out = tmp_path / "hub/out/clinics"
        before = len(read_events(out, "round"))
        wait_for(
            lambda: ids_in(*realms) in map(trainers_in, read_events(out, "round")[before:]), f"a round of {realms}"
        )

    with Hosts(tmp_path, [*SITES, "east"]) as hosts:
        proxy = Process(hosts.raise_firewalls([8883, 7000]), tmp_path / "proxy.log", start_new_session=True)
        hosts["west"].run("mount --bind", tmp_path / "hosts-north", "/etc/hosts")
        shells = {name: Shell(hosts[name], tmp_path / name) for name in ["hub", *SITES, "east"]}
        try:
            for places, block in blocks:
                for place in places.split(", "):
                    shells[place].type(block)
                carry_files()
                if "fedring-aggregator" in block:
                    shells["hub"].says("committers dial")
                    shells["hub"].says(" running\n")
                elif "fedring-trainer" in block:
                    joining = block
                    await_realms(*SITES)
                elif "east" in block:
                    shells["east"].type(joining)
                    await_realms(*SITES, "east")
            await_realms("north", "west", "east")
            shells["south"].says("this kit's certificate has been revoked")
            shells["north"].says("has changed, and is in use")
            shells["hub"].says("4 realms, 8 trainers")
            assert not (tmp_path / "hub/kits/sites/west/key.pem").exists()
            assert {each["realm"] for each in read_events(tmp_path / "hub/out/clinics", "leave")} == {"south"}
        finally:
            for process in [proxy, *shells.values()]:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def test_plaintext_beyond_loopback_is_refused_unless_it_is_asked_for(make_hub, tmp_path):
    hub = make_hub({"north": 1}, rounds=2)
    with Hosts(tmp_path, []) as hosts:
        there, address = hosts["hub"].enter(hub.folder), hosts["hub"].address
        (hub.folder / "open.conf").write_text("listener 1883\nallow_anonymous true\n")
        hub.start_broker(*there, settings="open.conf")
        aggregator = [*there, "fedring-aggregator", "job.json", "--out", "out", "--broker", "mqtt://localhost"]
        trainer = [*there, "fedring-trainer", "job.json", "--realm", "north", "--index", "0", "--broker"]
        for command, complaint in [
            ([*aggregator, "--listen", "0.0.0.0:7000"], "listening on 0.0.0.0:7000"),
            ([*aggregator, "--advertise", f"{HUB}:7000"], f"listening on {HUB}:7000"),
            ([*trainer, f"mqtt://{address}"], f"dialling {address}:1883"),
            ([*trainer, "mqtt://localhost", "--proxy", PROXY], "dialling proxy.example.org:3128"),
            ([*trainer, "mqtt://localhost", "--listen", "wire"], f"listening on {address}:"),
            ([*there, "fedring", "watch", "job.json", "--broker", f"mqtt://{HUB}"], f"dialling {HUB}:1883"),
            ([*there, "fedring", "run", "job.json", "--broker", f"mqtt://{HUB}"], f"dialling {HUB}:1883"),
        ]:
            output = hub.run(*command, status=2)
            assert complaint in output
            assert "--insecure" in output
        serving = hub.start(*aggregator, "--listen", f"{address}:7000", "--insecure")
        assert f"dialling {address}:7000 without TLS" in hub.run(*trainer, "mqtt://localhost", status=2)
        hub.run(*trainer, f"mqtt://{HUB}", FEDRING_INSECURE="1")
        serving.ends(0)
        assert [each["commits"][0]["via"] for each in hub.events("round")] == ["tcp"] * 2
