"""Measures the broker: durable submits, a deep queue, restart, upload, status latency and memory,
and `kiln models` on a large store."""

import argparse
import hashlib
import os
import secrets
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import msgpack
import numpy as np
import zmq
from kiln_client import Connection
from kiln_client.connection import CHUNK_BYTES, describe
from support.cluster import ROOT, Cluster, kill, until


def connect(endpoint, keys=None):
    socket = zmq.Context.instance().socket(zmq.DEALER)
    socket.linger, socket.rcvtimeo = 0, 120_000
    if keys:
        secret, broker = (Path(path).read_text().split()[1].encode() for path in keys)
        socket.curve_secretkey, socket.curve_serverkey = secret, broker
        socket.curve_publickey = zmq.curve_public(secret)
    socket.connect(endpoint)
    return socket


def send(socket, op, payload=None, **fields):
    control = msgpack.packb({"v": 1, "id": 1, "op": op, **fields})
    socket.send_multipart([control, payload] if payload else [control], copy=False)


def pipeline(socket, count, window, send_one, between=lambda: None):
    """Keeps `window` requests in flight, and returns how many were answered a second."""
    began = time.perf_counter()
    for index in range(count + window):
        if index >= window:
            reply = msgpack.unpackb(socket.recv_multipart()[0])
            assert "error" not in reply, reply
        if index < count:
            send_one(index)
        if index % 512 == 0:
            between()
    return count / (time.perf_counter() - began)


class IdleWorkers:
    """Workers that ask for jobs as real ones do, but that none of the queued jobs fit."""

    def __init__(self, endpoint, count):
        self.poller = zmq.Poller()
        self.ids = {connect(endpoint): secrets.token_hex(8) for _ in range(count)}
        for socket in self.ids:
            self.poller.register(socket, zmq.POLLIN)
            self.ask(socket)

    def ask(self, socket):
        profile = {"platform": "0" * 16, "device": "cpu", "precisions": ["fp32", "fp16", "bf16", "fp8"]}
        send(socket, "lease", worker=self.ids[socket], description="idle", verifier=2, **profile)

    def renew(self):
        for socket, _ in self.poller.poll(0):
            socket.recv()
            self.ask(socket)


def heap_mb(process):
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) * 1024 / 1e6


def upload(endpoint, keys, size_mib):
    """Returns MiB/s, and when it began."""
    chunk, digest = os.urandom(CHUNK_BYTES), hashlib.sha256()
    for _ in range(size_mib):
        digest.update(chunk)
    socket, blob = connect(endpoint, keys), {"hash": digest.hexdigest(), "size": size_mib * CHUNK_BYTES}
    began = time.monotonic()
    rate = pipeline(socket, size_mib, 8, lambda i: send(socket, "put", chunk, offset=i * CHUNK_BYTES, **blob))
    return rate, began


def measure_upload(cluster, endpoint, keys, size_mib, heaps):
    connection, latencies = Connection(endpoint, *(keys or ())), []
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        uploading = pool.submit(upload, endpoint, keys, size_mib)
        while not uploading.done():
            asked = time.monotonic()
            connection.call("status")
            latencies.append((asked, time.monotonic() - asked))
            heaps.append(heap_mb(cluster.broker))
            time.sleep(0.01)
    rate, began = uploading.result()
    connection.close()
    return rate, 1000 * np.percentile([took for asked, took in latencies if asked >= began], 99)


def show(what, value, unit, target):
    print(f"{what:<58}{value:>10.1f} {unit:<6} target {target}", flush=True)


