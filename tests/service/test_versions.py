"""Versions, aliases and what a bare name means."""

import time

import msgpack
import pytest
from kiln_client import KilnError, Status
from support.cluster import kill, until
from support.versions import add, result


def fetched(cluster, *words):
    """What `kiln fetch` wrote, and the version that it said it was."""
    said = cluster.kiln("fetch", *words, "-o", "out.onnx")
    (line,) = (line for line in said.splitlines() if line.split()[:1] == ["version"])
    return (cluster.folder / "out.onnx").read_text(), line.split(None, 1)[1]


def doubt(cluster, *words):
    said = cluster.kiln("fetch", *words, "-o", "never.onnx", status=2)
    assert not (cluster.folder / "never.onnx").exists()
    return said


def numbers(cluster, *words):
    return [row["version"] for row in cluster.json("models", *words)]


def test_verified_results_are_numbered_for_good(running):
    unproven = 'succeed; report unproven "${hash%% *}"'
    jobs = [add(running, script) for script in (result("a"), "reject", unproven, result("b"))]
    assert [job.version for job in jobs] == [1, None, None, 2]
    assert add(running, result("c"), name="other").version == 1
    newest = running.json("models", "net")[0]
    expected = {"name": "net", "version": 2, "job": jobs[3].id, "aliases": [], "source_hash": "5e" * 32}
    expected |= {"precision": "int8", "target": "kiln", "measure": "rel_l2", "budget": 0.05, "error": 0.0125}
    expected |= {"speedup": 3.72, "stock_speedup": 0.99, "noisy": True, "converted_bytes": 107}
    assert newest | expected == newest and abs(newest["created_ms"] / 1000 - time.time()) < 600
    assert running.client.models() == running.json("models")
    row = running.kiln("models").splitlines()[1].split()
    assert row[:3] == ["net@2", "-", "verified"]
    assert (
        " ".join(row[5:])
        == "local 5e5e5e5e int8 kiln rel_l2 0.05 0.0125 3.72x (noisy) 0.99x (noisy) 107 B (107%)"
    )

    running.kiln("store", "remove", "--older-than", 0)
    kill(running.broker)
    running.serve()
    assert running.json("models") == [] and "has been removed" in doubt(running, "net@2")
    assert add(running, result("b")).version == 3
    assert "no model 'nett'" in running.kiln("models", "nett", status=2)


def test_the_same_work_has_one_version(running):
    first, repeat = add(running, result("$$")), add(running, result("$$"))
    assert (first.version, repeat.version) == (1, 1) and repeat.status()["cached"]
    content = fetched(running, "net@1")
    running.kiln("store", "remove", first.id)
    assert fetched(running, "net@1") == content and add(running, result("$$")).version == 1
    assert add(running, result("$$"), no_cache=True).version == 2
    assert len(running.json("store", "remove", "net@1")) == 2 and numbers(running) == [2]


def test_the_same_work_on_two_workers_at_once_has_one_version(running, tmp_path):
    running.start_worker()
    script = f"progress 0.5 gated; await '{tmp_path / 'go'}'; {result('$$')}"
    jobs = [running.submit(script) for _ in range(2)]
    until(lambda: all(job.status().get("stage") == "gated" for job in jobs))
    (tmp_path / "go").touch()
    assert jobs[0].wait() == jobs[1].wait() and [job.version for job in jobs] == [1, 1]


def test_an_alias_moves_and_keeps_its_version(running):
    first, second, bad = add(running, result("a")), add(running, result("b")), add(running, "reject")
    assert "net@live is version 1" in running.kiln("alias", "net@live", 1)
    assert fetched(running, "net@live") == ("a", "net@1")
    for victim in (first.id, "net@1"):
        assert "net@live names" in running.kiln("store", "remove", victim, status=2)
    assert "not verified" in running.kiln("alias", "net@live", bad.id, status=2)
    for words in (
        ("net@live", 3),
        ("net@live", 0),
        ("net@7", 1),
        ("net@a b", 1),
        ("nett@live", 1),
        ("net", 1),
    ):
        running.kiln("alias", *words, status=2)

    running.kiln("alias", "net@next", second.id)
    assert "it was version 1" in running.kiln("alias", "net@live", "next")
    assert "alias live taken from version 1 by local" in running.kiln("logs", "net@1")
    assert "kept 1 jobs" in running.kiln("store", "remove", "--older-than", 0)
    kill(running.broker)
    running.serve()
    running.kiln("store", "gc")
    assert fetched(running, "net@live") == ("b", "net@2")
    assert [row["aliases"] for row in running.json("models", "net@next")] == [["live", "next"]]
    running.kiln("alias", "net@live", "--delete")
    running.kiln("alias", "net@live", "--delete", status=2)
    assert [row["alias"] for row in running.json("alias", "net")] == ["next"]
    assert "no alias 'live'" in doubt(running, "net@live")
    running.kiln("store", "check", "--store", running.store)


@pytest.mark.parametrize(
    ("other", "shown", "flags"),
    [
        ({"graph": "h"}, "(graph h)", None),
        ({"graph": None, "size": 200}, "(graph unknown)", None),
        ({"precision": "fp8"}, "(precision fp8)", ("--precision", "int8")),
        ({"target": {"name": "openvino"}}, "(target openvino)", ("--target", "kiln")),
        ({"measure": "top1"}, "(measure top1)", ("--metric", "rel_l2")),
        ({"budget": 5}, "(budget 5)", ("--max-error", "5e-2")),
    ],
)
def test_a_name_with_unlike_versions_is_in_doubt(running, other, shown, flags):
    add(running, result("old"))
    add(running, result("new"))
    assert fetched(running, "net") == ("new", "net@2")
    add(running, result("trial", **other))
    said = doubt(running, "net")
    assert f"net@3 {shown}, net@2 (" in said and "net@1" not in said
    if flags:
        assert flags[0] in said and fetched(running, "net", *flags) == ("new", "net@2")
        assert "does not fit" in doubt(running, "net@3", *flags)
    running.kiln("alias", "net@default", 1)
    assert fetched(running, "net") == ("old", "net@1")


