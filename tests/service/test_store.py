"""kiln store, and transfers that are cut short."""

import hashlib
import shutil

import msgpack
import pytest
from chaos import faults
from kiln_client import KilnError, Status
from support.cluster import kill, write_model


def test_files_are_stored_once_and_freed_with_their_last_job(running, tmp_path):
    model = write_model(tmp_path / "large.onnx", 2 << 20)
    jobs = [running.submit(f"succeed {index}", model=model) for index in range(2)]
    for job in jobs:
        running.kiln("wait", job.id)
    assert running.client.status()["store_bytes"] < 3 << 20
    running.kiln("store", "backup", "copy", "--store", running.store)

    running.kiln("store", "remove", jobs[0].id)
    assert running.json("store", "gc")["bytes"] < 1 << 20
    assert running.json("store", "remove", "--older-than", 0) == [jobs[1].id]
    kill(running.broker)  # Which drops the pins of the last transfers.
    running.serve()
    assert running.json("store", "gc")["bytes"] > 2 << 20
    assert running.json("store", "check", "--store", running.store)["blobs"] == 0

    running.kiln("fetch", "large", "-o", "kept.onnx", "--store", "copy")
    assert (tmp_path / "kept.onnx").read_text() == "1"
    again = running.submit("succeed 1", model=model)
    assert again.wait()["verdict"] == "verified" and not again.status()["cached"]


def test_an_upload_outlasts_clean_up_and_a_restart(cluster, tmp_path):
    call = cluster.serve().connection.call
    content = write_model(tmp_path / "m.onnx", 3 << 20).read_bytes()
    blob = {"hash": hashlib.sha256(content).hexdigest(), "size": len(content)}
    call("put", content[: 1 << 20], **blob)
    assert call("gc")[0]["blobs"] == 0
    kill(cluster.broker)
    cluster.serve()
    assert call("put", **blob)[0]["received"] == 1 << 20
    cluster.kiln("submit", "m.onnx", "--allow-unproven")
    assert call("put", **blob)[0]["received"] == len(content)


def test_a_fetch_outlasts_the_removal_of_its_job(running):
    job = running.submit("succeed precious")
    job.wait()
    call = running.client.connection.call
    (file,) = (f for f in msgpack.unpackb(call("job", job=job.id)[1])["files"] if f["path"] == "model.onnx")
    call("get", hash=file["hash"])
    call("remove", job=job.id)
    assert call("gc")[0]["blobs"] > 0
    assert call("get", hash=file["hash"])[1] == b"precious"


def test_damage_is_found_and_never_handed_out(running, tmp_path):
    job = running.submit("succeed precious$((6 * 7))")
    job.wait()
    shutil.copytree(running.store, tmp_path / "bad", ignore=shutil.ignore_patterns("run"))
    blobs = tmp_path / "bad/blobs.mdb"
    blobs.write_bytes(blobs.read_bytes().replace(b"precious42", b"precious43"))
    assert "does not match its hash" in running.kiln("store", "check", "--store", "bad", status=3)
    running.kiln("fetch", job.id, "-o", "m.onnx", "--store", "bad", status=3)
    assert not (tmp_path / "m.onnx").exists()


def test_the_quota_refuses_an_upload_with_the_cause(cluster, tmp_path):
    cluster.serve("--quota", "1M")
    model = write_model(tmp_path / "m.onnx", 2 << 20)
    assert "--quota" in cluster.kiln("submit", model, "--allow-unproven", status=3)
    job = cluster.submit("succeed")
    with pytest.raises(KilnError, match="cancel it first") as refusal:
        cluster.client.connection.call("remove", job=job.id)
    assert refusal.value.status == Status.USAGE


def test_random_kills_lose_nothing(cluster):
    faults.kills(cluster, job_count=24, kill_count=8)


def test_a_paused_broker_costs_no_attempt(cluster):
    faults.paused_broker(cluster, pause_count=1, lease_s=3)


@pytest.mark.parametrize("fault", ["full-disk", "partition", "sick-worker"])
def test_faults_in_a_namespace(fault):
    if reason := faults.why_no_namespace(fault):
        pytest.skip(reason)
    assert faults.run_in_namespace(fault) == 0