def measure(cluster, job_count, worker_count, size_mib):
    for name in ("broker", "peer"):
        cluster.kiln("keygen", name)
    keys = (cluster.folder / "peer.key", cluster.folder / "broker.pub")
    flags = ("--key", "broker.key", "--clients", "peer.pub", "--workers", "peer.pub")
    cluster.serve(*flags, keys=keys)
    local = f"ipc://{cluster.store}/run/broker"
    file = describe(cluster.model, "model/relu.onnx")
    cluster.client.connection.upload(file, cluster.model)
    socket, heaps = connect(local), []

    def submit(index):
        spec = {"name": f"model-{index}", "model": file["path"], "files": [file]}
        send(socket, "submit", msgpack.packb(spec), job=secrets.token_hex(8))

    timed = job_count // 10
    show("durable submits, 64 in flight", pipeline(socket, timed, 64, submit), "/s", "3000")
    pipeline(socket, job_count - timed, 64, submit)
    workers = IdleWorkers(local, worker_count)
    until(lambda: workers.renew() or len(cluster.client.status()["workers"]) == worker_count)
    rate = pipeline(socket, timed, 64, submit, workers.renew)
    assert len(cluster.client.status()["workers"]) == worker_count
    show(f"the same, with {job_count} jobs queued and {worker_count} workers", rate, "/s", "3000")
    heaps.append(heap_mb(cluster.broker))
    for each in (socket, *workers.ids):
        each.close()

    kill(cluster.broker)
    began = time.perf_counter()
    cluster.start_broker(*flags)
    connection = connect(local)
    send(connection, "status")
    assert msgpack.unpackb(connection.recv())["jobs"]["queued"] == job_count + timed
    show("restart after kill -9, until status answers", 1000 * (time.perf_counter() - began), "ms", "2000")
    connection.close()

    routes = (("ipc", local, None, 150, 25), ("CURVE", cluster.endpoint, keys, 80, 100))
    for name, endpoint, route_keys, least_rate, most_ms in routes:
        rate, p99_ms = measure_upload(cluster, endpoint, route_keys, size_mib, heaps)
        show(f"upload of {size_mib} MiB over {name}", rate, "MiB/s", least_rate)
        show("status p99 meanwhile", p99_ms, "ms", most_ms)
    show("broker's heap at its largest", max(heaps), "MB", "200")


def make_versions(cluster, count, model_count, batch=64):
    """Plays the workers too, which hand in a real report. Returns how many jobs ended a second."""
    report = describe(ROOT / "tests/fixtures/store-2/report.json", "report.json")
    model = describe(cluster.model, "model.onnx")
    cluster.client.connection.upload(report, ROOT / "tests/fixtures/store-2/report.json")
    cluster.client.connection.upload(model, cluster.model)
    outcome = msgpack.packb({"verdict": "verified", "files": [report, model]})
    profile = {"platform": "0" * 16, "device": "cpu", "precisions": ["int8"], "verifier": 2}
    socket = connect(f"ipc://{cluster.store}/run/broker")

    def replies(count):
        found = [msgpack.unpackb(socket.recv_multipart()[0]) for _ in range(count)]
        assert not any("error" in reply for reply in found), found
        return found

    began = time.perf_counter()
    for first in range(0, count, batch):
        workers = [f"{index:016x}" for index in range(min(batch, count - first))]
        for index in range(first, first + len(workers)):
            spec = {"name": f"model-{index % model_count}", "model": "model.onnx", "files": [model]}
            send(socket, "submit", msgpack.packb(spec), job=secrets.token_hex(8))
        replies(len(workers))
        for worker in workers:
            send(socket, "lease", worker=worker, **profile)
        for worker, grant in zip(workers, replies(len(workers)), strict=True):
            send(socket, "finish", outcome, worker=worker, lease=grant["lease"], **profile)
        replies(len(workers))
    socket.close()
    return count / (time.perf_counter() - began)


def time_command_ms(cluster, *words, repeats=5):
    """The median, from the start of the process to its end."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        cluster.kiln(*words)
        times.append(1000 * (time.perf_counter() - began))
    return float(np.median(times))


def measure_versions(cluster, count):
    client, model_count = cluster.serve(), max(1, count // 100)
    show("jobs submitted, leased and verified", make_versions(cluster, count, model_count), "/s", "none")
    for index in range(model_count):
        client.alias(f"model-{index}@production", 1)
    assert client.connection.call("models", limit=1)[0]["total"] == count
    for words in (("models",), ("models", "model-0"), ("models", "model-0", "--json"), ("report", "model-0")):
        show(f"kiln {' '.join(words)}, on {count} versions", time_command_ms(cluster, *words), "ms", "200")
    every = time_command_ms(cluster, "models", "--json", repeats=1)
    show("kiln models --json, which prints them all", every, "ms", "none")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--versions", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--upload-mib", type=int, default=2048)
    parser.add_argument("--folder", help="where to put the store: a real disk (default: $TMPDIR)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, Cluster(folder) as cluster:
        measure(cluster, arguments.jobs, arguments.workers, arguments.upload_mib)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, Cluster(folder) as cluster:
        measure_versions(cluster, arguments.versions)


if __name__ == "__main__":
    main()
