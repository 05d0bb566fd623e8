"""Faults inflicted on a real broker and workers: `python -m chaos.faults kills|full-disk|partition`.

The last two run in namespaces of their own, where they can mount a small disk and cut a link.
"""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kiln_client import Client, KilnError, Status
from support.cluster import ROOT, Cluster, kill, until, write_model

UNSHARE = {
    "full-disk": ["unshare", "--map-root-user", "--mount"],
    "partition": ["unshare", "--map-root-user", "--net"],
}


def kills(cluster, job_count=500, kill_count=200, seed=0):
    """Kills the broker and the workers at random, while jobs are submitted and done."""
    chance = random.Random(seed)
    policy = ("--lease", 2, "--attempts", 100)
    cluster.serve(*policy)
    workers = [cluster.start_worker() for _ in range(3)]
    models = [write_model(cluster.folder / f"m{index}.onnx", index << 20) for index in range(3)]
    acknowledged, killed = [], []

    def submit_all():
        with Client(cluster.endpoint) as client:
            client.status()
            for index in range(job_count):
                until(lambda index=index: len(killed) * job_count >= (index - 8) * kill_count, 600)
                script = cluster.script(f"sleep 0.1; succeed {index}")
                acknowledged.append(client.submit(models[index % 3], script).id)

    with ThreadPoolExecutor() as pool:
        submitter = pool.submit(submit_all)
        while len(killed) < kill_count:
            until(lambda: len(acknowledged) * kill_count > len(killed) * job_count or submitter.done(), 600)
            time.sleep(chance.uniform(0, 0.4))
            killed.append(victim := chance.randrange(-1, len(workers)))
            if victim < 0:
                kill(cluster.broker)
                cluster.start_broker(*policy)
            else:
                kill(workers[victim])
                workers[victim] = cluster.start_worker()
        submitter.result()

    for index, job in enumerate(map(cluster.client.job, acknowledged)):
        assert job.wait(600)["verdict"] == "verified"
        assert job.fetch(cluster.folder / "result").read_text() == str(index)
    rows = cluster.json("list")
    assert sorted(row["job"] for row in rows) == sorted(acknowledged) and len(rows) == job_count
    log = cluster.read_log().splitlines()
    endings = [line.split()[2] for line in log if 'state="done"' in line]
    assert len(endings) == len(set(endings)), "a job ended twice"
    check = cluster.kiln("store", "check", "--store", cluster.store).strip()
    retried = sum(row["attempts"] > 1 for row in rows)
    return f"{kill_count} kills ({killed.count(-1)} of the broker); {retried} jobs retried; {check}"


def full_disk(cluster):
    """Uploads fill the disk, and then something else takes its last byte."""
    disk = cluster.folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=56m", "tmpfs", disk], check=True)
    try:
        cluster.store = disk / "store"
        cluster.serve()
        models = [write_model(cluster.folder / f"m{index}.onnx", 12 << 20) for index in range(2)]
        large = cluster.submit("succeed", model=models[0])
        assert "is full" in cluster.kiln("submit", models[1], "--allow-unproven", status=3)

        with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(1 << 16)):
                pass
        assert shutil.disk_usage(disk).free == 0
        assert cluster.json("status")["jobs"]["queued"] == 1
        assert cluster.json("cancel", large.id)["state"] == "cancelled"
        cluster.kiln("store", "remove", large.id)
        assert cluster.json("store", "gc")["bytes"] >= 12 << 20

        # With no room at all, a submit either fails with the cause or is kept.
        kept = [cluster.submit("succeed 0")]
        with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
            while filler.write(bytes(1 << 16)):
                pass
        try:
            while True:
                kept.append(cluster.submit("succeed 0", priority=-1))
        except KilnError as error:
            assert error.status in (Status.FULL, Status.IO), error
        assert cluster.json("status")["jobs"]["queued"] == len(kept)

        (disk / "filler").unlink()
        until((cluster.store / "ballast").exists)
        cluster.start_worker()
        assert cluster.submit("succeed 1", model=models[1]).wait()["verdict"] == "verified"
        assert all(job.wait()["verdict"] == "verified" for job in kept)
        return cluster.kiln("store", "check", "--store", cluster.store).strip()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def partition(cluster):
    """A worker in another network namespace is cut off in mid-job, and comes back."""

    def ip(words, prefix=()):
        subprocess.run([*prefix, "ip", *words.split()], check=True)

    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; cat"], stdin=-1, stdout=-1)
    holder.stdout.readline()
    there = ("nsenter", "--net", "--target", str(holder.pid))
    ip("link set lo up")
    ip(f"link add near type veth peer name far netns {holder.pid}")
    for device, number, prefix in (("near", 1, ()), ("far", 2, there)):
        ip(f"address add 192.0.2.{number}/24 dev {device}", prefix)
        ip(f"link set {device} up", prefix)

    for name in ("broker", "peer"):
        cluster.kiln("keygen", name)
    cluster.endpoint = "tcp://192.0.2.1:7410"
    lists = ("--key", "broker.key", "--clients", "peer.pub", "--workers", "peer.pub")
    policy = ("--lease", 2, "--attempts", 100)  # On a busy machine so short a lease runs out by itself.
    cluster.serve(*lists, *policy, keys=(cluster.folder / "peer.key", cluster.folder / "broker.pub"))
    keys = ("--key", "peer.key", "--broker-key", "broker.pub")
    remote = cluster.start_worker(*keys, prefix=there)
    job, gate = cluster.submit_gated("succeed $PPID")

    ip("link set far down", there)
    gate.touch()
    near = cluster.start_worker(*keys)
    job.wait()
    near.terminate()
    near.wait()
    ip("link set far up", there)
    later = cluster.submit("succeed $PPID")
    later.wait(120)
    assert job.fetch(cluster.folder / "first").read_text() == str(near.pid)
    assert later.fetch(cluster.folder / "second").read_text() == str(remote.pid)
    holder.communicate()
    return cluster.kiln("store", "check", "--store", cluster.store).strip()


def why_no_namespace(fault):
    trial = "mount -t tmpfs tmpfs /mnt" if fault == "full-disk" else "ip link add type veth"
    done = subprocess.run(["env", *UNSHARE[fault], "sh", "-c", trial], capture_output=True, text=True)
    return f"'{trial}' fails in a new namespace: {done.stderr.strip()}" if done.returncode else None


def run_in_namespace(fault):
    paths = os.pathsep.join(str(ROOT / each) for each in ("tests", "clients/python"))
    command = [*UNSHARE[fault], sys.executable, "-m", "chaos.faults", fault, "--inside"]
    return subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}).returncode


def main():
    faults = {"kills": kills, "full-disk": full_disk, "partition": partition}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=faults)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fault in UNSHARE and not arguments.inside:
        return why_no_namespace(arguments.fault) or run_in_namespace(arguments.fault)
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        print(f"{arguments.fault}: {faults[arguments.fault](cluster)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
