"""libzmq blocks on a socket monitor that nobody reads. Each case runs in a process of its own."""

import os
import subprocess
import sys

from support.cluster import ROOT, kill


def start_python(cluster, code):
    prologue = f"import gc, kiln_client\nendpoint = {cluster.endpoint!r}\n"
    process = subprocess.Popen(
        [sys.executable, "-uc", prologue + code],
        env=os.environ | {"PYTHONPATH": str(ROOT / "clients/python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert process.stdout.readline() == "ready\n"
    return process


def finish(process):
    try:
        assert process.communicate("\n", timeout=60)[0] == "done\n"
    finally:
        kill(process)


def test_a_dropped_client_does_not_wedge_later_ones(cluster):
    cluster.serve()
    code = """
for index in range(20):
    client = kiln_client.Client(endpoint)
    client.cycle = client  # The collector then takes its sockets in any order.
    if index % 2:
        client.status()
del client
gc.collect()
input("ready\\n")
kiln_client.Client(endpoint).status()
print("done")"""
    process = start_python(cluster, code)
    kill(cluster.broker)
    cluster.serve()
    finish(process)


def test_an_idle_client_makes_no_handshakes_to_fail(cluster):
    cluster.serve()
    code = """
import select, socket, urllib.parse
client = kiln_client.Client(endpoint)
client.status()
input("ready\\n")
with socket.create_server(("127.0.0.1", urllib.parse.urlsplit(endpoint).port)) as tunnel:
    assert not select.select([tunnel], [], [], 1)[0]
client.close()
print("done")"""
    process = start_python(cluster, code)
    kill(cluster.broker)
    finish(process)
