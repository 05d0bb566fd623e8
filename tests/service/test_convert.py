"""The command on its own, with real conversions: its local service and its flags."""

import contextlib
import fcntl
import json
import os
import signal
from pathlib import Path

import onnx
import pytest
from support.cluster import is_running, until
from support.graphs import mlp, random_feeds, save_feeds, save_model

LOCAL = {"KILN_BROKER": ""}
QUICK = ("--goal", "size", "--threads", 1)


@pytest.fixture
def samples(tmp_path):
    save_model(mlp(), tmp_path / "net/model.onnx", external_data=True)
    return "--samples", save_feeds(random_feeds(mlp(), 32), tmp_path / "net/samples")


def test_each_precision_gets_its_files_and_nothing_is_left_behind(cluster, samples, tmp_path):
    outputs = ("--precision", "int8,fp16", "-o", "out.onnx", "--report", "out.json")
    cluster.kiln("convert", "net/model.onnx", *samples, *QUICK, *outputs, env=LOCAL)
    for precision in ("int8", "fp16"):
        report = json.loads((tmp_path / f"out.{precision}.json").read_text())
        assert (report["precision"], report["verdict"]) == (precision, "verified")
        assert (tmp_path / f"out.{precision}.onnx").exists()
    assert not os.listdir(tmp_path / "tmp")


ENDLESS = """
<ir_version: 10, opset_import: ["" : 21]>
endless (float[1] x) => (float[1] y) {
    yes = Constant <value = bool {1}> ()
    y = Loop ("", yes, x) <body = turn (int64 i, bool more, float[1] a) => (bool again, float[1] b) {
        again = Identity (more)
        b = Neg (a)
    }>
}"""


def children_of(process):
    """Empty while its threads come and go."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        lists = Path(f"/proc/{process.pid}/task").glob("*/children")
        return [int(pid) for each in lists for pid in each.read_text().split()]
    return []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_conversion_dies_with_its_command(cluster, tmp_path, number):
    onnx.save(onnx.parser.parse_model(ENDLESS), tmp_path / "endless.onnx")
    command = cluster.start("convert", "endless.onnx", "--allow-unproven", *QUICK, env=LOCAL)
    (child,) = until(lambda: children_of(command))
    command.send_signal(number)
    cluster.finish(command, -number)
    until(lambda: not is_running(child))
    assert number == signal.SIGKILL or not os.listdir(tmp_path / "tmp")


def test_timing_waits_for_the_device(cluster, samples):
    path = Path(f"/tmp/kiln-timing-{os.geteuid()}-cpu.lock")

    def is_waiting():
        assert command.poll() is None, "it was timed while the device was taken"
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            files = (each for child in children_of(command) for each in Path(f"/proc/{child}/fd").iterdir())
            return any(each.readlink() == path for each in files)

    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        command = cluster.start("convert", "net/model.onnx", *samples, *QUICK, env=LOCAL)
        until(is_waiting)
    assert "verified" in cluster.finish(command)


def test_a_hub_caches_links_are_followed(running, samples, tmp_path):
    snapshot, blobs = tmp_path / "models--a--b/snapshots/1", tmp_path / "models--a--b/blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    contents = b""
    for index, file in enumerate(sorted((tmp_path / "net").glob("*.*"))):
        contents += file.rename(blobs / str(index)).read_bytes()
        (snapshot / file.name).symlink_to(f"../../blobs/{index}")
    script = running.script('succeed "$(cat model/* | wc -c)"')
    running.kiln("convert", snapshot / "model.onnx", "--samples", script, "-o", "size")
    assert index > 0 and (tmp_path / "size").read_text() == str(len(contents))


def test_commands_share_a_store_and_outlive_its_broker(cluster, samples, tmp_path):
    cluster.store = tmp_path / ("long" * 30)
    cluster.serve()
    convert = ("convert", "net/model.onnx", *samples, *QUICK, "--store", cluster.store)
    commands = [cluster.start(*convert, "--seed", seed, "-o", f"{seed}.onnx") for seed in range(3)]
    until(lambda: "running" in cluster.read_log())
    cluster.broker.send_signal(signal.SIGKILL)
    for command in commands:
        assert "verified" in cluster.finish(command)
    assert [row["attempts"] for row in cluster.json("list", "--store", cluster.store)] == [1, 1, 1]


def test_a_local_batch_keeps_its_results_until_all_is_well(cluster, samples, tmp_path):
    def jobs(status):
        cluster.kiln("batch", "net", "-o", "out", *QUICK, env=LOCAL, status=status)
        return [row.get("job") for row in json.loads((tmp_path / "out/index.json").read_text())["jobs"]]

    (tmp_path / "net/z.onnx").write_text("")
    first = jobs(2)
    written = (tmp_path / "out/model.int8.onnx").stat()
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".onnx", ".json", ".html", ".csv"}
    assert not os.listdir(tmp_path / "tmp")
    (tmp_path / "net/z.onnx").unlink()
    assert jobs(0) == first[:1] and (tmp_path / "out/model.int8.onnx").stat().st_ino == written.st_ino


def test_a_local_batch_redoes_a_result_that_has_gone(cluster, samples, tmp_path):
    (tmp_path / "net/z.onnx").write_text("")
    for _ in range(2):
        cluster.kiln("batch", "net", "-o", "out", *QUICK, env=LOCAL, status=2)
        (tmp_path / "out/model.int8.onnx").unlink()


def test_bad_usage_and_input_exit_with_2_and_write_nothing(cluster, samples, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(cluster.model.read_bytes()[:20])
    (tmp_path / "paddle").mkdir()
    for name in ("model.json", "model.pdiparams"):
        (tmp_path / "paddle" / name).touch()
    before = sorted(os.listdir(tmp_path))
    for arguments, cause in [
        (("convrt",), "did you mean 'convert'"),
        (("convert", "relu.onnx", "--precison", "int8"), "did you mean --precision"),
        (("convert", "relu.onnx", "--precision", "int8,int3"), "int3"),
        (("convert", "missing.onnx"), "missing.onnx"),
        (("convert", "cut.onnx"), "cut.onnx"),
        (("convert", "relu.onnx", "-o", "./relu.onnx"), "is an input"),
        (("convert", "relu.onnx", "-o", "no/such.onnx"), "cannot write in no"),
        (("convert", "relu.onnx", *samples, "--report", "r.json"), "shape"),
        (("convert", "paddle", *samples), "pip install paddle2onnx"),
        (("list", "--store", "nowhere"), "not a Kiln store"),
    ]:
        assert cause in cluster.kiln(*arguments, env={**LOCAL, "PATH": "/nonexistent"}, status=2)
    assert sorted(os.listdir(tmp_path)) == before
    assert "--max-error X" in cluster.kiln("convert", "--help")


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")
def test_cuda_without_a_card_is_refused(cluster):
    flags = ("--allow-unproven", "--device", "cuda")
    assert "cuda" in cluster.kiln("convert", "relu.onnx", *flags, env=LOCAL, status=3).lower()
    assert "cuda" in cluster.kiln("worker", "--device", "cuda:0", status=3).lower()
