"""Opens stores of format 1, which the released Kiln wrote.

history.tar.xz has five jobs named "net": a verified one, a cache hit of it, a verified one on other
weights, a rejected one on a third set, and one that was running when the store was backed up.
"""

import itertools
import shutil
import signal
import tarfile

import pytest
from support.cluster import ROOT

FIXTURES = ROOT / "tests/fixtures/store-1"
LOCAL = ("--store", "store")


def unpack(name, folder):
    shutil.rmtree(folder / "store", ignore_errors=True)
    with tarfile.open(FIXTURES / name) as archive:
        archive.extractall(folder, filter="data")
    return state(folder / "store")


def state(store):
    return (store / "FORMAT").read_text(), (store / "queue.mdb").read_bytes()


def jobs(cluster):
    views = reversed(cluster.json("list", *LOCAL))
    return [(view.get("verdict", view["state"]), view.get("version"), view["attempts"]) for view in views]


HISTORY = [
    ("verified", 1, 1),
    ("verified", 1, 0),
    ("verified", 2, 1),
    ("rejected", None, 1),
    ("queued", None, 0),
]


def test_old_results_become_marked_versions(cluster, tmp_path):
    unpack("history.tar.xz", tmp_path)
    assert jobs(cluster) == HISTORY and state(cluster.store)[0] == "kiln-store 2\n"
    second, first = cluster.json("models", *LOCAL)
    report = cluster.json("report", "net@2", *LOCAL)
    assert second["source_hash"] == report["hashes"]["source"] != first["source_hash"]
    assert (second["error"], second["budget"], second["measure"]) == (report["error"], 0.1, "rel_l2")
    assert second["earlier_verifier"] and first["earlier_verifier"]
    assert "newer weights" in cluster.kiln("fetch", "net", *LOCAL, status=2)

    running, rejected, *_ = (view["job"] for view in cluster.json("list", *LOCAL))
    assert "attempt 1 on" in cluster.kiln("logs", rejected, *LOCAL)
    cluster.kiln("cancel", running, *LOCAL)
    cluster.kiln("store", "remove", running, rejected, first["job"], *LOCAL)
    assert "net@2 (earlier verifier)" in cluster.kiln("fetch", "net", *LOCAL)
    assert [row["source_hash"] for row in cluster.json("models", "net@1", *LOCAL)] == [first["source_hash"]]
    cluster.kiln("store", "check", *LOCAL)


def test_check_and_backup_leave_the_old_format_alone(cluster, tmp_path):
    before = unpack("store.tar.xz", tmp_path)
    assert cluster.json("store", "backup", "copy", *LOCAL)["jobs"] == 3
    assert state(cluster.store) == before and state(tmp_path / "copy")[0] == "kiln-store 1\n"
    assert [row["name"] for row in cluster.json("models", "--store", "copy")] == ["good"]


def test_a_damaged_store_is_refused_as_it_is(cluster, tmp_path):
    unpack("store.tar.xz", tmp_path)
    queue = cluster.store / "queue.mdb"
    queue.write_bytes(queue.read_bytes().replace(b"fp16\0\0\0", b"fp61\0\0\0"))
    before = state(cluster.store)
    assert "is damaged" in cluster.kiln("list", *LOCAL, status=3)
    assert state(cluster.store) == before


@pytest.mark.skipif(not shutil.which("strace"), reason="strace, which does the killing, is not installed")
def test_a_kill_at_any_write_leaves_it_whole_or_untouched(cluster, tmp_path):
    formats = set()
    for call in ("write", "pwrite64", "writev", "fsync", "fdatasync", "/^rename"):
        for count in itertools.count(1):
            before = unpack("history.tar.xz", tmp_path)
            killer = ("strace", "-o", "/dev/null", "-e", f"inject={call}:signal=KILL:when={count}")
            # The broker cannot listen there, so it ends of itself just after the migration.
            flags = (*LOCAL, "--listen", "nowhere")
            broker = cluster.start("broker", *flags, prefix=killer, env={"ASAN_OPTIONS": "detect_leaks=0"})
            broker.communicate(timeout=120)
            if broker.returncode != -signal.SIGKILL:
                assert broker.returncode == 2 and state(cluster.store)[0] == "kiln-store 2\n"
                break
            after = state(cluster.store)
            formats.add(after[0])
            assert after == before or after[0] == "kiln-store 2\n"
            cluster.kiln("store", "check", *LOCAL)
            assert jobs(cluster) == HISTORY
    assert len(formats) == 2
