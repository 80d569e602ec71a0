"""Hosts on one switch, made of namespaces that have no names and so end with their processes."""

import os
import subprocess

import pytest

from deployment import ENVIRONMENT, wait_for

HUB = "hub.example.org"
PROXY = "http://proxy.example.org:3128"
NEIGHBOURS = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept"


class Host:
    def __init__(self, number):
        self.address, self.address6 = f"10.9.0.{number}", f"fd09::{number}"
        self.keeper = subprocess.Popen(["unshare", "--net", "--mount", "sleep", "infinity"])
        wait_for(lambda: os.readlink(f"/proc/{self.keeper.pid}/exe").endswith("sleep"), "a host")
        self.run("ip link set lo up")

    def enter(self, folder="/"):
        return ["nsenter", "--net", "--mount", f"--target={self.keeper.pid}", f"--wdns={folder}"]

    def run(self, words, *more, text=None):
        subprocess.run([*self.enter(), *words.split(), *more], env=ENVIRONMENT, input=text, text=True, check=True)

    def plug_in(self):
        self.run("ip link set wire up")
        self.run(f"ip address add {self.address}/24 dev wire")
        self.run(f"ip address add {self.address6}/64 dev wire nodad")

    def filter(self, inbound, outbound):
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; {'; '.join(rules)}; }}\n"
            for hook, rules in [("input", ["iif lo accept", *inbound]), ("output", ["oif lo accept", *outbound])]
        )
        self.run("nft -f -", text=f"flush ruleset\ntable inet site {{\n{chains}}}\n")

    def allow_only(self, outbound):
        """Let this host dial only what the nftables rule `outbound` matches, and refuse all inbound connections."""
        self.filter(
            [NEIGHBOURS, "ct state established accept", "meta l4proto tcp reject with tcp reset"],
            [NEIGHBOURS, f"{outbound} accept", "tcp flags & rst == rst accept"],
        )

    def cut_off(self):
        self.filter([], [])


class Hosts(dict):
    """The hub has the switch. Only `west` knows the hub by its IPv6 address, and `south` does not know it at all.

    `north` is first told an address at which nothing answers.
    """

    def __init__(self, folder, sites):
        probe = subprocess.run(
            ["unshare", "--net", "--mount", "nft", "add", "table", "inet", "probe"],
            env=ENVIRONMENT,
            capture_output=True,
            text=True,
        )
        if probe.returncode != 0:
            pytest.skip(f"it takes the privilege to make namespaces with nftables: {probe.stderr.strip()}")
        super().__init__((name, Host(number)) for number, name in enumerate(["hub", "proxy", *sites], 1))
        self.folder = folder

    def __enter__(self):
        hub = self["hub"]
        hub.run("ip link add wire address 02:00:00:00:00:01 type bridge")
        for name, host in self.items():
            if host is not hub:
                hub.run(f"ip link add {name} up master wire type veth peer name wire netns {host.keeper.pid}")
            host.plug_in()
            host.run("ip neighbour add fd09::dead lladdr 02:00:00:00:de:ad dev wire")
            line = {"west": f"{hub.address6} {HUB}", "south": f"{self['proxy'].address} proxy.example.org"}
            line["north"] = f"fd09::dead {HUB}\n{hub.address} {HUB}"
            names = self.folder / f"hosts-{name}"
            names.write_text(f"127.0.0.1 localhost\n{line.get(name, f'{hub.address} {HUB}')}\n")
            host.run("mount --bind", names, "/etc/hosts")
        return self

    def __exit__(self, *_):
        for host in self.values():
            host.keeper.kill()
            host.keeper.wait()

    def raise_firewalls(self, ports):
        """Let the sites dial only these ports, and `south` only through the proxy. Return the proxy's command."""
        for name, host in list(self.items())[2:]:
            allowed = f"tcp dport {{ {', '.join(map(str, ports))} }}"
            host.allow_only(f"ip daddr {self['proxy'].address} tcp dport 3128" if name == "south" else allowed)
        settings = self.folder / "tinyproxy.conf"
        settings.write_text("Port 3128\nTimeout 600\n" + "".join(f"ConnectPort {port}\n" for port in ports))
        return [*self["proxy"].enter(), "tinyproxy", "-d", "-c", settings]
