"""Without keys, no other user of the machine gets in, or gets anything by posing as the broker.

Only root can act as another user, so these are skipped for anyone else.
"""

import contextlib
import os
import secrets
import socket
import subprocess
import sys

import msgpack
import pytest
import zmq
from kiln_client import Client, KilnError, Status
from support.cluster import free_port

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

OTHER_USER = 54321


@contextlib.contextmanager
def as_other_user():
    """A socket belongs to the user who made it. This holds for ZeroMQ's threads too."""
    os.seteuid(OTHER_USER)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.fixture(params=["tcp", "tcp6", "path", "abstract"])
def endpoint(request, monkeypatch, tmp_path):
    if request.param == "tcp6":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("there is no IPv6 loopback")
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    return {
        "tcp": f"tcp://127.0.0.1:{free_port()}",
        "tcp6": f"tcp://[::1]:{free_port()}",
        "path": "ipc://open",
        "abstract": f"ipc://@kiln-test-{secrets.token_hex(8)}",
    }[request.param]


@contextlib.contextmanager
def open_socket(kind):
    with zmq.Context() as context, context.socket(kind) as peer:
        peer.linger, peer.rcvtimeo = 0, 60000
        yield peer


def test_a_keyless_endpoint_admits_only_the_brokers_user(cluster, endpoint):
    cluster.serve("--listen", endpoint, umask=0)
    job = cluster.submit("succeed")
    worker = {"worker": "a" * 16, "platform": "b" * 16, "device": "cpu", "precisions": ["int8"]}
    requests = [{"op": "list"}, {"op": "cancel", "job": job.id}, {"op": "lease", **worker}]
    requests += [{"op": op, "hash": "0" * 64} for op in ("put", "get", "gc")]
    with as_other_user(), open_socket(zmq.DEALER) as peer:
        peer.ipv6 = "[" in endpoint
        peer.connect(endpoint)
        for request in requests:
            peer.send(msgpack.packb({"v": 1, "id": 1, **request}))
        for _ in requests:
            error = msgpack.unpackb(peer.recv())["error"]
            assert error["status"] == Status.DENIED and "only its own user" in error["message"]
    assert [row["state"] for row in cluster.json("list", "--broker", endpoint)] == ["queued"]


LISTENER = f"""
import os, sys, zmq
os.setuid({OTHER_USER})
listener = zmq.Context().socket(zmq.ROUTER)
listener.ipv6 = "[" in sys.argv[1]
listener.bind(sys.argv[1])
sys.stdin.read()
print("heard" if listener.poll(100) else "nothing")
"""


def test_nothing_is_sent_to_another_users_listener(cluster, endpoint):
    cluster.endpoint = endpoint
    with subprocess.Popen([sys.executable, "-c", LISTENER, endpoint], stdin=-1, stdout=-1) as listener:
        warning = f"another user (uid {OTHER_USER}) listens"
        assert warning in cluster.kiln("worker", status=3)  # It waits for the listener to be there.
        assert warning in cluster.kiln("submit", cluster.model, "--allow-unproven", status=3)
        with Client(endpoint) as client, pytest.raises(KilnError) as refusal:
            client.status()
        assert warning in refusal.value.message
        assert listener.communicate()[0] == b"nothing\n"
