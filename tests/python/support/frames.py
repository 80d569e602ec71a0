"""A client of the tensor protocol that says whatever a test wants, written from docs/internals/protocol.md."""

import json
import socket
import ssl
import struct

from xxhash import xxh3_64_intdigest as xxh3

PROTOCOL = 10
HEARTBEAT = 3


def frame(payload, kind=0, section=0, version=PROTOCOL, length=None, shard=0, encoding=0, transfer=0, offset=0):
    payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    fields = (version, kind, section, encoding, shard, 1, length or len(payload))
    fields += (xxh3(b"clinics"), 1, transfer, offset, xxh3(payload))
    header = b"frng" + struct.pack("<4B2HI5Q", *fields)
    return header + struct.pack("<Q", xxh3(header)) + payload


def hello(trainer, incarnation=1):
    held = {"round": 0, "model_hash": 0, "closing": False, "run": 0, "fragment": 0}
    return {
        "type": "hello",
        "id": trainer,
        "incarnation": incarnation,
        "held": held,
        "frozen": 0,
        "downloads": [],
        "kept": 0,
    }


def dial(address, kit=None, newest=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode, context.maximum_version = False, ssl.CERT_NONE, newest
    if kit:
        context.load_cert_chain(kit / "cert.pem", kit / "key.pem")
    return context.wrap_socket(socket.create_connection(address, timeout=60))


def receive(connection):
    """Return the kind and payload of the next frame that is not a heartbeat, or None if the connection ends first."""

    def read(size):
        data = b""
        while len(data) < size and (more := connection.recv(size - len(data))):
            data += more
        return data

    try:
        while (header := read(64)) and header[5] == HEARTBEAT:
            pass
        return (header[5], read(struct.unpack_from("<I", header, 12)[0])) if header else None
    except (ssl.SSLError, ConnectionError):
        return None


def answer_to(connection, data):
    with connection:
        try:
            connection.sendall(data)
        except (ssl.SSLError, ConnectionError):
            return None
        return receive(connection)
