"""Models that are not local ONNX files: a mock hub on loopback, and a stand-in for paddle2onnx."""

import contextlib
import http.server
import json
import os
import signal
import threading
from urllib.parse import unquote, urlsplit

import pytest
from support.cluster import is_running, until, write_model
from support.graphs import mlp, save_model

SUBMIT = ("submit", "--allow-unproven")


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the server's `folder`, after playing out its `mishaps`, one a request."""

    def do_GET(self):
        self.server.requests.append(self)
        mishap = self.server.mishaps.pop(0) if self.server.mishaps else None
        file = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if isinstance(mishap, int) or not file.is_file():
            return self.send_error(mishap or 404)
        if mishap and mishap.startswith("http"):
            self.send_response(302)
            self.send_header("Location", mishap + self.path)
            return self.end_headers()

        content, wanted = file.read_bytes(), self.headers["Range"]
        start = int(wanted[len("bytes=") : -1]) if wanted and mishap != "no ranges" else 0
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(content[start : len(content) // 2 if mishap == "cut" else None])

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_hub(folder):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, server.mishaps = folder, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING_FACE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with serve_hub(tmp_path / "hub") as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        server.model = write_model(tmp_path / "hub/owner/net/resolve/main/a b.onnx", 100_000)
        server.source = "hf://owner/net/a b.onnx"
        yield server


def test_a_revision_comes_with_its_external_data(running, hub, tmp_path):
    folder = hub.folder / "owner/net/resolve/v1/onnx"
    save_model(mlp(), folder / "model.onnx", external_data=True)
    running.kiln(
        "convert", "hf://owner/net@v1/onnx/model.onnx", "--samples", running.script('succeed "$(ls model)"')
    )
    assert set((tmp_path / "net.int8.onnx").read_text().split()) == set(os.listdir(folder))


@pytest.mark.parametrize("mishaps", [["cut"], [503, 429], ["cut", "no ranges"]], ids=str)
def test_a_download_rides_out_passing_trouble(running, hub, tmp_path, mishaps):
    hub.mishaps += mishaps
    running.kiln("convert", hub.source, "--samples", running.script("succeed"), "-o", "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == hub.model.read_bytes()


def test_the_token_goes_to_the_hub_alone(cluster, hub, tmp_path):
    cluster.serve()
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text("saved\n")
    with serve_hub(hub.folder) as mirror:
        hub.mishaps.append(mirror.url)
        cluster.kiln(*SUBMIT, hub.source)
    cluster.kiln(*SUBMIT, hub.source, env={"HF_TOKEN": "given"})
    tokens = [request.headers["Authorization"] for request in hub.requests + mirror.requests]
    assert tokens == ["Bearer saved", "Bearer given", None]


def test_a_proxy_is_used(cluster, hub):
    cluster.serve()
    with serve_hub(hub.folder) as proxy:
        cluster.kiln(*SUBMIT, hub.source, env={"http_proxy": proxy.url})
    assert proxy.requests[0].path.startswith(hub.url) and not hub.requests


def test_the_hubs_refusals_name_the_remedy(cluster, hub, tmp_path):
    assert "404" in cluster.kiln(*SUBMIT, "hf://owner/net/x.onnx", status=2)
    hub.mishaps.append(401)
    assert "HF_TOKEN" in cluster.kiln(*SUBMIT, hub.source, status=2)
    assert "OWNER/REPO" in cluster.kiln(*SUBMIT, "hf://owner/net", status=2)
    assert "outside" in cluster.kiln(*SUBMIT, "hf://owner/net/../x.onnx", status=2)
    assert "HF_HUB_OFFLINE" in cluster.kiln(*SUBMIT, hub.source, env={"HF_HUB_OFFLINE": "1"}, status=2)
    assert len(hub.requests) == 2 and not os.listdir(tmp_path / "tmp")


@pytest.mark.parametrize("password", ["hunter2", "hunter2/@x"])
def test_a_password_in_the_endpoint_is_never_shown(cluster, hub, tmp_path, password):
    cluster.serve()
    (tmp_path / "list.json").write_text(json.dumps({"version": 1, "models": [{"model": "hf://a/b/c.onnx"}]}))
    endpoint = {"HF_ENDPOINT": hub.url.replace("//", f"//me:{password}@")}
    command = cluster.start("batch", "list.json", "-o", "out", "--allow-unproven", env=endpoint)
    texts = [command.communicate()[1], *(path.read_text() for path in (tmp_path / "out").iterdir())]
    assert len(texts) == 4 and all(hub.url in text and "hunter2" not in text for text in texts)


def test_a_batch_downloads_once_for_all_precisions(running, hub, tmp_path):
    entry = {"model": hub.source, "samples": str(running.script("succeed")), "precision": "int8,fp16"}
    (tmp_path / "list.json").write_text(json.dumps({"version": 1, "models": [entry]}))
    running.kiln("batch", "list.json", "-o", "out")
    assert len(list((tmp_path / "out").glob("*.onnx"))) == 2 and len(hub.requests) == 1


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
