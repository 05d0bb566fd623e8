"""The wheel, packed from this build and installed outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

from support import kiln
from support.graphs import mlp, random_feeds, save_feeds, save_model
from support.hub import serve_hub

PROGRAM = """
import kiln_client, kiln_onnx, kiln_hf
assert all("site" in each.__file__ for each in (kiln_client, kiln_onnx, kiln_hf))
assert kiln_client.open_session("out").get_providers()[:1] == kiln_onnx.get_ep_names()
"""


def test_the_wheel_converts_a_model_from_the_hub_and_opens_it(tmp_path, monkeypatch):
    def run(*command):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    cmake = Path(sys.base_prefix, "bin", "cmake")
    run(sys.executable, kiln.ROOT / "scripts/wheel_backend.py", cmake, kiln.BUILD, "dist")
    (wheel,) = (tmp_path / "dist").iterdir()
    glibc = os.confstr("CS_GNU_LIBC_VERSION").split(".")[1]
    assert 28 <= int(wheel.name.split("manylinux_2_")[1].split("_")[0]) <= int(glibc)
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", "site", wheel)

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.delenv("KILN_PROVIDER_DIR", raising=False)
    with serve_hub(tmp_path, monkeypatch) as hub:
        monkeypatch.delenv("KILN_PYTHON")
        save_model(mlp(), hub.folder / "owner/net/main/model.onnx")
        save_feeds(random_feeds(mlp()), tmp_path / "samples")
        flags = "--samples samples --goal size --threads 1 -o out/"
        run("site/bin/kiln", "convert", "hf://owner/net/model.onnx", *flags.split())
    run(sys.executable, "-c", PROGRAM)
