"""Models that are not local ONNX files: a mock hub on loopback, and a stand-in for paddle2onnx."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support.cluster import ROOT, is_running, until, write_model
from support.graphs import mlp, save_model
from support.hub import commit_of, serve_hub

SUBMIT = ("submit", "--allow-unproven")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path, monkeypatch) as server:
        server.model = write_model(server.folder / "owner/net/main/a b.onnx", 100_000)
        server.source = "hf://owner/net/a b.onnx"
        yield server


def test_a_revision_comes_with_its_external_data_from_one_commit(running, hub, tmp_path):
    folder = hub.folder / "owner/net/v1/onnx"
    save_model(mlp(), folder / "model.onnx", external_data=True)
    running.kiln(
        "convert", "hf://owner/net@v1/onnx/model.onnx", "--samples", running.script('succeed "$(ls model)"')
    )
    assert set((tmp_path / "net.int8.onnx").read_text().split()) == set(os.listdir(folder))
    assert commit_of("v1") in hub.downloads()[-1]


def test_a_file_is_downloaded_once_and_then_serves_offline(running, hub, tmp_path):
    entry = {"model": hub.source, "samples": str(running.script("succeed")), "precision": "int8,fp16"}
    (tmp_path / "list.json").write_text(json.dumps({"version": 1, "models": [entry]}))
    running.kiln("batch", "list.json", "-o", "out", env={"HF_TOKEN": "given"})
    assert len(list((tmp_path / "out").glob("*.onnx"))) == 2
    flags = ("--samples", entry["samples"], "-o", "out.onnx")
    running.kiln("convert", hub.source, *flags, env={"HF_HUB_OFFLINE": "1"})
    assert (tmp_path / "out.onnx").read_bytes() == hub.model.read_bytes()
    downloads = [each for each in hub.requests if each.command == "GET" and "/resolve/" in each.path]
    assert [each.headers["Authorization"] for each in downloads] == ["Bearer given"]


def test_the_python_client_takes_a_file_on_the_hub(running, hub, tmp_path):
    """In a process of its own, since huggingface_hub reads its variables once."""
    program = f"""
import kiln_client
with kiln_client.Client("{running.endpoint}") as client:
    job = client.submit("{hub.source}", "{running.script("succeed")}")
    job.wait()
    job.fetch("{tmp_path}/out.onnx")
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT / "clients/python", check=True)
    assert (tmp_path / "out.onnx").read_bytes() == hub.model.read_bytes()


def test_the_hubs_refusals_name_the_remedy(cluster, hub, tmp_path):
    assert "404" in cluster.kiln(*SUBMIT, "hf://owner/net/x.onnx", status=2)
    hub.refusal = 401
    assert "HF_TOKEN" in cluster.kiln(*SUBMIT, hub.source, status=2)
    hub.refusal = None
    assert "OWNER/REPO" in cluster.kiln(*SUBMIT, "hf://net", status=2)
    assert "no config.json" in cluster.kiln(*SUBMIT, "hf://owner/net", status=2)
    assert "outside" in cluster.kiln(*SUBMIT, "hf://owner/net/../x.onnx", status=2)
    assert "HF_HUB_OFFLINE" in cluster.kiln(*SUBMIT, hub.source, env={"HF_HUB_OFFLINE": "1"}, status=2)
    assert not os.listdir(tmp_path / "tmp")


def test_without_python_or_its_packages_a_name_gives_the_line_to_install_them(cluster, hub, tmp_path):
    (bare := tmp_path / "bare").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    for python in (bare, tmp_path / "absent"):
        said = cluster.kiln(*SUBMIT, "hf://owner/net", env={"KILN_PYTHON": str(python)}, status=2)
        assert "pip install 'WHEEL[hf]'" in said


@pytest.mark.parametrize("password", ["hunter2", "hunter2/@x"])
def test_a_password_in_the_endpoint_is_never_shown(cluster, hub, tmp_path, password):
    cluster.serve()
    (tmp_path / "list.json").write_text(json.dumps({"version": 1, "models": [{"model": "hf://a/b/c.onnx"}]}))
    # The user's name is the mock's address, which is where a parser that stops at the slash would go.
    endpoint = {"HF_ENDPOINT": hub.url.replace("//", f"//127.0.0.1:{password}@"), "HF_TOKEN": "hunter2-token"}
    command = cluster.start("batch", "list.json", "-o", "out", "--allow-unproven", env=endpoint)
    texts = [command.communicate()[1], *(path.read_text() for path in (tmp_path / "out").iterdir())]
    assert len(texts) == 4 and all(hub.url in text and "hunter2" not in text for text in texts)


@pytest.fixture
def converter(tmp_path, monkeypatch):
    """Makes the Paddle model zoo/net. Returns a function that gives paddle2onnx a shell script."""
    (tmp_path / "zoo/net").mkdir(parents=True)
    for name in ("inference.json", "inference.pdiparams"):
        (tmp_path / "zoo/net" / name).touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(script):
        (tmp_path / "paddle2onnx").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "paddle2onnx").chmod(0o755)

    return install


def test_a_batch_finds_a_paddle_models_samples(running, converter, tmp_path):
    copy = f'cp "{running.model}" "${{word#*=}}"'
    converter(f"touch external_data; for word; do case $word in --save_file=*) {copy};; esac; done")
    running.script("succeed").rename(tmp_path / "zoo/net/samples.npz")
    running.kiln(
        "batch", "zoo", "-o", "out", env={"PATH": "." + os.environ["PATH"].removeprefix(str(tmp_path))}
    )
    assert (tmp_path / "out/net.int8.onnx").read_bytes() == running.model.read_bytes()
    assert not (tmp_path / "external_data").exists()
    over_program = ("--allow-unproven", "--report", "zoo/net/inference.json")
    assert "is an input" in running.kiln("convert", "zoo/net", *over_program, status=2)


def test_the_converters_failure_is_quoted(cluster, converter):
    for script in ("seq 999; echo no op foo; exit 1", "echo [ERROR] no op foo; seq 999; kill -9 $$"):
        converter(script)
        assert "no op foo" in cluster.kiln(*SUBMIT, "zoo/net/inference.json", status=2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_converter_dies_with_the_command(cluster, converter, tmp_path, number):
    converter(f"cd '{tmp_path}'; echo $$ >pid.part; mv pid.part pid; exec sleep 100")
    command = cluster.start(*SUBMIT, "zoo/net")
    until((tmp_path / "pid").exists)
    command.send_signal(number)
    cluster.finish(command, -number)
    until(lambda: not is_running(int((tmp_path / "pid").read_text())))
