"""Opens the models, recipes and stores that each version of their formats has been written in."""

import hashlib
import json
import re
import tarfile

import numpy as np
import pytest
from support import fused, kiln
from support.verify import verify

FIXTURES = kiln.ROOT / "tests" / "fixtures"


def cases(kind):
    found = [
        (folder, name)
        for folder in sorted(FIXTURES.glob(f"{kind}-*"))
        for name in np.load(folder / "answers.npz")
    ]
    assert found
    return pytest.mark.parametrize(
        ("folder", "name"), found, ids=[f"{folder.name}/{name}" for folder, name in found]
    )


def check_answer(session, folder, name):
    """It must repeat the recorded answer, to a fraction of that answer's own error: another
    processor may round a few values to the next code."""
    source = name.split("-")[0]
    feed = {key: rows[:2] for key, rows in np.load(folder / f"{source}.npz").items()}
    recorded = np.load(folder / "answers.npz")[name]
    loss = kiln.relative_l2(recorded, kiln.stock_session(folder / f"{source}.onnx").run(None, feed)[0])
    # A CPU rounds fp16 only here and there, and a recurrent kernel rounds more than its body.
    share = 2 if name.endswith("fp16") else 1 if source == "lstm" else 0.3
    assert loss < (0.25 if name.endswith("int4") else 0.1)
    assert kiln.relative_l2(session.run(None, feed)[0], recorded) <= share * loss + 1e-6


@cases("ops")
def test_a_converted_model_still_runs_on_the_kernels(folder, name):
    check_answer(kiln.stock_session(folder / f"{name}.onnx"), folder, name)
    session, before = kiln.provider_session(folder / f"{name}.onnx"), fused.kernel_calls()
    check_answer(session, folder, name)
    assert fused.kernel_calls() - before >= json.loads((folder / "kernel_calls.json").read_text())[name]


def test_verify_takes_a_released_model_for_kilns_own(tmp_path):
    """Its bodies have no names for their nodes, and today's have."""
    folder = FIXTURES / "ops-1"
    files = (folder / "mlp.onnx", folder / "mlp-rotated.onnx", folder / "mlp.npz")
    judged = verify(tmp_path, *files, "--max-error", 0.1)
    assert judged.verdict == "verified" and judged.report["ops"]["QuantLinear"]
    assert judged.report["runs"][-1]["kernel_calls"] >= judged.report["runs"][-1]["expected_kernel_calls"] > 0


@cases("recipe")
def test_a_recipe_still_gives_its_model(folder, name, tmp_path):
    source = folder / name.split("-")[0]
    recipe = ("--recipe", folder / f"{name}.recipe.json", "--threads", 1, "--allow-unproven")
    done = kiln.convert(tmp_path, source.with_suffix(".onnx"), source.with_suffix(".npz"), *recipe)
    # Static ranges clip one of the convolutions' 8 held-out samples, and a louder probe of the
    # first format's MLP, which has no headroom.
    clips = name == "conv-int8" or (folder.name, name) == ("recipe-1", "mlp-static")
    assert done.verdict == ("unproven" if clips else "verified"), done.stderr
    check_answer(kiln.stock_session(done.output), folder, name)


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("store-*")), ids=lambda folder: folder.name)
def test_a_store_still_has_its_jobs(folder, tmp_path):
    def run(*arguments, status=0):
        done = kiln.run(*arguments, "--store", "store", cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout

    with tarfile.open(folder / "store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run("store", "check")
    jobs = {job["name"]: job for job in json.loads(run("list", "--json"))}
    assert {name: job["state"] for name, job in jobs.items()} == {
        "good": "done",
        "bad": "done",
        "waiting": "queued",
    }
    assert jobs["waiting"]["precision"] == "fp16"
    run("wait", jobs["bad"]["job"], status=1)

    run("fetch", "good", "-o", "good.onnx", "--report", "good.json", "--html", "good.html")
    report = json.loads((folder / "report.json").read_text())
    assert json.loads((tmp_path / "good.json").read_text()) == report
    assert hashlib.sha256((tmp_path / "good.onnx").read_bytes()).hexdigest() == report["hashes"]["result"]
    assert report["hashes"]["result"] in (tmp_path / "good.html").read_text()

    (version,) = json.loads(run("models", "--json"))
    is_first = folder.name == "store-1"
    assert (version["version"], version["aliases"]) == (1, [] if is_first else ["production"])
    assert (version["source_hash"], version["error"]) == (report["hashes"]["source"], report["error"])
    for shown in (kiln.run("report", folder / "report.json").stdout, (tmp_path / "good.html").read_text()):
        assert ("earlier verifier" in shown) == version["earlier_verifier"] == is_first


@pytest.mark.parametrize(
    ("kind", "constant"),
    [("ops", "KILN_OP_DOMAIN_VERSION"), ("recipe", "KILN_RECIPE_VERSION"), ("store", "KILN_STORE_FORMAT")],
)
def test_every_version_has_fixtures(kind, constant):
    sources = [
        path
        for folder in ("kernels/ops", "workers", "store")
        for path in (kiln.ROOT / folder).rglob("*.[ch]")
    ]
    (newest,) = re.findall(rf"{constant} = (\d+)", "".join(path.read_text() for path in sources))
    assert all((FIXTURES / f"{kind}-{version}").is_dir() for version in range(1, int(newest) + 1))
