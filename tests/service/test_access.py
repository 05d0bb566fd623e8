"""Who may reach a broker, what it makes of bad requests, and what it shows over HTTP."""

import contextlib
import json
import socket
import stat
import urllib.request

import msgpack
import pytest
import zmq
from kiln_client import Client, Connection, KilnError, Status
from support.cluster import free_port, until


def test_curve_admits_listed_keys_in_their_own_role(cluster, tmp_path):
    for name in ("broker", "client", "worker", "unlisted"):
        cluster.kiln("keygen", name)
    assert stat.S_IMODE((tmp_path / "client.key").stat().st_mode) == 0o600
    cluster.kiln("keygen", "client", status=2)

    def keys(name):
        return "--key", f"{name}.key", "--broker-key", "broker.pub"

    lists = ("--key", "broker.key", "--clients", "client.pub", "--workers", "worker.pub")
    cluster.serve(*lists, keys=(tmp_path / "client.key", tmp_path / "broker.pub"))
    plain = cluster.start("status")
    cluster.start_worker(*keys("worker"))
    cluster.kiln("wait", cluster.submit("succeed").id, *keys("client"))
    assert "does not accept this key" in cluster.kiln("status", *keys("unlisted"), status=3)
    unlisted = Client(cluster.endpoint, tmp_path / "unlisted.key", tmp_path / "broker.pub")
    with unlisted, pytest.raises(KilnError, match="does not accept this key"):
        unlisted.status()
    assert "needs a client's key" in cluster.kiln("list", *keys("worker"), status=3)
    assert cluster.start_worker(*keys("client")).wait(60) == 3
    assert "needs --key" in cluster.finish(plain, 3)
    assert "verified" in cluster.kiln("list", "--store", cluster.store)


def test_the_broker_refuses_unsafe_endpoints(cluster, tmp_path):
    def refusal(endpoint):
        return cluster.kiln("broker", "--store", "other", "--listen", endpoint, status=2)

    cluster.serve("--listen", "ipc://live")
    assert stat.S_IMODE((cluster.store / "run").stat().st_mode) == 0o700
    assert "needs --key" in refusal(f"tcp://*:{free_port()}")
    assert "listening" in refusal("ipc://live")
    assert "a file is there" in refusal("ipc://relu.onnx")
    assert cluster.model.is_file()
    cluster.kiln("status", "--broker", "ipc://live")


def test_bad_requests_are_refused_and_a_deaf_peer_holds_nobody_up(cluster):
    job = cluster.serve() and cluster.submit("succeed")
    with zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.linger, peer.rcvtimeo, peer.rcvhwm, peer.sndhwm = 0, 30000, 1, 0
        peer.connect(cluster.endpoint)
        requests = [{"v": 2, "op": "status"}, {"v": 1, "op": "dance"}, {"v": 1, "op": "submit"}]
        for frame in [b"", b"\xdd\xff\xff\xff\xff", b"x" * 70000, *map(msgpack.packb, requests)]:
            peer.send(frame)
            assert msgpack.unpackb(peer.recv())["error"]["status"] in (Status.PROTOCOL, Status.LIMIT)
        for _ in range(3000):
            peer.send(msgpack.packb({"v": 1, "op": "list"}))
        assert job.status()["state"] == "queued"


def test_a_repeated_submit_gives_one_job(cluster):
    call = cluster.serve().connection.call
    empty = {
        "path": "m",
        "size": 0,
        "hash": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    }
    spec = {"name": "m", "model": "m", "files": [empty]}
    for _ in range(2):
        call("submit", msgpack.packb(spec), job="a" * 16)
    assert len(cluster.json("list")) == 1
    with pytest.raises(KilnError, match="another job has the id"):
        call("submit", msgpack.packb({**spec, "name": "n"}), job="a" * 16)
    call("submit", msgpack.packb(spec), job="a" * 15 + "b")
    assert "give more of the id" in cluster.kiln("cancel", "aaaa", status=2)
    with pytest.raises(KilnError, match="go together"):
        Connection(cluster.endpoint, key="alone.key")


def get(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"http://127.0.0.1:{port}{path}").read().decode()


@pytest.mark.parametrize(
    ("path", "words"), [("/metrics", 'kiln_jobs{state="queued"} 0\n'), ("/health", "ok\n")]
)
def test_the_first_answer_over_http_is_whole(cluster, path, words):
    port = free_port()
    cluster.start_broker("--http", port)

    def is_listening():
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True

    until(is_listening)
    assert words in get(port, path)


def test_metrics_health_and_structured_logs(cluster):
    port = free_port()
    cluster.serve("--http", port, "--log", "json")
    cluster.submit("succeed", name='a"\nb', device="cuda")
    until(lambda: 'kiln_queued_jobs{device="cuda"} 1\n' in get(port, "/metrics"))
    assert "kiln_submitted_total 1\n" in get(port, "/metrics")
    assert get(port, "/health") == "ok\n"
    events = [json.loads(line) for line in cluster.read_log().splitlines()]
    assert (events[-1]["event"], events[-1]["name"]) == ("job", 'a"\\x0ab')


def test_http_listens_everywhere_when_asked_and_idle_connections_keep_nobody_out(cluster):
    port = free_port()
    cluster.serve("--http", f"*:{port}")
    with contextlib.ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        with socket.create_connection(("127.0.0.1", port), timeout=8) as probe:  # Idle ones last 10 s.
            probe.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            assert b" 200 " in probe.recv(100)
    assert "HOST:PORT" in cluster.kiln("broker", "--store", "other", "--http", 70000, status=2)


def test_localhost_and_long_paths_are_endpoints(cluster, tmp_path):
    cluster.store = tmp_path / ("deep" * 30) / "store"
    named, beside = f"tcp://localhost:{free_port()}", f"ipc://{cluster.store}/../socket"
    cluster.serve("--listen", named, "--listen", beside)
    for endpoint in (named, beside, f"ipc://{cluster.store}/run/broker"):
        assert cluster.json("status", "--broker", endpoint)["jobs"]["queued"] == 0
        with Client(endpoint) as client:
            assert client.status()["jobs"]["queued"] == 0


def test_flags_for_a_service_are_obeyed_or_refused(cluster):
    assert "--store is empty" in cluster.kiln("list", "--store", "", status=2)
    assert "keys are for a broker" in cluster.kiln("list", "--store", "s", "--key", "a.key", status=2)
