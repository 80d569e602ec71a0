"""A site that is far from the hub. Its proxy takes long to get through, which is how a committer can tell."""

import socket
import socketserver
import threading
import time
from contextlib import suppress

import pytest


def carry(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class ProxyHandler(socketserver.StreamRequestHandler):
    def handle(self):
        port = int(self.rfile.readline().split()[1].rsplit(b":", 1)[1])
        while self.rfile.readline().strip():
            pass
        time.sleep(0.05)
        if not self.server.free_slots.acquire(blocking=False):
            return self.wfile.write(b"HTTP/1.1 503 Too many connections\r\n\r\n")
        self.server.tunnels.setdefault(port, []).append(self.request)
        with socket.create_connection(("127.0.0.1", port)) as hub:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=carry, args=(hub, self.request), daemon=True).start()
            carry(self.request, hub)
        return self.server.free_slots.release()


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ProxyHandler) as server:
        server.daemon_threads, server.tunnels, server.free_slots = True, {}, threading.Semaphore(100)
        server.flags = ["--proxy", f"http://127.0.0.1:{server.server_address[1]}"]
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_far_committer_has_eight_connections_and_outlasts_the_loss_of_one(make_hub, proxy):
    hub = make_hub({"eu": 1}, failure_timeout_s=30).open()
    trainer = hub.trainer("eu", *proxy.flags)
    hub.await_round_of("eu/0")
    tunnels = proxy.tunnels[hub.address[1]]
    for substream in (0, 7):
        assert len(tunnels) == 8
        cut = tunnels[substream]
        tunnels.clear()
        cut.shutdown(socket.SHUT_RDWR)
        for _ in range(3):  # The next two models may have been sent before the cut.
            assert hub.await_round_of("eu/0")["commits"][0]["via"] == "tls"
    assert not hub.events("leave")
    hub.run("fedring", "doctor", "job.json", "--kit", "kits/sites/eu", *proxy.flags)
    hub.provision("--revoke", "eu")
    trainer.says("revoked")
    hub.check_model()


def test_a_proxy_that_allows_few_connections_leaves_it_with_one(make_hub, proxy):
    proxy.free_slots = threading.Semaphore(3)  # The connection to the broker takes one slot.
    hub = make_hub({"eu": 1}, failure_timeout_s=30).open()
    trainer = hub.trainer("eu", *proxy.flags)
    hub.await_round_of("eu/0")
    assert "going on with one connection" in trainer.output()
    hub.check_model()


def test_the_connections_to_one_shard_do_not_lock_a_site_out_of_another(make_hub, proxy):
    proxy.free_slots = threading.Semaphore(9)
    hub = make_hub({"eu": 1}, aggregator={"shards": 2}, failure_timeout_s=30).open()
    hub.start_aggregator("--shard", 1)
    trainer = hub.trainer("eu", *proxy.flags)
    hub.await_round_of("eu/0")
    assert "trying one connection to each shard" in trainer.output()
    assert not hub.events("leave")
