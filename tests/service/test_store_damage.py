"""Damaged stores and blobs, backups as people make them, and clean-up beside other work."""

import fcntl
import os
import resource
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kiln_client import Client, KilnError
from support.cluster import kill, write_model


def copy_of(cluster, name):
    return shutil.copytree(cluster.store, cluster.folder / name, ignore=shutil.ignore_patterns("run"))


def overwrite_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[:8192] + b"\xa5" * (len(content) - 8192))


DAMAGE = {
    "cut short": lambda path: os.truncate(path, min(path.stat().st_size // 2, 12288)),
    "empty": lambda path: os.truncate(path, 0),
    "missing": os.unlink,
    "overwritten": overwrite_pages,
}


def test_a_damaged_file_is_a_clear_error_and_is_left_as_it_is(cluster):
    cluster.serve()
    cluster.submit("succeed")
    kill(cluster.broker)
    for name in ("queue.mdb", "blobs.mdb"):
        for words, damage in DAMAGE.items():
            store = copy_of(cluster, f"{name} {words}")
            damage(store / name)
            content = words != "missing" and (store / name).read_bytes()
            for command in (["store", "check"], ["broker"]):
                output = cluster.kiln(*command, "--store", store, status=3)
                assert "is damaged" in output and words in output.rpartition("is damaged")[2]
            assert content == ((store / name).exists() and (store / name).read_bytes())


def test_a_store_that_is_cut_short_under_its_broker_is_named(cluster):
    cluster.serve()
    job = cluster.submit("succeed")
    os.truncate(cluster.store / "queue.mdb", 0)
    cluster.start("logs", job.id)
    assert cluster.broker.wait(60) == 3 and "was cut short" in cluster.read_log()


def test_an_interrupted_backup_never_passes_for_a_store(cluster, tmp_path):
    cluster.serve()
    cluster.submit("succeed", model=write_model(tmp_path / "large.onnx", 2 << 20))

    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    cluster.kiln("store", "backup", "backup", "--store", cluster.store, preexec_fn=cap, status=3)
    assert not list(tmp_path.glob("*backup*"))

    (copy_of(cluster, "unstamped") / "FORMAT").unlink()
    (tmp_path / "killed/.kiln-partial").mkdir(parents=True)
    for folder in ("unstamped", "killed"):
        for command in (["broker"], ["list"], ["store", "check"]):
            assert "incomplete backup" in cluster.kiln(*command, "--store", folder, status=3)
        assert not (tmp_path / folder / "FORMAT").exists()
    assert "1 jobs" in cluster.kiln("store", "backup", "killed", "--store", cluster.store)


def test_a_sidecar_with_the_brokers_pid_backs_up_a_read_only_mount(cluster):
    apart = ("unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc")
    if subprocess.run([*apart, "mount", "--bind", "-r", cluster.folder, cluster.folder]).returncode:
        pytest.skip("there are no pid and mount namespaces")
    cluster.serve(prefix=apart)
    cluster.submit("succeed")
    protect = ("sh", "-c", 'mount --bind -r "$0" "$0" && exec "$@"')
    backup = ("store", "backup", "backup", "--store", cluster.store)
    assert "1 jobs" in cluster.kiln(*backup, prefix=(*apart, *protect, cluster.store))
    assert "1 jobs" in cluster.kiln("store", "check", "--store", cluster.store, prefix=apart)
    assert "1 jobs" in cluster.kiln(
        "store", "check", "--store", "backup", prefix=(*apart, *protect, "backup")
    )
    assert sorted(os.listdir(cluster.folder / "backup")) == ["FORMAT", "blobs.mdb", "queue.mdb"]
    kill(cluster.broker)


def damage_in_place(cluster, old, new):
    with (cluster.store / "blobs.mdb").open("r+b") as file:
        content, at = file.read(), -1
        assert old in content
        while (at := content.find(old, at + 1)) >= 0:
            os.pwrite(file.fileno(), new, at)


def test_a_damaged_result_names_its_jobs_and_heals(running, tmp_path):
    script = "succeed precious$((6 * 7))"
    jobs = [running.submit(script), running.submit("succeed sound")]
    for job in jobs:
        job.wait()
    damage_in_place(running, b"precious42", b"precious43")
    output = running.kiln("store", "check", "--store", running.store, status=3)
    assert (
        f"job {jobs[0].id} (relu): the blob of model.onnx is damaged" in output and jobs[1].id not in output
    )
    running.submit(script, no_cache=True).wait()
    assert jobs[0].fetch(tmp_path / "first").read_text() == "precious42"

    damage_in_place(running, b"precious42", b"precious44")
    assert "submit the job again" in running.kiln("fetch", jobs[0].id, "-o", "second", status=3)
    again = running.submit(script)
    again.wait()
    assert again.status()["attempts"] == 1 and again.fetch(tmp_path / "third").read_text() == "precious42"
    running.kiln("store", "check", "--store", running.store)


def test_a_damaged_input_fails_once_and_heals(running):
    script = running.script("succeed # precious")
    running.kiln("convert", running.model, "--samples", script, "-o", "first.onnx")
    damage_in_place(running, b"# precious", b"# ruined  ")
    running.kiln("convert", running.model, "--samples", script, "-o", "second.onnx", "--no-cache")

    damage_in_place(running, b"# precious", b"# ruined  ")
    job = running.client.submit(running.model, script, seed=1)
    with pytest.raises(KilnError, match="submit the job again"):
        job.wait()
    assert job.status()["attempts"] == 1
    assert running.client.submit(running.model, script, seed=1).wait()["verdict"] == "verified"


def test_gc_waits_for_a_reader_and_holds_nobody_up(running):
    with (running.store / "blobs.mdb").open("rb") as reader:
        fcntl.lockf(reader, fcntl.LOCK_SH)
        collecting = running.start("store", "gc")
        assert running.submit("succeed").wait()["verdict"] == "verified"
        assert collecting.poll() is None
    running.finish(collecting)


def test_gc_never_takes_the_files_of_a_job_that_it_races(running):
    is_over = threading.Event()

    def collect():
        with Client(running.endpoint) as client:
            while not is_over.is_set():
                client.connection.call("gc")

    with ThreadPoolExecutor() as pool:
        collectors = [pool.submit(collect) for _ in range(2)]
        try:
            for _ in range(25):  # Each takes up the files that the last one left to be collected.
                job = running.submit("succeed same")
                assert job.wait()["verdict"] == "verified" and job.status()["attempts"] <= 1
                running.client.connection.call("remove", job=job.id)
        finally:
            is_over.set()
    for collector in collectors:
        collector.result()
    running.kiln("store", "check", "--store", running.store)


def test_a_result_over_the_quota_is_computed_once(cluster):
    cluster.serve("--quota", "1M")
    cluster.start_worker()
    job = cluster.submit('succeed "$(yes | head -c 2000000)"')
    with pytest.raises(KilnError, match="--quota"):
        job.wait()
    assert job.status()["attempts"] == 1


def test_flags_of_other_actions_are_refused(cluster):
    assert "--older-than is for" in cluster.kiln("store", "gc", "--older-than", 1, status=2)
    assert "--broker does not" in cluster.kiln(
        "store", "check", "--store", "s", "--broker", "ipc://b", status=2
    )