def test_a_job_of_automatic_precision_goes_by_what_it_asked_for_and_what_it_got(running):
    add(running, result("a", precision="fp16"), precision="auto")
    add(running, result("b"))
    for precision in ("auto", "fp16"):
        assert fetched(running, "net", "--precision", precision) == ("a", "net@1")


def test_newer_weights_without_a_version_put_a_name_in_doubt(running):
    add(running, result("a"))
    add(running, "reject")  # Of the same weights.
    assert fetched(running, "net") == ("a", "net@1")
    for script, standing in (("reject", "rejected"), ("refuse 2 no", "failed")):
        job = add(running, script, weights="second")
        assert f"job {job.id} ({standing}). Name net@1" in doubt(running, "net")
    add(running, result("again"))
    assert "newer weights" in doubt(running, "net")
    add(running, result("b"), weights="third")
    assert fetched(running, "net") == ("b", "net@3")

    add(running, result("half", precision="fp16"), weights="fourth")
    assert "newer weights" in doubt(running, "net", "--precision", "int8")
    running.kiln("alias", "net@default", 3)
    assert fetched(running, "net") == ("b", "net@3")
    assert fetched(running, "net", "--precision", "fp16") == ("half", "net@4")


def test_older_weights_that_finish_last_put_a_name_in_doubt(running):
    slow, gate = running.submit_gated(result("old"), name="net")
    running.start_worker()
    add(running, result("new"))
    gate.touch()
    slow.wait()
    assert "net@1 was submitted after it" in doubt(running, "net")


def test_a_name_is_never_a_job_or_another_models_alias(running):
    job = add(running, result("a"))
    running.kiln("alias", "net@live", 1)
    add(running, "reject", name=job.id[:4])
    assert "has no verified version" in doubt(running, job.id[:4])
    assert fetched(running, job.id[:5]) == ("a", "net@1")
    add(running, result("impostor"), name="net@live")
    add(running, result("c"), name="a@b\n")
    assert fetched(running, "net@live") == ("a", "net@1")
    assert fetched(running, "net@live@1")[0] == "impostor"
    assert fetched(running, "a@b\n") == fetched(running, "a@b\\x0a@1") == ("c", "a@b\\x0a@1")
    assert numbers(running, "a@b\n") == [1]


def test_the_earlier_verifier_is_marked_never_cached_and_refused(running, tmp_path):
    old = result("a", verifier=None)
    assert [add(running, old).version, add(running, old).version] == [1, 2]
    assert fetched(running, "net") == ("a", "net@2 (earlier verifier)")
    for words in (("models",), ("list",), ("status", "net@1"), ("alias", "net@live", 1)):
        assert "earlier verifier" in running.kiln(*words)
    with pytest.warns(UserWarning, match="earlier verifier"):
        running.client.fetch("net@1", tmp_path / "out.onnx")

    worker = {"worker": "1" * 16, "platform": "2" * 16, "device": "cpu", "precisions": ["int8"]}
    with pytest.raises(KilnError, match="verifier 1 .* upgrade Kiln on the worker") as refusal:
        running.client.connection.call("lease", **worker)
    assert refusal.value.status == Status.DENIED


def test_python_does_what_the_commands_do(running, tmp_path):
    client, out = running.client, tmp_path / "out.onnx"
    add(running, result("a"))
    job = add(running, result("b", budget=5))
    with pytest.raises(KilnError, match="different kinds"):
        client.fetch("net", out)
    assert client.fetch("net", out, max_error=0.05).version == 1 and out.read_text() == "a"
    assert client.alias("net@live", 1)["previous"] == 0 and client.alias("net@live", job)["previous"] == 1
    assert client.fetch("net@live", out).version == 2 and out.read_text() == "b"
    assert [(row["alias"], row["version"]) for row in client.aliases("net")] == [("live", 2)]
    assert client.delete_alias("net@live")["previous"] == 2 and client.aliases("net") == []


def test_a_long_list_comes_in_pages_and_is_shown_in_brief(cluster):
    call = cluster.serve().connection.call
    empty = {"size": 0, "hash": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}
    files = [empty | {"path": path} for path in ("report.json", "model.onnx")]
    worker = {
        "worker": "1" * 16,
        "platform": "2" * 16,
        "device": "cpu",
        "precisions": ["int8"],
        "verifier": 2,
    }
    for index in range(210):
        spec = {"name": "cab"[index % 3], "model": "model.onnx", "files": files}
        call("submit", msgpack.packb(spec), job=f"{index:016x}")
        lease = call("lease", **worker)[0]["lease"]
        call("finish", msgpack.packb({"verdict": "verified", "files": files}), lease=lease, **worker)
    for version in range(1, 71):
        cluster.client.alias(f"a@v{version}", version)

    rows, page = [], {"more": True}
    while page["more"]:
        after = {key: rows[-1][key] for key in ("name", "version")} if rows else {}
        page, _ = call("models", limit=50, after=after)
        rows += page["versions"]
    assert [(row["name"], row["version"]) for row in rows] == [
        (n, v) for n in "abc" for v in range(70, 0, -1)
    ]
    assert cluster.json("models") == rows and numbers(cluster, "b", "--limit", 2) == [70, 69]
    *table, note = cluster.kiln("models").splitlines()
    assert [line.split()[0] for line in table[-3:]] == ["a@1", "b@70", "c@70"]
    assert note.startswith("72 of 210 versions")
