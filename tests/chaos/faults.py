"""Faults inflicted on a real broker and workers: `python -m chaos.faults FAULT`.

Some run in namespaces of their own, where they can mount a small disk or cut a link.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kiln_client import Client, KilnError, Status
from support.cluster import ROOT, Cluster, free_port, kill, until, write_model

UNSHARE = {
    "full-disk": ["unshare", "--map-root-user", "--mount"],
    "sick-worker": ["unshare", "--map-root-user", "--mount"],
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


@contextlib.contextmanager
def small_disk(path, size):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def fill(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while filler.write(bytes(1 << 16)):
            pass
    assert shutil.disk_usage(disk).free == 0


def health(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(f"http://127.0.0.1:{port}/health").status
    except urllib.error.HTTPError as error:
        return error.code
    except urllib.error.URLError:
        return None


def full_disk(cluster):
    """Uploads fill the disk, and then something else takes its last byte."""
    with small_disk(cluster.folder / "disk", "56m") as disk:
        cluster.store, port = disk / "store", free_port()
        cluster.start_broker("--http", port, "--log", "none")
        until(lambda: health(port) == 200)
        cluster.client = Client(cluster.endpoint)
        models = [write_model(cluster.folder / f"m{index}.onnx", 12 << 20) for index in range(2)]
        large = cluster.submit("succeed", model=models[0])
        assert "is full" in cluster.kiln("submit", models[1], "--allow-unproven", status=3)

        fill(disk)
        assert cluster.json("status")["jobs"]["queued"] == 1
        assert cluster.json("cancel", large.id)["state"] == "cancelled"
        cluster.kiln("store", "remove", large.id)
        assert cluster.json("store", "gc")["bytes"] >= 12 << 20
        assert shutil.disk_usage(disk).free >= 8 << 20  # The ballast may have taken 4 MiB again.

        (disk / "filler").unlink()
        kept = [cluster.submit("succeed 0")]
        fill(disk)
        try:  # With no room at all, a submit either fails with the cause or is kept.
            while True:
                kept.append(cluster.submit("succeed 0", priority=-1))
        except KilnError as error:
            assert error.status in (Status.FULL, Status.IO), error
        assert cluster.json("status")["jobs"]["queued"] == len(kept)
        until(lambda: health(port) == 503)

        (disk / "filler").unlink()
        until(lambda: health(port) == 200 and (cluster.store / "ballast").exists())
        for job in kept[1:-1]:
            job.cancel()
        cluster.start_worker()
        assert cluster.submit("succeed 1", model=models[1]).wait()["verdict"] == "verified"
        assert all(job.wait()["verdict"] == "verified" for job in (kept[0], kept[-1]))

        # A result that finds the disk full is kept until there is room.
        job, gate = cluster.submit_gated('succeed "$(yes | head -c 2000000)"')
        with (disk / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - (1 << 20))
        gate.touch()
        until(lambda: job.status().get("stage") == "waiting for the store")
        (disk / "filler").unlink()
        assert job.wait()["verdict"] == "verified" and job.status()["attempts"] == 1
        return cluster.kiln("store", "check", "--store", cluster.store).strip()


def sick_worker(cluster, job_count=30):
    """One of two workers finds its disk full, in mid-job and at a job's start, and recovers."""

    def sickness():
        return next((each["sick"] for each in cluster.client.status()["workers"] if "sick" in each), "")

    with small_disk(cluster.folder / "disk", "16m") as disk:
        cluster.serve("--attempts", 1)
        sick = cluster.start_worker("--scratch", disk)
        first, gate = cluster.submit_gated("succeed $PPID")
        fill(disk)
        gate.touch()
        assert "disk is full" in until(sickness) and "disk is full" in cluster.kiln("status")
        jobs = [first, *(cluster.submit(f"succeed {index}") for index in range(job_count - 1))]
        cluster.start_worker("--scratch", disk)
        until(lambda: sum("sick" in each for each in cluster.client.status()["workers"]) == 2)

        healthy = cluster.start_worker()
        assert all(job.wait()["verdict"] == "verified" for job in jobs)
        assert first.fetch(cluster.folder / "first").read_text() == str(healthy.pid)
        healthy.terminate()
        healthy.wait()
        (disk / "filler").unlink()
        assert cluster.submit("succeed again").wait()["verdict"] == "verified"
        until(lambda: not sickness())
        assert sick.poll() is None
        return f"{job_count} jobs, each verified at its one attempt"


def paused_broker(cluster, pause_count=5, lease_s=2):
    """The broker is stopped for longer than a lease, and sometimes so long that workers reconnect."""
    cluster.serve("--lease", lease_s, "--attempts", 1)
    for _ in range(3):
        cluster.start_worker()
    running = [cluster.submit_gated(f"succeed {index}") for index in range(3)]
    for pause in range(pause_count):
        cluster.broker.send_signal(signal.SIGSTOP)
        time.sleep(lease_s + 0.5 + 2 * pause)
        cluster.broker.send_signal(signal.SIGCONT)
        until(lambda: max(each["silent_ms"] for each in cluster.client.status()["workers"]) < 200)
    for job, gate in running:
        gate.touch()
        assert job.wait()["verdict"] == "verified"
    return f"{pause_count} pauses cost no attempt"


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
    trial = "mount -t tmpfs tmpfs /mnt" if "--mount" in UNSHARE[fault] else "ip link add type veth"
    done = subprocess.run(["env", *UNSHARE[fault], "sh", "-c", trial], capture_output=True, text=True)
    return f"'{trial}' fails in a new namespace: {done.stderr.strip()}" if done.returncode else None


def run_in_namespace(fault):
    paths = os.pathsep.join(str(ROOT / each) for each in ("tests", "clients/python"))
    command = [*UNSHARE[fault], sys.executable, "-m", "chaos.faults", fault, "--inside"]
    return subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}).returncode


def main():
    faults = {"kills": kills, "full-disk": full_disk, "partition": partition}
    faults |= {"sick-worker": sick_worker, "paused-broker": paused_broker}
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
