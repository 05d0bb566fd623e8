"""Keeps every thread busy at once. `make test-threads` runs these under ThreadSanitizer."""

import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from kiln_client import Client
from support import kiln
from support.cluster import free_port, write_model
from support.graphs import Graph, encoder, random_feeds


def test_a_broker_serves_transfers_jobs_clean_ups_and_metrics_at_once(cluster, tmp_path):
    port = free_port()
    client = cluster.serve("--http", port)
    cluster.start_worker()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def convert(name, script):
        with Client(cluster.endpoint) as own:
            job = own.submit(write_model(tmp_path / f"{name}.onnx", 3 << 20), script)
            job.wait(120)
            return job.fetch(tmp_path / f"{name}.out").read_text()

    chatter = "for i in 1 2 3 4 5; do echo line $i >&2; progress 0.$i step$i; sleep 0.05; done"
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(convert, name, cluster.script(f"{chatter}; succeed {name}")) for name in "abc"]
        while not all(result.done() for result in results):
            assert b"kiln_jobs" in opener.open(f"http://127.0.0.1:{port}/metrics").read()
            assert client.connection.call("gc")[0]["blobs"] == 0
    assert [result.result() for result in results] == list("abc")


def convolutions():
    g = Graph()
    x = g.Relu(g.Conv(g.input("x", ["batch", 16, 32, 32]), g.weight(32, 16, 3, 3), pads=[1] * 4))
    g.output(g.Conv(x, g.weight(32, 32, 1, 1)), ["batch", 32, 32, 32])
    return g.model()


@pytest.mark.parametrize(
    ("make", "flags", "ops"),
    [
        (encoder, "--precision int8", {"QuantLinear", "Attention", "Norm"}),
        (convolutions, "--precision int16", {"IntConv"}),
        (convolutions, "--scaling row", {"PatchConv"}),
    ],
)
def test_the_provider_is_right_on_two_threads(tmp_path, make, flags, ops):
    model = make()
    feeds = random_feeds(model, 10, batch=2, length=160)
    done = kiln.convert(tmp_path, model, feeds, *flags.split(), "--goal", "size", "--threads", 2)
    assert done.verdict == "verified", done.stderr
    assert ops <= set(done.report["ops"])
