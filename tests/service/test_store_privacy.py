"""A store is its owner's alone, and keeps nothing of what was removed."""

import os
import random
import stat

from support.cluster import kill


def open_to_others(folder):
    paths = [folder, *folder.iterdir()]
    return [path.name for path in paths if path.stat().st_mode & 0o077]


def test_stores_and_backups_are_private_whatever_the_umask(cluster, tmp_path):
    cluster.serve(umask=0)
    (tmp_path / "existing").mkdir(0o755)
    for name in ("new", "existing"):
        cluster.kiln("store", "backup", name, "--store", cluster.store, umask=0)
        assert not open_to_others(tmp_path / name)
    assert not open_to_others(cluster.store)

    kill(cluster.broker)
    for path in (cluster.store, *cluster.store.iterdir()):
        path.chmod(0o755)
    cluster.kiln("list", "--store", cluster.store)
    assert not open_to_others(cluster.store)


def test_a_folder_that_holds_other_things_keeps_its_mode(cluster, tmp_path):
    cluster.store = tmp_path / "shared"
    cluster.store.mkdir()
    cluster.store.chmod(0o755)
    (cluster.store / "notes.txt").touch()
    (cluster.store / "notes.txt").chmod(0o644)
    cluster.serve()
    assert stat.S_IMODE(cluster.store.stat().st_mode) == 0o755
    assert open_to_others(cluster.store) == ["shared", "notes.txt"]


def test_nothing_of_a_removed_job_remains_after_gc(running):
    """Small files share pages, which are split and merged; large ones have pages of their own."""
    chance = random.Random(0)
    jobs = {}
    for size in [*(chance.randrange(1, 90) for _ in range(24)), 150, 4000, 80000]:
        secret = chance.randbytes(8).hex()
        jobs[secret] = running.submit(f"echo {secret}; succeed # {secret * size}")
    for job in jobs.values():
        job.wait()

    def remaining():
        content = b"".join(path.read_bytes() for path in running.store.iterdir() if path.is_file())
        return {secret for secret in jobs if secret.encode() in content}

    assert remaining() == set(jobs)
    kept = set(list(jobs)[1:-3:3])
    running.kiln("store", "remove", *(job.id for secret, job in jobs.items() if secret not in kept))
    before = os.stat(running.store / "blobs.mdb").st_blocks
    running.kiln("store", "gc")
    assert remaining() == kept
    assert os.stat(running.store / "blobs.mdb").st_blocks < before
    running.kiln("store", "check", "--store", running.store)
    assert running.submit("succeed more").wait()["verdict"] == "verified"
